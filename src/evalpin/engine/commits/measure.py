"""Runs the subject of another commit under the present suite."""

from collections.abc import Collection, Sequence
from typing import Unpack

from evalpin.engine.commits.earlier import EarlierRuns
from evalpin.engine.commits.present import Present
from evalpin.engine.commits.restore import Keeps, PinnedCommit, pin_commit, refusal
from evalpin.engine.execute.run import HostOptions, RunOptions, execute, prepare
from evalpin.engine.pin.resolve import Target
from evalpin.engine.read.view import Run, fetch_view
from evalpin.engine.store import Store
from evalpin.records.run import RunId


def measure_commit(
    store: Store,
    target: Target,
    commit: str,
    *,
    exclude: Collection[RunId] = (),
    reuse: bool = True,
    keeps: Keeps = "subject",
    installed_dependencies: bool = False,
    secrets: Sequence[str] = (),
    tape: str | Run | None = None,
    offline: bool = False,
    full: bool = True,
    **host: Unpack[HostOptions],
) -> Run:
    """Measures `commit` under the suite of the workflow file `target`, without a gate.

    With `reuse`, a fitting run of the store or the remote is returned instead, unless it is in `exclude`. Of a
    matrix it returns one cell, which is a broken one if there is any, and through which the others are found.
    A run that breaks is a result. A commit that cannot be restored raises `UnrestorableError`.
    """
    with store.cas.lease():
        present = Present(store, target, secrets, host.get("python"))
        pinned = pin_commit(present, commit, keeps=keeps, installed_dependencies=installed_dependencies)
        if reuse and (logs := next(EarlierRuns(store, pinned, host).find(exclude), None)):
            return fetch_view(store, logs[0])
        runs = run_commit(store, pinned, tape=tape, offline=offline, full=full, **host)
    return min(runs, key=lambda run: run.log.succeeded)


def run_commit(store: Store, pinned: PinnedCommit, **options: Unpack[RunOptions]) -> list[Run]:
    """Makes a new run for each cell."""
    if pinned.obstacles:
        raise refusal(pinned.commit, pinned.obstacles[0])
    return execute(store, prepare(store, pinned.resolution, {**options, "gate": False}), options)
