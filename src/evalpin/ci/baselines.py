"""Chooses the runs that a job compares with, and measures them where no promoted run will do."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from evalpin.ci.branch import ProtectedBranch
from evalpin.ci.suite_change import SuiteChange, change_between
from evalpin.engine.commits import UnrestorableError, measure_commit, suite_differs
from evalpin.engine.commits.restore import Keeps
from evalpin.engine.commits.suite_change import suite_only_grew
from evalpin.engine.execute.derive import decide_against
from evalpin.engine.execute.earlier_runs import MeasuredBaseline
from evalpin.engine.execute.run import HostOptions, RunOptions
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.read.promoted import PromotedRun, promoted_for
from evalpin.engine.read.provenance import declaration_in
from evalpin.engine.read.view import Run, show
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store
from evalpin.errors import MissingObjectError, UsageError
from evalpin.phrases import counted
from evalpin.records.run import RunId
from evalpin.records.workflow import EnvironmentVersion, RunnerVersion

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
    installed_dependencies: bool
    """Whether the installed packages may serve a commit that declares others."""
    measured: dict[str, MeasuredBaseline] = field(default_factory=dict)
    """The run that stands for a name in place of its promoted run."""
    doubts: dict[str, tuple[RunId, SuiteChange]] = field(default_factory=dict)
    """For a name whose subject does worse under the new suite, its run under the old one, and the difference."""
    additions: dict[str, SuiteChange] = field(default_factory=dict)
    """For a name whose subject is not the job's, the change that brought new cases on which the job can lose."""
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
        has_own_suite = self.branch.has_other_lock(self.target)
        try:
            run = self._measure(self.target, "suite" if has_own_suite else "arguments")
        except UnrestorableError as error:
            if needed:
                raise
            self.notices.append(f"there is no baseline: {error}")
            return
        if not run.log.succeeded:
            self.notices.append(f"there is no baseline, since {commit} broke in run {run.run_id[:12]}")
            return
        self.notices.append(f"no baseline is promoted, so run {run.run_id[:12]} of {commit} stands for it")
        self.measured[name] = MeasuredBaseline(run.run_id)
        if has_own_suite:
            self._follow(name, run, self.target, needed=needed)

    def follow_suite(self, name: str, *, needed: bool) -> None:
        """Measures the subject of a name's promoted run again, if the suite has changed since."""
        if found := promoted_for(self.store, name, self.resolution.project, self._commit):
            self._follow(name, show(self.store, found.run_id), found.commit, needed=needed)

    def may_decide_again(self, name: str | None) -> bool:
        return name in self.doubts or bool(self.additions)

    def hold_to_new_cases(self, name: str | None, runs: list[Run]) -> list[Run]:
        """Decides allowed runs again with the new cases paired, since a renamed case is new too. The graver counts."""
        if not all(run.allowed for run in runs):
            return runs
        unpaired = {
            other: change.of_new_features
            for other, change in self.additions.items()
            if change.differs_on_new_cases(self.store, runs[0].log)
        }
        if not unpaired:
            return runs
        if name and name in unpaired:
            unpaired[""] = unpaired[name]
        notice = "this commit does worse than its baseline on new or renamed cases, so they are paired too"
        again = decide_against(self.store, runs[0].log, None, {}, [notice], unpaired)
        return runs if all(run.allowed for run in again) else again

    def hold_to_old_scores(self, name: str, runs: list[Run]) -> list[Run]:
        """Decides allowed runs again against the old scores, if the new suite may hide losses. The graver counts."""
        if name not in self.doubts or not all(run.allowed for run in runs):
            return runs
        old, change = self.doubts[name]
        if not (hidden := change.hidden_losses(self.store, runs[0].log)):
            return runs
        notice = (
            f"{name!r} passed {counted(len(hidden), 'case')} under its own suite that neither it nor this commit "
            "passes under the new one, so the comparison is with its old scores; if the suite is only stricter, "
            "change it in a pull request that leaves the subject alone"
        )
        again = decide_against(self.store, runs[0].log, old, {name: old}, [notice])
        rules = (rule for run in again if run.gate and not run.allowed for rule in run.gate.rules)
        blocks = any(rule.action == "block" and "judges_differ" not in rule.reasons for rule in rules)
        return again if blocks else runs

    def _follow(self, name: str, old: Run, commit: str | None, *, needed: bool) -> None:
        """Replaces `old` with a run of its commit under the present suite, if that is another.

        If the commit then breaks, the old scores still serve: new tests often need the new code even to load.
        If it cannot be restored, that is refused where a baseline is `needed` and the old scores may mislead.
        """
        if not suite_differs(self.store, self.resolution.file, old, secrets=self.options.get("secrets", ())):
            return
        changed = f"the suite has changed since the run of {name!r}"
        try:
            run = self._measure_again(commit, changed)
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
        change = change_between(self.store, old.log, run.log)
        self.measured[name] = MeasuredBaseline(run.run_id, change.new_cases)
        if change.new_cases:
            added = counted(len(change.new_cases), "new case")
            self.notices.append(
                f"the comparison with {name!r} leaves out {added}, so that they offset no loss"
            )
        executions = {workflow.parts.execution.digest() for _, workflow in self.resolution.cells}
        has_other_subject = run.log.run.execution not in executions
        if change.new_results and has_other_subject:
            self.additions[name] = change
        if change.no_longer_passed and (has_other_subject or self._place(old) != self._place(run)):
            self.doubts[name] = old.run_id, change

    def _place(self, run: Run) -> tuple[object, ...]:
        """What builds and surrounds a subject. A commit that is measured again may get the present one."""
        parts = run.log.run.parts
        environment = self.store.fetch_record(EnvironmentVersion, parts.environment)
        return (
            environment.setup,
            environment.services,
            self.store.fetch_record(RunnerVersion, parts.runner).container,
        )

    def _may_keep_scores(self, old: RunLog) -> bool:
        """Whether the suite has only grown, or its subject is a service, of which no commit can ever be restored."""
        workflow = self.resolution.cells[0][1]
        declared = self.store.fetch_for(declaration_in, workflow.parts)
        with suppress(MissingObjectError):
            return bool(declared and declared.service) or self.store.fetch_for(suite_only_grew, old, workflow)
        return False

    def _measure_again(self, commit: str | None, why: str) -> Run:
        if not commit:
            raise UsageError("its run names no commit")
        self.store.notify(f"{why}, so commit {commit[:12]} is run under the new one")
        self.branch.require(commit)
        # The arguments often choose the model, and with today's, a change of model would be compared with itself.
        run = self._measure(commit, "arguments")
        if not run.log.succeeded:
            raise UsageError(f"commit {commit[:12]} broke under this suite, in run {run.run_id[:12]}")
        return run

    def _measure(self, commit: str, keeps: Keeps) -> Run:
        options: dict[str, Any] = {key: value for key, value in self.options.items() if key in _PASSED_ON}
        options |= {"keeps": keeps, "installed_dependencies": self.installed_dependencies}
        run = measure_commit(self.store, self.resolution.file, commit, **options)
        if run.status == "cancelled":
            raise KeyboardInterrupt  # Otherwise a cancelled job would go on to pay for its own run.
        return run

    @property
    def _commit(self) -> str:
        return self.target or self.branch.checked_out
