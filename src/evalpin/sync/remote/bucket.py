"""The few requests that a remote needs, on S3 or in a folder. It knows keys and bytes, not what they mean."""

import math
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from evalpin.errors import ConfigError, RemoteError, StoreError, UnsupportedError
from evalpin.files import disk

try:
    import obstore
    from obstore.exceptions import AlreadyExistsError, BaseError, PermissionDeniedError, UnauthenticatedError
    from obstore.store import LocalStore, S3Store
except ImportError:
    raise UnsupportedError("a remote needs obstore: pip install 'evalpin[s3]'") from None

T = TypeVar("T")
R = TypeVar("R")

MAX_READ_BYTES = 256 * 2**20
"""The limit on anything that is read whole. Only large objects are streamed."""
PART_BYTES = 16 * 2**20
_MAX_PARTS = 10_000
_PARALLEL = 8
_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
)


class Entry(NamedTuple):
    """One key of a listing."""

    key: str
    size: int
    modified: datetime
    """When it was written, by the server's clock, in UTC."""


class Bucket:
    """An S3 prefix or a folder. Threads may share it. Writes are atomic and durable; failures raise `RemoteError`."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._folder = Path(unquote(url.removeprefix("file://"))) if url.startswith("file:///") else None
        if not self._folder and not re.fullmatch(r"s3://[\w.-]+(/[^?#]*)?", url):
            shown = re.sub(r"//.*@", "//", url)  # it may hold a password
            raise ConfigError(
                f"{shown!r} is not a remote: expected s3://BUCKET/PREFIX or file:///ABSOLUTE/PATH"
            )
        self._s3 = None if self._folder else _open_s3(self.url)

    def keys(self, folder: str) -> Iterator[str]:
        """All keys below `folder`, in no order. Pages are requested as they are needed."""
        return (entry.key for entry in self.entries(folder))

    def entries(self, folder: str) -> Iterator[Entry]:
        """Like `keys`, with the size and the age of each. It takes no more requests."""
        with self._request(), suppress(FileNotFoundError):
            for page in obstore.list(self._store(), folder, chunk_size=1000):
                yield from (Entry(entry["path"], entry["size"], entry["last_modified"]) for entry in page)

    def has(self, key: str) -> bool:
        with self._request(), suppress(FileNotFoundError):
            return bool(obstore.head(self._store(), key))
        return False

    def read(self, key: str) -> bytes | None:
        with self._request(), suppress(FileNotFoundError):
            reply = obstore.get(self._store(), key)
            if reply.meta["size"] > MAX_READ_BYTES:
                raise StoreError(f"{self.url}/{key} is damaged: it is over {MAX_READ_BYTES >> 20} MB")
            return bytes(reply.bytes())
        return None

    def stream(self, key: str) -> Iterator[bytes]:
        """A key's bytes in chunks. There are none if the key is absent."""
        with self._request(), suppress(FileNotFoundError):
            for chunk in obstore.get(self._store(), key).stream(min_chunk_size=2**20):
                yield bytes(chunk)

    def read_range(self, key: str, start: int, end: int) -> bytes | None:
        """A range of a key's bytes, or fewer if it ends before that. None if the key is absent."""
        with self._request(), suppress(FileNotFoundError):
            try:
                return bytes(obstore.get_range(self._store(), key, start=start, end=end))
            except BaseError as error:
                if not re.search("Requested range was invalid|InvalidRange", str(error)):
                    raise
                return b""
        return None

    def create(self, key: str, data: bytes) -> bool:
        """Writes a key only if it is absent, and returns whether it did."""
        for pause in (0.1, 0.5, 2.0, 5.0):
            with self._request(), suppress(AlreadyExistsError):
                obstore.put(self._store(writing=True), key, data, mode="create")
                self._sync(key)
                return True
            # S3 also refuses a write that only collided with another, and that one may fail in its turn.
            if self.has(key):
                return False
            time.sleep(pause)
        raise RemoteError(f"{self.url} keeps refusing to create {key}, which is not there; try again")

    def write(self, key: str, chunks: Iterable[bytes], size: int) -> None:
        """Replaces what is there. If `chunks` raises, nothing is written."""
        part = max(PART_BYTES, math.ceil(size / _MAX_PARTS))
        body = b"".join(chunks) if size <= part else iter(chunks)
        with self._request():
            store = self._store(writing=True)
            obstore.put(store, key, body, use_multipart=size > part, chunk_size=part, max_concurrency=2)
            self._sync(key)

    def delete(self, keys: Iterable[str]) -> None:
        def delete_one(key: str) -> None:
            with self._request(), suppress(FileNotFoundError):
                obstore.delete(self._store(), key)

        in_parallel(delete_one, list(keys))

    def delete_folder(self, folder: str) -> None:
        if self._folder:
            shutil.rmtree(self._folder / folder, ignore_errors=True)
        else:
            self.delete(self.keys(folder))

    def drop_unfinished(self, folder: str) -> None:
        """Removes what killed writers left, which no listing shows. On S3 a lifecycle rule does that."""
        with self._request():
            for file in (self._folder / folder).rglob("*#*") if self._folder else ():
                file.unlink(missing_ok=True)

    def _store(self, *, writing: bool = False) -> LocalStore | S3Store:
        if self._s3:
            return self._s3
        assert self._folder
        if writing:
            disk.make_folder(self._folder)
        os.listdir(self._folder)  # for the reason that it cannot be used, as an OSError
        return LocalStore(self._folder)

    def _sync(self, key: str) -> None:
        if self._folder:
            for path in (Path(key), *Path(key).parents):
                disk.sync_path(self._folder / path)

    @contextmanager
    def _request(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            raise RemoteError(f"cannot use {self.url}: {_cause(error)}") from None


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Calls `work` on each item in threads, and returns the results in order. A fault stops further items."""
    if len(items) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(_PARALLEL) as pool:
        return list(pool.map(work, items))


def _open_s3(url: str) -> S3Store:
    # Left alone, obstore would look for an instance's role, and off EC2 that is a long wait for an obscure message.
    if not any(map(os.environ.get, _CREDENTIALS)):
        raise RemoteError(
            f"cannot use {url}: no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    endpoints = map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))
    endpoint = next(filter(None, endpoints), "https://")
    if not endpoint.startswith(("http://", "https://")):
        raise ConfigError("the S3 endpoint in AWS_ENDPOINT_URL must begin with https:// or http://")
    try:
        return S3Store.from_url(
            url,
            client_options={
                "allow_http": endpoint.startswith("http:"),
                "timeout": "24h",
                "read_timeout": "2m",
            },
            retry_config={"max_retries": 6, "retry_timeout": timedelta(minutes=1)},
        )
    except (BaseError, ValueError) as error:
        raise ConfigError(f"cannot use {url}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = str(error).partition("\n\nDebug source")[0]
    code = re.search(r"<Code>(\w+)</Code>", text)
    if isinstance(error, PermissionDeniedError | UnauthenticatedError) or "403 Forbidden" in text:
        return f"access was denied{f' ({code[1]})' if code else ''}; check the credentials and the bucket's policy"
    if code:
        return f"the server answered {code[1]}"
    if "error sending request" in text and (server := re.search(r"https?://[^/\s]+", text)):
        return f"the server {server[0]} cannot be reached, or does not answer"
    return text
