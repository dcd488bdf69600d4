"""What a folder and an S3 prefix each do for a `Bucket`, whose methods of the same names say what they promise."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple, Protocol

PART_BYTES = 16 * 2**20
CHUNK_BYTES = 2**20


class Entry(NamedTuple):
    """One key of a listing."""

    key: str
    size: int
    modified: datetime
    """When it was written, by the server's clock, in UTC."""


class TooLarge(Exception):
    """A key is over the limit for reading it whole."""


class Backend(Protocol):
    """A failure raises `OSError`. Its `strerror`, or else its text, gives the cause in the user's words."""

    def entries(self, folder: str) -> Iterator[Entry]: ...

    def has(self, key: str) -> bool: ...

    def read(self, key: str, limit: int) -> bytes | None: ...

    def stream(self, key: str) -> Iterator[bytes]: ...

    def read_range(self, key: str, start: int, end: int) -> bytes | None: ...

    def create(self, key: str, data: bytes) -> bool: ...

    def write(self, key: str, chunks: Iterable[bytes], size: int) -> None: ...

    def delete(self, key: str) -> None: ...

    def delete_folder(self, folder: str) -> None: ...

    def drop_unfinished(self, folder: str) -> None: ...
