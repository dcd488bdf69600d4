"""How objects lie at a remote: small ones in packs, large ones under their digest.

    packs/HASH-COUNT       MAGIC | COUNT entries of digest and size | the small objects, in that order
    large/DIGEST[.MARK]    an object that a pack lists but does not hold
    retired/KEY            an empty marker: gc is going to delete KEY, so nothing new may rely on it

HASH is that of the magic and the entries. A purge overwrites an object with zeros, so no name or offset changes.

Once a remote has been collected, an entry may be a *mark*: a random digest with the size 0. It gives the pack a name
that no earlier pack had, and it ends the keys of the large objects after it. So no key that gc deletes is used again.
"""

import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

from blake3 import blake3

from evalpin.records.digest import PREFIX, Digest, digest_of

MAGIC = b"evalpin remote pack 1\n"
MAX_PACKED_BYTES = 2**20
PACK_NAME = re.compile(r"[0-9a-f]{64}-[1-9][0-9]{0,5}")
LARGE_KEY = re.compile(r"large/([0-9a-f]{64})(?:\.[0-9a-f]{64})?")
RETIRED = "retired"
_ENTRY = struct.Struct(">32sQ")
_EMPTY = digest_of(b"")


class Member(NamedTuple):
    """An object that a new pack is to list."""

    digest: Digest
    size: int
    mark: str


class PackedAt(NamedTuple):
    pack: str
    offset: int
    size: int
    mark: str

    @property
    def packed(self) -> bool:
        return self.size <= MAX_PACKED_BYTES

    def key(self, digest: Digest) -> str:
        """The key that holds the object's bytes."""
        return pack_key(self.pack) if self.packed else large_key(digest, self.mark)


def pack_key(pack: str) -> str:
    return f"packs/{pack}"


def large_key(digest: Digest, mark: str) -> str:
    return f"large/{digest.removeprefix(PREFIX)}{'.' if mark else ''}{mark}"


def large_digest(key: str) -> Digest:
    return PREFIX + key.rpartition("/")[2].partition(".")[0]


def retired_key(key: str) -> str:
    return f"{RETIRED}/{key}"


def index_size(pack: str) -> int:
    return len(MAGIC) + int(pack.partition("-")[2]) * _ENTRY.size


def encode_index(members: Iterable[Member], mark: str) -> tuple[str, bytes]:
    """The name and the index of a pack with its own `mark`. Large objects that have no mark must come first."""
    entries, in_force = list[bytes](), ""
    for member in members:
        if member.size > MAX_PACKED_BYTES and member.mark != in_force:
            in_force = member.mark
            assert in_force
            entries.append(_ENTRY.pack(bytes.fromhex(in_force), 0))
        entries.append(_ENTRY.pack(bytes.fromhex(member.digest.removeprefix(PREFIX)), member.size))
    if mark and mark != in_force:
        entries.append(_ENTRY.pack(bytes.fromhex(mark), 0))
    index = MAGIC + b"".join(entries)
    return f"{blake3(index).hexdigest()}-{len(entries)}", index


def decode_index(pack: str, start: bytes) -> dict[Digest, PackedAt] | None:
    """What a pack lists, from its first bytes. None if they do not match its name."""
    offset = index_size(pack)
    if len(start) < offset or blake3(start[:offset]).hexdigest() != pack.partition("-")[0]:
        return None
    places, mark = {}, ""
    for raw, size in _ENTRY.iter_unpack(start[len(MAGIC) : offset]):
        digest = PREFIX + raw.hex()
        if size == 0 and digest != _EMPTY:
            mark = raw.hex()
            continue
        place = places[digest] = PackedAt(pack, offset, size, mark)
        offset += size if place.packed else 0
    return places
