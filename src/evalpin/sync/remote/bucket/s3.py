"""A prefix of an S3 bucket as a bucket. Each request is made so that repeating it is safe."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import Any

from botocore.exceptions import ClientError

from evalpin import waits
from evalpin.errors import ConfigError
from evalpin.phrases import without_login
from evalpin.sync.remote.bucket import aws
from evalpin.sync.remote.bucket.backend import CHUNK_BYTES, PART_BYTES, Entry, TooLarge
from evalpin.sync.remote.bucket.retry import FAILURES, Retrying, cause_of, code_of, status_of

_MAX_PARTS = 10_000
_PARTS_AT_ONCE = 2
_WRITE_ID = "evalpin-write"
"""Metadata by which a write knows its own key. When an answer is lost, nothing else tells it from a rival's."""


class S3Prefix:
    def __init__(self, bucket: str, prefix: str) -> None:
        self._bucket, self._prefix = bucket, f"{prefix}/" if prefix else ""
        try:
            self._client = aws.s3_client()
        except FAILURES as error:
            raise OSError(cause_of(error, "the source of the credentials")) from None
        except ValueError as error:
            raise ConfigError(f"the AWS settings cannot be used: {error}") from None
        self._retrying = Retrying(without_login(self._client.meta.endpoint_url))

    def entries(self, folder: str) -> Iterator[Entry]:
        where = {"Bucket": self._bucket, "Prefix": f"{self._prefix}{folder}/" if folder else self._prefix}
        while True:
            page = self._retrying(partial(self._client.list_objects_v2, **where))
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):  # consoles make such keys to stand for folders
                    yield Entry(item["Key"].removeprefix(self._prefix), item["Size"], item["LastModified"])
            if not page.get("NextContinuationToken"):
                return
            where["ContinuationToken"] = page["NextContinuationToken"]

    def has(self, key: str) -> bool:
        return self._retrying(lambda: self._head(key)) is not None

    def read(self, key: str, limit: int) -> bytes | None:
        def request() -> bytes | None:
            if not (reply := self._get(key)):
                return None
            with closing(reply["Body"]) as body:
                if reply.get("ContentLength", 0) > limit:
                    raise TooLarge
                return bytes(body.read())

        return self._retrying(request)

    def read_range(self, key: str, start: int, end: int) -> bytes | None:
        def request() -> bytes | None:
            try:
                reply = self._get(key, Range=f"bytes={start}-{end - 1}")
            except ClientError as error:
                if status_of(error) != 416:
                    raise
                return b""
            return bytes(reply["Body"].read()) if reply else None

        return self._retrying(request)

    def stream(self, key: str) -> Iterator[bytes]:
        """After a cut it asks for the rest of the same version, so each chunk has its own time for retries."""
        body, position, size, version = None, 0, math.inf, ""

        def next_chunk() -> bytes:
            nonlocal body, size, version
            if body is None:
                rest = {"Range": f"bytes={position}-", "IfMatch": version} if position else {}
                if not (reply := self._get(key, **rest)):
                    if position:
                        raise OSError(f"{key} was deleted while it was being read")
                    return b""
                body, version = reply["Body"], reply.get("ETag", "*")
                size = position + reply.get("ContentLength", math.inf)
            try:
                return bytes(body.read(CHUNK_BYTES))
            except FAILURES:
                body = None
                raise

        while position < size and (chunk := self._retrying(next_chunk)):
            position += len(chunk)
            yield chunk

    def create(self, key: str, data: bytes) -> bool:
        new, tries = self._new(key), 0

        def request() -> bool:
            nonlocal tries
            tries += 1
            try:
                self._client.put_object(**new, Body=data, IfNoneMatch="*")
            except ClientError as error:
                if status_of(error) != 412:
                    raise
                return tries > 1 and self._is_own(key, new)
            return True

        return self._retrying(request)

    def write(self, key: str, chunks: Iterable[bytes], size: int) -> None:
        part_size = max(PART_BYTES, math.ceil(size / _MAX_PARTS))
        if size <= part_size:
            self._retrying(partial(self._client.put_object, **self._new(key), Body=b"".join(chunks)))
        else:
            self._write_parts(key, _in_parts(chunks, part_size))

    def delete(self, key: str) -> None:
        self._retrying(partial(self._client.delete_object, **self._at(key)))

    def delete_folder(self, folder: str) -> None:
        waits.in_parallel(self.delete, [entry.key for entry in self.entries(folder)])

    def drop_unfinished(self, folder: str) -> None:
        """Unfinished uploads are left to the bucket's lifecycle rule."""

    def _write_parts(self, key: str, parts: Iterable[bytes]) -> None:
        new = self._new(key)
        begun = self._retrying(partial(self._client.create_multipart_upload, **new))
        upload = self._at(key) | {"UploadId": begun["UploadId"]}
        numbered, sent = enumerate(parts, 1), list[dict[str, Any]]()

        def send(part: tuple[int, bytes]) -> dict[str, Any]:
            number, data = part
            reply = self._retrying(partial(self._client.upload_part, **upload, PartNumber=number, Body=data))
            return {"PartNumber": number, "ETag": reply["ETag"]}

        def complete() -> None:
            try:
                self._client.complete_multipart_upload(**upload, MultipartUpload={"Parts": sent})
            except ClientError as error:
                if code_of(error) != "NoSuchUpload" or not self._is_own(key, new):
                    raise

        try:
            while group := list(islice(numbered, _PARTS_AT_ONCE)):
                sent += waits.in_parallel(send, group)
            self._retrying(complete)
        except BaseException:
            with suppress(OSError, waits.Abandoned):  # the lifecycle rule removes the parts then
                self._retrying(partial(self._client.abort_multipart_upload, **upload))
            raise

    def _get(self, key: str, **conditions: str) -> dict[str, Any] | None:
        try:
            reply: dict[str, Any] = self._client.get_object(**self._at(key), **conditions)
        except ClientError as error:
            if status_of(error) != 404 or code_of(error) == "NoSuchBucket":
                raise
            return None
        if "Range" in conditions and "ContentRange" not in reply and reply.get("ContentLength") != 0:
            reply["Body"].close()
            raise OSError("the server ignores requests for a range of bytes")
        return reply

    def _head(self, key: str) -> dict[str, Any] | None:
        try:
            return dict(self._client.head_object(**self._at(key)))
        except ClientError as error:
            if status_of(error) != 404:
                raise
            return None

    def _is_own(self, key: str, new: dict[str, Any]) -> bool:
        found = (self._head(key) or {}).get("Metadata", {})
        return new["Metadata"][_WRITE_ID] in found.values()

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    def _new(self, key: str) -> dict[str, Any]:
        return self._at(key) | aws.encryption() | {"Metadata": {_WRITE_ID: os.urandom(16).hex()}}


def _in_parts(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Parts of exactly this size, as some servers demand, and then the rest."""
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) >= size:
            yield bytes(pending[:size])
            del pending[:size]
    if pending:
        yield bytes(pending)
