"""Chooses the runs that a job compares with, and measures them where no promoted run will do."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from evalpin.ci.branch import ProtectedBranch
from evalpin.engine.commits import UnrestorableError, measure_commit, suite_differs
from evalpin.engine.execute.run import HostOptions, RunOptions
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.read.promoted import PromotedRun, promoted_for
from evalpin.engine.read.view import Run, show
from evalpin.engine.store import Store
from evalpin.errors import UsageError
from evalpin.records.run import RunId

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
    measured: dict[str, RunId] = field(default_factory=dict)
    """The run that stands for a name in place of its promoted run."""
    notices: list[str] = field(default_factory=list)
    own_arguments: bool = True
    """Whether a measured commit keeps its runner's `command` and `args`.

    They often choose the model, and with today's, a change of model would be compared with itself.
    """

    def choose(self, name: str | None, of_rules: Iterable[str], *, is_first: bool, needed: bool) -> None:
        """Measures what is missing of the job's own baseline `name`, and of those that rules name."""
        self.measured, self.notices = {}, []
        if name and is_first:
            self._measure_target(name, needed=needed)
        for each in dict.fromkeys(filter(None, (name, *of_rules))):
            self._follow_suite(each)

    def promoted(self, name: str) -> PromotedRun | None:
        """The promoted run for the target. A shallow clone is deepened until it shows how the two are related."""
        while True:
            found = promoted_for(self.store, name, self.resolution.project, self._commit)
            if not found or not found.commit or found.behind is not None or not self.branch.deepen():
                return found

    def _measure_target(self, name: str, *, needed: bool) -> None:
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
            self.measured[name] = run.run_id
            self.notices.append(
                f"no baseline is promoted, so run {run.run_id[:12]} of {commit} stands for it"
            )
        else:
            self.notices.append(f"there is no baseline, since {commit} broke in run {run.run_id[:12]}")

    def _follow_suite(self, name: str) -> None:
        """Measures the subject of a name's promoted run again, if the suite has changed since.

        Where that cannot be done, the promoted run still serves: new tests often need the new code even to load.
        """
        found = promoted_for(self.store, name, self.resolution.project, self._commit)
        secrets = self.options.get("secrets", ())
        if not found or not suite_differs(
            self.store, self.resolution.file, show(self.store, found.run_id), secrets=secrets
        ):
            return
        changed = f"the suite has changed since {name!r} was promoted"
        try:
            run = self._measure_again(found, changed)
        except UsageError as error:
            self.notices.append(f"{changed}, but the comparison is with its old scores: {error}")
            return
        self.measured[name] = run.run_id
        self.notices.append(
            f"{changed}, so run {run.run_id[:12]} of its subject under this suite stands for it"
        )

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
        run = measure_commit(
            self.store, self.resolution.file, commit, own_arguments=self.own_arguments, **options
        )
        if run.status == "cancelled":
            raise KeyboardInterrupt  # Otherwise a cancelled job would go on to pay for its own run.
        return run

    @property
    def _commit(self) -> str:
        return self.target or self.branch.checked_out
