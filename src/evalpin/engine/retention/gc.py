"""Frees space: removes what nothing refers to and, on request, the inputs and raw evidence of old runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from evalpin.cas.sweep import sweeping
from evalpin.engine.exchange import tombstones_for
from evalpin.engine.execute.scratch import IN_STORE, remove_abandoned
from evalpin.engine.retention.choice import History, PastRun, Retention
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store
from evalpin.errors import StoreError
from evalpin.files.cache import entries
from evalpin.files.removal import remove
from evalpin.findings import Progress, no_progress
from evalpin.ledger.audit import LedgerAudit
from evalpin.records.acts import Tombstone
from evalpin.records.digest import Digest
from evalpin.records.run import RunId


@dataclass(frozen=True)
class GcResult:
    """What went, or in a dry run what would go. Each object is given with its size."""

    unreferenced: Mapping[Digest, int]
    expired: Mapping[Digest, int]
    expired_runs: Sequence[RunId]
    """The runs that are past the retention. What they share with others stays."""
    draft_bytes: int
    """The size of the unfinished files that killed writers left."""
    dry_run: bool
    cache_bytes: int = 0
    """The size of the checked-out trees and unpacked images that leave the cache. `bytes` does not count it."""

    @property
    def bytes(self) -> int:
        return sum(self.unreferenced.values()) + sum(self.expired.values()) + self.draft_bytes

    @property
    def by_cause(self) -> Mapping[str, Mapping[Digest, int]]:
        return {"unreferenced": self.unreferenced, "expired": self.expired}

    def to_json(self) -> dict[str, Any]:
        groups = self.by_cause
        objects = [
            {"digest": d, "size": size, "why": why} for why in groups for d, size in groups[why].items()
        ]
        return {
            "dry_run": self.dry_run,
            "bytes": self.bytes,
            "objects": objects,
            "draft_bytes": self.draft_bytes,
            "cache_bytes": self.cache_bytes,
            "expired_runs": list(self.expired_runs),
        }


def gc(
    store: Store,
    *,
    keep_days: float | None = None,
    keep_last: int | None = None,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> GcResult:
    """Frees space. A run expires once it is outside every limit that is given; with no limit, none does.

    An expired run keeps its events, its workflow's records, its gate input and its decision.
    """
    limits = Retention(keep_days, keep_last)
    with store.cas.hold():
        survey = _Survey(store, progress)  # the long part, while writers go on
    with sweeping(store.cas) as sweep:
        survey.catch_up()
        history, old = survey.history, set[RunId]()
        if limits.options:
            old = history.expired_but_for(history.within(limits, datetime.now(UTC)))
        kept, sizes = survey.needed_without(old) | sweep.leased, sweep.sizes()
        referenced = history.reach.objects
        unneeded = sorted(sizes.keys() - kept)
        collected = GcResult(
            unreferenced={digest: sizes[digest] for digest in unneeded if digest not in referenced},
            expired={digest: sizes[digest] for digest in unneeded if digest in referenced},
            expired_runs=sorted(old),
            draft_bytes=sweep.draft_bytes(),
            dry_run=dry_run,
        )
        if not dry_run:
            reason = " ".join(["gc", *limits.options])
            # Tombstones come first, so that a kill never leaves an absence unexplained.
            for stone in tombstones_for("expired", collected.expired, reason):
                store.ledger.act(stone)
            sweep.remove(unneeded)
            store.cas.packs.consolidate()
        # The copies in the cache must not outlast the objects of an expired run.
        if collected.expired and not dry_run:
            remove(store.cache / "query")
        cache_bytes = entries.trim(store.cache, everything=bool(collected.expired), dry_run=dry_run)
    if not dry_run:
        remove_abandoned(store.root / IN_STORE)
    return replace(collected, cache_bytes=cache_bytes)


class _Survey:
    """What the ledger refers to. If that cannot be known for sure it raises, since gc cannot be undone."""

    def __init__(self, store: Store, progress: Progress) -> None:
        self.history = History(store.cas)
        self._store = store
        audit = LedgerAudit(store.ledger)
        for events in audit.runs(progress):
            self._add(RunLog.of(events))
        for finding in audit.findings:
            if finding.severity == "damage" or finding.kind == "later_format":
                raise _refusal(f"{finding.place}: {finding.message}")
        self.history.acts += audit.acts.values()
        self._end = audit.segments.end

    def catch_up(self) -> None:
        """Takes in what was written since the survey began."""
        self.history.reach.retry_unreadable()
        ledger = self._store.ledger
        events = list(ledger.snapshot()[0].events(self._end))
        self.history.acts += [event for event in events if not event.workflow_run_id]
        for run_id in {event.workflow_run_id for event in events if event.workflow_run_id}:
            self._add(RunLog.of(ledger.events(run_id)))

    def needed_without(self, expired: set[RunId]) -> set[Digest]:
        stones = (event.record for event in self.history.acts if isinstance(event.record, Tombstone))
        needs = self.history.needs_without(expired, {digest for stone in stones for digest in stone.objects})
        if needs.doubts:
            raise _refusal(str(needs.doubts[0]))
        return needs.objects

    def _add(self, log: RunLog) -> None:
        self.history.add(log.run_id, PastRun.of(log))


def _refusal(cause: str) -> StoreError:
    return StoreError(
        f"gc removes nothing while it cannot tell what is needed ({cause}); run `evalpin verify`"
    )
