"""Runs the commit that is checked out under the lock and against the baselines that hold for it."""

from dataclasses import dataclass
from pathlib import Path

from evalpin.ci.baselines import Baselines
from evalpin.ci.branch import ProtectedBranch
from evalpin.ci.target import target_of
from evalpin.ci.trigger import Role, Trigger
from evalpin.ci.trust import check_lock, role_of, with_lock
from evalpin.engine.acts.names import check_name
from evalpin.engine.execute.run import RunOptions, execute, prepare
from evalpin.engine.pin.resolve import resolve
from evalpin.engine.read.view import Run
from evalpin.engine.store import Store
from evalpin.errors import UsageError
from evalpin.records.policy import GatePolicy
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
    origin, protected = settings.origin or trigger.origin, settings.branch or trigger.default_branch
    branch = ProtectedBranch(settings.file.parent, origin, protected)
    with store.cas.lease():
        resolution = resolve(store, settings.file, secrets=options.get("secrets", ()))
        role = role_of(store, settings.role or trigger.role_for(branch.name), branch, resolution)
        options = with_lock(store, options, branch, trusted=role == "merged" or settings.approved)
        options["isolation"] = options.get("isolation") or "required"
        # This comes first, because a suite that nobody approved must not measure a baseline.
        check_lock(store, resolution, options, branch)

        policy = resolution.cells[0][1].gate_policy
        name = _baseline_name(options, policy.baseline) if settings.keeps_baseline else None
        target = options.get("merges_into") or target_of(store, resolution, branch, trigger, role, name)
        baselines = Baselines(store, resolution, branch, target, options, settings.installed_dependencies)
        is_first = bool(name and not baselines.promoted(name))
        if settings.keeps_baseline:
            _measure_baselines(baselines, name, policy, role, is_first=is_first)
        if name and (not is_first or name in baselines.measured):
            options["baseline"] = name
        elif name:
            options["baseline"] = None
        options["merges_into"] = target
        # A run that may become the baseline, or be decided again, must not stop early.
        options["full"] = options.get("full") or role == "merged" or baselines.may_decide_again(name)
        prepared_runs = [
            prepared._replace(notices=[*baselines.notices, *prepared.notices])
            for prepared in prepare(store, resolution, options, baselines.measured)
        ]
        runs = execute(store, prepared_runs, options)
    runs = baselines.hold_to_new_cases(name, runs)
    runs = baselines.hold_to_old_scores(name, runs) if name else runs

    if role != "merged" and not all(run.allowed for run in runs) and target != branch.fork_point():
        store.notify(f"this commit lacks the newest of {branch.name}, whose gains count against it")
    promote_as = (settings.promote_as or name) if role == "merged" and settings.keeps_baseline else None
    measured_first = baselines.measured[name].run_id if is_first and name in baselines.measured else None
    return GatedJob(role, resolution.project, runs, promote_as, is_first, measured_first)


def _measure_baselines(
    baselines: Baselines, name: str | None, policy: GatePolicy, role: Role, *, is_first: bool
) -> None:
    """Measures what is missing of the job's own baseline, and of those that rules name for themselves."""
    compares = any(rule.compares and not rule.baseline for rule in policy.metric_rules)
    # On the protected branch the run goes on in any case, or the baseline could never move again.
    needed = compares and role != "merged"
    if name and is_first:
        baselines.measure_target(name, needed=needed)
    elif name:
        baselines.follow_suite(name, needed=needed)
    for other in policy.baseline_names:
        if other != name:
            baselines.follow_suite(other, needed=False)


def _baseline_name(options: RunOptions, of_policy: str | None) -> str | None:
    """The name that the job looks after. None if the baseline is a fixed run, which `run` then looks up."""
    given = options.get("baseline")
    name = (of_policy or DEFAULT_BASELINE) if given is None else str(given)
    try:
        check_name(name)
    except UsageError:
        return None
    return name
