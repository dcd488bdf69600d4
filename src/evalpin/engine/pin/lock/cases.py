"""Which cases a lock approves: those of the newest successful run of its suite."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from evalpin.encoding import canonical
from evalpin.engine.pin.lock.file import LockedCases
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.read.baselines import stopped_early
from evalpin.engine.run_log import RunLog, gate_input_of
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow
from evalpin.errors import MissingObjectError
from evalpin.policies.cases.accounts import approve
from evalpin.policies.cases.lists import CaseKey, from_groups
from evalpin.records.approved import ApprovedCases, CaseGroup
from evalpin.records.run import RunId
from evalpin.records.scores import GateInput

_SUITE_PARTS = ("runner", "framework_definition", "environment")
"""A run is one of this suite if it has these parts. Its subject and its policy may differ."""


@dataclass(frozen=True)
class Approval:
    """What a lock says of the cases of one workflow, or of one cell of a matrix."""

    cell: Mapping[str, Any]
    """The cell's values, which are empty without a matrix."""
    run_id: RunId | None
    """The run that the cases were taken from. Without one, the earlier list stays."""
    cases: ApprovedCases | None
    dropped: Sequence[str] = ()
    """The names of the cases that the earlier list approved, and that this one gives up."""
    skips_in_outage: bool = False
    """Whether it approves new skips of a run in which calls failed in transit."""

    def to_json(self) -> dict[str, Any]:
        return {
            "cell": dict(self.cell) or None,
            "run_id": self.run_id,
            "ran": _count(self.cases.ran) if self.cases else None,
            "skipped": _count(self.cases.skipped) if self.cases else None,
            "dropped": list(self.dropped),
        }


def approvals_for(
    store: Store, resolution: Resolution, earlier: Sequence[LockedCases], *, drop_cases: bool = False
) -> list[Approval]:
    """Works out which cases a new lock would approve for each cell. Nothing is written.

    With `drop_cases`, the cases that the run's baseline had and the run has not are given up as well.
    """
    approvals = []
    lists = _earlier_lists([values for values, _ in resolution.cells], earlier)
    for (values, workflow), listed in zip(resolution.cells, lists, strict=True):
        if found := _newest_run(store, workflow, values, has_list=listed is not None):
            log, gate_input = found
            baseline = _baseline_scores(store, log) if drop_cases else None
            cases, lost = approve(gate_input, listed, baseline)
            dropped = list(_names(lost, gate_input))
            approvals.append(
                Approval(values, log.run_id, cases, dropped, _may_skip_for_an_outage(log, cases, listed))
            )
        else:
            approvals.append(Approval(values, None, listed))
    return approvals


def _earlier_lists(
    cells: Sequence[Mapping[str, Any]], earlier: Sequence[LockedCases]
) -> list[ApprovedCases | None]:
    """For each cell, the list that it had. New cells take over the lists of removed ones, in their order.

    Otherwise a change of a matrix value, such as a model's name, would give up every case unnoticed.
    """
    by_cell = {canonical(values): listed.approved for listed in earlier for values in listed.cells}
    keys = [canonical(values) for values in cells]
    removed = cycle([cases for key, cases in sorted(by_cell.items()) if key not in keys])
    inherited = {key: next(removed, None) for key in sorted(keys) if key not in by_cell}
    return [by_cell.get(key) or inherited[key] for key in keys]


def _baseline_scores(store: Store, log: RunLog) -> GateInput | None:
    baseline_id = log.run.source("baseline")
    return store.fetch_gate_input(gate_input_of(store.fetch_log(baseline_id))) if baseline_id else None


def as_listed(approvals: Sequence[Approval]) -> tuple[LockedCases, ...]:
    """The lists for the lock file. Cells with the same cases share one."""
    lists: dict[bytes, LockedCases] = {}
    for approval in sorted(approvals, key=lambda approval: canonical(approval.cell)):
        if approval.cases:
            key = approval.cases.encode()
            cells = lists[key].cells if key in lists else ()
            lists[key] = LockedCases(**dict(approval.cases), cells=(*cells, dict(approval.cell)))
    return tuple(lists.values())


def _newest_run(
    store: Store, workflow: Workflow, values: Mapping[str, Any], *, has_list: bool
) -> tuple[RunLog, GateInput] | None:
    """Finds the suite's newest successful run. Replays and new decisions do not count: their cases may be old.

    Nor does a run that stopped early. If it had another subject than the last whole run, the cases of that one
    are out of date, and do not replace a list. Further rounds of repeats are left out, since a run may need none.
    """
    from evalpin.policies.sequential.schedule import first_round

    stopped_subject = None
    for log in map(store.log, store.ledger.runs_with(workflow.parts.framework_definition)):
        run = log.run
        same_suite = all(getattr(run.parts, part) == getattr(workflow.parts, part) for part in _SUITE_PARTS)
        same_cell = canonical(run.cell_values) == canonical(values)
        is_current = run.kind in ("execute", "reuse") and not run.measured
        if same_suite and same_cell and is_current and log.succeeded:
            with suppress(MissingObjectError):  # Its scores have expired.
                if store.fetch_for(stopped_early, log):
                    stopped_subject = stopped_subject or run.parts.subject
                elif has_list and stopped_subject not in (None, run.parts.subject):
                    return None
                else:
                    return log, first_round(store.fetch_gate_input(gate_input_of(log)))
    return None


def _may_skip_for_an_outage(log: RunLog, cases: ApprovedCases, listed: ApprovedCases | None) -> bool:
    if not log.met_an_outage:
        return False
    return bool(from_groups(cases.skipped).keys() - from_groups(listed.skipped if listed else ()).keys())


def _names(lost: Collection[CaseKey], run: GateInput) -> Iterator[str]:
    """Names each lost case once. If the run still has the case, its lost variants and criteria are named too."""
    still_run = {row.case_id for row in run.rows if row.excluded is None} if lost else set()
    parts: dict[str, list[str]] = defaultdict(list)
    for case_id, criterion, variant in lost:
        parts[case_id].append(f"{criterion} of {variant}" if variant else criterion)
    for case_id, found in parts.items():
        yield f"{case_id} [{', '.join(found)}]" if case_id in still_run else case_id


def _count(groups: Sequence[CaseGroup]) -> int:
    return len({case_id for case_id, _, _ in from_groups(groups)})
