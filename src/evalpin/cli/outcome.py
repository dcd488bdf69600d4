"""How a command that made runs answers, and the exit code that they earn."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import click

from evalpin.cli.common import ExitCode, Reply
from evalpin.engine.read.view import Run, changes
from evalpin.engine.store import Store
from evalpin.report import wording
from evalpin.report.formats import terminal

_GRAVEST_FIRST = (
    ExitCode.BROKEN,
    ExitCode.USAGE,
    ExitCode.FAILED,
    ExitCode.REVIEW,
    ExitCode.UNDECIDED,
    ExitCode.OK,
)


def reply_for(store: Store, runs: Sequence[Run], *, matrix: bool = False) -> Reply:
    """Builds the reply for runs. On GitHub Actions it also tells the job of them, except under `show`."""
    if os.environ.get("GITHUB_ACTIONS") == "true" and click.get_current_context().info_name != "show":
        from evalpin.cli.github import tell_job

        tell_job(store, runs)
    documents = [_document(store, run) for run in runs]
    cell = runs[0].log.run.cell
    return Reply(
        data={"workflow": cell.matrix, "cells": documents} if matrix and cell else documents[0],
        lines=_lines(store, runs, matrix),
        exit=min(map(_exit_code, runs), key=_GRAVEST_FIRST.index),
        notices=dict.fromkeys(notice for run in runs for notice in wording.notices(run)),
    )


def _lines(store: Store, runs: Sequence[Run], matrix: bool) -> Iterator[str]:
    """Yields the terminal report. It is a generator, so that `--json` fetches nothing for it."""
    yield from store.fetch_for(
        lambda reader: list(terminal.matrix(reader, runs) if matrix else terminal.run(reader, runs[0]))
    )


def _document(store: Store, run: Run) -> dict[str, Any]:
    document = run.to_json()
    if run.log.run.source("baseline") and (changed := changes(store, run)):
        document["changes"] = {
            kind: [case._asdict() for case in cases] for kind, cases in changed._asdict().items()
        }
    return document


def _exit_code(run: Run) -> ExitCode:
    if run.replay and any(difference["kind"] == "request" for difference in run.replay.differences):
        return ExitCode.FAILED
    if run.status == "unsupported" and run.log.attempts:
        return ExitCode.USAGE
    if run.status != "succeeded":
        return ExitCode.BROKEN
    if run.replay:
        return ExitCode.OK if run.replay.reproduced else ExitCode.FAILED
    if run.gate is None or run.allowed:
        return ExitCode.OK
    return ExitCode[(run.gate.cause or "broken").upper()]  # Each cause has an exit code of its name.
