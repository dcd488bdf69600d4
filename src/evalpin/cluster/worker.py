"""What a Dask worker does with one attempt. Its secrets and its credentials come from its own environment."""

import shutil
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import distributed

from evalpin import waits
from evalpin.cluster.budget import ClusterBudget
from evalpin.cluster.transit import Route, Transit
from evalpin.engine.execute.attempts.attempt import AttemptResult, Task, perform
from evalpin.engine.store import Store

VERSION = metadata.version("evalpin")
LINGER_SECONDS = 5
_POLL_SECONDS = 0.5


class WorkerRequest(NamedTuple):
    version: str
    session: str
    key: str
    task: Task
    store: Path
    route: Route | None
    """Where the inputs are. None if they are only in `store`."""


class WorkerReply(NamedTuple):
    evidence: AttemptResult
    route: Route | None = None


def lost(task: Task) -> AttemptResult:
    return AttemptResult.broken(task, "runner_error", "its worker was lost", lost=True)


def cancelled(task: Task) -> AttemptResult:
    return AttemptResult.broken(task, "cancelled", "the run was interrupted")


def carry_out(request: WorkerRequest) -> WorkerReply:
    """Runs one attempt, at most once: if Dask hands over a dead worker's task, it is reported as lost."""
    worker, task = distributed.get_worker(), request.task
    client = distributed.get_client()
    claim, stop = distributed.Event(request.key, client), distributed.Event(request.session, client)
    if claim.is_set():
        return WorkerReply(lost(task))
    claim.set()
    if stop.is_set():
        return WorkerReply(cancelled(task))
    if request.version != VERSION:
        message = f"the worker {worker.name} has Evalpin {VERSION}, and the engine {request.version}"
        return WorkerReply(AttemptResult.broken(task, "unsupported", message))
    if not request.route and not (request.store / "format").exists():
        message = (
            f"the worker {worker.name} cannot see the store {request.store}; give the workflow a `remote`"
        )
        return WorkerReply(AttemptResult.broken(task, "unsupported", message))
    budget = ClusterBudget(client, request.session, task)
    with _watching(worker, request.key, stop) as cancel, closing(budget):
        if not request.route:
            return WorkerReply(
                perform(Store(request.store, create=False), task, cancel=cancel, budget=lambda: budget)
            )
        transit = Transit(request.route.url, request.session)
        with _own_store(worker, request.session) as store:
            try:
                with _one_fetch, waits.ended_by(cancel):
                    transit.receive_inputs(store, request.route, task)
            except waits.Abandoned:
                return WorkerReply(cancelled(task))
            evidence = perform(store, task, cancel=cancel, budget=lambda: budget)
            route = transit.send(store, [artifact.object for artifact in evidence.artifacts])
        return WorkerReply(evidence, route)


def forget(session: str, dask_worker: Any) -> None:
    """Removes the worker's copies of a session's inputs and evidence."""
    shutil.rmtree(Path(dask_worker.local_directory, session), ignore_errors=True)


_one_fetch = threading.Lock()
"""The shards on one worker need the same inputs, so they fetch one at a time."""
_counting = threading.Lock()
_uses: Counter[str] = Counter()


@contextmanager
def _own_store(worker: Any, session: str) -> Iterator[Store]:
    """Gives the worker's store for a session. It goes soon after its last use, in case the engine was killed."""

    def release() -> None:
        with _counting:
            _uses[session] -= 1
            if not _uses[session]:
                del _uses[session]
                forget(session, worker)

    with _counting:
        _uses[session] += 1
    try:
        yield Store(Path(worker.local_directory, session))
    finally:
        timer = threading.Timer(LINGER_SECONDS, release)
        timer.daemon = True
        timer.start()


@contextmanager
def _watching(worker: Any, key: str, stop: distributed.Event) -> Iterator[threading.Event]:
    """Gives an event that is set on Ctrl-C, and when the engine or the scheduler is gone."""
    cancel, done = threading.Event(), threading.Event()

    def watch() -> None:
        with suppress(Exception):
            while not done.wait(_POLL_SECONDS):
                if worker.state.tasks[key].state == "cancelled" or stop.is_set():
                    break
        cancel.set()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield cancel
    finally:
        done.set()
