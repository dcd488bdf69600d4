"""A file on its way into the CAS. It gets its name only when it is whole and durable."""

import os
from pathlib import Path

from evalpin.files import disk

CHUNK_BYTES = 2**20
_WRITEBACK_BYTES = 4 * 2**20
_CACHED_BYTES = 64 * 2**20
"""A file's pages stay in memory up to this size, so that a pack is still there when its workspace is made."""
_CLOSED = -1


class Draft:
    def __init__(self, folder: Path) -> None:
        self.path = folder / os.urandom(16).hex()
        self.size = 0
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        self._handed_over = 0

    def write(self, data: bytes | bytearray) -> None:
        try:
            disk.write_all(self._descriptor, data)
        except BaseException:
            self._close()  # a part may be written, so it must never be finished
            raise
        self.size += len(data)
        if self.size - self._handed_over >= _WRITEBACK_BYTES and hasattr(os, "posix_fadvise"):
            # This starts the write-back, so the sync has little left. It also frees the pages in its range that
            # are written already, so a large file does not push all else out of memory.
            start = min(self._handed_over, _CACHED_BYTES)
            os.posix_fadvise(self._descriptor, start, self.size - start, os.POSIX_FADV_DONTNEED)
            self._handed_over = self.size

    def finish(self) -> None:
        try:
            disk.sync(self._descriptor)
        finally:
            self._close()

    def discard(self) -> None:
        """Removes the file, unless it was renamed into the CAS already."""
        self._close()
        self.path.unlink(missing_ok=True)

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, _CLOSED
        if descriptor != _CLOSED:
            os.close(descriptor)
