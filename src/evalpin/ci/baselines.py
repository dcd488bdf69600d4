"""Chooses the runs that a job compares with, and measures them where no promoted run will do."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from evalpin.ci.branch import ProtectedBranch
from evalpin.engine.commits import UnrestorableError, measure_commit, suite_differs
from evalpin.engine.commits.suite_change import suite_only_grew
from evalpin.engine.execute.earlier_runs import MeasuredBaseline
from evalpin.engine.execute.run import HostOptions, RunOptions
from evalpin.engine.pin.lock_file import read_lock_at
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.read.promoted import PromotedRun, promoted_for
from evalpin.engine.read.provenance import declaration_in
from evalpin.engine.read.related import matrix_runs
from evalpin.engine.read.view import Run, show
from evalpin.engine.run_log import RunLog, gate_input_of
from evalpin.engine.store import Store
from evalpin.errors import MissingObjectError, UsageError
from evalpin.phrases import counted
from evalpin.policies.cases.lists import from_groups

_PASSED_ON = ("secrets", "tape", "offline", *HostOptions.__annotations__)
"""The options of the job's own run that hold for a measured baseline too."""


@dataclass
class Baselines:
    """The baselines of one job, whose change merges into the commit `target`."""

    store: Store
    resolution: Resolution
    branch: ProtectedBranch
    target: str | None
    """None for the first commit of a repository."""
    options: RunOptions
    measured: dict[str, MeasuredBaseline] = field(default_factory=dict)
    """The run that stands for a name in place of its promoted run."""
    notices: list[str] = field(default_factory=list)

    def promoted(self, name: str) -> PromotedRun | None:
        """The promoted run for the target. A shallow clone is deepened until it shows how the two are related."""
        while True:
            found = promoted_for(self.store, name, self.resolution.project, self._commit)
            if not found or not found.commit or found.behind is not None or not self.branch.deepen():
                return found

    def measure_target(self, name: str, *, needed: bool) -> None:
        """Lets a new run of the target stand for a name that was never promoted.

        If the target cannot be restored, that is refused where a baseline is `needed`.
        """
        if not self.target or not self.branch.has_lock_at(self.target):
            self.notices.append("there is no baseline yet")
            return
        commit = f"commit {self.target[:12]}"
        self.store.notify(f"no baseline is promoted, so {commit} is run first")
        try:
            run = self._measure(self.target)
        except UnrestorableError as error:
            if needed:
                raise
            self.notices.append(f"there is no baseline: {error}")
            return
        if run.log.succeeded:
            self.notices.append(
                f"no baseline is promoted, so run {run.run_id[:12]} of {commit} stands for it"
            )
            self._use(name, run, self._approved_cases(self.target))
        else:
            self.notices.append(f"there is no baseline, since {commit} broke in run {run.run_id[:12]}")

    def follow_suite(self, name: str, *, needed: bool) -> None:
        """Measures the subject of a name's promoted run again, if the suite has changed since.

        If that subject breaks, the promoted run still serves: new tests often need the new code even to load.
        If it cannot be restored, that is refused where a baseline is `needed` and the old scores may mislead.
        """
        found = promoted_for(self.store, name, self.resolution.project, self._commit)
        old = show(self.store, found.run_id) if found else None
        secrets = self.options.get("secrets", ())
        if not found or not old or not suite_differs(self.store, self.resolution.file, old, secrets=secrets):
            return
        changed = f"the suite has changed since {name!r} was promoted"
        try:
            run = self._measure_again(found, changed)
        except UsageError as error:
            if needed and isinstance(error, UnrestorableError) and not self._may_keep_scores(old.log):
                raise UnrestorableError(
                    f"{changed}, and {error}\nChange the suite in a pull request of its own, "
                    "or accept a comparison with the old scores through --no-baseline."
                ) from None
            self.notices.append(f"{changed}, but the comparison is with its old scores: {error}")
            return
        self.notices.append(
            f"{changed}, so run {run.run_id[:12]} of its subject under this suite stands for it"
        )
        self._use(name, run, self._cases_of(old.log))

    def _may_keep_scores(self, old: RunLog) -> bool:
        """Whether the suite has only grown, or its subject is a service, of which no commit can ever be restored."""
        workflow = self.resolution.cells[0][1]
        declared = self.store.fetch_for(declaration_in, workflow.parts)
        with suppress(MissingObjectError):
            return bool(declared and declared.service) or self.store.fetch_for(suite_only_grew, old, workflow)
        return False

    def _use(self, name: str, run: Run, old_cases: set[str]) -> None:
        """Lets `run` stand for a name. Its new cases stay unpaired, unless they have replaced most of the old."""
        cases = self._cases_of(run.log)
        is_same_suite = old_cases and 2 * len(cases & old_cases) >= len(old_cases)
        new_cases = tuple(sorted(cases - old_cases)) if is_same_suite else ()
        self.measured[name] = MeasuredBaseline(run.run_id, new_cases)
        if new_cases:
            added = counted(len(new_cases), "new case")
            self.notices.append(
                f"the comparison with {name!r} leaves out {added}, so that they offset no loss"
            )

    def _cases_of(self, log: RunLog) -> set[str]:
        cells = [cell for cell in self.store.fetch_for(matrix_runs, log) if cell.succeeded]
        return {
            row.case_id for cell in cells for row in self.store.fetch_gate_input(gate_input_of(cell)).rows
        }

    def _approved_cases(self, commit: str) -> set[str]:
        """The cases that a commit's lock lists. There are none if it lists none."""
        assert self.resolution.file
        lock = read_lock_at(self.resolution.file.parent, commit)
        listed = (each.approved for each in lock.cases.get(self.resolution.file.name, ()))
        return {case_id for approved in listed for case_id, _, _ in from_groups(approved.ran)}

    def _measure_again(self, promoted: PromotedRun, why: str) -> Run:
        if not promoted.commit:
            raise UsageError("its run names no commit")
        commit = f"commit {promoted.commit[:12]}"
        self.store.notify(f"{why}, so {commit} is run first")
        self.branch.require(promoted.commit)
        run = self._measure(promoted.commit)
        if not run.log.succeeded:
            raise UsageError(f"{commit} broke under this suite, in run {run.run_id[:12]}")
        return run

    def _measure(self, commit: str) -> Run:
        options: dict[str, Any] = {key: value for key, value in self.options.items() if key in _PASSED_ON}
        # The arguments often choose the model, and with today's, a change of model would be compared with itself.
        run = measure_commit(self.store, self.resolution.file, commit, own_arguments=True, **options)
        if run.status == "cancelled":
            raise KeyboardInterrupt  # Otherwise a cancelled job would go on to pay for its own run.
        return run

    @property
    def _commit(self) -> str:
        return self.target or self.branch.checked_out
