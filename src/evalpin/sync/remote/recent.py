"""Keeps what was just read from a remote, since one command fetches in many small steps."""

import re
import time
from collections.abc import Iterator

from evalpin.sync.remote.bucket import Bucket, Entry

_HINT = re.compile("hints/[0-9a-f]+")
_KEPT_SECONDS = 60
_KEPT_BYTES = 256 * 2**20


class RecentBucket(Bucket):
    """A bucket that reads run entries, hints, the starts of packs and the list of purges only once.

    Names, sign-offs and absent runs are always asked for. What is kept can be outdated by a purge or by gc, and
    then looks like damage: call `forget` and try again before believing that.
    """

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.forget()

    def forget(self) -> None:
        self._whole: dict[str, bytes | None] = {}
        self._starts: dict[str, tuple[int, bytes | None]] = {}
        """For a pack, how many of its first bytes were asked for, and what came."""
        self._purges: list[Entry] | None = None
        self._since, self._size = time.monotonic(), 0

    def forget_if_old(self) -> None:
        if time.monotonic() - self._since > _KEPT_SECONDS:
            self.forget()

    def entries(self, folder: str) -> Iterator[Entry]:
        if folder == "packs":  # A search of all packs must see them as they are now.
            self._starts.clear()
        if folder != "purges":
            return super().entries(folder)
        if self._purges is None:
            self._purges = list(super().entries(folder))
        return iter(self._purges)

    def read(self, key: str) -> bytes | None:
        if key in self._whole:
            return self._whole[key]
        data = super().read(key)
        if (_HINT.fullmatch(key) or (key.startswith("runs/") and data)) and self._has_room(data):
            self._whole[key] = data
        return data

    def read_range(self, key: str, start: int, end: int) -> bytes | None:
        if key not in self._starts:
            data = super().read_range(key, start, end)
            if start == 0 and self._has_room(data):
                self._starts[key] = end, data
            return data
        asked, kept = self._starts[key]
        if kept is None:
            return None
        if end <= asked or len(kept) < asked:
            return kept[start:end]
        rest = super().read_range(key, max(start, asked), end)
        return None if rest is None else kept[start:] + rest

    def _has_room(self, data: bytes | None) -> bool:
        self._size += len(data or b"")
        return self._size <= _KEPT_BYTES
