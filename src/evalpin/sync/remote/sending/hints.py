"""How a machine that has never met a remote finds out, in a few requests, which objects are there already.

A record's hint names its pack, and a tree's hint those of its files too. A tree that is new is most often an old
one with an edit; the two share their files of lowest digest, so these have hints as well (a min-hash).
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress

from evalpin.cas import Cas
from evalpin.errors import MissingObjectError
from evalpin.records.digest import Digest
from evalpin.records.workflow import Tree
from evalpin.sync.remote.layout import Remote
from evalpin.sync.remote.objects import RemoteObjects

_SAMPLED_FROM_BYTES = 2**13
"""A smaller tree is cheaper to send again than to look for."""
_SMALL_PACKS = 16
"""Each edit adds a pack to a tree. Past this many, the smallest shares are sent again, as one."""


class Hints:
    """The hints that a push reads and writes. It begins by following those of `anchors` and `trees`.

    `remote` must have read its generation before, so that a later look tells whether gc has been at work since.
    """

    def __init__(
        self,
        remote: Remote,
        remote_objects: RemoteObjects,
        cas: Cas,
        anchors: Iterable[Digest],
        trees: Iterable[Digest],
    ) -> None:
        self._remote, self._remote_objects = remote, remote_objects
        self._files = {digest: set(Tree.decode(cas.read(digest)).files.values()) for digest in trees}
        self._found = remote.hints({*anchors, *self._files})
        learn = remote_objects.learn_unretired if remote.generation else remote_objects.learn
        learn(pack for packs in self._found.values() for pack in packs)
        edited = [files for digest, files in self._files.items() if digest not in remote_objects.places]
        self._samples = {sample: files for files in edited for sample in _samples(cas, files)}
        learn(remote.hinted_packs(self._samples))

    def renew(self) -> None:
        """Writes the hints that are new or outdated. Call it once the objects have been sent."""
        hints = {sample: self._main_packs(sample, files) for sample, files in self._samples.items()}
        for digest, found in self._found.items():
            packs = self._remote_objects.packs_of([digest, *self._files.get(digest, ())])
            if not set(packs).issubset(found):
                hints[digest] = packs
        self._remote.write_hints(hints)

    def _main_packs(self, sample: Digest, files: set[Digest]) -> list[str]:
        shares = Counter[str]()
        for digest in files & self._remote_objects.places.keys():
            place = self._remote_objects.places[digest][0]
            shares[place.pack] += place.size
        ranked = enumerate(shares.most_common())
        main = {pack for rank, (pack, size) in ranked if rank < _SMALL_PACKS or size >= 2**20}
        return sorted(main.union(self._remote_objects.packs_of([sample])))


def _samples(cas: Cas, files: Collection[Digest]) -> set[Digest]:
    sizes = {}
    for digest in files:
        with suppress(MissingObjectError):
            sizes[digest] = cas.size(digest)
    if sum(sizes.values()) < _SAMPLED_FROM_BYTES:
        return set()
    return {*heapq.nsmallest(2, sizes), max(sizes, key=lambda digest: (sizes[digest], digest))}
