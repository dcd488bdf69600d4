"""Finds baselines whose runs expired at a remote before they were promoted, and whose evidence a store still has."""

from collections.abc import Sequence
from functools import cache

from evalpin.engine.reach import reachable_from_runs, with_sources
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store
from evalpin.ledger import chain
from evalpin.records.acts import Promotion
from evalpin.records.run import RunId, Source
from evalpin.sync.checks import matrix_run_ids
from evalpin.sync.remote.expiries import Expiries
from evalpin.sync.remote.layout import Remote
from evalpin.sync.remote.name_entries import name_folder


def expired_baselines(store: Store, remote: Remote) -> list[RunLog]:
    """Those runs, with their cells and sources. Ask after the promotions are sent: a later gc then sees them."""

    @cache
    def held(run_id: RunId) -> RunLog | None:
        return RunLog.of(events) if (events := store.ledger.events(run_id)) else None

    def sources_of(run_id: RunId) -> Sequence[Source]:
        return log.run.sources if (log := held(run_id)) else ()

    found: dict[RunId, RunLog] = {}
    for event in chain.current(store.ledger.acts(Promotion), Promotion):
        promoted = held(event.record.run_id)
        related = map(held, with_sources(matrix_run_ids(promoted) if promoted else (), sources_of))
        logs = {log.run_id: log for log in related if log and _has_evidence(store, log)}
        expired = Expiries(remote.bucket).of_runs(logs)
        # A store that is behind must not bring back the evidence of a baseline that has moved on.
        if expired and event in chain.heads(remote.read_name(name_folder(event.type, event.record.name))):
            found |= {run_id: logs[run_id] for run_id in expired}
    return [
        log
        for log in found.values()
        if all(map(store.cas.has, reachable_from_runs(store.cas, [log]).objects))
    ]


def _has_evidence(store: Store, log: RunLog) -> bool:
    """A quick first look, which spares a request to each job that only compared with the run."""
    return all(store.cas.has(artifact.object) for artifact in log.artifacts)
