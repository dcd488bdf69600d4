"""Tells a GitHub Actions job about the runs that a command made: annotations, and the job summary."""

import os
from collections.abc import Sequence

import click

from evalpin.engine.read.view import Run
from evalpin.engine.store import Store, StoreReader
from evalpin.errors import RemoteError
from evalpin.report.formats import github, markdown
from evalpin.report.run_report import RunReport, gravest_first
from evalpin.report.text import line


def tell_job(store: Store, runs: Sequence[Run]) -> None:
    """Annotations go to standard error, which GitHub reads too, so `--json` output stays one document.

    Annotations and the summary are published, so they quote only what the suite's `egress` allows.
    """
    ordered = gravest_first(runs)

    def annotations(reader: StoreReader) -> list[str]:
        return list(github.annotations([RunReport(reader, run, "egress") for run in ordered]))

    try:
        for annotation in store.fetch_for(annotations):
            click.echo(annotation, err=True)
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            text = store.fetch_for(lambda reader: markdown.run(RunReport(reader, ordered[0], "egress")))
            with open(path, "a", encoding="utf-8") as summary:
                summary.write(text + "\n")
    except (OSError, RemoteError) as error:  # The decision stands, and so must its exit code.
        click.echo(f"note: the job summary was not written: {line(error)}", err=True)
