"""A comparison in the terminal: who did best on each metric, and how far behind the others are."""

from collections.abc import Iterator, Sequence

from click import style

from evalpin.report import wording
from evalpin.report.matrix.table import TOTAL_COST, Comparison
from evalpin.report.text import line, table, width, wrapped

_SHOWN = 10


def overview(found: Comparison, indent: str = "") -> Iterator[str]:
    """Yields one row for each entry, with every metric. A table that is too wide goes on below."""
    if not found.rows:
        return
    of_cells = found.noun == "cell"
    header = [found.noun, *["run"] * of_cells, *(column.name for column in found.columns)]
    rows = []
    for entry, fields, cost in found.rows:
        word, why, _ = wording.verdict(entry.run)
        start = [entry.name, *[entry.run.run_id[:12]] * of_cells]
        end = [*[cost] * found.has_costs, *[f"{word}  {why}".rstrip()] * of_cells]
        rows.append([*start, *(field.value for field in fields), *end])
    header += [*[TOTAL_COST] * found.has_costs, *["gate"] * of_cells]
    for number, columns in enumerate(_blocks([header, *rows], width() - len(indent))):
        yield from [""] * bool(number)
        first, *rest = ([row[n] for n in (0, *columns)] for row in (header, *rows))
        yield from table(first, rest, indent)


def _blocks(rows: Sequence[Sequence[str]], room: int) -> list[list[int]]:
    """Splits the columns after the first into groups, each of which fits beside it."""
    names, *widths = (max(map(len, column)) + 2 for column in zip(*rows, strict=True))
    blocks: list[list[int]] = [[]]
    used = names
    for index, needed in enumerate(widths, 1):
        if blocks[-1] and used + needed > room:
            blocks.append([])
            used = names
        blocks[-1].append(index)
        used += needed
    return blocks


def against_the_best(found: Comparison) -> Iterator[str]:
    """Yields each metric's finding, with the differences of the entries that come nearest to the best."""
    findings = dict(found.findings)
    for index, column in enumerate(found.columns):
        if column.name not in findings:
            continue
        yield wrapped("  ", line(f"{column.name}: {findings[column.name]}"), "    ")
        ranked = [
            (-(value.estimate or 0) * (column.direction or 1), row.entry.name, row.fields[index])
            for value, row in zip(column.values, found.rows, strict=True)
            if value and row.fields[index].difference and row.fields[index].place != "best"
        ]
        rows = [[name, field.difference, field.place] for _, name, field in sorted(ranked)]
        yield from table(None, rows[:_SHOWN], "    ")
        if rest := len(rows[_SHOWN:]):
            yield style(f"    and {rest:,} more", dim=True)
    yield from (style(wrapped("  ", line(note), "  "), dim=True) for note in found.notes)
