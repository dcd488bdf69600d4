"""Executors decide where attempts run. An executor returns their results, and never writes an event."""

import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Protocol

from evalpin.engine.execute.attempts.attempt import AttemptResult, Task, perform
from evalpin.engine.store import Store
from evalpin.errors import UsageError
from evalpin.records.run import RunId

if TYPE_CHECKING:
    from evalpin.sandbox.gateway.billing.budget import Budget


class Executor(Protocol):
    slots: int
    """How many tasks may be under way at once."""

    def start(self, task: Task) -> None: ...

    def next(self) -> AttemptResult:
        """Waits for any started task to end. The objects of its evidence are then in the engine's store."""

    def cancel(self) -> None:
        """Ends the tasks under way. `next` still returns each of them, as `cancelled` if it was cut short.

        A signal handler may call it in the middle of `start` or `next`.
        """


class LocalExecutor:
    """Runs each task in a thread of this process; the work itself is in the sandbox's processes."""

    def __init__(
        self, store: Store, jobs: int = 1, on_line: Callable[[Task, str], None] | None = None
    ) -> None:
        if not isinstance(jobs, int) or jobs < 1:
            raise UsageError(f"jobs should be a whole number of 1 or more, not {jobs!r}")
        self.slots = jobs
        self._store = store
        self._on_line = on_line
        self._cancel = threading.Event()
        self._ended: SimpleQueue[AttemptResult | BaseException] = SimpleQueue()
        self._budgets: dict[RunId, Budget] = {}

    def start(self, task: Task) -> None:
        # With the caller's context, the task's waits for a remote learn of an interrupt.
        threading.Thread(target=copy_context().run, args=[self._work, task]).start()

    def next(self) -> AttemptResult:
        if isinstance(ended := self._ended.get(), BaseException):
            raise ended
        return ended

    def cancel(self) -> None:
        self._cancel.set()

    def _budget(self, run_id: RunId) -> "Budget":
        from evalpin.sandbox.gateway.billing.budget import LocalBudget

        return self._budgets.setdefault(run_id, LocalBudget())

    def _work(self, task: Task) -> None:
        on_line = partial(self._on_line, task) if self._on_line else None
        try:
            budget = partial(self._budget, task.run_id)
            self._ended.put(perform(self._store, task, on_line, self._cancel, budget))
        except BaseException as error:
            self._ended.put(error)
