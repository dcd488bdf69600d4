"""Opens an Inspect log: a JSON file, or a `.eval` zip."""

import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from zstandard import ZstdError

from evalpin.files.zip_members import ZIP_ZSTANDARD, open_member
from evalpin.runners.readers.common import (
    check_expansion,
    expecting,
    load_json,
    parse_json,
    read_bytes,
    unreadable,
)

LOG_VERSION = 2
MAX_TRANSCRIPTS = 2_000
MAX_TRANSCRIPT_BYTES = 64 * 2**20
"""Scores come from a zip's summaries. Outputs and spans lie in one member for each sample, and are read only
up to these two limits, those of samples that did not pass first. The rest stays in the native result."""
WHAT = "an Inspect log"

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, ZIP_ZSTANDARD)
_DAMAGE = (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, OSError, RuntimeError)


class InspectLog(NamedTuple):
    file: str
    header: dict[str, Any]
    samples: list[dict[str, Any]]
    """The whole samples where they were read, and otherwise their summaries."""


def load(file: Path) -> InspectLog:
    with expecting(file.name, WHAT):
        if not is_archive(file):
            header = _known(load_json(file), file)
            return InspectLog(file.name, header, header.get("samples") or [])
        try:
            with zipfile.ZipFile(file) as archive:
                return _unpack(_Archive(file, archive))
        except _DAMAGE as error:
            raise unreadable(file.name, f"it is not a whole zip file: {error}") from None


def sample_reader(file: Path) -> Callable[[dict[str, Any]], Any]:
    """A function that gives the whole sample for one of `load`'s. It keeps working when the file is gone."""
    if not is_archive(file):
        return lambda sample: sample
    archive = zipfile.ZipFile(BytesIO(read_bytes(file)))

    def whole_sample(summary: dict[str, Any]) -> Any:
        try:
            return _member_json(archive, archive.getinfo(_member_name(summary)), file.name)
        except _DAMAGE as error:
            raise unreadable(file.name, f"it is not a whole zip file: {error}") from None

    return whole_sample


def summaries_text(file: Path, chunk_bytes: int) -> Iterator[bytes]:
    """The header and the summaries of a zip, which `load` parses whole. It leaves damage for `load` to name."""
    with suppress(*_DAMAGE, KeyError, ValueError), zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        for member in map(archive.getinfo, [_header_name(names), *_summary_names(names)]):
            check_expansion(file, member.file_size)
            with open_member(archive, member) as stream:
                yield from iter(partial(stream.read, chunk_bytes), b"")


def is_archive(file: Path) -> bool:
    return file.suffix == ".eval" or zipfile.is_zipfile(file)


class _Archive:
    def __init__(self, file: Path, archive: zipfile.ZipFile) -> None:
        self.file = file
        self.zip = archive
        self.members = {member.filename: member for member in archive.infolist()}
        self.unpacked = 0
        check_expansion(file, max((member.file_size for member in self.members.values()), default=0))

    def json(self, name: str) -> Any:
        member = self.members[name]
        self.unpacked += member.file_size
        check_expansion(self.file, self.unpacked)
        return _member_json(self.zip, member, self.file.name)


def _member_json(archive: zipfile.ZipFile, member: zipfile.ZipInfo, file: str) -> Any:
    name = member.filename
    if member.compress_type not in _METHODS:
        raise unreadable(file, f"{name} is packed with method {member.compress_type}, not Inspect's")
    # No more than the declared size is ever unpacked, so a member that understates it fails its checksum.
    with open_member(archive, member) as stream:
        data = stream.read(member.file_size)
    if zlib.crc32(data) != member.CRC:
        raise zipfile.BadZipFile(f"{name} does not match its checksum")
    return parse_json(data, f"{file}:{name}")


def _member_name(summary: dict[str, Any]) -> str:
    return f"samples/{summary['id']}_epoch_{summary['epoch']}.json"


def _unpack(archive: _Archive) -> InspectLog:
    """Reads the header and the summaries, or else the journal, which is all that a killed run leaves."""
    members = archive.members
    header = _known(archive.json(_header_name(members)), archive.file)
    summaries = {
        _member_name(summary): summary for name in _summary_names(members) for summary in archive.json(name)
    }
    budget = MAX_TRANSCRIPT_BYTES
    for name in sorted(summaries, key=lambda name: _looks_right(summaries[name]))[:MAX_TRANSCRIPTS]:
        if name in members and members[name].file_size <= budget:
            budget -= members[name].file_size
            sample = archive.json(name)
            summaries[name] |= {"output": sample.get("output"), "events": sample.get("events")}
    return InspectLog(archive.file.name, header, list(summaries.values()))


def _header_name(members: Collection[str]) -> str:
    return "header.json" if "header.json" in members else "_journal/start.json"


def _summary_names(members: Collection[str]) -> list[str]:
    if "summaries.json" in members:
        return ["summaries.json"]
    return [name for name in members if name.startswith("_journal/summaries/")]


def _looks_right(summary: dict[str, Any]) -> bool:
    scores = summary.get("scores")
    return bool(scores and all(score["value"] not in ("I", "P", "N", 0) for score in scores.values()))


def _known(header: dict[str, Any], file: Path) -> dict[str, Any]:
    if "eval" in header and header["version"] != LOG_VERSION:
        cause = f"it is a log of version {header['version']!r}; this release reads version {LOG_VERSION}"
        raise unreadable(file.name, cause)
    header["eval"]["task"] = str(header["eval"]["task"])
    return header
