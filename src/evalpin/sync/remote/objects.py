"""Sends, fetches and erases the objects of a remote. `packs.py` says how they are laid out."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from evalpin.cas import Cas
from evalpin.errors import StoreError
from evalpin.findings import Progress, no_progress
from evalpin.records.digest import Digest, digest_of
from evalpin.sync.incoming import StagingCas, checked
from evalpin.sync.remote.bucket import PART_BYTES, Bucket, in_parallel
from evalpin.sync.remote.packs import (
    MAX_PACKED_BYTES,
    PACK_NAME,
    Member,
    PackedAt,
    decode_index,
    encode_index,
    index_size,
    large_digest,
    large_key,
    pack_key,
    retired_key,
)
from evalpin.sync.transfer import Transfer

T = TypeVar("T")

_MAX_ENTRIES = 100_000
_READ_AHEAD = 2**16
"""This much of a pack comes with its index, which for most runs is all of it."""
_PACKS_PER_BATCH = 64


class RemoteObjects:
    """Sends, fetches and erases a remote's objects. It knows of an object once it has read its pack's index."""

    def __init__(
        self,
        bucket: Bucket,
        folder: str = "",
        progress: Progress = no_progress,
        transfer: Transfer | None = None,
    ) -> None:
        self.places: dict[Digest, list[PackedAt]] = {}
        self.damage: dict[str, str] = {}
        """For a digest or a pack's name, what is wrong with it."""
        self._transfer = transfer or Transfer(bucket.url)
        self._bucket, self._folder, self._progress = bucket, folder, progress
        self._starts: dict[str, bytes] = {}
        self._lock = threading.Lock()
        self._done = self._total = 0

    def learn(self, packs: Iterable[str]) -> None:
        new = sorted(set(packs) - self._starts.keys())
        for pack, (start, index) in zip(new, in_parallel(self._read_index, new), strict=True):
            self._note(pack, index, start)

    def learn_unretired(self, packs: Iterable[str]) -> None:
        """As `learn`, for a sender, who may not rely on a pack that gc is going to delete."""
        new = sorted(set(packs) - self._starts.keys())
        retired = in_parallel(lambda pack: self._bucket.has(retired_key(pack_key(pack))), new)
        self.learn(pack for pack, is_retired in zip(new, retired, strict=True) if not is_retired)

    def forget_retired(self) -> None:
        """Forgets each pack that gc has retired or deleted since it was learnt, or one of whose large objects."""
        packs_needing = defaultdict(set)
        for digest, places in self.places.items():
            for place in places:
                for key in (pack_key(place.pack), place.key(digest)):
                    packs_needing[key].add(place.pack)

        def packs_lost_with(key: str) -> set[str]:
            # In this order, since gc deletes a key before the marker that says it is retired.
            stays = not self._bucket.has(retired_key(key)) and self._bucket.has(key)
            return set() if stays else packs_needing[key]

        lost = set[str]().union(*in_parallel(packs_lost_with, list(packs_needing)))
        left = {d: [place for place in places if place.pack not in lost] for d, places in self.places.items()}
        self.places = {digest: places for digest, places in left.items() if places}

    def search(self, digests: Collection[Digest]) -> None:
        """Learns of every pack that lists one of these. It takes a request for each pack at the remote."""
        seen, moved = set(self._starts), True
        while moved:  # a pack that gc deleted meanwhile has a successor, which the listing may have missed
            listed = {key.rpartition("/")[2] for key in self._bucket.keys(f"{self._folder}packs")}
            new = sorted(filter(PACK_NAME.fullmatch, listed - seen))
            for packs in batched(new, 256):
                for pack, (start, index) in zip(packs, in_parallel(self._read_index, packs), strict=True):
                    if not index.keys().isdisjoint(digests):
                        self._note(pack, index, start)
            seen.update(new)
            moved = not self.damage.keys().isdisjoint(new)

    def packs_of(self, digests: Iterable[Digest]) -> list[str]:
        return sorted({self.places[digest][0].pack for digest in digests if digest in self.places})

    def send(self, cas: Cas, digests: Iterable[Digest], generation: str = "") -> None:
        """Uploads those that no known pack lists. It resumes, since a generation makes the same packs of them."""
        sizes = {digest: cas.size(digest) for digest in digests if digest not in self.places}
        self._done, self._total = 0, sum(sizes.values())

        def send_large(digest: Digest) -> None:
            if not self._bucket.has(key := self._folder + large_key(digest, generation)):
                self._bucket.write(key, self._metered(cas.stream(digest)), sizes[digest])
                self._count(1, sizes[digest])

        def send_pack(members: dict[Digest, int]) -> tuple[str, dict[Digest, PackedAt]]:
            pack, index = encode_index(
                [Member(d, size, generation) for d, size in members.items()], generation
            )
            if not self._bucket.has(key := self._pack_key(pack)):
                small = [cas.read(digest) for digest, size in members.items() if size <= MAX_PACKED_BYTES]
                data = b"".join([index, *small])
                if self._bucket.create(key, data):
                    self._count(len(small), len(data) - len(index))
                self._advance(len(data) - len(index))
            return pack, decode_index(pack, index) or {}

        in_parallel(send_large, [digest for digest, size in sizes.items() if size > MAX_PACKED_BYTES])
        for pack, index in in_parallel(send_pack, list(_into_packs(sizes))):
            self._note(pack, index, b"")

    def fetch(self, staging: StagingCas, digests: Iterable[Digest]) -> None:
        """Brings those that a known pack lists. A bad copy is noted in `damage`, and the next one is tried."""
        wanted = [digest for digest in digests if digest in self.places]
        while wanted:
            places = {digest: self.places[digest][0] for digest in wanted}
            self._done, self._total = 0, sum(place.size for place in places.values())
            packs: dict[str, dict[Digest, PackedAt]] = defaultdict(dict)
            for digest, place in places.items():
                if place.packed:
                    packs[place.pack][digest] = place
            for group in batched(packs.values(), _PACKS_PER_BATCH):
                with staging.receiving() as receive:
                    in_parallel(lambda members: self._fetch_packed(members, receive), group)
            large = [(digest, place) for digest, place in places.items() if not place.packed]
            in_parallel(lambda item: self._fetch_large(staging, *item), large)
            wanted = [d for d, place in places.items() if d in self.places and self.places[d][0] != place]

    def erase(self, digests: Collection[Digest]) -> bool:
        """Removes the bytes of these from all known packs. Returns whether it wrote any."""
        if digests:  # by the listing, since a killed push may have left one out of every pack
            large = self._bucket.keys(f"{self._folder}large")
            self._bucket.delete([key for key in large if large_digest(key) in digests])
        packs = defaultdict(list)
        for place in (place for digest in digests for place in self.places.get(digest, ())):
            if place.packed:
                packs[place.pack].append(place)
        return any(in_parallel(lambda pack: self._blank(pack, packs[pack]), list(packs)))

    def _blank(self, pack: str, places: Iterable[PackedAt]) -> bool:
        before = self._bucket.read(key := self._pack_key(pack)) or b""
        data = bytearray(before)
        for _, offset, size, _ in places:
            data[offset : offset + size] = bytes(len(data[offset : offset + size]))
        if data != before:
            self._bucket.write(key, [bytes(data)], len(data))
        return data != before

    def _fetch_packed(
        self, members: dict[Digest, PackedAt], receive: Callable[[Iterable[bytes]], None]
    ) -> None:
        """Fetches objects of one pack with one request, from the first that is wanted to the last."""
        first, last = min(members.values()), max(members.values())
        key, start, end = self._pack_key(first.pack), first.offset, last.offset + last.size
        data = self._starts[first.pack][start:end]
        if len(data) < end - start:
            data = self._bucket.read_range(key, start, end) or b""
        for digest, (_, offset, size, _) in members.items():
            content = data[offset - start : offset - start + size]
            if digest_of(content) == digest:
                receive([content])
                self._count(1, size)
            else:
                self._reject(digest, key)
        self._advance(sum(place.size for place in members.values()))

    def _fetch_large(self, staging: StagingCas, digest: Digest, place: PackedAt) -> None:
        key, size = self._folder + place.key(digest), place.size
        try:
            with staging.receiving() as receive:
                receive(checked(self._metered(self._bucket.stream(key)), digest, size))
            self._count(1, size)
        except StoreError:
            self._reject(digest, key)

    def _reject(self, digest: Digest, key: str) -> None:
        self.damage[digest] = f"its copy in {self._bucket.url}/{key} does not match its digest"
        del self.places[digest][0]
        if not self.places[digest]:
            del self.places[digest]

    def _read_index(self, pack: str) -> tuple[bytes, dict[Digest, PackedAt]]:
        key = self._pack_key(pack)
        start = self._bucket.read_range(key, 0, index_size(pack) + _READ_AHEAD)
        if start is not None and (index := decode_index(pack, start)) is not None:
            return start, index
        fault = "is gone" if start is None else "has a damaged index"
        self.damage[pack] = f"{self._bucket.url}/{key} {fault}"
        return b"", {}

    def _note(self, pack: str, index: dict[Digest, PackedAt], start: bytes) -> None:
        self._starts[pack] = start
        for digest, place in index.items():
            self.places.setdefault(digest, []).append(place)

    def _metered(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._advance(len(chunk))
            yield chunk

    def _advance(self, size: int) -> None:
        with self._lock:
            self._done += size
            self._progress("objects", min(self._done, self._total), self._total)

    def _count(self, objects: int, size: int) -> None:
        with self._lock:
            self._transfer.objects += objects
            self._transfer.bytes += size

    def _pack_key(self, pack: str) -> str:
        return self._folder + pack_key(pack)


def batched(items: Iterable[T], size: int) -> Iterator[Sequence[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def _into_packs(sizes: dict[Digest, int]) -> Iterator[dict[Digest, int]]:
    members, filled = dict[Digest, int](), 0
    for digest, size in sizes.items():
        members[digest] = size
        filled += size if size <= MAX_PACKED_BYTES else 0
        if filled >= PART_BYTES or len(members) == _MAX_ENTRIES:
            yield members
            members, filled = {}, 0
    if members:
        yield members
