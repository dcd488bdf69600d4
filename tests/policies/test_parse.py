"""The policy file: one digest for one meaning, and a message with the line for each fault."""

import pytest

from evalpin.errors import ConfigError
from evalpin.policies.rules.fit import check_evidence, check_policy
from evalpin.records.policy import GatePolicy
from evalpin.records.scores import Criterion, Outline, QuantileMetric, RankingMetric
from policies_support import evidence, parse, policy, scored, verdicts

COMPARISONS = ("kind: superiority", "kind: equivalence, margin: 0.1", "kind: non_inferiority, margin: 0.1")
P95 = "{type: quantile, id: p95, source: latency_ms, quantile: 0.95}"
PRECISION = "{type: ranking, id: ap, criterion: rank, statistic: average_precision}"
SLICE = "kind: superiority, scope: slice/metadata.lang=de"


def test_digests_are_pinned():
    assert GatePolicy().encode() == b'{"$kind":"GatePolicy","$version":1}'
    assert policy("min: 0.9", "field: native.a, op: eq, value: null").encode() == (
        b'{"$kind":"GatePolicy","$version":1,"rules":[{"id":"r0","kind":"interval_threshold","metric":"ok",'
        b'"min":0.9},{"field":"native.a","id":"r1","op":"eq","value":null}]}'
    )


@pytest.mark.parametrize(
    "one, other",
    [
        ("min: 1", "kind: interval_threshold, min: 1.0, scope: global, direction: min, max: null"),
        ("max_failures: 0", "max_failures: 0, kind: observed_count, requires_manual_review: false"),
        ("field: native.a, op: in, value: [2, 1]", "field: native.a, op: in, threshold: [1, 2.0, 2]"),
    ],
)
def test_equal_rules_have_one_digest(one, other):
    assert policy(one).digest() == policy(other).digest()


@pytest.mark.parametrize(
    "one, other",
    [
        (
            "",
            "version: 1\nconfidence_level: 0.95\nblock_on: [MANUAL_REVIEW, FAIL, INSUFFICIENT_EVIDENCE, FAIL]",
        ),
        ("", "minimum_evaluator_agreement: 0.7\nmaximum_evaluator_bias: 0.35\nmin_clusters: 20"),
        ("", "early_stopping: true\nearly_stopping_seed: 0\nblock_on_partial_run: false"),
        (
            "warn_on: [MANUAL_REVIEW, FAIL]",
            "warn_on: [FAIL, MANUAL_REVIEW]\nblock_on: [INSUFFICIENT_EVIDENCE]",
        ),
        (f"metrics: [{P95}, {PRECISION}]", f"metrics: [{PRECISION}, {P95}]"),
        (
            "families: [{id: a, rules: [r0, r1]}, {id: b, rules: [r2]}]",
            "families: [{id: b, rules: [r2], correction: holm}, {id: a, rules: [r1, r0]}]",
        ),
    ],
)
def test_equal_settings_have_one_digest(one, other):
    assert policy(*COMPARISONS, top=one).digest() == policy(*COMPARISONS, top=other).digest()


def test_each_setting_with_an_effect_moves_the_digest_and_survives_storage():
    settings = [
        *("", "block_on: []", "warn_on: [FAIL]", "confidence_level: 0.9", "max_excluded_fraction: 0"),
        *(
            "difference_method: exact_paired_difference@1",
            "allow_approximate_methods: true",
            "min_clusters: 10",
        ),
        *(
            "require_validated_evaluators: false",
            "minimum_evaluator_agreement: 1",
            "maximum_evaluator_bias: 0.1",
        ),
        *("judge_floor: none", "emit_score: gate", "baseline: main", f"metrics: [{P95}]"),
    ]
    policies = [
        policy("max: 0", "field: native.a, op: in, value: [1e16, {a: 1e17}]", top=top) for top in settings
    ]
    assert len({entry.digest() for entry in policies}) == len(settings)
    assert [GatePolicy.decode(entry.encode()).encode() for entry in policies] == [
        p.encode() for p in policies
    ]


def test_keys_without_effect_get_a_notice():
    rules = "rules: [{id: a, metric: ok, min: 0.5}]\n"
    assert parse(rules + "early_stopping: false")[1] == []
    assert "always blocks" in parse(rules + "block_on_partial_run: false")[1][0]
    for key in "early_stopping: true", "early_stopping_seed: 1", "early_stopping_batch_size: 5":
        (notice,) = parse(rules + key)[1]
        assert notice.startswith("release.yaml: early_stopping has no effect: all cases run; use sequential")


