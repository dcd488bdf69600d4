"""Finds the commit that brought a regression."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Unpack

from evalpin.engine import plugins
from evalpin.engine.bisect.line import Commit, common_ancestor, line_between
from evalpin.engine.bisect.result import Bisection, TriedCommit
from evalpin.engine.bisect.runs import CommitRuns
from evalpin.engine.commits.present import Present
from evalpin.engine.execute.run import HostOptions
from evalpin.engine.pin.resolve import Target
from evalpin.engine.store import Store
from evalpin.errors import UsageError
from evalpin.phrases import counted
from evalpin.policies.bisection.search import Finding, Settings, search

_MOST_OF_THE_FALL = 2 / 3


def bisect(
    store: Store,
    target: Target = None,
    *,
    good: str,
    bad: str = "HEAD",
    metric: str | None = None,
    lower_is_better: bool = False,
    confidence: float = 0.95,
    max_runs: int = 60,
    deterministic: bool = False,
    reuse: bool = True,
    installed_dependencies: bool = False,
    secrets: Sequence[str] = (),
    progress: Callable[[TriedCommit], None] = lambda tried: None,
    **host: Unpack[HostOptions],
) -> Bisection:
    """Searches the commits from `good` to `bad` for the one that made a metric worse, under the present suite.

    It names a commit that changed nothing with a chance of at most 1 - `confidence`, and makes at most `max_runs`
    new runs. `progress` is told of each commit as it is measured or skipped.
    """
    if not 0.5 <= confidence < 1:
        raise UsageError("the confidence should be at least 0.5 and below 1, such as 0.95")
    if max_runs < 2:
        raise UsageError("--max-runs should be at least 2, for the good and the bad commit")
    if lower_is_better and metric is None:
        raise UsageError("--lower-is-better needs --metric; without it the policy's rules give the direction")
    with store.cas.lease():
        present = Present(store, target, secrets, host.get("python"))
        line = line_between(present.top, good, bad)
        runs = CommitRuns(
            present, line, host, progress, reuse=reuse, installed_dependencies=installed_dependencies
        )
        last = len(line) - 1
        if (subject := runs.identify(0)) is not None and subject == runs.identify(last):
            same = "both commits have the very same subject, so the cause lies in the suite or outside the repository"
            return Bisection("no_fall", None, None, [], None, [], None, confidence, [], 0, 0, [same])
        gauge = runs.follow(metric, lower_is_better)
        shares_state = plugins.runner_for(present.workflow.runner).cases_share_state
        settings = Settings(
            confidence, max_runs - runs.new_runs, gauge.tolerance, deterministic, shares_state
        )
        found, notices = search(runs, last, settings), []
        is_online = present.workflow.environment.network != "off"
        if found and found.first_bad and is_online and runs.fell_with_time(found.good, found.bad):
            notices.append(
                f"commit {line[found.good].id[:12]} scores worse today than in its earlier runs, so the cause may "
                "lie outside the repository, as in a hosted model; --no-reuse compares the commits as they are today"
            )
            found = None

    followed: dict[str, Any] = {key: it for key, it in gauge.followed._asdict().items() if key != "rule"}
    ids = [commit.id for commit in line]
    notices += _notices(present, line, runs, found, max_runs)
    return Bisection(
        outcome="no_fall" if not found else "found" if found.first_bad else "range",
        first_bad=ids[found.first_bad] if found and found.first_bad else None,
        last_good=ids[found.good] if found else None,
        candidates=ids[found.good + 1 : found.bad + 1] if found else [],
        likeliest=ids[found.likeliest] if found and found.likeliest else None,
        later=[ids[position] for position in found.later] if found else [],
        metric=followed | {"cell": dict(present.resolution.cells[runs.cell][0]) or None},
        confidence=confidence,
        commits=runs.all_tried(),
        new_runs=runs.new_runs,
        reused_runs=runs.reused_runs,
        notices=notices,
    )


def _notices(
    present: Present, line: Sequence[Commit], runs: CommitRuns, found: Finding | None, max_runs: int
) -> Iterator[str]:
    if merges := sum(len(commit.parents) > 1 for commit in line[1:]):
        yield f"it followed first parents, so a merged branch counts as one commit ({counted(merges, 'merge')})"
    if not (found and found.is_confirmed) and runs.new_runs >= max_runs:
        yield f"all {max_runs:,} runs are spent; the same command goes on from them, and --max-runs allows more"
    if not found or not found.first_bad:
        for name in present.services_in_present_images:
            yield (
                f"the service {name} ran in the present image for every commit, since git does not hold that; "
                "if it is built from the project, start the subject's own files from /evalpin/workspace"
            )
        return
    commit, parent = line[found.bad], line[found.good]
    for other in (each for each in commit.parents if each != parent.id):
        if base := common_ancestor(present.top, parent.id, other):
            yield f"that commit is a merge; `evalpin bisect --good {base[:12]} --bad {other[:12]}` searches its branch"
    start, before, after, end = (
        runs.tried(each).value or 0.0 for each in (0, found.good, found.bad, len(line) - 1)
    )
    if start != end and (share := (before - after) / (start - end)) < _MOST_OF_THE_FALL:
        rest_is_later = abs(after - end) > abs(start - before)
        ends = (commit, line[-1]) if rest_is_later else (line[0], parent)
        yield (
            f"that commit accounts for about {share:.0%} of the change; "
            f"`evalpin bisect --good {ends[0].id[:12]} --bad {ends[1].id[:12]}` looks for the rest"
        )
