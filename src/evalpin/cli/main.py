"""The `evalpin` command: finds the subcommand, and turns every fault into a message and an exit code."""

import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from io import BufferedWriter, FileIO, TextIOWrapper
from typing import Any, NoReturn, TextIO

import click

from evalpin import __version__
from evalpin.cli import start_up
from evalpin.cli.common import ExitCode, logger, print_json
from evalpin.errors import EvalpinError, UsageError, suggest
from evalpin.report.text import block

COMMANDS = {
    "Pin and run": {
        "init": "pin",
        "check": "check",
        "resolve": "pin",
        "lock": "pin",
        "run": "run",
        "replay": "run",
        "ci": "ci",
    },
    "Decide": {
        "import": "decide",
        "gate": "decide",
        "compare": "decide",
        "promote": "decide",
        "signoff": "decide",
        "plan": "plan",
        "bisect": "bisect",
    },
    "Judges and editors": {"labels": "labels", "validate": "labels", "schema": "doctor"},
    "Look": {
        "runs": "look",
        "show": "look",
        "view": "report",
        "report": "report",
        "serve": "report",
        "events": "look",
        "cat": "objects",
        "checkout": "objects",
        "diff": "objects",
        "tag": "objects",
        "query": "query",
    },
    "Check and keep": {
        "verify": "verify",
        "checkpoint": "verify",
        "key": "verify",
        "gc": "retention",
        "purge": "retention",
    },
    "Share": {"export": "share", "attest": "share", "push": "share", "pull": "share"},
    "This host": {"doctor": "doctor", "completion": "doctor"},
}
"""Maps each heading of the help to its commands and their modules. A module is imported when it is needed."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for section in COMMANDS.values():
            if cmd_name in section:
                members = vars(import_module(f"evalpin.cli.commands.{section[cmd_name]}")).values()
                return next(m for m in members if isinstance(m, click.Command) and m.name == cmd_name)
        if not ctx.resilient_parsing:
            ctx.fail(f"no command is named {cmd_name!r}; {suggest(cmd_name, self.list_commands(ctx))}")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, section in COMMANDS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in section))
            with formatter.section(heading):
                formatter.write_dl([(f"{c.name:10}", c.get_short_help_str(100)) for c in commands])


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="evalpin")
def evalpin() -> None:
    """Pin an evaluation to one digest, run it in a sandbox, keep the evidence, and replay it.

    \b
    Exit codes: 0 allowed, 1 failed, 2 bad usage or configuration,
    3 not enough evidence, 4 needs review, 5 broken or damaged.
    """


def main() -> NoReturn:
    start_up.trim()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # CI cancels a job with SIGINT or SIGTERM.
    sys.stdout, sys.stderr = _output(sys.stdout), _output(sys.stderr)
    try:
        _check_current_folder()
        code = evalpin.main(prog_name="evalpin", standalone_mode=False, color=_color())
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = ExitCode.USAGE
    except click.ClickException as error:
        code = _fail(ExitCode.USAGE, "usage", error.format_message())
    except click.Abort:
        code = _fail(ExitCode.BROKEN, "cancelled", "interrupted")
    except EvalpinError as error:
        code = _fail(
            ExitCode.USAGE if isinstance(error, UsageError) else ExitCode.BROKEN, error.code, str(error)
        )
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        code = _fail(ExitCode.BROKEN, "io", f"{error.strerror or error}{place}")
    except MemoryError as error:
        error.__traceback__ = None  # This frees what the command held.
        code = _fail(ExitCode.BROKEN, "io", "out of memory: the command needs more than this process may use")
    except Exception as error:
        logger().exception("internal error")
        code = _fail(ExitCode.BROKEN, "internal", f"internal error: {type(error).__name__}: {error}")
    gc.freeze()  # This skips the last collection, since the end of the process frees everything anyway.
    sys.exit(code)


class _OutputFile(FileIO):
    """Ignores a closed pipe, so that a reader such as `head` changes neither the work nor the exit code."""

    failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.failed else super().write(data)
        except OSError as error:
            self.failed = True  # Otherwise Python would write again as it exits, and pick its own exit code.
            if isinstance(error, BrokenPipeError):
                return len(data)
            raise


def _output(stream: TextIO | None) -> TextIO:
    raw = _OutputFile(stream.fileno(), "w", closefd=False) if stream else _OutputFile(os.devnull, "w")
    encoding = stream.encoding if stream else "utf-8"
    return TextIOWrapper(BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)


def _color() -> bool | None:
    return False if os.environ.get("NO_COLOR") else None  # None leaves the choice to click.


def _check_current_folder() -> None:
    try:
        os.getcwd()
    except FileNotFoundError:
        raise UsageError("the current folder has been deleted; change to one that exists") from None


def _fail(exit_code: ExitCode, code: str, message: str) -> ExitCode:
    arguments = sys.argv[1:]
    if "--json" in arguments:
        name = next((word for word in arguments if not word.startswith("-")), None)
        with suppress(OSError):
            print_json({"ok": False, "command": name, "error": {"code": code, "message": message}})
    with suppress(OSError):
        click.echo(click.style("error: ", "red", bold=True) + block(message), err=True, color=_color())
    return exit_code
