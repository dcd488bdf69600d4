"""A comparison in words, the same in the terminal and in every report. Users' text in it is not escaped yet."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalpin.engine.read.view import Run
from evalpin.engine.store import StoreReader
from evalpin.phrases import counted, some
from evalpin.policies.contenders import Obstacle, Place, Standing
from evalpin.records.decision import Estimate
from evalpin.records.policy import GatePolicy
from evalpin.report.figures import amount, limits_on, number, value_and_interval
from evalpin.report.matrix.columns import (
    MAX_COMPARED_RESULTS,
    Column,
    Entry,
    Figures,
    figures_of,
    stopped_early,
)
from evalpin.report.text import cell_name

TOTAL_COST = "total cost (USD)"

_NAMED = 3
_BY_CASE = "by case"
_PLACES: dict[Place, tuple[str, str]] = {
    "best": ("best", "good"),
    "reference": ("reference", ""),
    "tied": ("no clear gap", "plain"),
    "worse": ("worse", "bad"),
    "apart": ("differs", ""),
    "partial": ("partial", "unsure"),
    "absent": ("", ""),
}
_OBSTACLES: dict[Obstacle, str] = {
    "too_few": "fewer than two can be compared",
    "unlike": "they were judged or measured in different ways",
    "no_direction": "no rule says whether more or less is better",
    "none_whole": "each lacks a result for some case",
}


class Field(NamedTuple):
    """What is said of one entry under one metric."""

    value: str
    place: str = ""
    tone: str = ""
    difference: str = ""


class Row(NamedTuple):
    entry: Entry
    fields: list[Field]
    cost: str


class Comparison(NamedTuple):
    noun: str
    """`cell` or `variant`."""
    columns: list[Column]
    rows: list[Row]
    has_costs: bool
    findings: list[tuple[str, str]]
    """For each metric that was compared, its name and a sentence on who did best."""
    notes: list[str]


def of_cells(store: StoreReader, cells: Sequence[Run]) -> Comparison | None:
    entries = [Entry(cell_name(cell.log.run.cell_values), cell) for cell in cells]
    return _comparison(store, "cell", entries) if entries else None


def of_variants(store: StoreReader, run: Run) -> Comparison | None:
    variants = dict.fromkeys(metric.variant for metric in run.metrics if run.log.succeeded)
    entries = [Entry(variant or "(unnamed)", run, variant) for variant in variants]
    return _comparison(store, "variant", entries) if len(entries) > 1 else None


def _comparison(store: StoreReader, noun: str, entries: Sequence[Entry]) -> Comparison:
    policy = store.load(GatePolicy, entries[0].run.log.run.parts.gate_policy)
    figures = figures_of(store, policy, entries)
    if figures is None:
        note = f"Many {noun}s have no results for metrics that others have, so they are not set side by side."
        listed = [Row(entry, [], "") for entry in entries if noun == "cell"]
        return Comparison(noun, [], listed, False, [], [note])
    columns, costs, _ = figures
    fields = [list(_fields(policy, column)) for column in columns]
    rows = [
        Row(entry, [column[n] for column in fields], _cost(costs, n) if costs else "")
        for n, entry in enumerate(entries)
    ]
    findings = [(column.name, found) for column in columns if (found := _finding(column, entries))]
    notes = list(_notes(policy, noun, entries, figures))
    if any(_BY_CASE in field.difference for column in fields for field in column):
        notes.append(
            f"After a difference of medians, `{_BY_CASE}` is the median of the cases' own differences."
        )
    return Comparison(noun, columns, rows, bool(costs), findings, notes)


def _fields(policy: GatePolicy, column: Column) -> Iterator[Field]:
    standings = column.ranking.standings if column.ranking else [Standing("absent")] * len(column.values)
    ordered = sorted({found.estimate for found in column.values if found and found.estimate is not None})
    # A value that is told from its two neighbours is told from all.
    neighbours = {value: ordered[max(n - 1, 0) : n + 2] for n, value in enumerate(ordered)}
    leaders = (
        found
        for found, standing in zip(column.values, standings, strict=True)
        if standing.place in ("best", "reference") and not standing.difference
    )
    leader = next(leaders, None)
    for found, (place, difference) in zip(column.values, standings, strict=True):
        if not found or found.estimate is None:
            yield Field("unknown")
            continue
        text = value_and_interval(found, limits=limits_on(policy, found), beside=neighbours[found.estimate])
        yield Field(text, *_PLACES[place], _difference(found, leader, difference))


def _difference(own: Estimate, leader: Estimate | None, paired: Estimate | None) -> str:
    if not paired or paired.estimate is None:
        return ""
    text = value_and_interval(paired, signed=True)
    if paired.kind != "quantile" or not leader or leader.estimate is None or own.estimate is None:
        return text
    # The median of the differences is not the difference of the medians, and may even have the other sign.
    gap = own.estimate - leader.estimate
    return text if math.isclose(gap, paired.estimate) else f"{number(gap, signed=True)}, {_BY_CASE} {text}"


def _cost(costs: Sequence[float | None], index: int) -> str:
    if (own := costs[index]) is None:
        return "unknown"
    others = [cost for cost in costs if cost is not None and cost != own]
    return amount(own, min(others, key=lambda cost: abs(cost - own), default=None))


def _finding(column: Column, entries: Sequence[Entry]) -> str | None:
    if not column.ranking or len(entries) < 2:
        return None
    names: dict[Place, list[str]] = {place: [] for place in _PLACES}
    for entry, standing in zip(entries, column.ranking.standings, strict=True):
        names[standing.place].append(f"`{entry.name}`")
    if obstacle := column.ranking.obstacle:
        is_used = names["reference"] and obstacle != "too_few"
        against = f" Differences are from {names['reference'][0]}." if is_used else ""
        return f"None is named best, since {_OBSTACLES[obstacle]}.{against}"
    best = f"{some(names['best'], _NAMED)} {_verb(len(names['best']))} best"
    parts = [f"{best}, as the lowest" if column.direction < 0 else best]
    parts += [f"{some(names['tied'], _NAMED)} cannot be told from the best"] if names["tied"] else []
    rest = {"worse": names["worse"], "partial": names["partial"], "unknown": names["absent"]}
    parts += [f"{len(found):,} {_verb(len(found))} {what}" for what, found in rest.items() if found]
    return "; ".join(parts) + "."


def _verb(count: int) -> str:
    return "is" if count == 1 else "are"


def _notes(policy: GatePolicy, noun: str, entries: Sequence[Entry], figures: Figures) -> Iterator[str]:
    columns, _, too_large = figures
    if too_large:
        yield (
            f"With more than {MAX_COMPARED_RESULTS:,} results, the {noun}s are not compared, and their latency "
            "and cost are left out. `evalpin compare` compares any two."
        )
    standings = [standing for column in columns if column.ranking for standing in column.ranking.standings]
    if any(standing.difference for standing in standings):
        level = f"{policy.confidence_level * 100:.5g}%"
        yield f"Each signed figure is the difference from the best. A metric's intervals hold together at {level}."
    if stopped := sum(map(stopped_early, entries)):
        yield f"{counted(stopped, noun)} stopped early, and cannot be compared; `evalpin run --full` runs all cases."
    elif any(standing.place == "partial" for standing in standings):
        yield f"A partial {noun} lacks some results, and is never the best."
