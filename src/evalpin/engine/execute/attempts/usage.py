"""Gives an attempt's rows their tokens and cost from the tape, and sums up its usage for the gate."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from evalpin.phrases import counted, some
from evalpin.records.policy import GatePolicy
from evalpin.records.run import Usage
from evalpin.records.scores import RankingMetric, ScoreRow
from evalpin.records.workflow import Price
from evalpin.runners.protocol import Results, Reused

if TYPE_CHECKING:
    from evalpin.sandbox.gateway.billing.cases import CaseUsage

_AMOUNTS = ("input_tokens", "output_tokens", "cost_usd")


def with_case_usage(results: Results, calls: "CaseUsage") -> Results:
    """Fills in the amounts that the framework did not report. Only a resumed case has its calls on this tape."""
    taken, cut_short = (results.reused or Reused()).executions, calls.usage.cut_short()

    def filled(row: ScoreRow) -> ScoreRow:
        name = row.case_id, row.replicate
        amounts = {} if name in cut_short else calls.amounts(name, was_resumed=name in taken)
        absent = {column: amount for column, amount in amounts.items() if getattr(row, column) is None}
        return row._replace(**absent) if absent and row.excluded != "skipped" else row

    rows = list(map(filled, results.rows)) if calls.callers else results.rows
    return replace(results, rows=_priced(rows, calls) if calls.usage.prices else rows)


def _priced(rows: list[ScoreRow], calls: "CaseUsage") -> list[ScoreRow]:
    """Prices the tokens that a framework counted for its cases.

    A row names no model, and frameworks leave out some billed tokens. So the tokens of all variants, or of one,
    must add up to exactly those that the tape shows for one model.
    """
    variants: dict[str, dict[tuple[str, int], tuple[int, int]]] = defaultdict(dict)
    for row in rows:
        if row.input_tokens is not None and row.output_tokens is not None:
            variants[row.variant][row.case_id, row.replicate] = row.input_tokens, row.output_tokens

    def price_of(names: Iterable[str]) -> Price | None:
        tokens = [pair for name in names for pair in variants[name].values()]
        return calls.usage.price_of(sum(pair[0] for pair in tokens), sum(pair[1] for pair in tokens))

    common = price_of(variants)
    prices = {name: common or price_of([name]) for name in variants}

    def with_cost(row: ScoreRow) -> ScoreRow:
        price = prices.get(row.variant)
        if not price or row.cost_usd is not None or row.input_tokens is None or row.output_tokens is None:
            return row
        return row._replace(cost_usd=price.cost_usd(row.input_tokens, row.output_tokens))

    return list(map(with_cost, rows))


def untied_calls(results: Results, calls: "CaseUsage", policy: GatePolicy) -> Iterator[str]:
    """A notice if a metric lacks values because calls could not be tied to their cases."""
    metrics = (*policy.metrics, *(results.outline.metrics if results.outline else ()))
    columns = {metric.source for metric in metrics if not isinstance(metric, RankingMetric)} & {*_AMOUNTS}
    lacking: set[str] = set()
    for name in columns:
        # A framework may give a case's amounts on only one of its rows.
        told = {
            (row.case_id, row.variant, row.replicate)
            for row in results.rows
            if getattr(row, name) is not None
        }
        lacking |= {
            row.case_id for row in results.rows if (row.case_id, row.variant, row.replicate) not in told
        }
    if lacking and calls.strays:
        yield (
            f"Tokens and cost by case are unknown: {counted(calls.strays, 'model call')} named no case, as those "
            "of a subprocess or a service do. Report each case's usage from the suite instead."
        )
    elif doubtful := sorted(lacking & {case_id for case_id, _ in calls.doubtful}):
        yield (
            f"Tokens and cost are unknown for {some(doubtful)}: a thread or task that other cases may share "
            "made a call. Make each call from its case, or through a ThreadPoolExecutor."
        )


def total_usage(results: Results, calls: "CaseUsage | None", *, is_resumed: bool) -> Usage | None:
    """What all of the attempt's cases took: by the tape, or else by the framework's own account."""
    reused = results.reused or Reused()
    # A resumed attempt copies the calls of the cases that it takes. Reuse leaves them on another tape.
    has_all_calls = is_resumed and calls and (calls.strays or reused.executions <= calls.callers)
    if (reused.executions or reused.judgments) and not has_all_calls:
        return None
    own = results.extracts.get("usage", [])
    if calls and ((rows := calls.usage.rows()) or not own):
        known = ["requests"] if calls.usage.cut_short() else Usage.model_fields
        return Usage(**{name: _sum(rows, name) for name in known})
    # A framework's account may hold only its judges, so it counts only if it covers the subject too.
    told = [name for name in _AMOUNTS if own and any(getattr(row, name) is not None for row in results.rows)]
    return Usage(**{name: _sum(own, name) for name in ("requests", *told)}) if told else None


def _sum(rows: Sequence[Mapping[str, Any]], name: str) -> Any:
    amounts: list[Any] = [row.get(name) for row in rows]
    if not all(type(amount) in (int, float) and 0 <= amount < 2**53 for amount in amounts):
        return None
    total = math.fsum(amounts)
    return None if total >= 2**53 else total if name == "cost_usd" else round(total)
