"""One rule on one estimate: each test at its boundary, and the order of the three stages."""

import pytest

from evalpin.policies.rules.fields import native_fields, native_values
from evalpin.policies.rules.metric import decide_metric
from evalpin.records.decision import Estimate
from policies_support import PARTS, evidence, gate, outcome, policy, verdicts

UNDECIDED = "INSUFFICIENT_EVIDENCE"
LOWER_IS_BETTER = "kind: non_inferiority, margin: 0.1, direction: max"


def decided(rule, top="", judge_objections=(), **fields):
    rules = policy(rule, top=top)
    found = Estimate(**{"id": "ok", "kind": "rate", "observed": 90, "lower": 0.6, "upper": 0.7, **fields})
    finding = decide_metric(rules, rules.rules[0], found, judge_objections)
    return (finding.state, *finding.reasons)


@pytest.mark.parametrize(
    "rule, lower, upper, expected",
    [
        ("min: 0.5", 0.5, None, ("PASS", "lower_bound_meets_minimum")),
        ("min: 0", 0, 0.1, ("PASS", "lower_bound_meets_minimum")),
        ("min: 0.5", None, 0.49, ("FAIL", "upper_bound_below_minimum")),
        ("min: 0.5", 0.49, 0.5, (UNDECIDED, "interval_overlaps_threshold")),
        ("min: 0.5", None, 0.9, (UNDECIDED, "interval_unbounded")),
        ("max: 0.5", None, 0.5, ("PASS", "upper_bound_meets_maximum")),
        ("max: 0.5", 0.51, None, ("FAIL", "lower_bound_above_maximum")),
        ("max: 0", 0, 0.1, (UNDECIDED, "interval_overlaps_threshold")),
        ("max: 0.5", 0.1, None, (UNDECIDED, "interval_unbounded")),
        ("kind: superiority", 0.01, 0.2, ("PASS", "difference_above_zero")),
        ("kind: superiority", -0.2, 0, ("FAIL", "difference_below_zero")),
        ("kind: superiority", 0, 0.2, (UNDECIDED, "interval_overlaps_zero")),
        ("kind: non_inferiority, margin: 0.1", -0.1, 0.5, ("PASS", "lower_bound_above_margin")),
        ("kind: non_inferiority, margin: 0.1", -0.5, -0.11, ("FAIL", "upper_bound_below_margin")),
        ("kind: non_inferiority, margin: 0.1", -0.11, -0.1, (UNDECIDED, "interval_overlaps_margin")),
        (LOWER_IS_BETTER, -0.5, 0.1, ("PASS", "lower_bound_above_margin")),
        (LOWER_IS_BETTER, 0.11, 0.5, ("FAIL", "upper_bound_below_margin")),
        (LOWER_IS_BETTER, 0, None, (UNDECIDED, "interval_unbounded")),
        ("kind: equivalence, margin: 0.1", -0.09, 0.09, ("PASS", "interval_within_margins")),
        ("kind: equivalence, margin: 0.1", -0.1, 0.09, (UNDECIDED, "interval_overlaps_margins")),
        ("kind: equivalence, margin: 0.1", -0.09, 0.1, (UNDECIDED, "interval_overlaps_margins")),
        ("kind: equivalence, margin: 0.1", 0, None, (UNDECIDED, "interval_overlaps_margins")),
        ("kind: equivalence, margin: 0.1", -0.5, -0.1, ("FAIL", "interval_outside_margins")),
        ("kind: equivalence, margin: 0.1", 0.1, 0.5, ("FAIL", "interval_outside_margins")),
    ],
)
def test_intervals_at_their_boundaries(rule, lower, upper, expected):
    assert decided(rule, lower=lower, upper=upper) == expected


@pytest.mark.parametrize(
    "letters, expected",
    [
        ("PFMX", ("PASS", "observed_failures_within_limit")),
        ("PFFM", (UNDECIDED, "missing_could_change_outcome")),
        ("PMMM", (UNDECIDED, "missing_could_change_outcome")),
        ("FFFM", ("FAIL", "observed_failures_exceed_limit")),
        ("MX", (UNDECIDED, "no_observations")),
    ],
)
def test_a_count_rule_takes_missing_cases_at_their_worst(letters, expected):
    decision = gate("max_failures: 2", verdicts(letters))
    assert outcome(decision) == expected
    assert decision.rules[0].scope == f"observed_suite:{PARTS.framework_definition}"


def test_review_comes_first_with_all_its_reasons():
    marks = ("approximate", "unsupported_dependence_structure", "unsupported_method")
    assert decided("min: 0.9, requires_manual_review: true", marks=marks, observed=0) == (
        "MANUAL_REVIEW",
        "policy_requires_review",
        "unsupported_method",
        "unsupported_dependence_structure",
        "approximate_method_not_permitted",
    )


def test_lack_of_evidence_comes_second_with_all_its_reasons():
    rule = "kind: superiority, max_missing_fraction: 0.5, min_support: 9, min_observed: 1"
    fields = {"observed": 0, "missing": 2, "excluded": 1, "lower": None, "upper": None, "groups": 0}
    assert decided(rule, "max_excluded_fraction: 0.1", ["evaluator_not_validated"], **fields) == (
        UNDECIDED,
        "no_observations",
        "missingness_exceeds_policy",
        "evaluator_not_validated",
        "interval_unavailable",
        "insufficient_clusters",
        "insufficient_support",
        "insufficient_observations",
        "exclusions_exceed_policy",
    )


