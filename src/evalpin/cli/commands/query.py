"""`query`: SQL over the store, answered as a table, JSON, CSV or Parquet."""

import csv
import io
import json
import math
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from evalpin.cli.common import CommonOptions, Reply, command
from evalpin.engine.read.content import Content
from evalpin.errors import writing
from evalpin.files.spreadsheet import as_cell
from evalpin.query.saved import SAVED
from evalpin.query.views import VIEWS
from evalpin.records.digest import PREFIX
from evalpin.report.text import as_text, line, table

_FORMATS = ["table", "json", "csv", "parquet"]


@command("query", 'evalpin query "SELECT decision, count(*) FROM runs GROUP BY ALL"')
@click.argument("sql", required=False)
@click.option("--saved", type=click.Choice(list(SAVED)), metavar="NAME", help="Run a saved query instead.")
@click.option("--match", default="", metavar="PREFIX", help="The commit, digest or run for a saved query.")
@click.option("--format", type=click.Choice(_FORMATS), help="Default: by the output's name, else a table.")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@click.option("--withhold", is_flag=True, help="Leave out all inputs, outputs, messages and spans.")
@click.option("--egress", is_flag=True, help="Leave out what the suite's `egress` keeps on this machine.")
def query(
    common: CommonOptions,
    sql: str | None,
    saved: str | None,
    match: str,
    format: str | None,
    output: Path | None,
    withhold: bool,
    egress: bool,
) -> Reply:
    from evalpin.query.sql import run_query, write_parquet

    if (sql is None) == (saved is None):
        raise click.UsageError("give either one SELECT statement or --saved NAME")
    sql = SAVED[saved].sql if saved else str(sql)
    if match and "$match" not in sql:
        raise click.UsageError("this query takes no --match")
    parameters = {"match": match.removeprefix(PREFIX)}
    content: Content = "none" if withhold else "egress" if egress else "all"
    format = format or (output.suffix[1:] if output and output.suffix[1:] in _FORMATS else "table")
    if format == "parquet":
        if not output:
            raise click.UsageError("Parquet needs --output FILE")
        count = write_parquet(common.store(), sql, parameters, output, content)
        return Reply({"file": str(output), "count": count}, [f"Wrote {count:,} rows to {line(output)}."])
    columns, found = run_query(common.store(), sql, parameters, content=content)
    data = {"columns": columns, "rows": _json(found)}
    if common.as_json and not output:
        return Reply(data)
    text = _render(format, columns, data["rows"])
    if output:
        with writing(output):
            output.write_text(text + "\n", "utf-8", newline="")
    return Reply(data, [f"Wrote {len(found):,} rows to {line(output)}." if output else text])


query.help = "\n".join(
    [
        "Ask the store one SELECT, in DuckDB's SQL.\n",
        f"The views: {', '.join(VIEWS)}. `DESCRIBE runs` lists a view's columns.\n",
        "\b\nSaved queries:",
        *(f"  {name:16} {saved.about}" for name, saved in SAVED.items()),
    ]
)


def _render(format: str, columns: list[str], rows: list[list[Any]]) -> str:
    if format == "json":
        return json.dumps([dict(zip(columns, row, strict=True)) for row in rows], indent=1)
    if format == "table":
        return "\n".join(table(columns, ([_text(value) for value in row] for row in rows)))
    text = io.StringIO()
    csv.writer(text).writerows(
        [as_cell(value) if isinstance(value, str) else _text(value) for value in row]
        for row in [columns, *rows]
    )
    return text.getvalue().removesuffix("\n")


def _text(value: Any) -> str:
    return "" if value is None else as_text(value)


def _json(value: Any) -> Any:
    """Converts a value to one that JSON can hold, since JSON has no NaN, times, decimals or bytes."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _json(item) for key, item in value.items()}
    if isinstance(value, date | time):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else str(value)
