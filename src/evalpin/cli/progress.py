"""What is shown on standard error while a run is under way."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from evalpin import waits
from evalpin.cli.common import CommonOptions, logger
from evalpin.engine.execute.attempts.attempt import Task
from evalpin.engine.execute.schedule import Observer
from evalpin.records.digest import short
from evalpin.records.event import Event
from evalpin.records.run import FrameworkAttempt, WorkflowRun
from evalpin.report.text import line as one_line


@contextmanager
def watching(common: CommonOptions, first_step: str = "pinning") -> Iterator[Observer]:
    if common.verbose:
        yield _VerboseLog()
        return
    status = _Status(sys.stderr.isatty(), first_step)
    ticker = threading.Thread(target=status.tick, daemon=True)
    ticker.start()
    with waits.scope() as scope:
        show = scope.show
        if status.terminal:  # There is only one line to draw on.
            scope.show = status.waiting_for
        try:
            yield status
        finally:
            scope.show = show
            status.stopped.set()
            ticker.join()


class _VerboseLog(Observer):
    def event(self, event: Event) -> None:
        plain = {key: value for key, value in event.payload.items() if isinstance(value, str | int)}
        facts = {key: value for key, value in plain.items() if not key.startswith("$")}
        logger().info(event.type, run_id=event.workflow_run_id, **facts)

    def output(self, task: Task, line: str) -> None:
        logger().info("runner.output", run_id=task.run_id, attempt=task.attempt, line=one_line(line))


class _Status(Observer):
    """Redraws one status line on a terminal. In a CI log it prints it now and then, as a sign of life."""

    def __init__(self, terminal: bool, first_step: str) -> None:
        self.terminal = terminal
        self.stopped = threading.Event()
        self.began = time.monotonic()
        self.doing, self.last_line = first_step, ""
        self.awaited = ""
        self.planned = self.ended = 0
        self.step = ""
        """The wave or round that began last, in a run that has some."""

    def event(self, event: Event) -> None:
        record = event.record
        if isinstance(record, WorkflowRun):
            self.doing = f"{record.runner} {short(record.workflow)}"
            self.planned += record.shards if record.kind != "reuse" else 0
        elif isinstance(record, FrameworkAttempt):
            if record.listing or record.wave or record.round:
                part = f"round {record.round + 1}" if record.round else f"wave {record.wave}"
                self.step = " listing the cases" if record.listing else f" {part}"
            elif record.status is not None:
                self.ended += 1
            elif record.try_ > 1:  # The shard starts again, so it no longer counts as ended.
                self.ended -= 1

    def output(self, task: Task, line: str) -> None:
        self.last_line = line.strip() or self.last_line

    def waiting_for(self, awaited: str) -> None:
        self.awaited = awaited

    def tick(self) -> None:
        drawn = False
        while not self.stopped.wait(0.2 if self.terminal else 15):
            share = self.step or (f" {self.ended}/{self.planned}" if self.planned > 1 else "")
            state = f"{self.doing}{share}  {click.unstyle(self.last_line)}"
            if awaited := self.awaited:
                state = f"waiting for {awaited}"
            text = f"[{time.monotonic() - self.began:.0f} s] {state}"
            text = one_line(text, shutil.get_terminal_size().columns - 1 if self.terminal else 200)
            sys.stderr.write(f"\r\x1b[K{text}" if self.terminal else f"{text}\n")
            sys.stderr.flush()
            drawn = self.terminal
        if drawn:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
