"""A folder as a bucket, for any number of processes. A key is written as a draft, and gets its name when whole."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from evalpin import waits
from evalpin.files import disk
from evalpin.sync.remote.bucket.backend import CHUNK_BYTES, Entry, TooLarge

_DRAFT_MARK = "#"
"""A draft is named after its key, then this mark and digits. Release 0.1.0 leaves such names out of listings too."""


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def entries(self, folder: str) -> Iterator[Entry]:
        with suppress(FileNotFoundError), os.scandir(self._root / folder) as found:
            for item in found:
                key = f"{folder}/{item.name}" if folder else item.name
                if item.is_dir():
                    yield from self.entries(key)
                elif _DRAFT_MARK not in item.name:
                    with suppress(FileNotFoundError):  # another process has deleted it meanwhile
                        status = item.stat()
                        yield Entry(key, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))

    def has(self, key: str) -> bool:
        return self.read_range(key, 0, 0) is not None

    def read(self, key: str, limit: int) -> bytes | None:
        with suppress(FileNotFoundError, IsADirectoryError), open(self._root / key, "rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise TooLarge
            return file.read()
        return None

    def stream(self, key: str) -> Iterator[bytes]:
        with suppress(FileNotFoundError, IsADirectoryError), open(self._root / key, "rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                waits.check()
                yield chunk

    def read_range(self, key: str, start: int, end: int) -> bytes | None:
        with suppress(FileNotFoundError, IsADirectoryError), open(self._root / key, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(start)
            return file.read(max(0, min(end, size) - start))
        return None

    def create(self, key: str, data: bytes) -> bool:
        with self._draft(key, [data]) as draft:
            try:
                os.link(draft, self._root / key)
                created = True
            except FileExistsError:
                created = draft.stat().st_nlink > 1  # NFS may repeat a link that it has made already
        self._sync(key)  # also for another's key, since the caller will now rely on it
        return created

    def write(self, key: str, chunks: Iterable[bytes], size: int) -> None:
        with self._draft(key, chunks) as draft:
            draft.replace(self._root / key)
        self._sync(key)

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            (self._root / key).unlink()
            disk.sync_path((self._root / key).parent)

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(self._root / folder, ignore_errors=True)

    def drop_unfinished(self, folder: str) -> None:
        for draft in (self._root / folder).rglob(f"*{_DRAFT_MARK}*"):
            with suppress(BlockingIOError, FileNotFoundError), disk.locked(draft, shared=True, wait=False):
                draft.unlink()

    @contextmanager
    def _draft(self, key: str, chunks: Iterable[bytes]) -> Iterator[Path]:
        """Gives a durable file with these bytes. Its lock tells `drop_unfinished` that its writer is alive."""
        disk.make_folder((self._root / key).parent)
        while True:
            draft = self._root / f"{key}{_DRAFT_MARK}{secrets.randbits(63)}"
            with disk.opened(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    if not draft.exists():  # it was dropped in the moment before the lock
                        continue
                    for chunk in chunks:
                        waits.check()
                        disk.write_all(descriptor, chunk)
                    disk.sync(descriptor)
                    yield draft
                    return
                finally:
                    draft.unlink(missing_ok=True)

    def _sync(self, key: str) -> None:
        for folder in Path(key).parents:
            disk.sync_path(self._root / folder)
