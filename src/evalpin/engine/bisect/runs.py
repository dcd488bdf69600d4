"""Gets runs of the commits that a search asks for."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import islice
from statistics import fmean

from evalpin.engine.bisect.line import Commit
from evalpin.engine.bisect.result import TriedCommit
from evalpin.engine.commits.earlier import EarlierRuns
from evalpin.engine.commits.measure import run_commit
from evalpin.engine.commits.present import Present
from evalpin.engine.commits.restore import PinnedCommit, pin_commit
from evalpin.engine.execute.run import HostOptions
from evalpin.engine.run_log import RunLog, gate_input_of
from evalpin.errors import UnrestorableError, UsageError
from evalpin.policies.bisection.evidence import Values
from evalpin.policies.bisection.metric import Gauge, choose_gauge
from evalpin.records.run import RunId

MAX_EARLIER_RUNS = 16
"""Of one subject. More would add little evidence."""

Cells = list[RunLog]
"""The runs of all cells of a matrix, or the one run of a workflow without one."""


class CommitRuns:
    """The search's `History`, over real commits. `follow` must be called before the search begins."""

    def __init__(
        self,
        present: Present,
        line: Sequence[Commit],
        host: HostOptions,
        progress: Callable[[TriedCommit], None],
        *,
        reuse: bool,
        installed_dependencies: bool,
    ) -> None:
        self._present, self._store, self._line, self._host = present, present.store, line, host
        self._progress, self._reuse, self._installed_dependencies = progress, reuse, installed_dependencies
        self._pinned: dict[int, PinnedCommit | None] = {}
        self._waiting: dict[Hashable, list[Cells]] = {}
        """For each subject, the runs that existed before the search."""
        self._counted: dict[Hashable, dict[RunId, float]] = defaultdict(dict)
        self._seen: set[RunId] = set()
        self._executed: set[Hashable] = set()
        """The subjects that this search has run itself."""
        self._faults: dict[Hashable, str] = {}
        self.new_runs = self.reused_runs = self.cell = 0
        self.gauge: Gauge | None = None

    def follow(self, metric: str | None, lower_is_better: bool) -> Gauge:
        """Measures both ends, and chooses the cell and the metric by them."""
        good, bad = self._first_run(0, "good"), self._first_run(len(self._line) - 1, "bad")
        cells = [
            cell for cell, pair in enumerate(zip(good, bad, strict=True)) if all(it.succeeded for it in pair)
        ]
        if not cells:
            raise UsageError("no cell of the matrix ran at both the good and the bad commit")
        rows = self._store.fetch_gate_input
        ends = [(rows(gate_input_of(good[cell])), rows(gate_input_of(bad[cell]))) for cell in cells]
        index, self.gauge = choose_gauge(self._present.workflow.gate_policy, ends, metric, lower_is_better)
        self.cell = cells[index]
        return self.gauge

    def identify(self, position: int) -> Hashable | None:
        if position not in self._pinned:
            try:
                self._pinned[position] = pin_commit(
                    self._present,
                    self._line[position].id,
                    installed_dependencies=self._installed_dependencies,
                )
            except UnrestorableError as error:
                self._pinned[position] = None
                self._note_fault(position, str(error))
        return self._key(position) if self._pinned[position] else None

    def earlier(self, position: int) -> list[Values]:
        found = [self._count(position, cells) for cells in self._existing(position)]
        if usable := [values for values in found if values is not None]:
            self._progress(self.tried(position))
        return usable

    def run(self, position: int) -> Values | None:
        if (cells := self._execute(position)) and (values := self._count(position, cells)) is not None:
            self._progress(self.tried(position))
            return values
        return None

    def fell_with_time(self, good: int, bad: int) -> bool:
        """Whether the good commit scores like the bad one today, as it does if a hosted model has changed.

        That takes a new run. It is made only if the good commit's runs all came before the bad one's and the search.
        """
        before, after = self.tried(good), self.tried(bad)
        began = [[self._store.log(run).events[0].timestamp for run in each.runs] for each in (before, after)]
        is_outdated = self._key(good) not in self._executed and max(began[0]) < min(began[1])
        if not is_outdated or self.run(good) is None:
            return False
        assert before.value is not None and after.value is not None
        *_, today = self._counted[self._key(good)].values()
        return abs(today - after.value) < abs(today - before.value)

    def tried(self, position: int) -> TriedCommit:
        commit, counted = self._line[position], self._counted[self._key(position)]
        fault = None if counted else self._faults.get(self._key(position))
        return TriedCommit(
            commit.id, commit.title, fmean(counted.values()) if counted else None, list(counted), fault
        )

    def all_tried(self) -> list[TriedCommit]:
        return [each for each in map(self.tried, sorted(self._pinned)) if each.runs or each.skipped]

    def _key(self, position: int) -> Hashable:
        """Equal digests are the same subject, unless an obstacle shows that it has inputs which they do not cover."""
        pinned = self._pinned[position]
        return pinned.resolution.digest if pinned and not pinned.obstacles else position

    def _first_run(self, position: int, end: str) -> Cells:
        if self.identify(position) is not None:
            runs = self._existing(position)
            if not runs and (cells := self._execute(position)):
                runs.append(cells)
            if runs and any(log.succeeded for log in runs[0]):
                return runs[0]
            if runs:
                self._faults[self._key(position)] = _breakage(runs[0][0])
        error = UsageError if self._waiting.get(self._key(position)) else UnrestorableError
        pinned = self._pinned[position]
        advice = (
            ". --installed-dependencies searches all the same"
            if pinned and pinned.has_other_dependencies
            else ""
        )
        raise error(f"the {end} commit gives no result: {self._faults[self._key(position)]}{advice}")

    def _existing(self, position: int) -> list[Cells]:
        if (key := self._key(position)) not in self._waiting:
            pinned = self._pinned[position]
            found = (
                EarlierRuns(self._store, pinned, self._host).find(self._seen)
                if pinned and self._reuse
                else ()
            )
            self._waiting[key] = [*islice(found, MAX_EARLIER_RUNS)][::-1]
            self._seen.update(log.run_id for cells in self._waiting[key] for log in cells)
            self.reused_runs += len(self._waiting[key])
        return self._waiting[key]

    def _execute(self, position: int) -> Cells | None:
        pinned = self._pinned[position]
        assert pinned
        try:
            cells = [run.log for run in run_commit(self._store, pinned, full=True, **self._host)]
        except UnrestorableError as error:
            self._note_fault(position, str(error))
            return None
        if any(log.completion and log.completion.status == "cancelled" for log in cells):
            raise KeyboardInterrupt  # The run took the signal, and is recorded. The search must end too.
        self.new_runs += 1
        self._executed.add(self._key(position))
        self._seen.update(log.run_id for log in cells)
        return cells

    def _count(self, position: int, cells: Cells) -> Values | None:
        assert self.gauge
        if not (log := cells[self.cell]).succeeded:
            self._note_fault(position, _breakage(log))
        elif reading := self.gauge.read(self._store.fetch_gate_input(gate_input_of(log))):
            values, self._counted[self._key(position)][log.run_id] = reading
            return values
        else:
            self._note_fault(position, f"half of the cases or more gave no result in run {log.run_id[:12]}")
        return None

    def _note_fault(self, position: int, fault: str) -> None:
        self._faults[self._key(position)] = fault
        if self.gauge:
            self._progress(self.tried(position))


def _breakage(log: RunLog) -> str:
    assert log.completion
    return f"run {log.run_id[:12]} ended as {log.completion.status}: {log.completion.message}"
