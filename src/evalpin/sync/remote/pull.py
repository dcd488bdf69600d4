"""Brings a store all that a remote has and it lacks. Damage to one run does not keep the others out."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from evalpin.engine.store import Store
from evalpin.errors import NotFoundError, StoreError
from evalpin.findings import AuditFinding, Progress, no_progress
from evalpin.ledger import chain
from evalpin.records.acts import Promotion, Tag
from evalpin.records.event import Event
from evalpin.records.run import RunId
from evalpin.sync.checks import Refused, read_trust
from evalpin.sync.remote.fetch import Fetcher
from evalpin.sync.remote.layout import Remote
from evalpin.sync.remote.name_entries import name_folder
from evalpin.sync.remote.objects import batched
from evalpin.sync.remote.on_demand import remote_url
from evalpin.sync.remote.pulled import Pulled
from evalpin.sync.remote.sending.names import settle_all_races
from evalpin.sync.transfer import RUNS_PER_BATCH, Transfer, describe_fork

_READ_WHOLE = 8
"""A name of so few steps takes fewer requests to read whole than to follow from its end."""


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
    pulled, taken = Pulled(fetcher, runs), set[RunId]()

    def take(run_ids: Sequence[RunId]) -> None:
        logs = fetcher.take_runs(run_ids)
        pulled.note(logs)
        taken.update(log.run_id for log in logs)

    # A run brings its baseline, and that one its own. So a batch often brings most runs of the later ones.
    still_due = (run_id for run_id in pulled.due() if run_id not in taken)
    for batch in batched(still_due, RUNS_PER_BATCH):
        if attempt(partial(take, batch)):
            fetcher.take_purges()  # one may have come meanwhile
            for run_id in batch:
                findings += attempt(partial(take, [run_id]))
    findings += attempt(fetcher.take_sign_offs)
    held = _held_names(store)
    for folder, last in names.items():
        findings += attempt(lambda: fetcher.take_name(_owed(remote, folder, last, held[folder])))  # noqa: B023
    if keys is None:  # Deciding again may fetch sign-offs and validations, whoever signed them.
        findings += attempt(lambda: fetcher.transfer.notices.extend(settle_all_races(store, remote.url)))
    findings[:] = dict.fromkeys(findings)
    fetcher.transfer.forks = list(map(describe_fork, store.ledger.forks()))
    return fetcher.transfer


def _held_names(store: Store) -> dict[str, list[Event]]:
    """The store's events of each name, by the name's folder at a remote."""
    held = defaultdict(list)
    for event in (*store.ledger.acts(Tag), *store.ledger.acts(Promotion)):
        held[name_folder(event.type, event.payload["name"])].append(event)
    return held


def _owed(remote: Remote, folder: str, last: int, held: Sequence[Event]) -> list[Event]:
    """The end of a name's history, if that leaves the store no gap. Otherwise all of it."""
    if held and last > _READ_WHOLE:
        tail = remote.name_entries.steps(folder).tail(held)
        if not chain.unheld([*held, *tail]):
            return tail
    return remote.read_name(folder, last)
