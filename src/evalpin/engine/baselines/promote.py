"""Promotes a run, for a person or for a CI job. Neither moves a name backwards by accident."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from evalpin.engine import git
from evalpin.engine.acts.names import check_name, checked_reason
from evalpin.engine.baselines.challenge import challenge
from evalpin.engine.read import related
from evalpin.engine.read.baselines import check_fit_as_baseline
from evalpin.engine.read.commits import place_of
from evalpin.engine.read.latest import run_to_decide_on
from evalpin.engine.read.promoted import NameHistory, is_deliberate
from evalpin.engine.read.view import Run, fetch_view
from evalpin.engine.run_log import RunLog, gate_input_of
from evalpin.engine.store import Store
from evalpin.errors import UsageError
from evalpin.records.acts import FIRST_BASELINE, LateRun, Promotion

_OVERRIDE = "to promote it all the same, give --reason"


@dataclass(frozen=True)
class JobPromotion:
    """What became of a CI job's run."""

    outcome: Literal["promoted", "late", "blocked", "left"]
    """A `late` run counts for its own commit, and the name stays at a later one. With `left`, nothing was written."""
    message: str
    decided_again: Run | None = None


def promote(store: Store, run: Run | str, name: str, *, reason: str | None = None) -> Promotion:
    """Names a run, and with it the other cells of its matrix, as a baseline.

    It takes a `reason` if the run is not allowed, if its commit is an ancestor of the name's present one, or
    if it was compared with an older baseline and does not pass against the present one.
    """
    log, cells = _fit_run(store, run, name)
    for cell in cells:
        if not reason and not fetch_view(store, cell).allowed:
            why = "was blocked" if cell.verdict else "was not gated"
            raise UsageError(f"run {cell.run_id[:12]} {why}; {_OVERRIDE}")
    act = _promotion(store, log, name).replace(reason=checked_reason(reason) if reason else None)
    store.remote.fetch_promotions(name)
    while True:
        history = _history(store, act, Path.cwd())
        checked = act if reason else _checked(history, log, act)
        if _write(history, checked, cells):
            return checked


def promote_from_job(store: Store, run: Run | str, name: str, project: Path, *, first: bool) -> JobPromotion:
    """Promotes the run of a commit that is on the protected branch, as far as that is safe without a person.

    With `first`, the job found no baseline, so a run that stayed undecided, or was only measured, may
    become the first one.
    """
    log, cells = _fit_run(store, run, name)
    blocked = [view for view in (fetch_view(store, cell) for cell in cells) if not view.allowed]
    if not all(first and (not view.gate or view.gate.cause == "undecided") for view in blocked):
        return JobPromotion("blocked", f"run {log.run_id[:12]} is not allowed, so {name!r} stays as it is")
    act = _promotion(store, log, name).replace(automatic=True)
    seen = store.ledger.heads(Promotion, name)
    store.remote.fetch_promotions(name)
    while True:
        history = _history(store, act, project)
        if not history.heads:
            event = act.replace(reason=FIRST_BASELINE if blocked else None)
            result = JobPromotion("promoted", f"run {log.run_id[:12]} is the first baseline {name!r}")
        else:
            has_moved = history.heads != seen and (first or bool(seen))
            result, following = _follow(history, log, act, has_moved=has_moved)
            if not following:
                return result
            event = following
        if _write(history, event, cells):
            return result


def _fit_run(store: Store, run: Run | str, name: str) -> tuple[RunLog, list[RunLog]]:
    """A run that can be a baseline, and the cells of its matrix."""
    check_name(name)
    log = run_to_decide_on(store, run)
    cells = store.fetch_for(related.matrix_runs, log)
    for cell in cells:
        store.fetch_for(check_fit_as_baseline, cell)
    return log, cells


def _promotion(store: Store, log: RunLog, name: str) -> Promotion:
    commit, ancestors = store.fetch_for(place_of, log)
    return Promotion(
        name=name, run_id=log.run_id, actor=git.actor(), commit=commit, ancestors=tuple(ancestors)
    )


def _history(store: Store, act: Promotion, project: Path) -> NameHistory:
    history = NameHistory(store, act.name, project)
    history.order.learn(history.place(act))
    return history


def _write(history: NameHistory, act: Promotion, cells: list[RunLog]) -> bool:
    """Appends a promotion. False if another process has moved the name since `history` was read."""
    store = history.store
    with store.cas.hold():
        store.fetch(map(gate_input_of, cells))
        return store.ledger.act_after(act, history.heads) is not None


