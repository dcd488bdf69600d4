"""Rules on a run's usage, and metrics that are a mean of what cases took."""

import pytest

from evalpin.policies.gate import decide
from evalpin.policies.rules.fields import field_values
from evalpin.records.decision import GateFacts
from evalpin.records.digest import digest_of
from evalpin.records.policy import GatePolicy
from evalpin.records.scores import GateHeader, GateInput, Outline, ScoreRow
from evalpin.records.workflow import Parts

DIME = {"requests": 1, "input_tokens": 10, "output_tokens": 5, "cost_usd": 0.1}
MEAN = {"type": "mean", "id": "cost", "source": "cost_usd"}


def facts(*usages, broken=()):
    tries = [*(("runner_error", usage) for usage in broken), *(("succeeded", usage) for usage in usages)]
    attempts = [{"attempt": 1, "status": status, "provenance": {"usage": usage}} for status, usage in tries]
    parts = Parts(**dict.fromkeys(Parts.model_fields, digest_of(b"")))
    return GateFacts(parts=parts, status="succeeded", reproducibility="live", attempts=attempts, revision=2)


def costing(*costs, **outline):
    rows = [ScoreRow(f"c{n}", "passed", passed=True, cost_usd=cost) for n, cost in enumerate(costs)]
    return GateInput(GateHeader(outline=Outline(**outline)), rows)


def test_the_totals_are_over_the_attempts_that_count():
    values = field_values(facts(DIME, DIME, DIME, broken=[DIME]), {})
    names = ("requests", "input_tokens", "output_tokens", "total_tokens", "cost_usd")
    assert [values[f"usage.{name}"] for name in names] == [3, 30, 15, 45, 0.3]


@pytest.mark.parametrize(
    ("usages", "state"),
    [
        ([DIME], "PASS"),
        ([DIME, DIME], "FAIL"),
        ([DIME, DIME | {"cost_usd": None}], "INSUFFICIENT_EVIDENCE"),
        ([DIME, None], "INSUFFICIENT_EVIDENCE"),
        ([], "INSUFFICIENT_EVIDENCE"),
    ],
)
def test_an_unknown_cost_meets_no_budget(usages, state):
    policy = GatePolicy(rules=[{"id": "budget", "field": "usage.cost_usd", "op": "lte", "value": 0.1}])
    assert decide(policy, facts(*usages), costing(None), None).rules[0].state == state


@pytest.mark.parametrize(
    ("at_most", "last", "estimate", "state"),
    [
        (4, 2, 2, "PASS"),
        (4, None, 2, "PASS"),
        (4, 102, 3, "INSUFFICIENT_EVIDENCE"),
        (None, 2, 2, "INSUFFICIENT_EVIDENCE"),
    ],
)
def test_a_mean_has_an_interval_only_under_a_bound_that_holds(at_most, last, estimate, state):
    rules = [
        {"id": "cheap", "kind": "interval_threshold", "metric": "cost", "max": 3.5},
        {"id": "no dearer", "kind": "non_inferiority", "metric": "cost", "direction": "max", "margin": 1.5},
    ]
    policy = GatePolicy(rules=rules, metrics=[MEAN | {"at_most": at_most}])
    cheap, no_dearer = decide(policy, facts(), costing(*[2] * 99, last), costing(*[2] * 100)).rules
    assert (cheap.evidence[0].estimate, cheap.state, no_dearer.state) == (estimate, state, state)


def test_the_default_gate_does_not_ask_for_every_cases_cost():
    assert decide(GatePolicy(), facts(), costing(1, None, metrics=[MEAN]), None).decision == "pass"
