"""`bisect`: which commit brought a regression?"""

import sys
from collections.abc import Iterator
from typing import Any

import click

import evalpin
from evalpin.cli.commands.run import executing, host_options
from evalpin.cli.common import CommonOptions, ExitCode, Reply, command
from evalpin.engine.bisect.result import Bisection, TriedCommit
from evalpin.phrases import counted
from evalpin.report.figures import number
from evalpin.report.text import cell_name, line, table

_TITLE_WIDTH, _REASON_WIDTH = 60, 400


@command("bisect", "evalpin bisect --good v1.4 --bad main")
@click.argument("target", metavar="[FILE]", default=".")
@click.option("--good", metavar="REF", required=True, help="A commit from before the regression.")
@click.option("--bad", metavar="REF", default="HEAD", help="A later commit that has it. Default: HEAD.")
@click.option(
    "--metric", metavar="ID", help="The metric to follow. Default: that of the rule that suffered most."
)
@click.option("--lower-is-better", is_flag=True, help="With --metric: a rise is the regression.")
@click.option(
    "--confidence", type=float, default=0.95, help="How sure it must be to name a commit. Default: 0.95."
)
@click.option("--max-runs", type=int, default=60, help="The most new runs to make. Default: 60.")
@click.option("--deterministic", is_flag=True, help="Trust one run of each commit, as git bisect does.")
@click.option("--no-reuse", is_flag=True, help="Take no earlier runs from the store or the remote.")
@click.option(
    "--installed-dependencies",
    is_flag=True,
    help="Run with the installed packages, even where a commit declares others.",
)
@click.option("--secret", "secrets", metavar="NAME", multiple=True, help="Declare one more secret.")
@host_options
def bisect(common: CommonOptions, target: str, no_reuse: bool, **options: Any) -> Reply:
    """Find the commit that made a metric worse, allowing for noise."""
    store = common.store(target, create=True)
    with executing(common, store, **options) as ready:
        result = evalpin.bisect(store, target, reuse=not no_reuse, progress=_show_step, **ready)
    exit = ExitCode.OK if result.first_bad else ExitCode.UNDECIDED
    return Reply(result.to_json(), _lines(result), exit, result.notices)


def _show_step(tried: TriedCommit) -> None:
    measured = f"{number(tried.value)} after {counted(len(tried.runs), 'run')}"
    step = f"skipped: {line(tried.skipped, _REASON_WIDTH)}" if tried.skipped else measured
    start = "\r\x1b[K" if sys.stderr.isatty() else ""  # It takes the place of the run's status line.
    click.echo(f"{start}{tried.commit[:12]}  {step}", err=True)


def _lines(result: Bisection) -> Iterator[str]:
    name = _metric_name(result)
    if result.commits:
        yield from table(("commit", name, "runs", "", ""), (_row(result, each) for each in result.commits))
        yield ""
        yield f"{counted(result.new_runs, 'new run')}, {result.reused_runs:,} reused"
    tried = {each.commit: each for each in result.commits}
    if not result.last_good:
        yield (
            click.style("NO FALL", "yellow", bold=True)
            + "  the bad commit is not shown to be worse than the good one"
        )
        return
    before, after = tried[result.last_good], tried[result.candidates[-1]]
    start, end = number(before.value, beside=(after.value,)), number(after.value, beside=(before.value,))
    change = f"{name} went from {start} to {end}"
    if result.first_bad:
        yield (
            click.style("FOUND", "green", bold=True)
            + f"  {after.commit[:12]}  {line(after.title, _TITLE_WIDTH)}"
        )
        yield f"  with it, {change}"
        return
    span = f"{before.commit[:12]}..{after.commit[:12]}"
    yield click.style("RANGE", "yellow", bold=True) + f"  {span}, {counted(len(result.candidates), 'commit')}"
    yield f"  across it, {change}; the evidence names no single commit"
    if result.likeliest:
        yield f"  the likeliest is {result.likeliest[:12]}"


def _metric_name(result: Bisection) -> str:
    if not (metric := result.metric):
        return ""
    scope = metric["scope"].removeprefix("slice/") if metric["scope"] != "global" else ""
    parts = (metric["variant"], scope, cell_name(metric["cell"] or {}))
    return line(metric["id"] + "".join(f" [{part}]" for part in parts if part))


def _row(result: Bisection, tried: TriedCommit) -> tuple[object, ...]:
    marks = {
        "skipped": tried.skipped,
        "first bad": tried.commit == result.first_bad,
        "worse again": tried.commit in result.later,
    }
    mark = next((mark for mark, applies in marks.items() if applies), "")
    return tried.commit[:12], number(tried.value), len(tried.runs), mark, line(tried.title, _TITLE_WIDTH)
