"""Takes the files that a runner left in `$EVALPIN_OUT`, trusting nothing about them."""

import os
import re
import stat
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evalpin.records.workflow import Limits
from evalpin.sandbox.job import AttemptError
from evalpin.sandbox.redact.stream import Spellings

MAX_OUTPUT_ENTRIES = 100_000
MAX_OUTPUT_PATH_BYTES = 768
_MAX_NAME_BYTES = 240

_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\\\\\udc80-\udcff]")


@dataclass
class Output:
    """What was kept of the files that a runner left."""

    folder: Path
    """Holds the kept files and nothing else: no links, no devices, no secrets."""
    redactions: dict[str, int] = field(default_factory=dict)
    """For each kept file, by its path in `folder`."""
    dropped: list[str] = field(default_factory=list)
    """What was not kept, each with the reason."""


def list_output(out: Path, limits: Limits, *, unlock: bool = False) -> dict[str, int]:
    """The mode of all that is not a folder, by relative path. Raises `AttemptError` past a limit.

    It follows no link. `unlock` restores the permissions that a runner took away, and is only safe
    once the runner is gone.
    """
    modes: dict[str, int] = {}
    pending, entries, size = [""], 0, 0
    while pending:
        path = pending.pop()
        place = os.path.join(out, path) if path else out
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            status = os.lstat(place)
            needed = {stat.S_IFDIR: 0o700, stat.S_IFREG: 0o400}.get(stat.S_IFMT(status.st_mode), 0)
            if unlock and status.st_mode & needed != needed:
                os.chmod(place, status.st_mode | needed)
            if stat.S_ISDIR(status.st_mode):
                names = os.listdir(place)
                entries += len(names)
                pending += (os.path.join(path, name) for name in names)
            elif path:
                modes[path] = status.st_mode
                size += status.st_size if stat.S_ISREG(status.st_mode) else 0
        if excess := _excess(size, entries, path, limits):
            raise AttemptError("resource_exhausted", f"$EVALPIN_OUT holds {excess}")
    return modes


def _excess(size: int, entries: int, path: str, limits: Limits) -> str | None:
    if size > limits.max_result_mb * 2**20:
        return f"more than {limits.max_result_mb:g} MB (max_result_mb)"
    if entries > MAX_OUTPUT_ENTRIES:
        return f"more than {MAX_OUTPUT_ENTRIES:,} files and folders; pack them into an archive"
    if len(os.fsencode(path)) > MAX_OUTPUT_PATH_BYTES:
        return f"a path of more than {MAX_OUTPUT_PATH_BYTES} bytes"
    return None


def take_output(out: Path, limits: Limits, spellings: Spellings, output: Output) -> None:
    """Moves the regular files to `output.folder`, redacted and under names that any system can store."""
    taken: set[str] = set()
    names = {"": ""}
    for path, mode in sorted(list_output(out, limits, unlock=True).items()):
        shown = _printable(path, spellings)
        if not stat.S_ISREG(mode):
            output.dropped.append(f"{shown} (it is {'a link' if stat.S_ISLNK(mode) else 'no regular file'})")
            continue
        count = 0
        if spellings:
            from evalpin.sandbox.redact.files import UnscannableError, redact_file

            try:
                count = redact_file(out / path, spellings, output.folder.parent)
            except UnscannableError as error:
                output.dropped.append(f"{shown} (it may hold a secret, and {spellings.redact(str(error))})")
                continue
        hides_secret = spellings.find(os.fsencode(path)) is not None
        # A secret with a slash in it spans several names, so such a path is renamed as a whole.
        name = _rename(shown if hides_secret else path, names, taken, spellings)
        (output.folder / name).parent.mkdir(parents=True, exist_ok=True)
        os.rename(out / path, output.folder / name)
        output.redactions[name] = count + 1 if hides_secret else count


def _printable(path: str, spellings: Spellings) -> str:
    if spellings.find(os.fsencode(path)):
        path = spellings.redact(path)
    escaped = _UNPRINTABLE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", path)
    return unicodedata.normalize("NFC", escaped)


def _rename(path: str, folders: dict[str, str], taken: set[str], spellings: Spellings) -> str:
    """A printable path that no other file has. `folders` remembers the new names of folders."""
    parent, _, name = path.rpartition("/")
    if parent not in folders:
        folders[parent] = _rename(parent, folders, taken, spellings)
    name = _printable(name, spellings).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    new = os.path.join(folders[parent], name)
    if new in taken:
        new = f"{new}~{len(taken)}"
    while new in taken:
        new += "~"
    taken.add(new)
    return new
