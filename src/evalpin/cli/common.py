"""What every command shares: its options, its store, the shape of its answer, and the exit codes."""

import functools
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import click

import evalpin
from evalpin import waits
from evalpin.cli.wait_line import WaitLine
from evalpin.errors import NotFoundError
from evalpin.report.text import block


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    UNDECIDED = 3
    REVIEW = 4
    BROKEN = 5


class Reply(NamedTuple):
    """A command's answer. `--json` prints `data` in place of `lines`; notices go to standard error."""

    data: Any
    lines: Iterable[str] = ()
    exit: ExitCode = ExitCode.OK
    notices: Iterable[str] = ()


class CommonOptions(NamedTuple):
    """The options that every command has."""

    store_path: Path | None
    as_json: bool
    verbose: bool
    notify: Callable[[str], None]
    """Prints a notice, unless this command has printed it before."""

    def store(self, target: str | None = None, *, create: bool = False) -> "evalpin.Store":
        """Opens the store. By default it lies beside `target`, the command's workflow file, if there is one."""
        store = self._open_store(target, create)
        store.notify = self.notify
        return store

    def _open_store(self, target: str | None, create: bool) -> "evalpin.Store":
        if target is None:
            return evalpin.open_store(self.store_path, create=create)
        from evalpin.engine.pin.resolve import find_file, no_workflow

        project = find_file(target)
        try:
            return evalpin.open_store(self.store_path, project=project, create=create and project is not None)
        except NotFoundError as error:
            raise (error if project else no_workflow(target, error)) from None


def command(name: str, example: str) -> Callable[[Callable[..., Reply]], click.Command]:
    """Makes a command of a function that takes a `CommonOptions` and its own parameters, and returns a `Reply`."""

    def decorate(function: Callable[..., Reply]) -> click.Command:
        @functools.wraps(function)
        def callback(store: Path | None, as_json: bool, verbose: bool, **parameters: Any) -> int:
            with waits.scope() as scope:
                scope.show = WaitLine(_log_wait if verbose else None)
                return answer(store, as_json, verbose, parameters)

        def answer(store: Path | None, as_json: bool, verbose: bool, parameters: dict[str, Any]) -> int:
            notify = functools.cache(print_notice)
            reply = function(CommonOptions(store, as_json, verbose, notify), **parameters)
            for notice in reply.notices:
                notify(notice)
            if as_json:
                print_json({"ok": True, "command": name, "data": reply.data})
            else:
                for line in reply.lines:
                    click.echo(line)
            return reply.exit

        made = click.command(name, epilog="\b\nExample:\n  " + example.replace("\n", "\n  "))(callback)
        made.params += [
            click.Option(
                ["--store"],
                type=click.Path(path_type=Path),
                metavar="DIR",
                help="The store. Default: $EVALPIN_STORE, else .evalpin beside the workflow file.",
            ),
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document."),
            click.Option(["--verbose", "-v"], is_flag=True, help="Log each step to standard error."),
        ]
        return made

    return decorate


def print_notice(notice: str) -> None:
    click.echo(click.style("note: ", "yellow") + block(notice), err=True)


def _log_wait(awaited: str) -> None:
    logger().info("waiting", awaited=awaited)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, allow_nan=False, indent=2 if sys.stdout.isatty() else None))


@functools.cache
def logger() -> Any:
    """Returns the logger, which writes to standard error: for people on a terminal, else as JSON Lines."""
    import structlog

    processors: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso")]
    if sys.stderr.isatty():
        processors.append(
            structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback)
        )
    else:
        processors += [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    return structlog.wrap_logger(structlog.PrintLogger(sys.stderr), processors)


@contextmanager
def showing_progress(verb: str = "checking") -> Iterator["evalpin.Progress"]:
    """Shows progress on standard error, as one redrawn line on a terminal and as occasional lines in a log."""
    terminal = sys.stderr.isatty()
    pause = 0.2 if terminal else 2.0
    due = time.monotonic() + pause

    def show(stage: str, done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + pause
            text = f"{verb} {stage}: {done / max(total, 1):.0%} of {total / 2**20:,.0f} MB"
            print(f"\r\x1b[K{text}" if terminal else f"{text}\n", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
