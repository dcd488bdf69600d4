"""Headlines that could mislead: each says the same in the page, in Markdown and in the terminal."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalpin
from evalpin.policies.explain import explain
from evalpin.report.figures import amount, number, percent
from evalpin.report.formats.github import annotations
from evalpin.report.run_report import RunReport
from headline_support import headline, in_terminal
from policies_support import gate, policy, verdicts
from report_support import compared, imported, row


def cases(count, wrong=(), criterion="passed", prefix="c"):
    return [row(f"{prefix}{n}", n not in wrong, criterion=criterion) for n in range(count)]


def test_added_cases_that_pass_do_not_hide_a_drop(store):
    after = cases(200, range(50)) + cases(800, prefix="new")
    run = compared(store, cases(200, range(15)), after)
    assert run.metrics[0].estimate > 0.925 and not run.allowed
    assert headline(store, run)["What got worse"] == (
        "-0.175 on 200 pairs",
        "The rule no-regression fails. passed fell by 0.175 on the cases that both runs scored: 35 lost. "
        "Cases that it leaves out: 800 added.",
    )


def test_cases_that_time_out_are_the_headline(store):
    after = [row(f"c{n}", None, error="timed out") for n in range(80)] + cases(200)[80:]
    said = headline(store, compared(store, cases(200, range(15)), after))
    assert said["What is missing"][0] == "80 of 200 cases"
    assert said["What to do"][0] == "Start with the 80 missing cases"
    assert not re.search("rose|No change", str(said))


def test_a_rise_that_still_misses_a_floor_is_no_good_news(store):
    floor = "rules: [{id: floor, metric: passed, min: 0.9}]"
    said = headline(store, compared(store, cases(40, range(30)), cases(40, range(20)), floor))
    assert said["What falls short"][0] == "0.500, at least 0.9 wanted"


def test_a_failed_field_rule_leads_and_not_a_metric_that_rose(store):
    rules = "rules: [{id: late, field: framework_attempt.status, op: eq, value: timed_out}]"
    said = headline(store, compared(store, cases(9, [1]), cases(9), rules))
    assert said["What falls short"][0] == "The rule late" and "rose" not in str(said)


@pytest.mark.parametrize("size", [4, 60])
def test_a_fall_in_a_criterion_that_no_rule_reads_is_named(store, size):
    before = cases(60) + cases(size, criterion="polite")
    after = cases(60) + cases(size, range(size // 2), criterion="polite")
    run = compared(store, before, after, "rules: [{id: floor, metric: passed, min: 0.5}]")
    said = headline(store, run)
    assert run.allowed and said["What got worse"][0] == "1.000 → 0.500"
    assert said["What to do"] == ("Look at polite", "The gate allows this run. No rule reads polite.")
    (annotation,) = annotations([RunReport(store, run)])
    assert annotation.startswith("::warning title=router%3A Look at polite::`polite` fell by 0.500")


def test_a_score_that_no_rule_reads_is_named_when_it_halves(store):
    before, after = (
        cases(9)
        + [row(f"c{n}", None, criterion="depth", score=score, score_min=0, score_max=1) for n in range(9)]
        for score in (1, 0.5)
    )
    said = headline(store, compared(store, before, after, None))
    assert said["What changed"] == ("1.000 → 0.500", "depth fell by 0.500.")
    assert said["What to do"][0] == "Look at depth"


def test_a_run_that_is_only_a_little_slower_by_chance_needs_no_look(store):
    rules = "metrics: [{id: p95, type: quantile, source: latency_ms, quantile: 0.95}]\n"
    rules += "rules: [{id: floor, metric: passed, min: 0.5}]"
    before, after = ([row(f"c{n}", True, latency_ms=100 + (n + k) % 2) for n in range(200)] for k in (0, 1))
    run = compared(store, before, after, rules)
    assert next(found for found in run.differences if found.id == "p95").lower > 0
    assert headline(store, run)["What to do"][0] == "Nothing"


@pytest.mark.parametrize(
    ("rule", "wrong", "advice", "rules_own"),
    [
        ("kind: non_inferiority, margin: 0.15", 13, "Start with the 10 lost cases", "would not pass it"),
        ("min: 0.8", 13, "Start with the 10 lost cases", "would not pass it"),
        ("min: 0.6", 13, "Add evidence, or sign off", "cases pass it"),
        ("min: 0.6749", 13, "Improve it, or sign off", "too close to the limit"),
        ("min: 1", 0, "Change the rule r", "no number of cases"),
        ("min: 0.1, min_observed: 50", 13, "Settle the rule r", "fewer cases were observed"),
    ],
)
def test_the_advice_on_an_undecided_run_fits_the_rules_own(store, rule, wrong, advice, rules_own):
    rules = f"rules: [{{id: r, metric: passed, {rule}}}]"
    run = compared(store, cases(40, range(3)), cases(40, range(wrong)), rules)
    assert run.gate.cause == "undecided" and rules_own in evalpin.render(store, format="markdown")
    assert headline(store, run)["What to do"][0] == advice


def test_a_run_that_was_signed_off_is_not_said_to_have_passed(store):
    run = imported(store, cases(5), "rules: [{id: r, metric: passed, min: 0.9}]")
    evalpin.signoff(store, run.run_id, reason="few cases")
    assert headline(store, evalpin.show(store, run.run_id))["What to do"][1].startswith("The gate blocked")


@pytest.mark.slow
def test_one_loss_in_5000_shows(store):
    run = compared(store, cases(5000), cases(5000, [7]), None)
    assert headline(store, run)["What got worse"][0] == "1.0000 → 0.9998"
    assert "| `passed` | 0.9998 [0.998, 1.0000] | 1.0000 [" in evalpin.render(store, format="markdown")
    assert "<b>0.9998</b>" in evalpin.render(store) and "  passed  0.9998  [" in in_terminal(store, run)


@pytest.mark.parametrize(
    ("passes", "limit"), [(4500, 0.8912), (4500, 0.891), (4500, 0.909), (4500, 0.9085), (4501, 0.9)]
)
def test_a_rules_figures_lie_on_their_true_side_of_its_limit(passes, limit):
    rules = policy(f"min: {limit}")
    (result,) = gate(rules, verdicts("P" * passes + "F" * (5000 - passes))).rules
    sentence = explain(rules, result)
    lower, upper = map(float, re.search(r"\[(\S+), (\S+)\]", sentence).groups())
    assert (lower > limit, upper < limit) == (result.state == "PASS", result.state == "FAIL")
    assert limit not in (lower, upper, float(sentence.split()[2]))


@given(st.floats(-1e6, 1e6), st.floats(1e-7, 1), st.sampled_from([round, math.floor, math.ceil]))
def test_two_different_numbers_never_print_alike(low, gap, rounding):
    high = low + gap * max(abs(low), 1)
    assert float(number(low, beside=[high])) < float(number(high, beside=[low]))
    assert float(number(low, beside=[high], rounding=rounding)) < high
    assert amount(low, high) != amount(high, low)


def test_figures_stay_short_where_nothing_needs_telling_apart():
    assert [number(0.3, beside=[0.1 + 0.2]), number(0.97, beside=[0.78]), number(1.0)] == [
        "0.300",
        "0.970",
        "1.000",
    ]
    assert [percent(part, 5000) for part in (0, 1, 2500, 4999, 5000)] == [
        "0%",
        "0.02%",
        "50%",
        "99.98%",
        "100%",
    ]
