"""Field rules: conditions on a run's own records and on its native result."""

import math
import operator
from typing import Any

from evalpin.encoding import decode_lines, encode_lines, is_array
from evalpin.records.decision import Finding, GateFacts
from evalpin.records.policy import FieldRule, GatePolicy
from evalpin.records.run import Usage

MAX_NATIVE_BYTES = 1024
"""A larger native value counts as absent: the gate input outlives raw content, so it must not hold any."""

USAGE_FIELDS = tuple(f"usage.{name}" for name in (*Usage.model_fields, "total_tokens"))

_ORDERS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


def native_fields(policy: GatePolicy) -> list[str]:
    """The dotted paths that the policy reads in the native result, without the leading `native.`."""
    fields = {rule.field for rule in policy.rules if isinstance(rule, FieldRule)}
    return sorted(field.removeprefix("native.") for field in fields if field.startswith("native."))


def native_values(policy: GatePolicy, native: Any) -> dict[str, Any]:
    """The value at each of the `native_fields` that is present. A step of digits indexes a list."""
    found = {}
    for path in native_fields(policy):
        value = native
        try:
            for step in path.split("."):
                is_index = is_array(value) and step.isdecimal()
                value = value[int(step) if is_index else step]
        except (LookupError, TypeError):
            continue
        if len(encoded := encode_lines([value])) <= MAX_NATIVE_BYTES:
            (found[path],) = decode_lines(encoded)
    return found


def field_values(facts: GateFacts, native: dict[str, Any]) -> dict[str, Any]:
    """All that field rules can read, by dotted path."""
    return {
        "framework_attempt.status": facts.status,
        "run.reproducibility": facts.reproducibility,
        **{f"workflow.{part}": digest for part, digest in facts.parts},
        **{f"native.{path}": value for path, value in native.items()},
        **{f"usage.{name}": value for name, value in _usage(facts).items()},
    }


def _usage(facts: GateFacts) -> dict[str, float]:
    """The amounts that are known in full, over the attempts whose results count. A try that broke is left out."""
    counted = [attempt for attempt in facts.attempts if attempt.status == "succeeded"]
    if facts.status != "succeeded" or not counted:
        return {}
    found = [(attempt, attempt.provenance and attempt.provenance.usage) for attempt in counted]
    # A framework that only lists its cases gives no account of its own.
    usages = [usage for attempt, usage in found if usage or not attempt.listing]
    totals: dict[str, float] = {}
    for name in Usage.model_fields:
        amounts: list[Any] = [getattr(usage, name, None) for usage in usages]
        if None not in amounts:
            # Rounding keeps three calls of $0.10 within a budget of $0.30.
            totals[name] = round(math.fsum(amounts), 12) if name == "cost_usd" else sum(amounts)
    if totals.keys() >= {"input_tokens", "output_tokens"}:
        totals["total_tokens"] = totals["input_tokens"] + totals["output_tokens"]
    return totals


def decide_field(rule: FieldRule, values: dict[str, Any]) -> Finding:
    if rule.requires_manual_review:
        return Finding(state="MANUAL_REVIEW", reasons=("policy_requires_review",))
    if rule.field not in values:
        return Finding(state="INSUFFICIENT_EVIDENCE", reasons=("field_absent",))
    holds = _holds(rule, values[rule.field])
    if holds is None:
        return Finding(state="INSUFFICIENT_EVIDENCE", reasons=("field_not_comparable",))
    if holds:
        return Finding(state="PASS", reasons=("field_matches",))
    return Finding(state="FAIL", reasons=("field_differs",))


def json_type(value: Any) -> type:
    """The type of a value as JSON sees it: there is one type of number, and `true` is not 1."""
    return float if type(value) is int else type(value)


def _holds(rule: FieldRule, found: Any) -> bool | None:
    if rule.op == "eq":
        return _equal(found, rule.value)
    if rule.op == "in":
        return any(_equal(found, wanted) for wanted in rule.value)
    # Values of different types are not comparable. If they were, null or the text "nan" would satisfy `ne: 0`.
    if rule.value is not None and json_type(found) is not json_type(rule.value):
        return None
    return not _equal(found, rule.value) if rule.op == "ne" else _ORDERS[rule.op](found, rule.value)


def _equal(found: Any, wanted: Any) -> bool:
    return json_type(found) is json_type(wanted) and found == wanted
