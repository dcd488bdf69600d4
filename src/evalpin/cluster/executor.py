"""Runs attempts on a Dask cluster. Only digests and scores pass through the scheduler; objects never do.

With a remote, objects travel through `transit/SESSION/` in it, which is removed at the end: what may stay at the
remote is for `push` to decide. Without one, the workers open the engine's own store, on a shared file system.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Self, TypeVar

from evalpin import waits
from evalpin.engine.execute.attempts.attempt import AttemptResult, Task
from evalpin.engine.store import Store, StoreReader
from evalpin.errors import EvalpinError, RemoteError, UnsupportedError
from evalpin.records.digest import Digest

try:
    import distributed
except ImportError:
    raise UnsupportedError("--executor dask needs Dask: pip install 'evalpin[cluster]'") from None

from evalpin.cluster import worker
from evalpin.cluster.transit import Transit
from evalpin.engine.reach import ReachableObjects
from evalpin.sync.remote.on_demand import configured_url

T = TypeVar("T")

CONNECT_SECONDS = 10
CANCEL_SECONDS = 30
"""How long cancelled attempts may take to hand in their logs."""
_POLL_SECONDS = 0.1
_ASK_SECONDS = 2.0
"""How often a wait asks the scheduler for its workers, which also shows whether it still answers."""


class DaskExecutor:
    """An `Executor`, to be used in a `with` block."""

    slots = 1024
    """The scheduler queues what no worker has room for, and an adaptive cluster grows by that queue."""

    def __init__(self, store: Store, scheduler: str) -> None:
        self._store, self._scheduler = store, scheduler
        self._session = f"evalpin-{os.urandom(16).hex()}"
        url = configured_url(store)
        self._transit = Transit(url, self._session) if url else None
        self._inputs: dict[Digest, set[Digest]] = {}
        self._under_way: dict[str, tuple[Task, distributed.Future | None]] = {}
        """A task that was cancelled before the scheduler got it has no future."""
        self._ended: SimpleQueue[str] = SimpleQueue()
        self._flags: list[distributed.Event] = []
        self._cancelled = threading.Event()
        self._deadline: float | None = None
        self._lacked_workers = False
        connect = partial(distributed.Client, scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        try:
            self._client = self._ask(connect)
        except (OSError, ValueError) as error:
            raise RemoteError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from None
        self._stop = self._flag(self._session)

    @property
    def threads(self) -> int:
        """How many attempts the cluster can run at once, as of now."""
        return sum(self._ask(self._client.nthreads).values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Cleans up and disconnects. That also ends what still runs, since workers stop when the client is gone."""
        with waits.scope() as scope:
            scope.interrupted |= self._cancelled.is_set()
            if self._is_connected():
                with suppress(OSError, waits.Abandoned):
                    self._tidy_cluster()
            # It begins to close even where the scheduler is known to be silent, and nobody waits for the end.
            closing = threading.Thread(target=self._client.close, daemon=True)
            closing.start()
            with suppress(waits.Abandoned):
                self._ask(closing.join)
            if self._transit:
                with suppress(RemoteError, waits.Abandoned):  # a lifecycle rule removes it then
                    self._transit.remove()

    def start(self, task: Task) -> None:
        key = f"{self._session}-{task.run_id}-{task.attempt}"
        try:
            with waits.ended_by(self._cancelled):
                self._store.fetch(inputs := self._inputs_of(task))
                route = (
                    self._transit.send_inputs(self._store, task.workflow, inputs) if self._transit else None
                )
        except waits.Abandoned:
            self._under_way[key] = task, None
            self._ended.put(key)
            return
        request = worker.WorkerRequest(
            version=worker.VERSION,
            session=self._session,
            key=key,
            task=task,
            store=self._store.root,
            route=route,
        )
        future = self._client.submit(worker.carry_out, request, key=key)
        self._under_way[key] = task, future
        self._flags.append(self._flag(key))
        future.add_done_callback(lambda _: self._ended.put(key))

    def next(self) -> AttemptResult:
        key = self._wait()
        task, future = self._under_way.pop(key)
        if future is None:
            return worker.cancelled(task)
        try:
            if not future.done() or (future.cancelled() and self._cancelled.is_set()):
                return worker.cancelled(task)
            reply = self._ask(future.result)
        except distributed.KilledWorker:
            return worker.lost(task)
        except EvalpinError as error:
            raise RemoteError(f"a worker of {self._scheduler} failed: {error}") from None
        except Exception as error:
            raise RemoteError(
                f"the cluster at {self._scheduler} failed: {type(error).__name__}: {error}"
            ) from None
        finally:
            future.release()
        evidence: AttemptResult = reply.evidence
        objects = [artifact.object for artifact in evidence.artifacts]
        if self._transit and reply.route:
            self._transit.receive(self._store, reply.route, objects)
        with self._store.cas.batch() as batch:  # the worker's lease has ended
            if not all(map(batch.keep, objects)):
                return AttemptResult.broken(task, "runner_error", "its evidence did not arrive", lost=True)
        return evidence

    def cancel(self) -> None:
        """It does not wait for the scheduler, since a signal handler may call it."""
        if not self._cancelled.is_set():
            self._cancelled.set()
            threading.Thread(target=self._stop_workers, daemon=True).start()

    def _wait(self) -> str:
        """The key of a task that has ended, or of one that was cancelled and has had its time."""
        next_question = time.monotonic() + _ASK_SECONDS
        with waits.scope() as scope:
            while True:
                is_overdue = self._deadline is not None and time.monotonic() > self._deadline
                with suppress(Empty):
                    if (key := self._ended.get(not is_overdue, _POLL_SECONDS)) in self._under_way:
                        self._show_lack_of_workers(scope, False)
                        return key
                if self._cancelled.is_set():
                    if self._ended.empty() and not self._may_still_end():
                        return next(iter(self._under_way))
                elif time.monotonic() > next_question and self._is_connected():
                    with suppress(OSError):  # the futures tell of a lost scheduler
                        self._show_lack_of_workers(scope, not self.threads)
                    next_question = time.monotonic() + _ASK_SECONDS

    def _show_lack_of_workers(self, scope: waits.Scope, is_lacking: bool) -> None:
        if is_lacking or self._lacked_workers:
            scope.show(f"a worker: the Dask scheduler {self._scheduler} has none" if is_lacking else "")
        self._lacked_workers = is_lacking

    def _may_still_end(self) -> bool:
        """Whether to go on waiting for cancelled attempts. Their logs need a worker, the scheduler and the remote."""
        is_first = self._deadline is None
        self._deadline = self._deadline or time.monotonic() + CANCEL_SECONDS
        if time.monotonic() > self._deadline or not self._is_connected():
            return False
        with suppress(OSError, RemoteError, waits.Abandoned):
            if is_first:
                self._ask(self._stop.set)
                self._drop_unclaimed()
            if self._transit:
                self._transit.probe()
            if self.threads:
                return True
        self._deadline = time.monotonic()
        return False

    def _stop_workers(self) -> None:
        if self._is_connected():
            with suppress(Exception):  # they also stop when the client is gone
                self._stop.set()

    def _drop_unclaimed(self) -> None:
        """Ends the tasks that no worker has begun. Once the workers know of the stop, none will."""
        for key, (_, future) in self._under_way.items():
            if future and not self._ask(self._flag(key).is_set):
                self._ask(future.cancel)
                self._ended.put(key)

    def _tidy_cluster(self) -> None:
        if not self._under_way:
            self._ask(partial(self._client.run, worker.forget, self._session, on_error="ignore"))
            self._ask(partial(self._client.set_metadata, self._session, {}))  # drops the runs' budgets
        for flag in (*self._flags, self._stop):
            self._ask(flag.clear)

    def _ask(self, question: Callable[[], T]) -> T:
        return waits.call(f"the Dask scheduler {self._scheduler}", question)

    def _inputs_of(self, task: Task) -> set[Digest]:
        if task.workflow not in self._inputs:
            self._inputs[task.workflow] = self._store.fetch_for(_objects_under, task.workflow)
        return self._inputs[task.workflow].union(task.objects)

    def _flag(self, name: str) -> distributed.Event:
        return distributed.Event(name, client=self._client)

    def _is_connected(self) -> bool:
        return bool(self._client.status == "running")


def _objects_under(store: StoreReader, workflow: Digest) -> set[Digest]:
    reach = ReachableObjects(store.read)
    reach.add_object(workflow, store.cas)
    return reach.objects
