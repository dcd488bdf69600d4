"""Rewrites the hints that a collection outdates, so that a job finds a moved object as quickly as before."""

import re
from collections.abc import Iterable
from functools import cache

from evalpin.records.digest import PREFIX, Digest
from evalpin.records.run import RunId
from evalpin.sync.collect.holdings import Holdings
from evalpin.sync.collect.plan import Plan
from evalpin.sync.collect.survey import Survey
from evalpin.sync.remote.layout import Remote
from evalpin.sync.remote.objects import batched
from evalpin.sync.remote.packs import pack_key

_HINT_KEY = re.compile(r"hints/([0-9a-f]{32}|[0-9a-f]{64})")
_HINTS_PER_BATCH = 1024


class Signposts:
    """The hints of runs and objects, as they should be after a plan is carried out. Nothing's safety rests on them."""

    def __init__(
        self, remote: Remote, holdings: Holdings, survey: Survey, plan: Plan, retired: set[str]
    ) -> None:
        self._remote, self._holdings, self._survey, self._plan = remote, holdings, survey, plan
        self._retired = retired
        self._exists = cache(lambda pack: pack in holdings.indexes or remote.bucket.has(pack_key(pack)))
        self._tree_packs = cache(lambda tree: self._packs_of([tree, *survey.files_of(tree)]))

    def renew(self) -> None:
        names = {match[1] for match in map(_HINT_KEY.fullmatch, self._remote.bucket.keys("hints")) if match}
        trees = self._renew_runs(names)
        self._renew_objects({PREFIX + name for name in names if len(name) == 64}, trees)

    def _renew_runs(self, hinted: set[str]) -> list[Digest]:
        """Gives a hint to each run whose entry is outdated. Returns the trees of all runs, the newest run's last."""
        runs, trees = self._survey.roots.runs, dict[Digest, None]()
        for batch in batched(sorted(runs, key=lambda run_id: runs[run_id].arrived), _HINTS_PER_BATCH):
            found, hints = self._remote.hints(hinted.intersection(batch)), dict[RunId, list[str]]()
            for run_id in batch:
                reach = self._survey.objects_of(run_id)
                trees.update({tree: trees.pop(tree, None) for tree in reach.files})
                packs = self._packs_of(reach.objects).union(*map(self._tree_packs, reach.files))
                named = set(found.get(run_id, runs[run_id].packs))
                if packs != named and (run_id in found or self._is_outdated(named)):
                    hints[run_id] = sorted(packs)
            self._remote.write_hints(hints)
        return list(trees)

    def _renew_objects(self, hinted: set[Digest], trees: Iterable[Digest]) -> None:
        """A tree's hint names the packs of its files too, and a file's hint those of the newest tree that has it."""
        homes, tree_of = self._plan.homes, dict[Digest, Digest]()
        for tree in filter(homes.__contains__, trees):
            tree_of.update(dict.fromkeys(hinted.intersection([tree, *self._survey.files_of(tree)]), tree))
        for batch in batched(sorted(hinted), _HINTS_PER_BATCH):
            outdated = [
                digest for digest, packs in self._remote.hints(batch).items() if self._is_outdated(packs)
            ]
            hints = {
                digest: sorted(
                    self._tree_packs(tree_of[digest]) if digest in tree_of else [homes[digest].pack]
                )
                for digest in outdated
                if digest in homes
            }
            self._remote.write_hints(hints)
            self._remote.delete_hints(digest for digest in outdated if digest not in homes)

    def _is_outdated(self, packs: Iterable[str]) -> bool:
        return any(pack_key(pack) in self._retired or not self._exists(pack) for pack in packs)

    def _packs_of(self, digests: Iterable[Digest]) -> set[str]:
        """Until it is deleted, an expired object can be read from its retired pack."""
        packs = set()
        for digest in digests:
            places = (
                [self._plan.homes[digest]]
                if digest in self._plan.homes
                else self._holdings.copies.get(digest, [])
            )
            packs.update([at.pack for at in places if pack_key(at.pack) not in self._plan.delete][:1])
        return packs
