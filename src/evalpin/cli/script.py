"""The installed `evalpin` program. It owns its process, which a caller of `cli.main.main` may not."""

import atexit
import os
import sys
from contextlib import suppress
from typing import NoReturn

from evalpin.cli import start_up


def main() -> NoReturn:
    exit_codes: list[int] = []
    atexit.register(_leave, exit_codes)  # Handlers run in reverse order, so those of libraries come first.
    start_up.trim()
    from evalpin.cli.main import main as run_command

    try:
        run_command()
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            exit_codes.append(ending.code or 0)
        raise


def _leave(exit_codes: list[int]) -> None:
    """Ends the process without freeing its modules one by one.

    That is a thirtieth of a trivial run, which the floor in docs/performance.md needs.
    """
    if exit_codes:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(exit_codes[0])