@pytest.mark.parametrize(
    "rule, message",
    [
        ("min: .nan", r"rules\[1\].min: .nan is not a finite number"),
        ("min: 0.5, min: 0.6", "given twice"),
        ("min: '0.5'", "min: should be a valid number"),
        ("max_failures: true", "max_failures: should be a valid integer"),
        ("max_failures: -1", "greater than or equal to 0"),
        ("mni: 0.5", "mni: unknown key; did you mean 'min'"),
        ("min: 0.1, max: 0.9", "max: a rule takes only one of min and max"),
        ("variant: a", "needs min, max, max_failures or field"),
        ("metric: null, min: 0.5", "'metric' is required"),
        ("metric: '', min: 0.5", "at least 1 character"),
        ("kind: observed_count, min: 0.5", "kind: a rule with min is of the kind interval_threshold"),
        ("kind: interval_threshold, max_failures: 1", "is of the kind observed_count"),
        ("kind: superiority, min: 0.5", "min: does not apply"),
        ("kind: superiority, margin: 0.1", "margin: does not apply"),
        ("kind: equivalence", "'margin' is required"),
        ("kind: non_inferiority", "'margin' is required"),
        ("kind: non_inferiority, margin: 0", "greater than 0"),
        ("kind: superiority, direction: max", "only a non_inferiority rule"),
        ("max_failures: 0, max_missing_fraction: 0", "max_missing_fraction: does not apply"),
        ("min: 0.5, max_missing_fraction: 1.1", "less than or equal to 1"),
        ("min: 0.5, min_support: 3", "min_support: does not apply"),
        ("min: 0.5, min_observed: 0", "greater than or equal to 1"),
        ("min: 0.5, judge_bias_bar: 0.1", "judge_bias_bar: not supported"),
        ("min: 0.5, scope: metadata.lang=de", "should be global or slice/"),
        ("min: 0.5, scope: slice/metadata.lang", "should be global or slice/"),
        ("min: 0.5, scope: slice/=de", "should be global or slice/"),
        (SLICE + ", min_support: 5", "needs min_support and a place in one of the families"),
        ("field: framework_attempt.state, op: eq, value: x", "did you mean 'framework_attempt.status'"),
        ("field: native., op: eq, value: x", "unknown field"),
        ("field: native.a, value: 1", "'op' is required"),
        ("field: native.a, op: eq", "exactly one of value"),
        ("field: native.a, op: eq, value: 1, threshold: 1", "exactly one of value"),
        ("field: native.a, op: in, value: a", "needs a list"),
        ("field: native.a, op: in, value: []", "needs a list"),
        ("field: native.a, op: lt, value: '3'", "with a number"),
        ("field: native.a, op: lt, value: true", "with a number"),
        ("field: workflow.subject, op: lt, value: 3", "with a number"),
        ("field: native.a, op: eq, value: 1, metric: ok", "metric: does not apply"),
        ("field: run.reproducibility, op: ne, value: lvie", "never 'lvie'; did you mean 'live'"),
        ("field: framework_attempt.status, op: in, value: [succeeded, passed]", "never 'passed'"),
    ],
)
def test_a_bad_rule_names_its_line_and_cause(rule, message):
    with pytest.raises(ConfigError, match=f"^release.yaml:3: .*{message}"):
        policy("min: 0.5", rule)


@pytest.mark.parametrize(
    "top, message",
    [
        ("version: 3", "version"),
        ("blok_on: []", "did you mean 'block_on'"),
        ("block_on: [fail]", "'FAIL'"),
        ("block_on: [PASS]", "PASS cannot block"),
        ("warn_on: [FAIL]\nblock_on: [FAIL]", "FAIL is in block_on too"),
        ("confidence_level: 1", "less than 1"),
        ("confidence_level: 0", "greater than 0"),
        ("min_clusters: 9", "greater than or equal to 10"),
        ("maximum_evaluator_bias: 0", "greater than 0"),
        ("require_approval: true", "require_approval: not supported"),
        ("require_suite_role: release", "require_suite_role: not supported"),
        ("proofs: []", "proofs: not supported"),
        ("review_rule: {}", "review_rule: not supported"),
        ("minimum_simulated_user_realism: 1", "realism: not supported"),
        (f"metrics: [{P95}, {P95}]", "'p95' is already used on line 4"),
        ("metrics: [{type: quantile, id: p, source: latency_ms, quantil: 0.5}]", "did you mean 'quantile'"),
        ("families: [{id: f, rules: []}]", "at least 1 item"),
        ("families: [{id: f, rules: [r0]}]", "'r0' is not a comparison rule"),
        ("families: [{id: f, rules: [r1]}, {id: g, rules: [r1]}]", "already in the family 'f'"),
        ("families: [{id: f, rules: [r1]}, {id: f, rules: [r1]}]", "'f' is already used"),
    ],
)
def test_a_bad_setting_names_its_line_and_cause(top, message):
    with pytest.raises(ConfigError, match=f"^release.yaml:4: .*{message}"):
        policy("min: 0.5", "kind: superiority", top=top)


