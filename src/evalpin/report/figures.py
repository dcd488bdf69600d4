"""How estimates and cases are worded, the same in every kind of report."""

import math
from collections.abc import Callable, Sequence

from evalpin.phrases import extra_digits
from evalpin.records.decision import Estimate
from evalpin.records.policy import GatePolicy

Beside = Sequence[float | None]
"""The numbers that a reader will compare a figure with."""


def metric_name(metric: Estimate) -> str:
    scope = metric.scope.removeprefix("slice/") if metric.scope != "global" else ""
    return metric.id + "".join(f" [{part}]" for part in (metric.variant, scope) if part)


def case_name(case_id: str, criterion: str = "passed", variant: str = "") -> str:
    return case_id + "".join(f" [{part}]" for part in (variant, criterion) if part not in ("", "passed"))


def number(
    value: float | None,
    *,
    signed: bool = False,
    rounding: Callable[[float], float] = round,
    beside: Beside = (1.0,),
) -> str:
    """Formats a value to three digits, or to all those before the point, as the gate's sentences do.

    It gets more digits where it would look like a number `beside` it, or seem to lie on its other side.
    """
    if value is None:
        return "-"
    size = abs(value)
    decimals = 3 if size == 1 or size < 1e-9 else max(0, 2 - math.floor(math.log10(size)))

    def shown(extra: int) -> float:
        scale: int = 10 ** (decimals + extra)
        return rounding(round(value * scale, 6)) / scale if size < 1e15 else value

    extra = extra_digits(value, beside, shown, lambda other, extra: round(other, decimals + extra))
    return f"{shown(extra):{'+' if signed else ''}z.{decimals + extra}f}"


def value(metric: Estimate, *, signed: bool = False, beside: Beside = ()) -> str:
    """Formats an estimate, so that it can be told from 1, from its own bounds, and from what is `beside` it."""
    return number(metric.estimate, signed=signed, beside=(1.0, metric.lower, metric.upper, *beside))


def interval(metric: Estimate, *, signed: bool = False, beside: Beside = ()) -> str:
    """Formats an interval, with its bounds rounded outwards so that it never claims more than was computed."""
    if metric.lower is None and metric.upper is None:
        return "no interval"
    lower, upper = (
        end
        if bound is None
        else number(bound, signed=signed, rounding=way, beside=(metric.estimate, *beside))
        for bound, way, end in ((metric.lower, math.floor, "-∞"), (metric.upper, math.ceil, "∞"))
    )
    return f"[{lower}, {upper}]"


def value_and_interval(
    metric: Estimate | None, *, signed: bool = False, limits: Beside = (), beside: Beside = ()
) -> str:
    if metric is None:
        return "-"
    text = value(metric, signed=signed, beside=(*limits, *beside))
    if metric.lower is None and metric.upper is None:
        return text
    return f"{text} {interval(metric, signed=signed, beside=limits)}"


def limits_on(policy: GatePolicy, metric: Estimate, *, paired: bool = False) -> list[float]:
    """The limits that rules put on a metric, or on its paired difference."""
    rules = [rule for rule in policy.metric_rules if rule.metric == metric.id and rule.compares == paired]
    return [limit for rule in rules for limit in rule.limits]


def percent(part: int, whole: int) -> str:
    """Formats a share, which is 0% or 100% only if it is none or all."""
    share = 100 * part / whole
    decimals = extra_digits(share, (0, 100), lambda extra: round(share, extra), round)
    return f"{share:.{decimals}f}%"


def counts(metric: Estimate) -> str:
    others = {
        "failed": metric.failures,
        "gained": metric.gained,
        "lost": metric.lost,
        "missing": metric.missing,
        "excluded": metric.excluded,
        "flaky": metric.flaky,
    }
    return ", ".join([f"{metric.observed:,} observed", *(f"{n:,} {what}" for what, n in others.items() if n)])


def amount(value: float | None, beside: float | None = None) -> str:
    """Formats a count, a time or a sum of money, to three digits or to the unit."""
    if value is None:
        return "-"
    if abs(value) < 100 and value != round(value, 0):
        return number(value, beside=(beside,))
    return f"{value:,.{extra_digits(value, (beside,), lambda extra: round(value, extra), round)}f}"