def _checked(history: NameHistory, log: RunLog, act: Promotion) -> Promotion:
    """Raises `UsageError` unless a person may make this promotion without a reason."""
    run, name, heads = f"run {log.run_id[:12]}", repr(act.name), [head.record for head in history.heads]
    commits = [history.place(head).commit for head in heads]
    orders = [history.compare(act.commit, commit) for commit in commits]
    if set(orders) == {-1}:
        raise UsageError(
            f"{run} is of commit {_short(act.commit)}, an ancestor of {_short(commits[0])}, "
            f"at which {name} is now; {_OVERRIDE}"
        )
    if len(heads) != 1:  # Whoever ends a fork chooses among its rivals.
        return act
    result = challenge(history, log, heads[0].run_id, automatic=False)
    if not result.passed:
        raise UsageError(
            f"{run} does not pass against run {heads[0].run_id[:12]}, which {name} is now{result.pointer}; {_OVERRIDE}"
        )
    if (
        orders == [None]
        and act.commit
        and commits[0]
        and not history.order.sees_all_of(act.commit, commits[0])
    ):
        history.store.notify(
            f"this checkout lacks the history that would show whether commit {_short(act.commit)} follows "
            f"{_short(commits[0])}, at which {name} was; fetch it before promoting, so that this can be checked"
        )
    return act.replace(decided_again=result.decision)


def _follow(
    history: NameHistory, log: RunLog, act: Promotion, *, has_moved: bool
) -> tuple[JobPromotion, Promotion | None]:
    """What a job does about a name that exists, and the promotion to write for it, if any."""
    run, name = f"run {log.run_id[:12]}", repr(act.name)
    if len(history.heads) > 1:
        return JobPromotion("left", f"{name} is forked; a person settles that by promoting a run"), None
    head: Promotion = history.heads[0].record
    if head.run_id == log.run_id:
        return JobPromotion("left", f"{name} is {run} already"), None
    commit = history.place(head).commit
    order = history.compare(act.commit, commit)
    if order == -1:
        return _late(history, log, act, head)
    # A commit that is not in the branch was rewritten, unless it arrived after the job had fetched the branch.
    if order is None and has_moved and act.commit and commit:
        message = (
            f"{name} has just moved to commit {_short(commit)}, which may be later than this one, so it stays"
        )
        return JobPromotion("left", message), None
    result = challenge(history, log, head.run_id, automatic=True)
    if not result.passed:
        message = f"{run} does not pass against run {head.run_id[:12]}, so that stays {name}{result.pointer}"
        return JobPromotion("blocked", message, result.decided_again), None
    promoted = JobPromotion("promoted", f"the baseline {name} is now {run}", result.decided_again)
    return promoted, act.replace(decided_again=result.decision)


def _late(
    history: NameHistory, log: RunLog, act: Promotion, head: Promotion
) -> tuple[JobPromotion, Promotion | None]:
    """Lets the run of an older commit count for that commit, if it passes against what stands for it now."""
    assert act.commit
    run, stays = f"run {log.run_id[:12]}", f"{act.name!r} stays at a later commit"
    before = history.promoted_for(act.commit)
    if before and before.commit == act.commit:
        return JobPromotion("left", f"{stays}, and this commit has a promoted run already"), None
    again = None
    if before and history.order.is_before(before.commit, act.commit):
        result = challenge(history, log, before.run_id, automatic=True)
        again = result.decided_again
        if not result.passed:
            message = f"{stays}, and {run} does not pass against run {before.run_id[:12]}{result.pointer}"
            return JobPromotion("blocked", message, again), None
    note = head.replace(
        actor=act.actor,
        reason=f"{run} came late, and counts for commit {_short(act.commit)}",
        automatic=True,
        decided_again=again.run_id if again else None,
        late=LateRun(run_id=log.run_id, commit=act.commit),
    )
    again = _fall_of_the_baseline(history, log, head) or again
    return JobPromotion("late", f"{stays}; {run} counts for commit {_short(act.commit)}", again), note


def _fall_of_the_baseline(history: NameHistory, late: RunLog, head: Promotion) -> Run | None:
    """The decision that blocks the baseline against the late run, if it has lost what that gained.

    The baseline's own job has ended, so only the late one can still fail for it. A person moves the name back.
    """
    store, baseline = history.store, history.store.fetch_log(head.run_id)
    if is_deliberate(head) or baseline.run.parts.framework_definition != late.run.parts.framework_definition:
        return None
    result = challenge(history, baseline, late.run_id, automatic=True)
    if result.passed or not result.compared:
        return None
    store.notify(
        f"this commit is allowed, but the later commit {_short(history.place(head).commit)}, at which "
        f"{head.name!r} is now, does not pass against it{result.pointer}; "
        f"`evalpin promote {late.run_id[:12]} --as {head.name} --reason TEXT` holds later commits to this run"
    )
    return result.decided_again


def _short(commit: str | None) -> str:
    return (commit or "")[:12]
