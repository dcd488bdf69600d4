"""`render`: the text of a run's report, in any format."""

from collections.abc import Sequence
from typing import Literal

from evalpin.engine.read.content import Content
from evalpin.engine.read.view import Run, show
from evalpin.engine.store import Store, StoreReader
from evalpin.errors import UsageError, suggest
from evalpin.report import html
from evalpin.report.formats import junit, markdown
from evalpin.report.history import history_of
from evalpin.report.run_report import RunReport, cells_beside, gravest_first

_FORMATS = ("html", "markdown", "junit")


def render(
    store: Store,
    run: Run | str = "latest",
    *,
    format: Literal["html", "markdown", "junit"] = "html",
    content: Content = "all",
    history: bool = False,
    limit: int = 100,
    branch: str | None = None,
) -> str:
    """Returns a report of a run, or with `history` of the last `limit` runs of its workflow.

    A history follows `branch`, by default the protected one; `*` means all.
    `content` says which inputs, outputs and messages it may quote: `all`, `none`, or what the suite's `egress`
    lists. If `latest` is a matrix, its worst cell is reported, so that a green page never hides a red cell.
    """
    if format not in _FORMATS:
        raise UsageError(f"no format is named {format!r}; {suggest(format, _FORMATS)}")
    if history and format == "junit":
        raise UsageError("a history has no JUnit form; choose html or markdown")
    if branch is not None and not history:
        raise UsageError("only a history follows a branch; ask for one, or leave the branch out")
    found = show(store, run)

    def write(reader: StoreReader) -> str:
        cells = cells_beside(reader, found) if run == "latest" else []
        if format == "junit":
            return junit.runs([RunReport(reader, cell, content) for cell in cells or [found]])
        worst = gravest_first(cells or [found])[0]
        if history:
            past = history_of(reader, worst, limit, branch, content)
            return html.history(past) if format == "html" else markdown.history(past)
        report = RunReport(reader, worst, content)
        return html.run(report) if format == "html" else markdown.run(report)

    return store.fetch_for(write)


def render_cells(
    store: Store, runs: Sequence[Run], *, format: Literal["html", "markdown", "junit"], content: Content
) -> str:
    """Returns the report of a run, or of all cells of a matrix. Only JUnit has them all; a page is of the gravest."""
    if format != "junit":
        return render(store, gravest_first(runs)[0], format=format, content=content)
    return store.fetch_for(lambda reader: junit.runs([RunReport(reader, run, content) for run in runs]))
