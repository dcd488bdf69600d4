"""The scheduler starts the attempts of prepared runs, retries them, and writes all events from one thread."""

import itertools
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Protocol

from evalpin import waits
from evalpin.engine.execute.attempts.attempt import AttemptResult, Task
from evalpin.engine.execute.attempts.executor import Executor
from evalpin.engine.execute.merge import merge_attempts
from evalpin.engine.execute.resume.tidying import tidy
from evalpin.engine.execute.run_records import DecisionInputs, ResultReporter, RunResult, end_records
from evalpin.engine.store import Store
from evalpin.records.base import Record
from evalpin.records.event import Event
from evalpin.records.run import Place, RunId, WorkflowRun

MAX_LOST_WORKERS = 3
"""How often one shard is retried after its worker vanished. A shard that kills every worker must end."""


class Observer:
    """Receives a run's progress. Override the methods that you need; `output` is called from other threads."""

    def event(self, event: Event) -> None:
        """Called with each event once it is durable in the ledger."""

    def output(self, task: Task, line: str) -> None:
        """Called with each line that the runner prints, after secrets were redacted."""


class Course(Protocol):
    """Leads a run whose further tasks depend on the results of the earlier ones.

    `final` has the last try of each task that has ended, and `ended` has every try. Both grow with the run.
    """

    def steps(
        self, final: Mapping[Place, AttemptResult], ended: Sequence[AttemptResult]
    ) -> Iterator[Sequence[Task]]:
        """Yields the tasks to start together. It is resumed when all of them have ended."""

    def result(self, final: Mapping[Place, AttemptResult], ended: Sequence[AttemptResult]) -> RunResult: ...


class PreparedRun(NamedTuple):
    """A run that is about to begin. It has either tasks to execute, or a result that only needs deciding."""

    run_id: RunId
    run: WorkflowRun
    inputs: DecisionInputs
    tasks: Sequence[Task] = ()
    result: RunResult | None = None
    notices: Sequence[str] = ()
    report: ResultReporter | None = None
    course: Course | None = None
    """Under a policy with several looks, it makes the tasks of waves and rounds in place of `tasks`."""


def run_to_completion(
    store: Store,
    prepared_runs: Sequence[PreparedRun],
    executor: Executor | None = None,
    observer: Observer | None = None,
) -> None:
    """Executes, decides and records the runs. Ctrl-C completes them as `cancelled`, with their logs."""
    with waits.scope(), store.cas.lease(), ExitStack() as stack:
        stack.callback(tidy, store)
        runs = {
            prepared.run_id: _Progress(store, prepared, stack, observer or Observer())
            for prepared in prepared_runs
        }
        if executor:
            _execute(runs, executor)
        for run in runs.values():
            run.complete()


def _execute(runs: dict[RunId, "_Progress"], executor: Executor) -> None:
    waiting = deque(task for run in runs.values() for task in run.next_tasks())
    under_way = 0
    with _cancelling_on_interrupt(executor.cancel) as stopped:
        try:
            while under_way or (waiting and not stopped.is_set()):
                if waiting and under_way < executor.slots and not stopped.is_set():
                    task = waiting.popleft()
                    executor.start(runs[task.run_id].start(task))
                    under_way += 1
                elif under_way:
                    ended = executor.next()
                    under_way -= 1
                    run = runs[ended.task.run_id]
                    if again := run.end(ended):
                        waiting.appendleft(again)
                    elif not run.outstanding:
                        waiting.extendleft(reversed(run.next_tasks()))
                        if not run.outstanding:
                            run.complete()
        except BaseException:
            executor.cancel()
            raise


@contextmanager
def _cancelling_on_interrupt(cancel: Callable[[], None]) -> Iterator[threading.Event]:
    """The first Ctrl-C calls `cancel` and sets the event. Only a second one raises `KeyboardInterrupt`.

    An exception can strike between any two steps, and so lose an attempt that has ended or repeat an event.
    So the first one raises only where a remote or a cluster keeps the run waiting.
    """
    stopped = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    raising = [
        number
        for number in (signal.SIGINT, signal.SIGTERM)
        if on_main_thread and signal.getsignal(number) is signal.default_int_handler
    ]

    def stop(*_: object) -> None:
        if stopped.is_set():
            raise KeyboardInterrupt
        stopped.set()
        scope.interrupted = True
        cancel()

    with waits.scope() as scope:
        try:
            for number in raising:
                signal.signal(number, stop)
            yield stopped
        finally:
            for number in raising:
                signal.signal(number, signal.default_int_handler)


class _Progress:
    """Tracks the attempts of one run, and writes its events from the first to the last."""

    def __init__(self, store: Store, prepared: PreparedRun, stack: ExitStack, observer: Observer) -> None:
        self.store, self.prepared, self.observer = store, prepared, observer
        self.writer = stack.enter_context(store.ledger.begin(prepared.run_id))
        self.unwritten: list[Record] = []
        """Records that are held back and written with the next urgent one, which saves a sync."""
        self.numbers = itertools.count(1)
        self.ended: list[AttemptResult] = []
        self.final: dict[Place, AttemptResult] = {}
        self.steps = (
            prepared.course.steps(self.final, self.ended) if prepared.course else iter([prepared.tasks])
        )
        self.outstanding = 0
        """How many tasks of the current step have not had their last try."""
        self.completed = False
        with store.cas.hold():  # from here on, the event keeps gc away from the workflow
            store.fetch([prepared.run.workflow])
            self._write(prepared.run)

    def next_tasks(self) -> Sequence[Task]:
        tasks = next(self.steps, ())
        self.outstanding = len(tasks)
        return tasks

    def start(self, task: Task) -> Task:
        task = task._replace(attempt=next(self.numbers))
        self._write(task.started)
        return task

    def end(self, ended: AttemptResult) -> Task | None:
        """Records an attempt's end, and returns the next try if one is due."""
        if ended.lost:
            from evalpin.engine.execute.attempts.lost_worker import with_kept_work

            ended = with_kept_work(self.store, self.prepared.inputs.workflow, ended)
        task = ended.task
        self.ended.append(ended._replace(results=None))
        self.unwritten += [ended.attempt, *ended.artifacts]
        again = self._deserves_another_try(ended)
        if not again:
            self.final[task.place] = ended
            self.outstanding -= 1
        if self.outstanding or self.prepared.course:
            self._write()
        return task._replace(try_=task.try_ + 1) if again else None

    def complete(self) -> None:
        if not self.completed:
            prepared = self.prepared
            if prepared.course:
                result = prepared.course.result(self.final, self.ended)
            else:
                result = prepared.result or merge_attempts(len(prepared.tasks), self.final, self.ended)
            result = result._replace(notices=[*prepared.notices, *result.notices])
            try:
                ending = end_records(self.store, prepared.run, prepared.inputs, result, prepared.report)
            except BaseException:
                self._write()  # the run is closed as cancelled, and its logs are still worth having
                raise
            self._write(*ending)
            self.completed = True
            self.final.clear()

    def _deserves_another_try(self, last: AttemptResult) -> bool:
        lost = sum(ended.lost for ended in self.ended if ended.task.place == last.task.place)
        if last.lost:
            return lost <= MAX_LOST_WORKERS
        worth_a_retry = last.attempt.status in ("runner_error", "timed_out") and not last.misses
        return worth_a_retry and last.task.try_ - lost <= self.prepared.inputs.workflow.environment.retries

    def _write(self, *records: Record) -> None:
        pending, self.unwritten = [*self.unwritten, *records], []
        if pending:
            for event in self.writer.append(*pending):
                self.observer.event(event)