@pytest.mark.parametrize(
    "text, message",
    [
        ("rules: []", "at least 1 item"),
        ("version: 1", "'rules' is required"),
        ("[a]", "a mapping"),
        (
            "rules:\n- {id: a, metric: m, min: 0}\n- {id: a, metric: m, max: 1}",
            ":3: .*already used on line 2",
        ),
        (f"rules: [{{id: a, metric: m, {SLICE}}}]\nfamilies: [{{id: f, rules: [a]}}]", "needs min_support"),
        ("rules: [" + "{id: a}," * 1001 + "]", "at most 1000 items"),
    ],
    ids=range(6),
)
def test_a_bad_list_of_rules(text, message):
    with pytest.raises(ConfigError, match=message):
        parse(text)


SUITE = Outline(
    criteria=(
        Criterion(id="ok", kind="rate"),
        Criterion(id="stars", kind="mean", score_min=1, score_max=5),
        Criterion(id="rank", kind="ranking"),
    ),
    metrics=(
        QuantileMetric(type="quantile", id="p95", source="latency_ms", quantile=0.95),
        RankingMetric(type="ranking", id="ap", criterion="rank", statistic="average_precision"),
    ),
    slices=("metadata.lang", "first_tool"),
)
CONDITIONAL = "difference_method: conditional_exact_paired_difference@1"


@pytest.mark.parametrize(
    "rule, top, message",
    [
        ("metric: okk, min: 0.5", "", "rule 'r0': unknown metric 'okk'; did you mean 'ok'"),
        ("metric: rank, min: 0.5", "", "unknown metric 'rank'"),
        ("min: 90", "", "90 is outside the range of 'ok', 0 to 1"),
        ("metric: ap, max: 1.1", "", "outside the range"),
        ("metric: stars, min: 0.9", "", "outside the range of 'stars', 1 to 5"),
        ("metric: stars, max_failures: 0", "", "needs a pass/fail metric"),
        ("metric: stars, kind: superiority", CONDITIONAL, "compares only pass/fail"),
        (
            "min: 0.5, scope: slice/metadata.lng=de",
            "",
            "does not declare the slice 'metadata.lng'; did you mean",
        ),
        ("min: 0.5", f"metrics: [{P95.replace('0.95', '0.9')}]", "has the id of another metric"),
        (
            "min: 0.5",
            "metrics: [{type: ranking, id: x, criterion: ok, statistic: roc_auc}]",
            "a ranking criterion",
        ),
    ],
)
def test_what_does_not_fit_a_suite_is_refused_before_the_run(rule, top, message):
    with pytest.raises(ConfigError, match=message):
        check_policy(policy(rule, top=top), SUITE)


def test_what_fits_or_is_not_yet_known_is_accepted():
    rules = ["min: 0", "max: 1", "metric: p95, max: 900", "metric: stars, min: 4", "kind: superiority"]
    fitting = policy(
        *rules, "min: 0.5, scope: slice/first_tool=a", top=f"metrics: [{P95}, {PRECISION}]\n{CONDITIONAL}"
    )
    assert check_policy(fitting, SUITE) is None
    unknown = policy("min: 90, scope: slice/metadata.a=b", top=f"metrics: [{PRECISION}]")
    assert check_policy(unknown, Outline()) is None
    with pytest.raises(ConfigError, match="does not declare the slice 'first_tool'"):
        check_policy(fitting, Outline())


def test_what_does_not_fit_stored_evidence_is_refused():
    rates, repeated = evidence(verdicts("PF")), evidence(verdicts("P") + verdicts("F", replicate=1))
    sliced = policy(SLICE + ", min_support: 1", top="families: [{id: f, rules: [r0]}]")
    for rules, candidate, baseline, message in [
        (policy("min: 90"), rates, None, "outside the range"),
        (policy("min: 0.5, scope: slice/route=a"), rates, None, "does not declare"),
        (policy("kind: superiority"), rates, evidence(scored([0.5])), "define 'ok' differently"),
        (policy("kind: superiority", top=CONDITIONAL), repeated, rates, "without replicates"),
        (sliced, rates, evidence(verdicts("P"), slices=()), "the baseline does not declare"),
    ]:
        with pytest.raises(ConfigError, match=message):
            check_evidence(rules, candidate, baseline)
    # Errors alone say nothing of a metric's range, and an absent metric is a matter for the gate.
    assert check_evidence(policy("min: 90", "metric: other, min: 1"), evidence(verdicts("MM")), None) is None
    assert check_evidence(policy("kind: superiority"), rates, evidence(verdicts("P", "other"))) is None
    assert check_evidence(policy("min: 0.5"), rates, evidence(scored([0.5]))) is None
