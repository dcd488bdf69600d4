"""What a gate lets through and a report must still name: lost scores, a cost, and a fall in another cell."""

import random
import re

import pytest
from click import unstyle

import evalpin
from evalpin.report.formats import markdown, terminal
from evalpin.report.formats.github import annotations
from evalpin.report.matrix.table import of_variants
from evalpin.report.run_report import RunReport
from evalpin.report.site import side_by_side
from headline_support import headline, in_terminal, plain
from report_support import compared, imported, row

FLOOR = "rules: [{id: floor, metric: passed, min: 0.5}]"
NOTHING = ("Nothing", "The gate allows this run.")


def cases(count=20, passed=True, **columns):
    return [row(f"c{n}", passed, **columns) for n in range(count)]


def test_a_criterion_that_vanished_is_named_and_its_cases_are_not_removed(store):
    run = compared(store, cases() + cases(criterion="safe"), cases(), FLOOR)
    said, report = headline(store, run), RunReport(store, run)
    assert run.allowed and said["What to do"][0] == "Look at safe"
    assert said["What is missing"][0] == "20 of 20 cases"
    assert said["What is missing"][1].startswith("safe is no longer reported")
    assert report.tally == {"missing": 20} and report.cases[0].gist == "no longer reported"
    assert "| `safe` | - | 1.000 [" in markdown.run(report)
    assert re.search(r"\n  safe +- .*0 observed, 20 missing", in_terminal(store, run))
    assert re.search(r'safe\s+<span class="caption">0 observed, 20 missing', evalpin.render(store, run))
    (annotation,) = annotations([report])
    assert "Look at safe" in annotation


def test_a_criterion_that_now_errors_is_named_beside_a_failed_rule_too(store):
    before, errors = cases() + cases(criterion="safe"), cases(passed=None, criterion="safe", error="down")
    phrase = "safe has no score for 20 of the 20 cases that the baseline scored"
    allowed = headline(store, compared(store, before, cases() + errors, FLOOR))
    assert phrase in allowed["What is missing"][1] and allowed["What to do"][0] == "Look at safe"
    blocked = imported(store, cases(passed=False) + errors, FLOOR, baseline="main")
    assert phrase in headline(store, blocked)["What got worse"][1]


def test_scores_that_the_baseline_lacked_too_are_no_loss(store):
    rows = cases() + cases(10, passed=None, criterion="safe", error="down") + cases(criterion="safe")[10:]
    assert headline(store, compared(store, rows, rows, FLOOR))["What to do"] == NOTHING


@pytest.mark.parametrize(("kept", "action"), [(39, "Nothing"), (20, "Look at passed")])
def test_many_cases_that_are_gone_deserve_a_look(store, kept, action):
    assert headline(store, compared(store, cases(40), cases(kept), FLOOR))["What to do"][0] == action


def test_removed_skipped_and_errored_cases_are_told_apart(store):
    after = [row("c0", None, excluded="skipped"), row("c1", None, error="it errored"), *cases()[3:]]
    run = compared(store, cases(), after, FLOOR)
    report = RunReport(store, run)
    assert [(case.id, case.kind) for case in report.cases[:3]] == [
        ("c1", "missing"),
        ("c2", "removed"),
        ("c0", "skipped"),
    ]
    assert "**skipped** `c0`" in markdown.run(report) and "skipped  c0" in in_terminal(store, run)
    # The digits of an excluded case, a missing one and a pass, for the pages that are files.
    assert side_by_side.data(store, [run.run_id])["runs"][run.run_id]["verdicts"].startswith("641")


def test_a_large_rise_in_cost_and_latency_is_the_headline(store):
    before, after = cases(cost_usd=0.01, latency_ms=100), cases(cost_usd=0.5, latency_ms=5000)
    said = headline(store, compared(store, before, after, FLOOR))
    assert said["What got worse"][0] == "0.0100 → 0.500 USD"
    assert "the median latency rose from 100 to 5,000 ms" in said["What got worse"][1]
    assert said["Is it noise"][0] == "No" and said["What to do"][0].startswith("Look at cost")


