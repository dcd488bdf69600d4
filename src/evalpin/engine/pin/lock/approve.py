"""Writes `evalpin.lock`: the approved digests and cases, and enough detail for a fresh clone to name drift."""

import os
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from evalpin.engine.git import git
from evalpin.engine.pin.lock.cases import Approval, approvals_for, as_listed
from evalpin.engine.pin.lock.check import as_lines, lock_command, lock_entry, unlisted_cases
from evalpin.engine.pin.lock.file import (
    LockFile,
    read_lock,
    read_lock_at,
    write_lock,
)
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.pin.resolve import Target, resolve
from evalpin.engine.store import Store
from evalpin.errors import DriftError, UsageError
from evalpin.phrases import some


@dataclass(frozen=True)
class Lock(Resolution):
    """A workflow that was locked, with what the lock says of its cases."""

    approvals: Sequence[Approval] = ()
    """The approved cases of each cell."""
    free: Sequence[str] = ()
    """The parts that may change without a new lock."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"cases": [approval.to_json() for approval in self.approvals]}


def lock(
    store: Store,
    target: Target = None,
    *,
    free: Collection[Literal["subject"]] = (),
    secrets: Sequence[str] = (),
    drop_cases: bool = False,
) -> Lock:
    """Resolves a workflow file and writes `evalpin.lock` beside it. The parts in `free` may change later.

    The lock also approves the cases of the newest successful run of this suite. If that run lacks or skips a case
    which the earlier lock approved, `DriftError` names it, unless `drop_cases` gives it up. That keeps what was free.
    """
    resolution = resolve(store, target, secrets=secrets)
    if not resolution.file:
        raise UsageError(f"{target} is not a workflow file; a stored workflow needs no lock")
    name, earlier = resolution.file.name, _earlier_lock(resolution.file.parent)
    if name not in earlier.workflows:
        earlier = _after_renaming(earlier, resolution.file)
    was_free = earlier.workflows[name].free if name in earlier.workflows else ()
    if drop_cases:
        free = free or was_free
    approvals = approvals_for(store, resolution, earlier.cases.get(name, ()), drop_cases=drop_cases)
    again = lock_command(resolution.file, free)
    if not drop_cases and (losses := list(_losses(approvals))):
        advice = (
            f"If the subject is at fault, mend it and run again. If it is meant, use `{again} --drop-cases`."
        )
        raise DriftError("\n".join([*losses, advice]))
    cases = earlier.cases | {name: as_listed(approvals)}
    written = LockFile(
        version=2,
        workflows=earlier.workflows | {name: lock_entry(store, resolution, free)},
        cases={file: lists for file, lists in cases.items() if lists},
    )
    write_lock(resolution.file.parent, written)
    facts = {field.name: getattr(resolution, field.name) for field in fields(resolution)}
    facts["notices"] = [
        *resolution.notices,
        *_without_a_run(approvals, again, resolution.cells[0][1].gate_policy.sequential),
        *_skips_in_outages(approvals, again),
        *_no_longer_free(resolution.file, was_free, free),
        *_untracked(resolution),
        *_ignored(resolution),
    ]
    return Lock(**facts, approvals=approvals, free=tuple(free))


def outdated_cases(store: Store, resolution: Resolution, approved: LockFile) -> Iterator[str]:
    """Notices for `lock --check`, where the lock's cases are not those of the newest run. That is no drift."""
    assert resolution.file
    yield from unlisted_cases(resolution, approved)
    for approval in approvals_for(store, resolution, approved.cases.get(resolution.file.name, ())):
        listed = approved.cases_of(resolution.file.name, approval.cell)
        if approval.dropped:
            yield from _losses([approval])
        elif approval.run_id and listed and approval.cases != listed:
            yield f"run {approval.run_id[:12]} has cases that the lock does not list yet; lock again to approve them"


def _earlier_lock(folder: Path) -> LockFile:
    """Reads the lock that is being replaced. If a merge spoilt it or it was deleted, the committed one serves."""
    with suppress(UsageError):
        return read_lock(folder)
    with suppress(UsageError):
        return read_lock_at(folder, "HEAD")
    return LockFile(version=2, workflows={})


def _after_renaming(earlier: LockFile, file: Path) -> LockFile:
    """Gives a workflow file that is new to the lock the cases of one that no longer exists, as after a rename."""
    gone = next((name for name in earlier.cases if not file.with_name(name).exists()), None)
    return earlier.replace(
        workflows={name: entry for name, entry in earlier.workflows.items() if name != gone},
        cases={file.name if name == gone else name: lists for name, lists in earlier.cases.items()},
    )


def _losses(approvals: Sequence[Approval]) -> Iterator[str]:
    for approval in approvals:
        if approval.run_id and approval.dropped:
            names = "".join(f"\n  {name}" for name in approval.dropped)
            yield f"run {approval.run_id[:12]} lacks or skips these cases, which the lock approves:{names}"


def _without_a_run(approvals: Sequence[Approval], again: str, sequential: bool) -> Iterator[str]:
    """One notice for the cells that keep their earlier list of cases, and one for those that have none."""
    outcomes = (
        "keeps its earlier list of cases" if approval.cases else "approves no cases"
        for approval in approvals
        if not approval.run_id
    )
    of_all, full = (" all of", " --full") if sequential else ("", "")
    for outcome in dict.fromkeys(outcomes):
        yield (
            f"this store has no successful run of{of_all} this suite as it is now, so the lock {outcome}; "
            f"use `evalpin run{full}`, and then `{again}` again"
        )


def _no_longer_free(file: Path, was_free: Collection[str], free: Collection[str]) -> Iterator[str]:
    if was_free and not free:
        yield (
            "the lock now covers the subject too, so each change of the code is drift; "
            f"`{lock_command(file, was_free)}` leaves it out again"
        )


def _skips_in_outages(approvals: Sequence[Approval], again: str) -> Iterator[str]:
    for approval in approvals:
        if approval.run_id and approval.skips_in_outage:
            yield (
                f"calls failed in transit in run {approval.run_id[:12]}, and the lock now lets its skipped cases "
                f"go on skipping; if the outage made them skip, use `evalpin run --resume`, and then `{again}` again"
            )


def _ignored(resolution: Resolution) -> Iterator[str]:
    if resolution.ignored:
        yield (
            f"runs here pin these ignored files, which no lock covers: {some(resolution.ignored)}; "
            "if the suite needs them, a fresh clone must build them first, as `environment.setup` can"
        )


def _untracked(resolution: Resolution) -> Iterator[str]:
    """A notice of pinned files that git does not track. A policy may lie above the project, so all files are listed."""
    try:
        listed = os.fsdecode(git(resolution.project, "ls-files", "-z", "--recurse-submodules", ":/"))
    except UsageError:
        return  # not a repository
    tracked = set(unicodedata.normalize("NFC", listed).split("\0"))
    if paths := [path for path in resolution.sources if path not in tracked]:
        yield f"git does not track these files, so a fresh clone will not match the lock:{as_lines(paths)}"
