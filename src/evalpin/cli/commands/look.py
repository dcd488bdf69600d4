"""`runs`, `show` and `events`. They exit 0 whatever was decided."""

import click

import evalpin
from evalpin.cli.common import CommonOptions, ExitCode, Reply, command
from evalpin.cli.outcome import reply_for
from evalpin.engine.read.content import Content
from evalpin.errors import NotFoundError, UsageError
from evalpin.records.digest import short
from evalpin.report.formats import terminal
from evalpin.report.text import cell_name, table


@command("runs", "evalpin runs --limit 5")
@click.option(
    "--limit", type=click.IntRange(min=1), help="How many to list. Default: 20, or all with --json."
)
def runs(common: CommonOptions, limit: int | None) -> Reply:
    """List runs, the newest first."""
    try:
        found = evalpin.runs(common.store(), limit or (None if common.as_json else 20))
    except NotFoundError as error:
        return Reply({"runs": []}, notices=[str(error)])
    rows = [
        [
            run["run_id"][:12],
            run["started_at"][: len("YYYY-MM-DDThh:mm:ss")].replace("T", " "),
            f"of {commit[:7]}" if (commit := run["measured_commit"]) else run["kind"],
            short(run["workflow"]),
            run["status"],
            run["decision"] or "-",
            f"{run['name'] or ''} {cell_name(run['cell'] or {})}".strip(),
        ]
        for run in found
    ]
    header = ["run", "started (UTC)", "kind", "workflow", "status", "gate", "name"]
    return Reply({"runs": found}, table(header, rows))


@command("show", "evalpin show latest\nevalpin show latest --case refund-12")
@click.argument("run")
@click.option(
    "--case", "case_id", metavar="ID", help="Show this case whole, with its steps, beside the baseline's."
)
@click.option("--variant", metavar="NAME", help="With --case: which variant. Default: the most pressing.")
@click.option(
    "--replicate",
    type=click.IntRange(min=0),
    metavar="N",
    help="With --case: which repeat, from 0. Default: the first that went wrong.",
)
@click.option("--withhold", is_flag=True, help="With --case: leave out inputs, outputs, messages and steps.")
@click.option("--egress", is_flag=True, help="With --case: leave out what the suite's `egress` keeps here.")
def show(
    common: CommonOptions,
    run: str,
    case_id: str | None,
    variant: str | None,
    replicate: int | None,
    withhold: bool,
    egress: bool,
) -> Reply:
    """Show a run: what ran, what failed, and each rule's reason."""
    if case_id is None and (variant is not None or replicate is not None or withhold or egress):
        raise UsageError("--variant, --replicate, --withhold and --egress need --case")
    store = common.store()
    if case_id is None:
        return reply_for(store, [evalpin.show(store, run)])._replace(exit=ExitCode.OK)
    from evalpin.report.case.terminal import lines

    content: Content = "none" if withhold else "egress" if egress else "all"
    whole = evalpin.case(store, run, case_id, variant=variant, replicate=replicate, content=content)
    return Reply(whole.to_json(), lines(whole))


@command("events", "evalpin events latest")
@click.argument("run")
def events(common: CommonOptions, run: str) -> Reply:
    """List a run's events, as the ledger holds them."""
    found = evalpin.events(common.store(), run)
    return Reply({"events": [event.to_json() for event in found]}, terminal.events(found))