@pytest.mark.parametrize(
    ("count", "cost", "expected"),
    [(20, 3.0, ["1 → 3 USD"]), (20, 1.5, []), (20, None, []), (60, 3.0, [])],
)
def test_the_cost_of_all_calls_counts_where_the_same_cases_have_none(store, count, cost, expected):
    report = RunReport(store, compared(store, cases(), cases(count), FLOOR))
    report.baseline.usage, report.candidate.usage = [{"cost_usd": 1.0}], [{"cost_usd": cost}]
    assert [rise.values for rise in report.rises] == expected


def _noisy(seed):
    chance = random.Random(seed)
    return [one | {"cost_usd": chance.lognormvariate(-4, 1)} for one in cases()]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (cases(cost_usd=0.01), cases(cost_usd=0.015)),
        (cases(cost_usd=0.01), cases(1, cost_usd=5) + cases(cost_usd=0.01)[1:]),
        (cases(cost_usd=0.01), [*cases(cost_usd=0.01), row("new", True, cost_usd=50)]),
        (_noisy(1), _noisy(2)),
        (cases(latency_ms=1000), cases(latency_ms=3000)),
        (cases(latency_ms=2), cases(latency_ms=40)),
        (cases(latency_ms=100), cases()),
        (cases(), cases(latency_ms=5000)),
    ],
    ids=["small", "one case", "a new case", "noise", "a slow machine", "brief", "taped", "taped baseline"],
)
def test_other_changes_in_cost_and_latency_raise_no_alarm(store, before, after):
    assert headline(store, compared(store, before, after, FLOOR))["What to do"] == NOTHING


@pytest.mark.slow
def test_each_cell_of_a_passing_matrix_names_the_fall_in_another(project, store):
    project.write(
        {
            "evalpin.yaml": """\
                version: 2
                runner: {name: command, command: [sh, score.sh], result: {path: s.jsonl, format: scores}}
                framework_definition: [score.sh]
                matrix: {env: {MODEL: [small, large]}}
                gate_policy: {rules: [{id: floor, metric: passed, min: 0.5}]}
                """,
            "score.sh": """\
                for n in $(seq 20); do
                  test "$MODEL" = "$(cat rude)" && polite=false || polite=true
                  echo '{"case_id": "c'$n'", "criterion": "passed", "passed": true}'
                  echo '{"case_id": "c'$n'", "criterion": "polite", "passed": '$polite'}'
                done > "$EVALPIN_OUT/s.jsonl"
                """,
            "rude": "none",
        }
    )
    project.text("run")
    evalpin.promote(store, "latest", "main", reason="the first")
    project.write({"rude": "large"}).text("run", "--baseline", "main")
    cells = RunReport(store, evalpin.show(store, "latest")).cells
    fall = "In MODEL=large, polite fell by 1.000."
    said = headline(store, cells[0])
    assert said["In other cells"][1] == fall and said["What to do"][0] == "Look at MODEL=large"
    assert "In other cells" not in headline(store, cells[1])
    assert fall in plain(evalpin.render(store, format="markdown"))
    assert fall in plain(unstyle("\n".join(terminal.matrix(store, cells))))


def test_a_history_gives_no_old_value_for_the_latest_run(store):
    imported(store, cases() + cases(criterion="safe"), name="router")
    imported(store, cases() + cases(passed=None, criterion="safe", error="down"), name="router")
    headings = re.findall("<h3>(.*?)</h3>", evalpin.render(store, history=True), re.DOTALL)
    assert [plain(re.sub("<[^>]+>", "", text)) for text in headings] == [
        "passed 1.000 [0.831, 1.000]",
        "safe has no value in the latest run",
    ]


def test_a_median_is_set_against_the_lowest_by_the_difference_of_the_two(store):
    times = {"a": [117, 74, 59, 92], "b": [105, 64, 105, 200]}
    rows = [
        row(f"c{n}", True, variant=name, latency_ms=time)
        for name, found in times.items()
        for n, time in enumerate(found)
    ]
    found = of_variants(store, imported(store, rows))
    lowest, other = (one.fields[-1] for one in found.rows)
    assert (lowest.value, other.value, other.difference) == ("74.0", "105", "+31.0, by case -10.0")
    assert "`by case`" in found.notes[-1]


def test_the_further_lines_of_a_note_are_a_list_in_markdown(store):
    after = [row("c0", None, excluded="skipped"), *cases()[1:]]
    text = evalpin.render(store, compared(store, cases(), after, FLOOR), format="markdown")
    assert "- 1 case skipped, against 0 in the baseline:\n  - `1: skipped`\n" in text
