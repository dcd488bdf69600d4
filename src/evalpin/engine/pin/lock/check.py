"""Checks a workflow against its lock or its expected digest, and names what drifted."""

import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from evalpin.encoding import canonical
from evalpin.engine.pin import snapshot
from evalpin.engine.pin.diff import compare, describe
from evalpin.engine.pin.lock.file import (
    LOCK_FILE,
    LockedCell,
    LockedPart,
    LockedWorkflow,
    LockFile,
    read_lock,
    read_lock_at,
)
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.pin.resolve import resolve
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow
from evalpin.errors import ConfigError, DriftError, EvalpinError, UsageError
from evalpin.records.digest import PREFIX
from evalpin.records.workflow import Parts, Tree

_SHOWN_CHANGES = 20


def check_lock(store: Store, resolution: Resolution, git_ref: str | None = None) -> LockFile:
    """Returns the lock file, here or at `git_ref`. Raises `DriftError` unless it approves exactly this workflow."""
    if not resolution.file:
        raise UsageError("a lock belongs to a workflow file; check a stored workflow with --expect")
    name, folder = resolution.file.name, resolution.file.parent
    source = f"{LOCK_FILE} at {git_ref}" if git_ref else LOCK_FILE
    approved = read_lock_at(folder, git_ref) if git_ref else read_lock(folder)
    if name not in approved.workflows:
        raise DriftError(f"{source} does not cover {name}; `{lock_command(resolution.file, ())}` adds it")
    entry = approved.workflows[name]
    drift = list(_drift(store, entry, lock_entry(store, resolution, entry.free)))
    if entry.shards not in (None, resolution.shards):
        drift.append(f"shards changed from {entry.shards} to {resolution.shards}")
    # Merged unnoticed, a rewritten lock would approve the next pull request's weaker gate.
    if git_ref and (folder / LOCK_FILE).exists():
        own = read_lock(folder)
        if (own.workflows.get(name), own.cases.get(name)) != (entry, approved.cases.get(name)):
            drift.append(f"{LOCK_FILE} itself was rewritten")
    if drift:
        again = lock_command(resolution.file, entry.free)
        advice = f"use `evalpin run`, then `{again}`, and commit the lock"
        if git_ref:
            advice = f"have the new lock approved on {git_ref}"
        raise DriftError(
            f"the workflow is not the one in {source}:{as_lines(drift)}\nIf this change is meant, {advice}."
        )
    return approved


def unlisted_cases(resolution: Resolution, approved: LockFile) -> Iterator[str]:
    """A notice if the lock lists no cases for some cell, since nothing then says what a run owes."""
    assert resolution.file
    name = resolution.file.name
    if any(approved.cases_of(name, values) is None for values, _ in resolution.cells):
        again = lock_command(resolution.file, approved.workflows[name].free)
        yield (
            "the lock approves no cases, so one that vanishes or begins to skip goes unnoticed; "
            f"`{again}` after a successful run approves them"
        )


def check_expected(store: Store, resolution: Resolution, expected: str) -> None:
    """Raises `DriftError` unless the workflow, or the matrix, has the digest that `expected` means."""
    digits = expected.removeprefix("cas://").removeprefix(PREFIX).lower()
    if len(digits) >= 12 and resolution.digest.startswith(PREFIX + digits):
        return
    drift: list[str] = []
    try:
        digest = store.fetch_object(expected)
        if digest == resolution.digest and (len(digits) >= 12 or store.tagged(expected)):
            return
        if digest == resolution.digest:
            raise DriftError(f"--expect {expected} is too short to pin anything; give at least 12 digits")
        drift += _drift(
            store, lock_entry(store, resolve(store, digest), ()), lock_entry(store, resolution, ())
        )
        drift = drift or ["the subject's ignored files or empty folders differ; `--locked` allows that"]
    except DriftError:
        raise
    except EvalpinError:
        drift += _drift_from_lock(store, resolution, digits)
    unknown = "this store does not hold the expected workflow, so it cannot say what changed"
    raise DriftError(f"the workflow is {resolution.digest}, not {expected}:{as_lines(drift or [unknown])}")


def _drift_from_lock(store: Store, resolution: Resolution, digits: str) -> Iterator[str]:
    """Names the drift from the expected workflow if the lock file describes it, as a fresh clone's store cannot."""
    folder = resolution.file.parent if resolution.file else resolution.project
    if not (folder / LOCK_FILE).exists():
        return
    for entry in read_lock(folder).workflows.values():
        if any((cell.workflow or "").startswith(PREFIX + digits) for cell in entry.cells):
            yield from _drift(store, entry, lock_entry(store, resolution, entry.free))


def lock_entry(store: Store, resolution: Resolution, free: Collection[Literal["subject"]]) -> LockedWorkflow:
    """Describes a workflow as a lock lists it, without the parts in `free`."""
    cells = []
    for values, workflow in sorted(resolution.cells, key=lambda cell: canonical(cell[0])):
        workflow = workflow if free else _as_committed(store, workflow)
        described = store.fetch_for(describe, workflow).items()
        parts = {part: LockedPart(**facts) for part, facts in described if part not in free}
        cells.append(LockedCell(values=dict(values), workflow=None if free else workflow.digest, parts=parts))
    entry = {"except": sorted(set(free)), "cells": cells, "shards": resolution.shards}
    return LockedWorkflow.model_validate(entry)


def _as_committed(store: Store, workflow: Workflow) -> Workflow:
    """The workflow as a fresh clone has it. What is built differs from machine to machine, so no lock covers it."""
    tree = store.fetch_record(Tree, workflow.subject.tree)
    if not tree.ignored and not tree.folders:
        return workflow
    with store.cas.batch() as batch:
        digest = batch.add(snapshot.as_committed(tree).encode())
    return replace(workflow, subject=workflow.subject.replace(tree=digest))


def _drift(store: Store, approved: LockedWorkflow, found: LockedWorkflow) -> Iterator[str]:
    old = {canonical(cell.values).decode(): cell for cell in approved.cells}
    new = {canonical(cell.values).decode(): cell for cell in found.cells}
    for values in sorted(old.keys() ^ new.keys()):
        yield f"matrix: the cell {values} was {'added' if values in new else 'removed'}"
    for values in sorted(old.keys() & new.keys()):
        before, after = old[values], new[values]
        if before.parts.keys() != set(Parts.model_fields) - set(approved.free):
            raise ConfigError(f"{LOCK_FILE} does not list every part; run `evalpin lock` again")
        changes = compare(store, *(cell.to_json()["parts"] for cell in (before, after)))
        yield from map(str, changes)
        if not changes and before.workflow != after.workflow:
            yield f"the workflow's digest is {after.workflow}, not {before.workflow}"


def lock_command(file: Path, free: Collection[str]) -> str:
    path = os.path.relpath(file)
    words = ["evalpin", "lock"] if path == "evalpin.yaml" else ["evalpin", "lock", path]
    return shlex.join([*words, "--except", *free] if free else words)


def as_lines(drift: Sequence[str]) -> str:
    lines = list(dict.fromkeys(drift))
    more = [f"and {len(lines) - _SHOWN_CHANGES} more"] if len(lines) > _SHOWN_CHANGES else []
    return "".join(f"\n  {line}" for line in [*lines[:_SHOWN_CHANGES], *more])
