"""One workflow over many runs: its metrics, the points where its parts changed, and its flakiest cases."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from evalpin.engine import git
from evalpin.engine.read.catalog import Catalog, Entry, workflow_of
from evalpin.engine.read.content import Content
from evalpin.engine.read.view import Run, rows_of, view
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import StoreReader
from evalpin.errors import MissingObjectError, NotFoundError, UsageError, suggest
from evalpin.phrases import counted
from evalpin.records.decision import Estimate
from evalpin.records.digest import Digest
from evalpin.records.run import EvidenceArtifact
from evalpin.report import wording
from evalpin.report.evidence import ReportEvidence
from evalpin.report.figures import case_name, metric_name
from evalpin.report.questions import name_in

PARTS = {
    "subject": "subject",
    "framework_definition": "suite",
    "gate_policy": "policy",
    "environment": "environment",
    "runner": "runner",
}
EVERY_BRANCH = "*"
"""Stands for all branches, and for the runs that name none. Git allows no branch this name."""
MAX_HISTORY_ROW_BYTES = 32 * 2**20
"""How much of the newest runs' rows is searched for flaky cases. Of older runs only the decision is read."""
_LOOK_BACK = 20
"""For each run that a history is to hold, so many of the store's newest are looked at first."""

ABSENT, PASSED, FAILED, MIXED = range(4)
"""A case's verdict in one run. They are bits, so that replicates combine with `|`."""

CaseKey = tuple[str, str, str]


class Track(NamedTuple):
    """The runs that a history follows."""

    workflow: str
    branch: str
    why: str
    """Why it follows this branch. It is empty if the reader chose it."""
    branches: tuple[str, ...]
    """The branches that have runs of this workflow, the one with the newest run first."""
    run_ids: tuple[str, ...]
    """The oldest first."""


class Point(NamedTuple):
    run: Run
    previous: int | None
    """The position of the run before it on its branch."""
    changed: list[str]
    """The parts that differ from that run's."""


class Flaky(NamedTuple):
    name: str
    unexplained: int
    """In how many runs its verdicts were mixed, or differed from its branch's last run with the same inputs."""
    flips: int
    """How often its verdict was not that of its branch's run before, whatever had changed."""
    verdicts: bytearray
    key: CaseKey

    @property
    def last_wrong(self) -> int:
        """The position of the last run in which it did not simply pass."""
        return max(self.verdicts.rfind(FAILED), self.verdicts.rfind(MIXED))


class History(NamedTuple):
    title: str
    track: Track
    points: list[Point]
    """The runs, the oldest first."""
    series: dict[str, list[Estimate | None]]
    """For each metric, its estimate at each point."""
    flaky: list[Flaky]
    """The flaky cases, the flakiest first."""
    notices: list[str]

    @property
    def blocking_first(self) -> list[str]:
        """The names of the series, with those that have blocked a run first."""
        rules = (rule for point in self.points if point.run.gate for rule in point.run.gate.rules)
        blocking = {estimate.id for rule in rules if rule.action == "block" for estimate in rule.evidence}
        return sorted(
            self.series, key=lambda name: not any(e and e.id in blocking for e in self.series[name])
        )

    @property
    def scope(self) -> str:
        """Which branch it follows, and why, as part of a sentence."""
        if self.track.branch == EVERY_BRANCH:
            return "on every branch" if self.track.branches else "with no branch on record"
        return f"on `{self.track.branch}`" + (f", {self.track.why}" if self.track.why else "")


def history_of(
    store: StoreReader, run: Run, limit: int, branch: str | None = None, content: Content = "none"
) -> History:
    """Collects the latest runs with this one's name, runner and cell. See `track_of` for the branch."""
    workflow, project = workflow_of(run.log.run), store.root.parent
    newest = store.ledger.run_ids(limit=_LOOK_BACK * limit)
    if len(newest) == _LOOK_BACK * limit:  # In a large store, the newest runs are mostly enough.
        with suppress(NotFoundError):
            track = track_of(Catalog(store.ledger, only=newest), workflow, limit, branch, project)
            has_its_branch = branch or not track.branches or track.branch != EVERY_BRANCH
            if has_its_branch and len(track.run_ids) == limit:
                return follow(store, track, content)
    return follow(store, track_of(Catalog(store.ledger), workflow, limit, branch, project), content)