@pytest.mark.parametrize(
    "rule, top, enough, short, reason",
    [
        (
            "min: 0.5, max_missing_fraction: 0.1",
            "",
            {"missing": 10},
            {"missing": 11},
            "missingness_exceeds_policy",
        ),
        ("min: 0.5, max_missing_fraction: 0", "", {}, {"missing": 1}, "missingness_exceeds_policy"),
        (
            "min: 0.5",
            "max_excluded_fraction: 0.1",
            {"excluded": 10},
            {"excluded": 11},
            "exclusions_exceed_policy",
        ),
        ("min: 0.5, min_observed: 90", "", {}, {"observed": 89, "missing": 5}, "insufficient_observations"),
        ("kind: superiority, min_support: 91", "", {"missing": 1}, {"excluded": 1}, "insufficient_support"),
        ("min: 0.5", "", {"groups": 20}, {"groups": 19}, "insufficient_clusters"),
        ("min: 0.5", "", {"noise": [(0.51, 0.6)]}, {"noise": [(0.5, 0.6)]}, "interval_monte_carlo_uncertain"),
        (
            "max: 0.8",
            "",
            {"noise": [(0.7, 0.79)]},
            {"noise": [(0, 0), (0.7, 0.8)]},
            "interval_monte_carlo_uncertain",
        ),
    ],
)
def test_each_demand_for_evidence_at_its_boundary(rule, top, enough, short, reason):
    assert decided(rule, top, **enough)[0] == "PASS"
    assert decided(rule, top, **short) == (UNDECIDED, reason)


def test_a_method_that_drops_missing_cases_needs_a_cap_on_them():
    assert decided("min: 0.5", marks=["drops_missing"])[0] == "PASS"
    assert decided("min: 0.5", marks=["drops_missing"], missing=1) == (UNDECIDED, "missingness_unbounded")
    assert decided("min: 0.5, max_missing_fraction: 0.1", marks=["drops_missing"], missing=1)[0] == "PASS"


def test_a_count_rule_needs_no_interval():
    marks = ("approximate", "drops_missing", "unsupported_method")
    assert decided("max_failures: 1", marks=marks, missing=1, groups=2, lower=None, upper=None)[0] == "PASS"


@pytest.mark.parametrize(
    "op, wanted, found, state",
    [
        *[
            ("eq", "1", 1.0, "PASS"),
            ("eq", "1", True, "FAIL"),
            ("eq", "1", "1", "FAIL"),
            ("eq", "null", None, "PASS"),
        ],
        *[
            ("ne", "0", 1, "PASS"),
            ("ne", "0", 0.0, "FAIL"),
            ("ne", "null", 0, "PASS"),
            ("ne", "null", None, "FAIL"),
        ],
        *[("ne", "0", None, UNDECIDED), ("ne", "0", "nan", UNDECIDED), ("lt", "2", True, UNDECIDED)],
        *[("lt", "2", 1, "PASS"), ("lt", "2", 2, "FAIL"), ("lte", "2", 2, "PASS"), ("lte", "2", 2.5, "FAIL")],
        *[("gt", "2", 3, "PASS"), ("gt", "2", 2, "FAIL"), ("gte", "2", 2, "PASS"), ("gte", "2", 1.5, "FAIL")],
        *[("in", "[a, 1]", "a", "PASS"), ("in", "[a, 1]", True, "FAIL"), ("eq", "[]", [], "PASS")],
    ],
)
def test_field_rules_compare_as_json_does(op, wanted, found, state):
    decision = gate(f"field: native.a, op: {op}, value: {wanted}", evidence(verdicts("P"), {"a": found}))
    reason = {"PASS": "field_matches", "FAIL": "field_differs", UNDECIDED: "field_not_comparable"}[state]
    assert (*outcome(decision), decision.rules[0].value) == (state, reason, found)


def test_field_rules_read_the_outer_records():
    rules = policy(
        "field: framework_attempt.status, op: eq, value: succeeded",
        "field: run.reproducibility, op: ne, value: hermetic",
        f"field: workflow.subject, op: eq, value: '{PARTS.subject}'",
        "field: native.absent, op: ne, value: 1",
        "field: native.absent, op: ne, value: 1, requires_manual_review: true",
    )
    decision = gate(rules, verdicts("P"))
    assert [rule.state for rule in decision.rules] == ["PASS", "FAIL", "PASS", UNDECIDED, "MANUAL_REVIEW"]
    assert outcome(decision, 3) == (UNDECIDED, "field_absent")


def test_only_the_small_native_values_that_rules_read_are_kept():
    paths = ["a.1.b", "a.7", "a.b", "big", "keyed.0", "nan", "none", "text", "text.0"]
    rules = policy(
        "field: run.reproducibility, op: eq, value: live",
        *(f"field: native.{p}, op: eq, value: 1" for p in paths),
    )
    native = {
        "a": [0, {"b": 2}],
        "big": "x" * 2000,
        "keyed": {"0": 3},
        "nan": float("nan"),
        "none": None,
        "text": "\ud800",
    }
    assert native_fields(rules) == paths
    assert native_values(rules, native) == {
        "a.1.b": 2,
        "keyed.0": 3,
        "nan": "nan",
        "none": None,
        "text": "\\ud800",
    }
    assert native_values(rules, None) == {}


def test_the_largest_native_value():
    rules = policy("field: native.a, op: eq, value: 1")
    assert [bool(native_values(rules, {"a": "x" * size})) for size in (1021, 1022)] == [True, False]
