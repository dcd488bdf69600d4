"""What a remote's packs hold, read from their indexes. Of the objects, only those that are asked for are fetched."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import IO

from evalpin.cas import CasReader
from evalpin.errors import MissingObjectError, StoreError
from evalpin.records.digest import Digest, digest_of
from evalpin.sync.incoming import checked
from evalpin.sync.remote.bucket import Bucket, Entry, in_parallel
from evalpin.sync.remote.objects import batched
from evalpin.sync.remote.packs import (
    LARGE_KEY,
    PACK_NAME,
    RETIRED,
    PackedAt,
    decode_index,
    index_size,
    pack_key,
)

_MAX_GAP = 2**14
"""Objects of one pack that lie closer than this are fetched with one request."""
_RANGES_PER_BATCH = 16


class Overtaken(StoreError):
    """Another collection changed the remote in a way that makes this one's view of it unfit to act on."""


def list_retired(bucket: Bucket) -> dict[str, datetime]:
    """The retired keys, each with the server's time of its marker."""
    markers = {entry.key.removeprefix(f"{RETIRED}/"): entry.modified for entry in bucket.entries(RETIRED)}
    return {key: time for key, time in markers.items() if _holds_objects(key)}


def list_keys(bucket: Bucket) -> dict[str, Entry]:
    """The packs and large objects. Packs come first, since a push writes them last."""
    entries = (entry for folder in ("packs", "large") for entry in bucket.entries(folder))
    return {entry.key: entry for entry in entries if _holds_objects(entry.key)}


def _holds_objects(key: str) -> bool:
    folder, _, name = key.partition("/")
    return bool(PACK_NAME.fullmatch(name) if folder == "packs" else LARGE_KEY.fullmatch(key))


class Holdings:
    """The packs and large objects of a remote, as of the last `refresh`."""

    def __init__(self, bucket: Bucket) -> None:
        self.keys: dict[str, Entry] = {}
        self.indexes: dict[str, dict[Digest, PackedAt]] = {}
        """What each pack lists, the oldest pack first."""
        self.copies: dict[Digest, list[PackedAt]] = {}
        self._bucket = bucket

    def refresh(self) -> None:
        self.keys = list_keys(self._bucket)
        oldest_first = sorted(self.keys.values(), key=lambda entry: (entry.modified, entry.key))
        packs = [entry.key.removeprefix("packs/") for entry in oldest_first if entry.key.startswith("packs/")]
        new = [pack for pack in packs if pack not in self.indexes]
        known = self.indexes | dict(zip(new, in_parallel(self._read_index, new), strict=True))
        self.indexes, self.copies = {pack: known[pack] for pack in packs}, {}
        for index in self.indexes.values():
            for digest, place in index.items():
                if place.key(digest) in self.keys:
                    self.copies.setdefault(digest, []).append(place)

    def read_packed(self, places: Mapping[Digest, PackedAt]) -> Iterator[tuple[Digest, bytes]]:
        """Fetches small objects from these places, and tries the other copies of one that is damaged."""
        for ranges in batched(_ranges(places), _RANGES_PER_BATCH):
            for members, data in zip(ranges, in_parallel(self._read_range, ranges), strict=True):
                start = members[0][1].offset
                for digest, place in members:
                    content = data[place.offset - start : place.offset - start + place.size]
                    yield digest, content if digest_of(content) == digest else self._read_any_copy(digest)

    def stream(self, digest: Digest, place: PackedAt) -> Iterator[bytes]:
        if place.packed:
            return (content for _, content in self.read_packed({digest: place}))
        return checked(self._bucket.stream(place.key(digest)), digest, place.size)

    def _read_range(self, members: Sequence[tuple[Digest, PackedAt]]) -> bytes:
        first, last = members[0][1], members[-1][1]
        if first.offset == (end := last.offset + last.size):
            return b""
        return self._bucket.read_range(pack_key(first.pack), first.offset, end) or b""

    def _read_any_copy(self, digest: Digest) -> bytes:
        for place in self.copies[digest]:
            if digest_of(content := self._read_range([(digest, place)])) == digest:
                return content
        key = self.copies[digest][0].key(digest)
        raise StoreError(f"the copy of {digest} in {self._bucket.url}/{key} does not match its digest")

    def _read_index(self, pack: str) -> dict[Digest, PackedAt]:
        key = pack_key(pack)
        if (start := self._bucket.read_range(key, 0, index_size(pack))) is None:
            raise Overtaken(key)
        if (index := decode_index(pack, start)) is None:
            raise StoreError(f"{self._bucket.url}/{key} has a damaged index")
        if any(place.packed and place.offset + place.size > self.keys[key].size for place in index.values()):
            raise StoreError(f"{self._bucket.url}/{key} is cut short")
        return index


class RemoteRecords(CasReader):
    """Reads a remote's records as if they were in a store. Those that were prefetched wait in `spool`, a file."""

    def __init__(self, holdings: Holdings, spool: IO[bytes]) -> None:
        super().__init__(Path(os.devnull), Path(os.devnull))
        self.purged: set[Digest] = set()
        """These count as absent, whether or not their bytes have been erased yet."""
        self._holdings, self._spool = holdings, spool
        self._spooled: dict[Digest, tuple[int, int]] = {}

    def prefetch(self, digests: Iterable[Digest]) -> bool:
        """Fetches those of these that the remote has, in few requests. Returns whether there were any."""
        copies = self._holdings.copies
        places = {d: copies[d][0] for d in digests if self.has(d) and d not in self._spooled}
        for digest, content in self._holdings.read_packed({d: at for d, at in places.items() if at.packed}):
            self._keep(digest, content)
        for digest in (digest for digest, place in places.items() if not place.packed):
            self._keep(digest, self.read(digest))
        return bool(places)

    def read_prefetched(self, digest: Digest) -> bytes:
        if digest not in self._spooled:
            raise MissingObjectError(digest)
        return self.read(digest)

    def has(self, digest: Digest) -> bool:
        return digest in self._holdings.copies and digest not in self.purged

    def stream(self, digest: Digest) -> Iterator[bytes]:
        if not self.has(digest):
            raise MissingObjectError(digest, "is not at the remote, and no tombstone says why")
        if digest not in self._spooled:
            return self._holdings.stream(digest, self._holdings.copies[digest][0])
        offset, size = self._spooled[digest]
        self._spool.seek(offset)
        return iter([self._spool.read(size)])

    def _keep(self, digest: Digest, content: bytes) -> None:
        self._spooled[digest] = self._spool.seek(0, os.SEEK_END), len(content)
        self._spool.write(content)


def _ranges(places: Mapping[Digest, PackedAt]) -> Iterator[list[tuple[Digest, PackedAt]]]:
    """Groups objects into those that one request fetches."""
    packs = defaultdict(list)
    for digest, place in sorted(places.items(), key=lambda item: item[1]):
        packs[place.pack].append((digest, place))
    for first, *others in packs.values():
        members = [first]
        for digest, place in others:
            before = members[-1][1]
            if place.offset - before.offset - before.size > _MAX_GAP:
                yield members
                members = []
            members.append((digest, place))
        yield members
