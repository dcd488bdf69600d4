"""The commit that a job's change merges into, or has merged into."""

from evalpin.ci.branch import ProtectedBranch
from evalpin.ci.trigger import Role, Trigger
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.read.promoted import PromotedRun, is_deliberate, promoted_for
from evalpin.engine.store import Store
from evalpin.records.acts import Promotion


def target_of(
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
    parent = branch.before_push(None)
    if found.commit != branch.checked_out:
        return parent
    # The job runs again. A person may have accepted a fall at this commit, or it may be the first baseline.
    earlier = promoted_for(store, found.name, resolution.project, parent) if parent else None
    has_earlier = earlier and earlier.behind is not None
    return parent if has_earlier and not _was_chosen_by_a_person(store, found) else branch.checked_out


def _was_chosen_by_a_person(store: Store, promoted: PromotedRun) -> bool:
    acts = (event.record for event in store.ledger.acts_of(Promotion, promoted.name))
    return any(act.run_id == promoted.run_id and is_deliberate(act) for act in acts)
