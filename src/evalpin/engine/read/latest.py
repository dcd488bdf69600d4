"""Keeps `latest` from standing for old evidence in a command that decides a release."""

from itertools import islice

from evalpin.engine.read.provenance import drawn_on
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import HasRunId, Store
from evalpin.errors import UsageError

_RECENT_RUNS = 200
"""How far back the newest run with evidence of its own is looked for."""


def run_to_decide_on(store: Store, reference: HasRunId | str) -> RunLog:
    """Finds a run as `Store.fetch_run` does, and watches whether `latest` only goes back to an older run.

    A replay of an older run is refused if it would hide a newer result that is red. All else gets a notice,
    since a script may mean just that run.
    """
    log = store.fetch_run(reference)
    if reference != "latest" or not _looks_back(log):
        return log
    recent = map(store.log, islice(store.ledger.own_runs(), _RECENT_RUNS))
    if not (newest := next((each for each in recent if not _looks_back(each)), None)):
        return log
    behind = list(drawn_on(store.fetch_log, log, ["replayed", "evidence"]))
    present = newest.run.cell.runs if newest.run.cell else [newest.run_id]
    if any(each.run_id in present for each in behind):
        return log
    is_replay = any(each.run.kind == "replay" for each in behind)
    what = (
        f"`latest` is run {log.run_id[:12]}, which only {'replays' if is_replay else 'decides again'} "
        f"run {behind[-1].run_id[:12]}, and the newest result is run {newest.run_id[:12]}"
    )
    if is_replay and (not newest.succeeded or store.ledger.blocked_among(present)):
        raise UsageError(f"{what}; name the one that you mean")
    store.notify(what)
    return log


def _looks_back(log: RunLog) -> bool:
    return log.run.kind in ("replay", "regate", "compare")
