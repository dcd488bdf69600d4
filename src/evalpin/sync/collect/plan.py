"""Which keys a collection retires, which objects it moves first, and which keys it deletes. It makes no request."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import groupby

from evalpin.engine.retention.choice import SECONDS_PER_DAY
from evalpin.records.digest import Digest
from evalpin.sync.collect.holdings import Holdings
from evalpin.sync.collect.survey import Survey
from evalpin.sync.remote.packs import (
    Member,
    PackedAt,
    decode_index,
    encode_index,
    large_digest,
    pack_key,
)

_PACK_BYTES = 4 * 2**20
_PACK_ENTRIES = 1000
"""A new pack is closed past either of these. A job that wants one of its objects reads its whole index."""


class NewPack:
    """A pack that a collection is to write."""

    def __init__(self, members: list[Member], mark: str) -> None:
        self.name, self.index = encode_index(sorted(members, key=lambda member: member.mark), mark)
        self.places = decode_index(self.name, self.index) or {}
        self.size = len(self.index) + sum(place.size for place in self.places.values() if place.packed)


class Plan:
    """One round of a collection.

    `retired` was listed before the survey began, so whoever retired one of those keys has done so for all to see.
    `settled` are the keys that were there before this round's generation: no later push can come by their names.
    """

    def __init__(
        self,
        holdings: Holdings,
        survey: Survey,
        *,
        retired: Mapping[str, datetime],
        settled: set[str],
        now: datetime,
        grace_days: float,
        mark: str,
    ) -> None:
        self._holdings, self._survey, self._retired = holdings, survey, retired
        self._now, self._grace_days = now, grace_days

        unretired = [pack for pack in holdings.indexes if pack_key(pack) not in retired]
        candidates = [pack for pack in unretired if pack_key(pack) in settled]
        leaving = {pack for pack in candidates if not self._is_sound(pack) or self._has_waste(pack)}
        staying = [pack for pack in unretired if pack not in leaving and self._is_sound(pack)]
        first_homes = self._homes_in(staying)
        leaving.update(pack for pack in candidates if self._is_spare(pack, first_homes))

        self.homes = self._homes_in(pack for pack in staying if pack not in leaving)
        """Where each needed object lies after this round."""
        self.sources = {
            d: self._best_copy(d) for d in survey.needed - self.homes.keys() if d in holdings.copies
        }
        """The needed objects that move, and where from."""
        self.new_packs = [NewPack(members, mark) for members in self._regroup(mark)]
        for new in self.new_packs:
            self.homes.update(new.places)

        self.retire = set(map(pack_key, leaving))
        self.retire |= self._unlisted_large(pack for pack in unretired if pack not in leaving) & settled

        self.losses: dict[str, set[Digest]] = {}
        """For each run, the objects that a new tombstone must name."""
        trees = set[Digest]()
        for run_id, lost, lost_trees in survey.new_losses():
            self.losses[run_id] = lost
            trees |= lost_trees
        self.delete = self._due(set[Digest]().union(*self.losses.values(), *map(survey.files_of, trees)))

    @property
    def written_bytes(self) -> int:
        return sum(new.size for new in self.new_packs) + sum(place.size for _, place in self.copied_large())

    def copied_large(self) -> Iterator[tuple[Digest, PackedAt]]:
        """The large objects that need a new key, since theirs is retired. All others stay where they are."""
        for digest, source in self.sources.items():
            if not source.packed and source.mark != self.homes[digest].mark:
                yield digest, self.homes[digest]

    def given_up(self) -> dict[Digest, int]:
        """The objects that are not needed and whose keys this round retires, with their sizes."""
        sizes = {}
        for key in self.retire:
            if key.startswith("packs/"):
                index = self._holdings.indexes[key.removeprefix("packs/")]
                sizes.update({digest: place.size for digest, place in index.items() if place.packed})
            else:
                sizes[large_digest(key)] = self._holdings.keys[key].size
        unneeded = sizes.keys() - self._survey.needed - self._survey.roots.purged
        return {digest: sizes[digest] for digest in sorted(unneeded)}

    def _is_past_grace(self, time: datetime) -> bool:
        return max((self._now - time).total_seconds(), 0) >= self._grace_days * SECONDS_PER_DAY

    def _is_old(self, key: str) -> bool:
        """Whether no push can still be on its way to write the entry that needs this key."""
        return self._is_past_grace(self._holdings.keys[key].modified)

    def _large_keys(self, packs: Iterable[str]) -> set[str]:
        indexes = map(self._holdings.indexes.__getitem__, packs)
        return {place.key(digest) for index in indexes for digest, place in index.items() if not place.packed}

    def _is_sound(self, pack: str) -> bool:
        """Whether a push may rely on the large objects that a pack lists."""
        return all(
            key in self._holdings.keys and key not in self._retired for key in self._large_keys([pack])
        )

    def _has_waste(self, pack: str) -> bool:
        survey, is_old = self._survey, self._is_old(pack_key(pack))
        return any(
            is_old or digest in survey.referenced or digest in survey.roots.purged
            for digest, place in self._holdings.indexes[pack].items()
            if place.size and digest not in survey.needed
        )

    def _is_spare(self, pack: str, homes: Mapping[Digest, PackedAt]) -> bool:
        """Whether other packs hold all that is needed of this one, or a large object of its is a second copy."""
        needed = {digest: place for digest, place in self._holdings.indexes[pack].items() if digest in homes}
        doubles = any(not place.packed and place.mark != homes[d].mark for d, place in needed.items())
        return self._is_old(pack_key(pack)) and (doubles or all(homes[d].pack != pack for d in needed))

    def _homes_in(self, packs: Iterable[str]) -> dict[Digest, PackedAt]:
        homes: dict[Digest, PackedAt] = {}
        for pack in packs:
            for digest, place in self._holdings.indexes[pack].items():
                if digest in self._survey.needed:
                    homes.setdefault(digest, place)
        return homes

    def _best_copy(self, digest: Digest) -> PackedAt:
        return min(self._holdings.copies[digest], key=lambda place: place.key(digest) in self._retired)

    def _regroup(self, mark: str) -> Iterator[list[Member]]:
        """The members of the new packs. What shared a pack stays together, so that no run comes to need more packs.

        Records and gate inputs never expire. They go into packs of their own, which no later round has to touch.
        """
        reach, age = self._survey.history.reach, {pack: n for n, pack in enumerate(self._holdings.indexes)}
        lasting = self.sources.keys() & (reach.records | reach.gate)
        for digests in (lasting, self.sources.keys() - lasting):
            ordered = sorted(digests, key=lambda d: (age[self.sources[d].pack], self.sources[d].offset, d))
            members, filled = list[Member](), 0
            for _, together in groupby(ordered, key=lambda digest: self.sources[digest].pack):
                for digest in together:
                    source = self.sources[digest]
                    own_mark = mark if source.key(digest) in self._retired else source.mark
                    members.append(Member(digest, source.size, "" if source.packed else own_mark))
                    filled += source.size if source.packed else 0
                if filled >= _PACK_BYTES or len(members) >= _PACK_ENTRIES:
                    yield members
                    members, filled = [], 0
            if members:
                yield members

    def _unlisted_large(self, staying: Iterable[str]) -> set[str]:
        """The large objects that no pack lists after this round, unless a push may be about to write that pack."""
        holdings = self._holdings
        listed = self._large_keys(staying) | {place.key(digest) for digest, place in self.homes.items()}
        once_listed = self._large_keys(holdings.indexes)
        homeless = self._survey.needed - self.homes.keys()  # their pack is lost, and someone may restore it
        return {
            key
            for key in holdings.keys.keys() - listed - self._retired.keys()
            if key.startswith("large/") and large_digest(key) not in homeless
            if key in once_listed or self._is_old(key)
        }

    def _due(self, just_lost: set[Digest]) -> set[str]:
        """The retired keys that go now. Some may be gone already, and have left only their marker.

        The last copy of an object stays until a round after its tombstone. Whoever promotes its run meanwhile is
        then either seen by that round, or sees the tombstone.
        """
        due = {key for key, time in self._retired.items() if self._is_past_grace(time)}
        for digest in just_lost - self._survey.needed:
            packs = [pack_key(place.pack) for place in self._holdings.copies.get(digest, ())]
            if due.issuperset(packs):
                due.difference_update(packs[:1])
        return due - self._large_keys(pack for pack in self._holdings.indexes if pack_key(pack) not in due)
