"""Runs the commit that is checked out under the lock and against the baselines that hold for it."""

from dataclasses import dataclass
from pathlib import Path

from evalpin.ci.baselines import Baselines
from evalpin.ci.branch import ProtectedBranch
from evalpin.ci.trigger import Role, Trigger
from evalpin.engine.acts.names import check_name
from evalpin.engine.execute.run import RunOptions, check_pin, execute, prepare
from evalpin.engine.pin.lock_file import LOCK_FILE
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.pin.resolve import resolve
from evalpin.engine.read.promoted import PromotedRun, is_deliberate, promoted_for
from evalpin.engine.read.view import Run
from evalpin.engine.store import Store
from evalpin.errors import DriftError, UsageError
from evalpin.records.acts import Promotion
from evalpin.records.run import RunId

DEFAULT_BASELINE = "main"


@dataclass(frozen=True)
class JobSettings:
    """What the CI file says. Where it is silent, the trigger or the workflow's policy decides."""

    file: Path
    role: Role | None = None
    branch: str | None = None
    origin: str | None = None
    approved: bool = False
    """Whether to accept this commit's own lock in place of the protected branch's."""
    keeps_baseline: bool = True
    """Whether the job finds, measures and promotes a baseline."""
    promote_as: str | None = None
    installed_dependencies: bool = False


@dataclass(frozen=True)
class GatedJob:
    """A job whose runs have been decided. Nothing of it is published yet."""

    role: Role
    project: Path
    runs: list[Run]
    """One run, or one for each cell of a matrix."""
    promote_as: str | None
    """The name that the run may take. Only a job with the role `merged` has one."""
    is_first: bool
    """Whether no baseline was promoted yet, so that a run which stayed undecided may become the first."""
    measured_first: RunId | None
    """The run of the commit before, if it was measured because no baseline was promoted."""


def run_job(store: Store, settings: JobSettings, trigger: Trigger, options: RunOptions) -> GatedJob:
    """`options` are those of `run`. What they name overrules the job's own choice."""
    branch = ProtectedBranch(
        settings.file.parent, settings.origin or trigger.origin, settings.branch or trigger.default_branch
    )
    with store.cas.lease():
        resolution = resolve(store, settings.file, secrets=options.get("secrets", ()))
        role = _role(store, settings.role or trigger.role_for(branch.name), branch, resolution)
        options = _with_lock(store, options, branch, trusted=role == "merged" or settings.approved)
        options["isolation"] = options.get("isolation") or "required"
        if role == "merged":
            options["full"] = True  # It may become the baseline, so it must not stop early.
        _check_lock(
            store, resolution, options, branch
        )  # A suite that nobody approved must not measure a baseline.

        policy = resolution.cells[0][1].gate_policy
        name = _baseline_name(options, policy.baseline) if settings.keeps_baseline else None
        target = options.get("merges_into") or _target(store, resolution, branch, trigger, role, name)
        baselines = Baselines(store, resolution, branch, target, options, settings.installed_dependencies)
        is_first = bool(name and not baselines.promoted(name))
        if name:
            compares = any(rule.compares and not rule.baseline for rule in policy.metric_rules)
            # On the protected branch the run goes on in any case, or the baseline could never move again.
            choose = baselines.measure_target if is_first else baselines.follow_suite
            choose(name, needed=compares and role != "merged")
            options["baseline"] = name if not is_first or name in baselines.measured else None
        for other in policy.baseline_names if settings.keeps_baseline else ():
            if other != name:
                baselines.follow_suite(other, needed=False)

        options["merges_into"] = target
        if name in baselines.doubts:
            options["full"] = True  # It may be decided again, against other scores.
        prepared_runs = [
            prepared._replace(notices=[*baselines.notices, *prepared.notices])
            for prepared in prepare(store, resolution, options, baselines.measured)
        ]
        runs = execute(store, prepared_runs, options)
    runs = baselines.hold_to_old_scores(name, runs) if name else runs
    if role != "merged" and target and not all(run.allowed for run in runs) and target != branch.fork_point():
        store.notify(
            f"this commit lacks the newest of {branch.name}, whose gains count against it; merge them"
        )
    promote_as = (settings.promote_as or name) if role == "merged" and settings.keeps_baseline else None
    measured = baselines.measured.get(name) if name and is_first else None
    return GatedJob(
        role, resolution.project, runs, promote_as, is_first, measured.run_id if measured else None
    )


