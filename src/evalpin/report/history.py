"""One workflow over many runs: its metrics, the points where its parts changed, and its flakiest cases."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from evalpin.engine.read.view import Run, rows_of, views
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import StoreReader
from evalpin.records.decision import Estimate
from evalpin.records.run import WorkflowRun
from evalpin.report import wording
from evalpin.report.figures import case_name, metric_name

PARTS = {
    "subject": "subject",
    "framework_definition": "suite",
    "gate_policy": "policy",
    "environment": "environment",
    "runner": "runner",
}

ABSENT, PASSED, FAILED, MIXED = range(4)
"""A case's verdict in one run. They are bits, so that replicates combine with `|`."""


class Point(NamedTuple):
    run: Run
    changed: list[str]
    """The parts that differ from the run before."""


class Flaky(NamedTuple):
    name: str
    unexplained: int
    """In how many runs its verdicts were mixed, or differed from the last run with the same inputs."""
    flips: int
    """How often its verdict was not that of the run before, whatever had changed."""
    verdicts: bytearray


class History(NamedTuple):
    title: str
    points: list[Point]
    """The runs, the oldest first."""
    series: dict[str, list[Estimate | None]]
    """For each metric, its estimate at each point."""
    flaky: list[Flaky]
    """The flaky cases, the flakiest first."""


def history_of(store: StoreReader, run: Run, limit: int) -> History:
    """Collects the latest runs with this one's name, runner and cell, but not those that add no evidence."""
    logs = reversed(list(islice(_alike(store, run.log.run), limit)))
    runs = views(store, list(logs))
    points = [Point(now, _changed(before, now)) for before, now in zip(runs[:1] + runs, runs, strict=False)]
    series: dict[str, list[Estimate | None]] = defaultdict(lambda: [None] * len(runs))
    for index, found in reversed(list(enumerate(runs))):
        for metric in found.metrics:
            if metric.scope == "global" and metric.estimate is not None:
                series[metric_name(metric)][index] = metric
    return History(wording.title(run), points, dict(series), _flakiest(store, runs))


def _alike(store: StoreReader, like: WorkflowRun) -> Iterator[RunLog]:
    def identity(run: WorkflowRun) -> object:
        return run.name, run.runner, run.cell and run.cell.values

    for log in map(store.log, store.ledger.run_ids()):
        is_point = log.run.kind in ("execute", "reuse", "import") and not log.run.measured
        if is_point and identity(log.run) == identity(like):
            yield log


def _changed(before: Run, now: Run) -> list[str]:
    old, new = dict(before.log.run.parts), dict(now.log.run.parts)
    return [word for part, word in PARTS.items() if old[part] != new[part]]


def _flakiest(store: StoreReader, runs: Sequence[Run]) -> list[Flaky]:
    verdicts: dict[tuple[str, str, str], bytearray] = defaultdict(lambda: bytearray(len(runs)))
    for index, run in enumerate(runs):
        if run.log.run.kind == "reuse":
            continue
        for row in rows_of(store, run.log):
            if row.outcome in ("passed", "failed"):
                verdict = PASSED if row.passed else FAILED
                verdicts[row.case_key][index] |= MIXED if row.flaky else verdict
    # Nothing is known of what an import ran, so no two of them have the same inputs.
    inputs = [run.run_id if run.log.run.kind == "import" else run.log.run.execution for run in runs]
    found = [
        _flakiness(case_name(*key), marks, inputs)
        for key, marks in verdicts.items()
        if MIXED in marks or (PASSED in marks and FAILED in marks)
    ]
    # Two flips do not show flakiness: they may as well be a regression and its fix.
    flaky = [case for case in found if case.unexplained or case.flips > 2]
    return sorted(flaky, key=lambda case: (-case.unexplained, -case.flips, case.name))


def _flakiness(name: str, verdicts: bytearray, inputs: Sequence[str]) -> Flaky:
    unexplained = flips = 0
    last = ABSENT
    last_by_inputs: dict[str, int] = {}
    for verdict, digest in zip(verdicts, inputs, strict=True):
        if verdict != ABSENT:
            if verdict == MIXED or last_by_inputs.get(digest, verdict) != verdict:
                unexplained += 1
            if last not in (ABSENT, verdict):
                flips += 1
            last = last_by_inputs[digest] = verdict
    return Flaky(name, unexplained, flips, verdicts)