def in_history(entry: Entry) -> bool:
    """Whether a run has ended, adds evidence of its own, and was not made for another checkout."""
    run = entry.run
    return entry.status is not None and run.kind in ("execute", "reuse", "import") and not run.measured


def track_of(catalog: Catalog, workflow: str, limit: int, branch: str | None, project: Path) -> Track:
    """Chooses the last `limit` runs of a workflow on `branch`, by default on its protected branch."""
    alike = [entry for entry in catalog.newest_first if entry.workflow == workflow and in_history(entry)]
    if not alike:
        raise NotFoundError("this workflow has no history yet: none of its runs has ended")
    branches = tuple(dict.fromkeys(filter(None, map(branch_of, alike))))
    why = ""
    if branch is None:
        guesses = _protected_branches(catalog, workflow, project)
        branch, why = next((guess for guess in guesses if guess[0] in branches), (EVERY_BRANCH, ""))
    elif branch != EVERY_BRANCH and branch not in branches:
        raise NotFoundError(f"this workflow has no run on the branch {branch!r}; {suggest(branch, branches)}")
    chosen = [entry.run_id for entry in alike if branch in (EVERY_BRANCH, branch_of(entry))]
    return Track(workflow, branch, why, branches, tuple(reversed(chosen[:limit])))


def branch_of(run: Entry | RunLog) -> str | None:
    return run.run.context.branch


def _protected_branches(catalog: Catalog, workflow: str, project: Path) -> Iterator[tuple[str, str]]:
    """Yields the branches that may be the protected one, the likeliest first, each with the reason."""
    if default := _default_branch(project):
        yield default, "the repository's default branch"
    for promotion in catalog.promotions():
        if (promoted := catalog.entries.get(promotion.run_id)) and (branch := branch_of(promoted)):
            cells = map(catalog.entries.get, promoted.run.cell.runs if promoted.run.cell else ())
            if any(entry and entry.workflow == workflow for entry in (promoted, *cells)):
                yield branch, f"the branch of the baseline `{promotion.name}`"
    yield from (("main", ""), ("master", ""))


@cache
def _default_branch(project: Path) -> str | None:
    if git.repository_of(project.resolve()):
        with suppress(UsageError):  # Only a clone knows it.
            head = git.git(project, "symbolic-ref", "refs/remotes/origin/HEAD").decode(errors="replace")
            return head.strip().removeprefix("refs/remotes/origin/")
    return None


def follow(store: StoreReader, track: Track, content: Content = "none") -> History:
    """Reads each run's decision, and the rows of the newest. All that is absent is asked for at once."""
    logs = store.logs(track.run_ids)
    searched = newest_rows(logs, MAX_HISTORY_ROW_BYTES)
    with suppress(MissingObjectError):
        store.require({*searched.values(), *(digest for log in logs for digest in needed_for_view(log))})
    runs = list(views_held(store, logs))
    if not runs:
        raise NotFoundError("the decisions of this workflow's runs are no longer in the store")
    series: dict[str, list[Estimate | None]] = defaultdict(lambda: [None] * len(runs))
    for index, found in reversed(list(enumerate(runs))):
        for metric in found.metrics:
            if metric.scope == "global" and metric.estimate is not None:
                series[metric_name(metric)][index] = metric
    with_rows = {run_id for run_id, digest in searched.items() if store.cas.has(digest)}
    notices = []
    if gone := len(logs) - len(runs):
        notices.append(f"This leaves out {counted(gone, 'run')} whose decision is no longer in the store.")
    if unread := sum(_rows_of(run.log) is not None and run.run_id not in with_rows for run in runs):
        notices.append(
            f"The search for flaky cases leaves out {counted(unread, 'run')}, whose rows are too many or are gone."
        )
    flaky = list(_by_question(store, runs, _flakiest(store, runs, with_rows), content))
    return History(wording.title(runs[-1]), track, list(_points(runs)), dict(series), flaky, notices)


def needed_for_view(log: RunLog) -> list[Digest]:
    """The objects from which a run's metrics come."""
    if log.verdict:
        return [log.verdict.gate_decision]
    return [log.run.parts.gate_policy, rows.object] if (rows := _rows_of(log)) else []


