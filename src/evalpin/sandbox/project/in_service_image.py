"""Notices when a service's image holds another version of the subject's code, which it would run instead."""

import os
import re
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

from evalpin.records.workflow import Service
from evalpin.sandbox.bubblewrap import Bubblewrap
from evalpin.sandbox.image.unpacked import UnpackedImage
from evalpin.sandbox.project.installed import declared_packages
from evalpin.sandbox.project.packages import PinnedFiles, place_in

_SOURCES = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".php")


def stale_copy_notices(service: Service, image: UnpackedImage, files: PinnedFiles) -> list[str]:
    # A file of settings or data from the workspace does not make the service run the subject's code.
    places = workspace_places(service)
    if any(place not in files.paths or place.endswith((*_SOURCES, ".sh")) for place in places):
        return []
    return [
        f"the service {service.name} may run its image's {copy}, which differs from the subject's {source}; "
        f"build the image again, or start the service from {Bubblewrap.places.workspace}"
        for copy, source in islice(_differing(image, files), 1)
    ]


def workspace_places(service: Service) -> list[str]:
    """The files and folders of the workspace that a service's command and variables name."""
    path = re.compile(rf"""{re.escape(Bubblewrap.places.workspace)}/?([^\s:;,&'"]*)""")
    return [place for word in (*service.command, *service.env.values()) for place in path.findall(word)]


def _differing(image: UnpackedImage, files: PinnedFiles) -> Iterator[tuple[Path, str]]:
    """Looks in the folder where the service starts, and among the packages of each Python on its `PATH`."""
    folders = [Path("/", image.workdir)]
    for prefix in (Path(entry).parent for entry in image.path if os.path.isabs(entry)):
        sites = sorted(image.on_host(prefix / "lib").glob("python3*/*-packages"))
        folders += filter(None, map(image.inside, sites))
    roots = ["", "src", *(root for package in declared_packages(files) for root in package.roots)]
    for folder, root in product(dict.fromkeys(folders), dict.fromkeys(roots)):
        names = set(os.listdir(real)) if (real := image.on_host(folder)).is_dir() else set()
        for path in files.below(root):
            if not path.endswith(_SOURCES) or path.partition("/")[0] not in names:
                continue
            source, copy = place_in(root, path), image.on_host(folder / path)
            if source not in files.subject or not copy.is_file():
                continue
            if copy.read_bytes().decode("utf-8-sig", errors="replace") != files.text(source):
                yield folder / path, source
