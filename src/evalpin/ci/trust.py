"""How far a job trusts its checkout: the role that it has, and the lock that it is held to."""

from evalpin.ci.branch import ProtectedBranch
from evalpin.ci.trigger import Role
from evalpin.engine.execute.run import RunOptions, check_pin
from evalpin.engine.pin.lock.file import LOCK_FILE
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.store import Store
from evalpin.errors import DriftError


def role_of(store: Store, claimed: Role, branch: ProtectedBranch, resolution: Resolution) -> Role:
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


def with_lock(store: Store, options: RunOptions, branch: ProtectedBranch, *, trusted: bool) -> RunOptions:
    """The options with the lock that holds: a `trusted` commit's own, else the protected branch's."""
    if options.get("lock_from") is not None:
        return {**options}
    if not trusted:
        if branch.has_lock_at(branch.tip):
            return {**options, "lock_from": branch.tip}
        if branch.has_had_lock():
            raise DriftError(f"{branch.name} has lost its {LOCK_FILE}, so this commit's own needs approval")
        store.notify(f"{branch.name} has no {LOCK_FILE} here yet, so this commit's own is taken")
    return {**options, "locked": True}


def check_lock(store: Store, resolution: Resolution, options: RunOptions, branch: ProtectedBranch) -> None:
    """Raises `DriftError` unless that lock approves the workflow."""
    assert resolution.file
    try:
        # `--lock-from` alone would pass a deletion, which then stops every job on the branch.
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
