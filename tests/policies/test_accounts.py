"""A run is held to the cases that it owes: those that the lock approves, and those that the baseline ran."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalpin.errors import ConfigError
from evalpin.policies.cases.accounts import approve
from evalpin.policies.cases.lists import from_groups, shorten, to_groups
from evalpin.policies.changes import changed_cases
from evalpin.policies.decisions import can_sign_off
from evalpin.policies.explain import explain
from evalpin.records.approved import CaseGroup
from evalpin.records.scores import Criterion, ScoreRow
from policies_support import evidence, gate, outcome, policy, scored, verdicts

NOT_WORSE = "kind: non_inferiority, margin: 0.1"


def approved(rows, earlier=None):
    return approve(evidence(rows), earlier)[0]


def counts(estimate):
    return estimate.observed, estimate.missing, estimate.excluded


@pytest.mark.parametrize(
    ("now", "expected"),
    [("PPPX", (3, 0, 1)), ("PPPPP", (5, 0, 0)), ("PXPX", (2, 1, 1)), ("PP", (2, 2, 0))],
)
def test_an_approved_case_that_is_absent_or_now_skips_is_missing(now, expected):
    decision = gate(None, verdicts(now), approved=approved(verdicts("PPPX")))
    assert counts(decision.metrics[0]) == expected
    assert decision.cause == ("undecided" if expected[1] else None)


def test_a_criterion_a_variant_or_a_repeat_that_vanishes_is_missing():
    whole = [
        verdicts("PP"),
        verdicts("PP", "tone"),
        verdicts("PP", variant="other"),
        verdicts("PP", replicate=1),
    ]
    lock = approved([row for part in whole for row in part])
    for gone in whole[1:]:
        rows = [row for part in whole if part is not gone for row in part]
        assert (gate(None, rows).decision, gate(None, rows, approved=lock).cause) == ("pass", "undecided")


def test_a_failure_stays_when_another_repeat_of_its_case_vanishes():
    lock = approved(verdicts("PP") + verdicts("P", replicate=1))
    assert gate(None, verdicts("FP"), approved=lock).cause == "failed"


def test_a_module_that_skipped_as_a_whole_may_run_elsewhere():
    lock = approved([*verdicts("P"), ScoreRow("tests.test_mac", "ok", excluded="skipped")])
    on_a_mac = [*verdicts("P"), ScoreRow("tests.test_mac.TestDock::test_icon", "ok", passed=True)]
    assert gate(None, on_a_mac, approved=lock).decision == "pass"


@pytest.mark.parametrize(
    "declared", [{}, {"criteria": [Criterion(id="ok", kind="rate")], "slices": ["metadata.k"]}]
)
def test_an_absent_case_is_missing_in_every_slice(declared):
    rows = verdicts("PPF", metadata={"k": "a"})
    decision = gate(
        "max_failures: 0, scope: slice/metadata.k=a", evidence(rows[:2], **declared), approved=approved(rows)
    )
    assert outcome(decision) == ("INSUFFICIENT_EVIDENCE", "missing_could_change_outcome")


def test_a_rule_on_the_native_result_does_not_pass_over_missing_cases():
    rule, lock = "field: native.failures, op: eq, value: 0", approved(verdicts("PPP"))
    assert gate(rule, evidence(verdicts("PPP"), {"failures": 0}), approved=lock).decision == "pass"
    short = gate(rule, evidence(verdicts("P"), {"failures": 0}), approved=lock)
    assert outcome(short) == ("INSUFFICIENT_EVIDENCE", "approved_cases_missing")


def test_a_case_that_ran_in_the_baseline_and_now_skips_is_missing():
    baseline, now = verdicts("P" * 100), verdicts("P" * 60 + "X" * 40)
    decision = gate(NOT_WORSE, now, baseline)
    assert (counts(decision.differences[0]), decision.cause) == ((60, 40, 0), "undecided")
    assert len(changed_cases(evidence(baseline), evidence(now)).removed) == 40
    assert gate(NOT_WORSE, now, baseline, revision=1).decision == "pass"


@pytest.mark.parametrize("now", ["P" * 60 + "X" * 40, "P" * 60])
def test_only_cases_that_the_lock_gave_up_are_excused_from_a_comparison(now):
    baseline = verdicts("P" * 100)
    given_up = approved(verdicts(now), earlier=approved(baseline))
    assert counts(gate(NOT_WORSE, verdicts(now), baseline, given_up).differences[0]) == (60, 0, 40)
    never_listed = approved(verdicts("P" * 60))
    for lock in (never_listed, approved(verdicts(now))):
        assert counts(gate(NOT_WORSE, verdicts(now), baseline, lock).differences[0]) == (60, 40, 0)
    by_the_baseline, lost = approve(evidence(verdicts(now)), never_listed, evidence(baseline))
    assert len(lost) == 40 and gate(NOT_WORSE, verdicts(now), baseline, by_the_baseline).decision == "pass"


def test_an_overall_pass_is_missing_where_an_approved_criterion_was_not_checked():
    lock = approved(verdicts("PPP", "passed") + verdicts("PPP", "valid"))
    decision = gate(
        "metric: passed, max_failures: 1", verdicts("PPF", "passed") + verdicts("P", "valid"), None, lock
    )
    assert (counts(decision.rules[0].evidence[0]), decision.cause) == ((2, 1, 0), "undecided")


def test_an_approved_case_is_missing_in_a_comparison_even_if_the_baseline_skipped_it_too():
    both = verdicts("P" * 60 + "X" * 20)
    assert counts(gate(NOT_WORSE, both, both, approved(verdicts("P" * 100))).differences[0]) == (60, 40, 0)


def precision(letters, reason="a negative prediction", **fields):
    return [
        row._replace(excluded=reason, **fields) if row.excluded else row
        for row in verdicts(letters, "precision")
    ]


def test_a_criterion_that_does_not_apply_is_no_skip():
    def missing(before, now, **outline):
        decision = gate(None, evidence(now, **outline), evidence(before, **outline))
        locked = gate(None, evidence(now, **outline), approved=approve(evidence(before, **outline), None)[0])
        return [sum(found.missing for found in listed) for listed in (decision.differences, locked.metrics)]

    accuracy = verdicts("PPPP")
    assert missing(precision("PPPP"), precision("PPXX", not_applicable=True)) == [0, 0]
    assert missing(
        precision("PPPP"), precision("PPXX"), criteria=[Criterion(id="precision", kind="rate")]
    ) == [0, 0]
    assert missing(accuracy + precision("PPPX"), accuracy + precision("XXPP")) == [0, 0]
    assert missing(accuracy + precision("PPPX"), accuracy + precision("XXPP", "rate limit")) == [2, 2]
    assert missing(precision("PPPX"), precision("XXPP")) == [2, 2]


def test_a_reason_that_a_row_itself_excused_does_not_excuse_a_later_skip():
    lock = approved(verdicts("PP") + precision("PX", not_applicable=True))
    decision = gate(None, verdicts("PP") + precision("XX"), approved=lock)
    assert (decision.decision, sum(metric.missing for metric in decision.metrics)) == ("block", 2)


def test_a_lock_lists_the_repeats_that_ran_and_remembers_what_was_given_up():
    rows = verdicts("PP") + verdicts("PX", replicate=1)
    later = approved(rows, earlier=approved(rows, earlier=approved(verdicts("PPP"))))
    assert from_groups(later.ran) == {("c0", "ok", ""): 2, ("c1", "ok", ""): 1}
    assert from_groups(later.dropped) == {("c2", "ok", ""): 1}


def test_a_skipped_repeat_erases_no_failure():
    rows = verdicts("FPX") + verdicts("XXX", replicate=1)
    (found,) = gate(None, rows).metrics
    assert (counts(found), found.failures, found.method) == ((2, 0, 1), 1, "clopper_pearson@1")


def test_the_default_gate_blocks_on_missing_scores():
    assert gate(None, scored([0.5, 0.7])).decision == "pass"
    assert gate(None, scored([0.5, None])).cause == "undecided"
    nothing = gate(None, verdicts("PP") + scored([None, None], "fit"))
    assert nothing.cause == "undecided" and can_sign_off(nothing)


def test_a_policy_that_blocks_only_failures_blocks_where_missing_cases_could_hide_one():
    lenient = policy("min: 0.8", top="block_on: [FAIL]")
    assert gate(lenient, verdicts("P" * 17 + "MMM")).decision == "pass"
    hiding = gate(lenient, verdicts("P" * 5 + "M" * 15))
    assert (hiding.decision, hiding.cause) == ("block", "undecided")
    assert "could hide a failure" in explain(lenient, hiding.rules[0])


RULES = [
    "max_failures: 1",
    "min: 0.4",
    "max: 0.9",
    "min: 0.3, min_observed: 10",
    "min: 0.3, scope: slice/metadata.half=0",
    "kind: non_inferiority, margin: 0.4",
    "kind: superiority",
    "kind: equivalence, margin: 0.5",
    "metric: fit, min: 0.3",
    "metric: fit, kind: non_inferiority, margin: 0.5",
    "metric: p50, max: 5",
]
SETTINGS = ["", "block_on: [FAIL]", "warn_on: [INSUFFICIENT_EVIDENCE]", "max_excluded_fraction: 0.1"]
P50 = "metrics: [{id: p50, type: quantile, source: latency_ms, quantile: 0.5}]\n"


def run_of(random, cases, repeats):
    rate, rows = random.choice([0.1, 0.5, 0.8, 0.95]), []
    for n in range(cases):
        kind = random.choices(["ran", "error", "skip"], [20, 1, 2])[0]
        for replicate in range(repeats):
            good = random.random() < rate
            shared = {"replicate": replicate, "metadata": {"half": n % 2}, "latency_ms": 1.0 if good else 9.0}
            pair = [
                ScoreRow(f"c{n}", "ok", passed=good, **shared),
                ScoreRow(f"c{n}", "fit", score=good * random.random(), score_min=0, score_max=1, **shared),
            ]
            rows += pair if kind == "ran" else [lost(row, kind) for row in pair]
    return rows


def lost(row, kind):
    bare = ScoreRow(*row.key)
    return bare._replace(error="boom") if kind == "error" else bare._replace(excluded="skipped")


@settings(max_examples=200)
@given(
    st.randoms(use_true_random=True),
    st.sampled_from([None, *RULES]),
    st.sampled_from(SETTINGS),
    st.sampled_from(["error", "drop", "skip", "skipped repeat"]),
)
def test_losing_evidence_never_turns_a_block_into_a_pass(random, rule, top, loss):
    cases, repeats = random.randint(4, 24), random.choice([1, 1, 2])
    rows, baseline = run_of(random, cases, repeats), run_of(random, cases, repeats)
    rules, lock = rule and policy(rule, top=P50 + top), approved(rows)
    # A cheat would lose its bad cases, so half of the trials do.
    bad = sorted({row.case_id for row in rows if row.passed is False})
    chosen = (
        bad if random.random() < 0.5 else [f"c{n}" for n in random.sample(range(cases), random.randint(1, 4))]
    )
    hit = [row for row in rows if row.case_id in chosen and (loss != "error" or row.excluded is None)]
    others = [row for row in rows if row not in hit]
    worse = {
        "error": others + [lost(row, "error") for row in hit],
        "drop": others,
        "skip": others + [lost(row, "skip") for row in hit],
        "skipped repeat": rows + [lost(row, "skip")._replace(replicate=row.replicate + 2) for row in hit],
    }[loss]
    before, after = (gate(rules, found, baseline, lock).decision for found in (rows, worse))
    assert after == "block" or before != "block"


@settings(max_examples=200)
@given(st.lists(st.text("a0129{}.[", max_size=6) | st.integers(0, 120).map("t{{[{:02}]".format), unique=True))
def test_a_list_of_cases_reads_back_as_it_was(ids):
    repeats = {(case_id, "ok", variant): 1 + len(case_id) % 2 for case_id in ids for variant in ("a", "b")}
    assert from_groups(to_groups(repeats)) == repeats


def test_numbered_cases_take_one_line():
    ids = [*(f"t[{n}]" for n in range(100_000) if n != 7), *(f"q{n:03}" for n in range(1, 401)), "{1..3}"]
    assert shorten(ids) == ["q{001..400}", "t[{0..6}]", "t[{8..99999}]", "{{1..3}"]


@pytest.mark.parametrize(
    ("written", "cause"), [("c{0..99999999999}", "at most 5,000,000"), ("c{5..1}", "downwards")]
)
def test_a_range_that_cannot_be_expanded_is_refused(written, cause):
    with pytest.raises(ConfigError, match=cause):
        from_groups([CaseGroup(criteria=["ok"], ids=[written])])


@pytest.mark.parametrize(
    ("before", "now", "missing"),
    [("PPPP", "PPPP", 0), ("PPPP", "PFFM", 3), ("PPFF", "FFPP", 0), ("PPPF", "FFPP", 1), ("P", "FFFF", 1)],
)
def test_cases_that_were_given_up_hide_no_failure_under_a_new_name(before, now, missing):
    kept = verdicts("P" * 50)
    baseline, candidate = kept + verdicts(before, prefix="old"), kept + verdicts(now, prefix="new")
    decision = gate(NOT_WORSE, candidate, baseline, approved(candidate, approved(baseline)))
    assert decision.rules[0].evidence[0].missing == missing
