"""Brings a store all that a remote has and it lacks. Damage to one run does not keep the others out."""

import os
from collections.abc import Callable, Mapping
from functools import partial

from evalpin.engine.reach import ReachableObjects, RunObjects
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store
from evalpin.errors import NotFoundError, StoreError
from evalpin.findings import AuditFinding, Progress, no_progress
from evalpin.ledger.audit import LedgerAudit
from evalpin.records.digest import Digest
from evalpin.records.run import RunId
from evalpin.sync.checks import Refused, read_trust
from evalpin.sync.egress import BY_EGRESS
from evalpin.sync.remote.fetch import Fetcher, left_at
from evalpin.sync.remote.layout import Remote
from evalpin.sync.remote.name_sending import settle_all_races
from evalpin.sync.remote.objects import batched
from evalpin.sync.remote.on_demand import remote_url
from evalpin.sync.transfer import RUNS_PER_BATCH, Transfer, describe_fork


def pull(
    store: Store,
    url: str | None = None,
    *,
    events_only: bool = False,
    trust: str | os.PathLike[str] | None = None,
    progress: Progress = no_progress,
) -> Transfer:
    """Pulls from `url`, by default the store's remote. With `trust`, a keys file, other signatures are damage."""
    keys, remote = read_trust(trust), Remote(remote_url(store, url))
    if not remote.exists():
        raise NotFoundError(f"nothing was ever pushed to {remote.url}")
    fetcher = Fetcher(store, remote, deep=not events_only, trust=keys, progress=progress)
    findings = fetcher.transfer.findings

    def attempt(step: Callable[[], object]) -> list[AuditFinding]:
        try:
            step()
        except Refused as refusal:
            return refusal.findings
        except StoreError as error:
            return [AuditFinding("corrupt_event", remote.url, str(error))]
        return []

    # Listed in the reverse of the order of a push, so that all that a listed entry refers to is seen too.
    names, runs = remote.names(), remote.runs()
    fetcher.take_purges()  # without all of them, an object could come back
    findings += attempt(fetcher.take_validations)
    for batch in batched(_due(fetcher, runs), RUNS_PER_BATCH):
        if attempt(partial(fetcher.take_runs, batch)):
            fetcher.take_purges()  # one may have come meanwhile
            for run_id in batch:
                findings += attempt(partial(fetcher.take_runs, [run_id]))
    findings += attempt(fetcher.take_sign_offs)
    for folder, last in names.items():
        findings += attempt(lambda: fetcher.take_name(remote.read_name(folder, last)))  # noqa: B023
    if keys is None:  # Deciding again may fetch sign-offs and validations, whoever signed them.
        fetcher.transfer.notices += settle_all_races(store, remote.url)
    findings[:] = dict.fromkeys(findings)
    fetcher.transfer.forks = list(map(describe_fork, store.ledger.forks()))
    return fetcher.transfer


def _due(fetcher: Fetcher, runs: Mapping[RunId, bool]) -> list[RunId]:
    """The remote's runs that are not here, or that lack objects which the remote may have."""
    store, done = fetcher.store, set[RunId]()
    reaches = {whole: ReachableObjects(store.cas.read) for whole in (True, False)}

    def is_due(digest: Digest, whole: bool) -> bool:
        stones = [event.record for event in fetcher.tombstones.of(digest)]
        if any(stone.how != "withheld" or stone.reason == BY_EGRESS for stone in stones):
            return False
        return whole or all(stone.reason == left_at(fetcher.remote.url) for stone in stones)

    for log in map(RunLog.of, LedgerAudit(store.ledger).runs(no_progress)):
        if log.completion and (whole := runs.get(log.run_id)) is not None:
            reached = reaches[whole].add_run(RunObjects.of(log)) if fetcher.deep else ()
            if not any(is_due(digest, whole) for digest in reached if not store.cas.has(digest)):
                done.add(log.run_id)
    return sorted(runs.keys() - done)
