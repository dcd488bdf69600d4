"""Whether a run may take a name from another run, with which it was perhaps never compared."""

from collections.abc import Iterable
from typing import NamedTuple

from evalpin.engine.execute.derive import decide_against
from evalpin.engine.read import related
from evalpin.engine.read.commits import place_of
from evalpin.engine.read.promoted import NameHistory
from evalpin.engine.read.view import Run, fetch_view, gravity
from evalpin.engine.run_log import RunLog
from evalpin.errors import ConfigError
from evalpin.records.event import Event
from evalpin.records.policy import GatePolicy
from evalpin.records.run import RunId


class Challenge(NamedTuple):
    passed: bool
    compared: bool = True
    """False if there was nothing new to compare, so that `passed` is the run's own result."""
    decided_again: Run | None = None
    """The new decision, if one was needed. Of a matrix it is the gravest cell."""

    @property
    def decision(self) -> RunId | None:
        return self.decided_again.run_id if self.decided_again else None

    @property
    def pointer(self) -> str:
        """The end of a sentence that says where to read why it did not pass."""
        return f" (`evalpin show {self.decision[:12]}` says why)" if self.decision else ""


def challenge(history: NameHistory, log: RunLog, holder: RunId, *, automatic: bool) -> Challenge:
    """Holds a run against `holder`. It is decided again if it was compared with an older baseline, or with none."""
    store, name = history.store, history.name
    policy = store.fetch_record(GatePolicy, log.run.parts.gate_policy)
    as_own = _is_own_baseline(history, log, policy, automatic) and _is_outdated(
        history, log, log.run.source("baseline"), holder
    )
    as_named = name in policy.baseline_names and _is_outdated(
        history, log, log.run.rule_baselines.get(name), holder
    )
    if holder == log.run_id or not (as_own or as_named):
        cells = store.fetch_for(related.matrix_runs, log)
        return Challenge(all(fetch_view(store, cell).allowed for cell in cells), compared=False)
    try:
        decided = decide_against(store, log, holder if as_own else None, {name: holder} if as_named else {})
    except ConfigError:
        # The policy does not fit the other run's rows, so nothing shows that this one is as good.
        return Challenge(False)
    return Challenge(all(run.allowed for run in decided), decided_again=min(decided, key=gravity))


def _is_own_baseline(history: NameHistory, log: RunLog, policy: GatePolicy, automatic: bool) -> bool:
    """Whether the name is what the run's comparisons mean by default. A run against `main` may become `release`."""
    if not any(rule.compares and not rule.baseline for rule in policy.metric_rules):
        return False
    if policy.baseline == history.name or (automatic and history.name not in policy.baseline_names):
        return True
    if not (used := log.run.source("baseline")):
        return policy.baseline is None
    return any(_includes(history, history.past(head), used) for head in history.heads)


def _is_outdated(history: NameHistory, log: RunLog, used: RunId | None, holder: RunId) -> bool:
    """Whether `used`, the baseline that `log` had, is older than `holder`, as far as anyone can tell."""
    if not used:
        return True
    store = history.store
    if used in _cells(store.fetch_log(holder)):
        return False
    commits = [store.fetch_for(place_of, store.fetch_log(run_id)).commit for run_id in (used, holder)]
    # An earlier run of the same subject can serve as the measure of a commit, though it names another.
    if log.run.merges_into and (measured := log.run.merges_into.measured_commit(history.name)):
        return history.compare(measured, commits[1]) not in (0, 1)
    if history.compare(*commits) in (None, -1):
        return True
    # A baseline of the holder's commit or a later one, such as one measured under a new suite, stands in for
    # the holder, unless the holder has replaced it.
    namings = [e for e in history.events.values() if e.record.run_id == holder and not e.record.late]
    return any(_includes(history, history.past(event, fetch=False), used) for event in namings)


def _includes(history: NameHistory, events: Iterable[Event], run_id: RunId) -> bool:
    """Whether one of these events promoted this run, or another cell of its matrix."""
    cells = _cells(history.store.fetch_log(run_id))
    return any((event.record.late or event.record).run_id in cells for event in events)


def _cells(log: RunLog) -> set[RunId]:
    return {log.run_id, *(log.run.cell.runs if log.run.cell else ())}
