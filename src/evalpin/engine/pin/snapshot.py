"""Pins selected files into the CAS as a tree, and writes trees out to disk again."""

import json
import os
import posixpath
import stat
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from evalpin.cas import Batch
from evalpin.engine.pin.files import FileEntry, folders_of
from evalpin.engine.store import Store
from evalpin.errors import ConfigError
from evalpin.records.digest import PREFIX, Digest, digest_of
from evalpin.records.workflow import Tree
from evalpin.sandbox.toolchain.probe import SETTLED_NS

FOLDER_MODE = 0o755
"""A tree records no modes of folders, so every folder of a workspace has this one."""
_SMALL_BYTES = 2**16
"""A file up to this size is read in one call."""


class StatCache:
    """The digests of a project's files, each valid while the file's inode is untouched.

    It keys on the change time, which unlike the modification time cannot be set back.
    """

    def __init__(
        self, store: Store, project: Path, search: Callable[[str, bytes], None] | None = None
    ) -> None:
        """`search` gets the path and the content of each small file that is read, before it is stored."""
        self._search = search
        self._file = store.cache / "stat" / digest_of(os.fsencode(project)).removeprefix(PREFIX)
        self._settled = time.time_ns() - SETTLED_NS
        self._known: dict[str, list[str]] = {}
        self._seen: dict[str, list[str]] = {}
        self.unchanged: set[str] = set()
        """The files that `pin` found as they were when they were last pinned."""
        with suppress(OSError, ValueError):
            checksum, _, body = self._file.read_bytes().partition(b"\n")
            if checksum.decode() == digest_of(body):
                self._known = json.loads(body)

    def pin(self, batch: Batch, path: str, entry: FileEntry) -> Digest:
        status = entry.status
        key = _stat_key(status)
        known_key, digest = self._known.get(path, ("", ""))
        if known_key == key:
            self.unchanged.add(path)
        if known_key != key or not batch.keep(digest):
            digest = self._add(batch, path, entry)
        if max(status.st_ctime_ns, status.st_mtime_ns) < self._settled:
            self._seen[path] = [key, digest]
        return digest

    def save(self) -> None:
        """Saves the cache without a sync. A torn or lost write fails its checksum, and costs only time."""
        if self._seen != self._known:
            body = json.dumps(self._seen).encode()
            with suppress(OSError):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._file.write_bytes(digest_of(body).encode() + b"\n" + body)

    def discard(self) -> None:
        """Removes the cache of a project that is about to vanish."""
        self._file.unlink(missing_ok=True)

    def _add(self, batch: Batch, path: str, entry: FileEntry) -> Digest:
        if (content := _small_content(entry)) is None:
            return batch.add_file(entry.source)[0]
        if self._search:
            self._search(path, content)
        return batch.add(content)


def _small_content(entry: FileEntry) -> bytes | None:
    """The whole of a small file. None for a large one, and for one whose size has changed since it was selected."""
    size = entry.status.st_size
    if size > _SMALL_BYTES:
        return None
    descriptor = os.open(entry.source, os.O_RDONLY)
    try:
        content = os.read(descriptor, size + 1)
    finally:
        os.close(descriptor)
    return content if len(content) == size else None


def _stat_key(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def pin(batch: Batch, entries: Mapping[str, FileEntry], cache: StatCache) -> Tree:
    files = {path: entries[path] for path in sorted(entries) if entries[path].link is None}
    try:
        digests = {path: cache.pin(batch, path, entry) for path, entry in files.items()}
    except PermissionError as error:
        raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None
    return Tree.model_construct(
        files=digests,
        executables=tuple(path for path, entry in files.items() if entry.status.st_mode & stat.S_IXUSR),
        links={path: entry.link for path, entry in entries.items() if entry.link},
    )


def listing(tree: Tree) -> dict[str, str]:
    """One line of text for each path, which differs whenever the entry does."""
    executables = {path: f"{tree.files[path]} executable" for path in tree.executables if path in tree.files}
    links = {path: f"link to {target}" for path, target in tree.links.items()}
    return tree.files | executables | links | {f"{path}/": "empty folder" for path in tree.folders}


def as_committed(tree: Tree) -> Tree:
    """The tree without what a fresh clone lacks: its ignored files and its empty folders."""
    ignored = set(tree.ignored)
    return Tree.model_construct(
        files={path: digest for path, digest in tree.files.items() if path not in ignored},
        executables=tuple(path for path in tree.executables if path not in ignored),
        links={path: target for path, target in tree.links.items() if path not in ignored},
    )


def overlay(definition: Tree, subject: Tree) -> Tree:
    """Combines the two trees into the workspace's. Raises `ConfigError` if they disagree about a path."""
    ours, theirs = listing(definition), listing(subject)
    folders = folders_of([*ours, *theirs])
    clashes = [path for path in ours if theirs.get(path, ours[path]) != ours[path]]
    if clashes := clashes or sorted(folders & (ours.keys() | theirs.keys())):
        raise ConfigError(f"the definition and the subject hold different things at {clashes[0]}")
    return Tree.model_construct(
        files=definition.files | subject.files,
        executables=tuple(sorted({*definition.executables, *subject.executables})),
        links=definition.links | subject.links,
        folders=tuple(sorted({*definition.folders, *subject.folders})),
    )


def check_out(store: Store, tree: Tree, folder: Path) -> None:
    """Writes `tree` into an empty folder. Every byte is checked against its digest."""
    store.fetch(tree.files.values())
    folder.mkdir(parents=True, exist_ok=True)
    for path in sorted({*folders_of([*tree.files, *tree.links, *tree.folders]), *tree.folders}):
        (folder / path).mkdir(exist_ok=True)
    executables = set(tree.executables)
    for path, digest in tree.files.items():
        store.cas.copy_to(digest, file := folder / path)
        file.chmod(0o755 if path in executables else 0o644)
    for path, target in tree.links.items():
        (folder / path).symlink_to(posixpath.relpath("/" + target, "/" + posixpath.dirname(path)))