def _role(store: Store, claimed: Role, branch: ProtectedBranch, resolution: Resolution) -> Role:
    """The role that the job has. Any event can claim `merged`, so git must bear it out."""
    if claimed != "merged":
        return claimed
    assert resolution.file
    project, folder = resolution.project.resolve(), resolution.file.parent.resolve()
    pinned = [
        folder / resolution.file.name,
        folder / LOCK_FILE,
        *(project / path for path in resolution.sources),
    ]
    commit = f"commit {branch.checked_out[:12]}"
    if not branch.has_checkout():
        why = f"{commit} is not on {branch.name}"
    elif changed := branch.changed_file(pinned):
        why = f"{changed} is not as {commit} has it"
    else:
        return "merged"
    store.notify(f"{why}, so this is gated as a proposal, and is not promoted")
    return "proposal"


def _with_lock(store: Store, options: RunOptions, branch: ProtectedBranch, *, trusted: bool) -> RunOptions:
    if options.get("lock_from") is not None:
        return {**options}
    if not trusted:
        if branch.has_lock_at(branch.tip):
            return {**options, "lock_from": branch.tip}
        store.notify(f"{branch.name} has no {LOCK_FILE} here yet, so this commit's own is taken")
    return {**options, "locked": True}


def _check_lock(store: Store, resolution: Resolution, options: RunOptions, branch: ProtectedBranch) -> None:
    assert resolution.file
    try:
        # Once a deletion was merged, the next proposal could bring any lock, as the very first one may.
        if options.get("lock_from") == branch.tip and not resolution.file.with_name(LOCK_FILE).exists():
            raise DriftError(f"this commit lacks the {LOCK_FILE} that {branch.name} has")
        check_pin(store, resolution, options)
    except DriftError as error:
        fork_point = branch.fork_point() if options.get("lock_from") == branch.tip else None
        if fork_point and branch.has_other_lock(branch.tip) and not branch.has_other_lock(fork_point):
            stale = (
                f"the lock on {branch.name} has changed since this commit left it; merge {branch.name} first"
            )
            raise DriftError(stale) from error
        raise


def _baseline_name(options: RunOptions, of_policy: str | None) -> str | None:
    """The name that the job looks after. None if the baseline is a fixed run, which `run` then looks up."""
    given = options.get("baseline")
    name = (of_policy or DEFAULT_BASELINE) if given is None else str(given)
    try:
        check_name(name)
    except UsageError:
        return None
    return name


def _target(
    store: Store,
    resolution: Resolution,
    branch: ProtectedBranch,
    trigger: Trigger,
    role: Role,
    name: str | None,
) -> str | None:
    """The commit whose baselines hold for this one. A merged commit has merged into the one before it."""
    if role != "merged":
        return branch.merge_target(trigger.trial_merge)
    found = promoted_for(store, name, resolution.project, branch.checked_out) if name else None
    if not found:  # The target will be measured, and none of the commits of one push has had a job.
        return branch.before_push(trigger.pushed_from)
    # A person may have accepted a fall at this very commit, and its job must then be green when it runs again.
    if found.commit == branch.checked_out and _was_chosen_by_a_person(store, found):
        return branch.checked_out
    return branch.before_push(None)


def _was_chosen_by_a_person(store: Store, promoted: PromotedRun) -> bool:
    acts = (event.record for event in store.ledger.acts_of(Promotion, promoted.name))
    return any(act.run_id == promoted.run_id and is_deliberate(act) for act in acts)