def views_held(store: StoreReader, logs: Sequence[RunLog]) -> Iterator[Run]:
    """Yields the runs whose decision has not expired."""
    for log in logs:
        with suppress(MissingObjectError):
            yield view(store, log)


def newest_rows(logs: Sequence[RunLog], room: int) -> dict[str, Digest]:
    """The gate inputs of the last runs, by run, as many as fit into `room` bytes, and at least two."""
    chosen: dict[str, Digest] = {}
    for log in reversed(logs):
        if rows := _rows_of(log):
            if (room := room - rows.size) < 0 and len(chosen) >= 2:
                break
            chosen[log.run_id] = rows.object
    return chosen


def verdicts_of(store: StoreReader, log: RunLog) -> dict[CaseKey, int]:
    verdicts: dict[CaseKey, int] = defaultdict(int)
    for row in rows_of(store, log):
        if row.outcome in ("passed", "failed"):
            verdicts[row.case_key] |= MIXED if row.flaky else PASSED if row.passed else FAILED
    return verdicts


def _rows_of(log: RunLog) -> EvidenceArtifact | None:
    return log.artifact("gate_input") if log.succeeded else None


def _points(runs: Sequence[Run]) -> Iterator[Point]:
    last: dict[str | None, int] = {}
    for index, run in enumerate(runs):
        previous = last.get(branch_of(run.log))
        yield Point(run, previous, [] if previous is None else _changed(runs[previous], run))
        last[branch_of(run.log)] = index


def _changed(before: Run, now: Run) -> list[str]:
    old, new = dict(before.log.run.parts), dict(now.log.run.parts)
    return [word for part, word in PARTS.items() if old[part] != new[part]]


def _flakiest(store: StoreReader, runs: Sequence[Run], with_rows: Collection[str]) -> list[Flaky]:
    verdicts: dict[CaseKey, bytearray] = defaultdict(lambda: bytearray(len(runs)))
    for index, run in enumerate(runs):
        if run.run_id in with_rows and run.log.run.kind != "reuse":
            for key, verdict in verdicts_of(store, run.log).items():
                verdicts[key][index] = verdict
    branches = [branch_of(run.log) for run in runs]
    # Nothing is known of what an import ran, so no two of them have the same inputs.
    inputs = [run.run_id if run.log.run.kind == "import" else run.log.run.execution for run in runs]
    found = (
        _flakiness(key, marks, branches, inputs)
        for key, marks in verdicts.items()
        if MIXED in marks or (PASSED in marks and FAILED in marks)
    )
    return sorted(filter(None, found), key=lambda case: (-case.unexplained, -case.flips, case.name))


def _by_question(
    store: StoreReader, runs: Sequence[Run], flaky: Sequence[Flaky], content: Content
) -> Iterator[Flaky]:
    """Names each case as the last run that gave it a verdict does, as far as `content` lets a question show."""
    evidence = [ReportEvidence(store, run.log, content) for run in runs]
    for case in flaky:
        last = evidence[len(case.verdicts.rstrip(bytes([ABSENT]))) - 1]
        yield case._replace(name=name_in(last, *case.key))


def _flakiness(
    key: CaseKey, verdicts: bytearray, branches: Sequence[str | None], inputs: Sequence[str]
) -> Flaky | None:
    """Follows a case on each branch by itself, since what differs between branches is a change, not chance."""
    unexplained = 0
    flips: Counter[str | None] = Counter()
    last: dict[str | None, int] = {}
    last_by_inputs: dict[tuple[str | None, str], int] = {}
    for verdict, branch, digest in zip(verdicts, branches, inputs, strict=True):
        if verdict != ABSENT:
            unexplained += verdict == MIXED or last_by_inputs.get((branch, digest), verdict) != verdict
            flips[branch] += last.get(branch, verdict) != verdict
            last[branch] = last_by_inputs[branch, digest] = verdict
    # Two flips do not show flakiness: they may as well be a regression and its fix.
    if not unexplained and max(flips.values()) <= 2:
        return None
    return Flaky(case_name(*key), unexplained, flips.total(), verdicts, key)
