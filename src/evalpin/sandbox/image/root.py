"""Gives a sandbox an image as its root, which it may write to, and which is thrown away afterwards."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from evalpin.errors import UnsupportedError
from evalpin.files import disk
from evalpin.sandbox.image.unpacked import UnpackedImage

_ARGUMENTS = {
    **dict.fromkeys(("--bind", "--ro-bind", "--dev-bind", "--symlink"), 2),
    **dict.fromkeys(("--bind-try", "--ro-bind-try", "--dev-bind-try"), 2),
    **dict.fromkeys(("--tmpfs", "--remount-ro", "--proc", "--dev", "--dir"), 1),
}
"""Bubblewrap's options that mount something, with the number of their arguments. The last is the place."""


class ImageRoot:
    """The root of one sandbox, or of several in turn. Each sees what those before it wrote, if `lasting`."""

    def __init__(self, image: UnpackedImage, copy: Path, *, lasting: bool = False) -> None:
        """`copy` is a private path, where the image is copied once if an overlay cannot serve."""
        if not lasting and has_overlays(image.root):
            self.image, self.options = image, _overlay(image.root)
            return
        with disk.locked(copy.parent):  # A service's thread may be making the copy just now.
            if not copy.exists():
                _copy(image, copy)
        self.image, self.options = replace(image, root=copy), ["--bind", str(copy), "/"]

    def with_mounts(self, mounts: Sequence[str]) -> list[str]:
        """Bubblewrap's options for the root, and then `mounts`, which are such options too.

        Bubblewrap would follow an absolute link from its own root, and not from the image's, so each place is
        resolved here. One below an earlier mount lies in that mount, and the image has no say in it.
        """
        options, covered, words = list(self.options), dict[Path, Path](), iter(mounts)
        for option in words:
            *sources, wanted = (next(words) for _ in range(_ARGUMENTS[option]))
            place = Path(wanted)
            if outer := next((folder for folder in (place, *place.parents) if folder in covered), None):
                real = covered[outer] / place.relative_to(outer)
            else:
                real = Path(self.image.resolve(place))
                if option == "--symlink" and (real != place or self.image.on_host(place).exists()):
                    continue  # The image has something of its own there.
            if option not in ("--symlink", "--dir"):
                covered[place] = real
            options += [option, *sources, str(real)]
        return options


def has_changed(image: UnpackedImage, copy: Path, place: Path) -> bool:
    """Whether a file of the image at or below `place` was replaced or removed in the attempt's `copy`."""
    original, changed = image.on_host(place), replace(image, root=copy)
    for file in original.rglob("*.py") if original.is_dir() else [original]:
        inside = place / file.relative_to(original)
        if _stamp(image.on_host(inside)) != _stamp(changed.on_host(inside)):
            return True
    return False


def _stamp(file: Path) -> tuple[int, int] | None:
    return (file.stat().st_size, file.stat().st_mtime_ns) if file.is_file() else None


@cache
def has_overlays(root: Path) -> bool:
    """Whether an overlay over this folder works. It needs bubblewrap 0.11, Linux 5.11 and a fit file system."""
    host = ["--ro-bind", "/", "/", "--overlay-src", str(root), "--tmp-overlay", str(root)]
    argv = [shutil.which("bwrap") or "bwrap", "--unshare-user", *host, "/bin/sh", "-c", ":"]
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env={}).returncode == 0


def _copy(image: UnpackedImage, copy: Path) -> None:
    draft = copy.with_name(f"{copy.name}.draft")
    done = subprocess.run(["cp", "-aT", "--reflink=auto", image.root, draft], capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").partition("\n")[0]
        raise UnsupportedError(f"{image} could not be copied: {cause}")
    draft.rename(copy)


def _overlay(root: Path) -> list[str]:
    return ["--overlay-src", str(root), "--tmp-overlay", "/"]
