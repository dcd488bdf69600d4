"""The few requests that a remote needs, on S3 or in a folder. It knows keys and bytes, not what they mean."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from evalpin.errors import ConfigError, RemoteError, StoreError, UnsupportedError
from evalpin.phrases import without_login
from evalpin.sync.remote.bucket.backend import PART_BYTES, Backend, Entry, TooLarge
from evalpin.sync.remote.bucket.folder import Folder
from evalpin.waits import in_parallel

__all__ = ["MAX_READ_BYTES", "PART_BYTES", "Bucket", "Entry", "in_parallel"]

MAX_READ_BYTES = 256 * 2**20
"""The limit on anything that is read whole. Only large objects are streamed."""


class Bucket:
    """An S3 prefix or a folder. Threads may share it. Writes are atomic and durable; failures raise `RemoteError`."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        with self._request():
            self._backend = _open(url)

    def keys(self, folder: str) -> Iterator[str]:
        """All keys below `folder`, in no order. Pages are requested as they are needed."""
        return (entry.key for entry in self.entries(folder))

    def entries(self, folder: str) -> Iterator[Entry]:
        """Like `keys`, with the size and the age of each. It takes no more requests."""
        with self._request():
            yield from self._backend.entries(folder)

    def has(self, key: str) -> bool:
        with self._request():
            return self._backend.has(key)

    def read(self, key: str) -> bytes | None:
        try:
            with self._request():
                return self._backend.read(key, MAX_READ_BYTES)
        except TooLarge:
            raise StoreError(f"{self.url}/{key} is damaged: it is over {MAX_READ_BYTES >> 20} MB") from None

    def stream(self, key: str) -> Iterator[bytes]:
        """A key's bytes in chunks. There are none if the key is absent."""
        with self._request():
            yield from self._backend.stream(key)

    def read_range(self, key: str, start: int, end: int) -> bytes | None:
        """A range of a key's bytes, or fewer if it ends before that. None if the key is absent."""
        if start >= end:
            return b"" if self.has(key) else None
        with self._request():
            return self._backend.read_range(key, start, end)

    def create(self, key: str, data: bytes) -> bool:
        """Writes a key only if it is absent, and returns whether this very call did."""
        with self._request():
            return self._backend.create(key, data)

    def write(self, key: str, chunks: Iterable[bytes], size: int) -> None:
        """Replaces what is there. If `chunks` raises, nothing is written."""
        with self._request():
            self._backend.write(key, chunks, size)

    def delete(self, keys: Iterable[str]) -> None:
        with self._request():
            in_parallel(self._backend.delete, list(keys))

    def delete_folder(self, folder: str) -> None:
        with self._request():
            self._backend.delete_folder(folder)

    def drop_unfinished(self, folder: str) -> None:
        """Removes what killed writers left, which no listing shows. On S3 a lifecycle rule does that."""
        with self._request():
            self._backend.drop_unfinished(folder)

    @contextmanager
    def _request(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RemoteError(f"cannot use {self.url}: {error.strerror or error}") from None


def _open(url: str) -> Backend:
    if url.startswith("file:///"):
        return Folder(Path(unquote(url.removeprefix("file://"))))
    if match := re.fullmatch(r"s3://([\w.-]+)(/[^?#]*)?", url):
        try:
            from evalpin.sync.remote.bucket.s3 import S3Prefix
        except ImportError:
            raise UnsupportedError("a remote on S3 needs botocore: pip install 'evalpin[s3]'") from None
        return S3Prefix(match[1], unquote(match[2] or "").strip("/"))
    shown = without_login(url)
    raise ConfigError(f"{shown!r} is not a remote: expected s3://BUCKET/PREFIX or file:///ABSOLUTE/PATH")
