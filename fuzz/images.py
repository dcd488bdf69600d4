"""The targets for what a registry sends: an image's index, manifest and configuration, and its layers."""

import gzip
import io
import json
import os
import tarfile

import zstandard
from steps import each, put

from evalpin.engine.containers import _described
from evalpin.records.workflow import Container
from evalpin.sandbox.containers.inside import variables_of
from evalpin.sandbox.containers.manifest import ImageConfiguration, ImageManifest, ProcessSettings, decode
from evalpin.sandbox.containers.unpack import PlainLayout

DIGEST = f"sha256:{'0' * 64}"


def document(data, folder):
    each(lambda: _configuration(data, folder))
    manifest = decode(data, ImageManifest)
    each(manifest.check_limits, manifest.for_this_host)


def _configuration(data, folder):
    """Its settings become the arguments of a process, which can hold no NUL."""
    process = decode(data, ImageConfiguration).config or ProcessSettings()
    image = _described(Container.model_construct(digest=DIGEST), folder, process)
    image.which("python3")
    for word in (*variables_of(image), *image.argv(()), image.resolve(image.workdir)):
        assert b"\0" not in os.fsencode(word)


def document_seeds(_):
    blob = {"digest": DIGEST, "size": 1, "platform": {"os": "linux", "architecture": "amd64"}}
    process = {"Env": ["A=b", "PATH=/bin"], "Entrypoint": ["sh"], "Cmd": ["-c", "id"], "WorkingDir": "/app"}
    settings = {"os": "linux", "architecture": "amd64", "config": process}
    documents = {"config": blob, "layers": [blob]}, {"manifests": [blob]}, settings
    return [json.dumps(one).encode() for one in documents]


def layer(data, folder):
    """As far as Evalpin reads a layer itself, to hold it to the limits. Few changes would keep a header's checksum."""
    with_checksums = put(folder / "mended", _with_checksums(data))
    each(lambda: PlainLayout(folder / "of mended").add_layer(with_checksums))
    PlainLayout(folder / "layout").add_layer(put(folder / "layer", data))


def _with_checksums(tar):
    blocks = [tar[at : at + tarfile.BLOCKSIZE] for at in range(0, len(tar), tarfile.BLOCKSIZE)]
    return b"".join(
        b"%s%06o\0 %s" % (block[:148], sum(block[:148] + b" " * 8 + block[156:]), block[156:])
        if block[257:262] == b"ustar"
        else block
        for block in blocks
    )


def layer_seeds(_):
    plain, extended = _tar(tarfile.GNU_FORMAT), _tar(tarfile.PAX_FORMAT)
    return [plain, extended, gzip.compress(plain, mtime=0), zstandard.compress(plain)]


def _tar(format):
    """A file, a whiteout, a long name, a link, and in the extended format a sparse file."""
    sparse = {"GNU.sparse.map": "0,4", "GNU.sparse.size": "9000"}
    members = {
        "bin/sh": {"size": 4},
        "etc/.wh.gone": {},
        "long" * 40: {"size": 4, "pax_headers": sparse},
        "link": {"type": tarfile.SYMTYPE, "linkname": "bin/sh"},
    }
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=format) as archive:
        for name, fields in members.items():
            member = tarfile.TarInfo(name)
            for field, value in fields.items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(b"code"))
        return buffer.getvalue()
