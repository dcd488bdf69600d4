"""What a report says: the order of the cases, the three answers, and what it leaves out."""

import pytest

import evalpin
from evalpin.records.decision import Estimate
from evalpin.report.headline.answers import answers
from evalpin.report.history import history_of
from evalpin.report.html import sections
from evalpin.report.html.plots import Axis, limits
from evalpin.report.run_report import RunReport
from report_support import MATRIX, NO_REGRESSION, SUITE, compared, imported, regression, row, tickets
from support import SCORES_WORKFLOW, jsonl, scores

FORMATS = ("html", "markdown", "junit")


def said(store, run):
    return {answer.question: answer.short for answer in answers(RunReport(store, run))}


def scored(case, score):
    return {"case_id": case, "criterion": "quality", "score": score, "score_min": 0, "score_max": 1}


def test_cases_come_in_the_order_that_a_reviewer_needs(store):
    before = [
        row(c, c not in ("gained", "failed")) for c in ("lost", "gained", "failed", "missing", "removed")
    ]
    before += [row("passed", True), row("flaky", True), scored("fell", 0.9), scored("rose", 0.1)]
    after = [row(c, c not in ("lost", "failed")) for c in ("lost", "gained", "failed", "added", "passed")]
    after += [row("missing", None, error="boom"), row("flaky", True, flaky=True)]
    after += [scored("rose", 0.2), scored("fell", 0.5)]
    cases = RunReport(store, compared(store, before, after)).cases
    assert [(case.id, case.kind) for case in cases] == [
        *((kind, kind) for kind in ("lost", "gained", "failed", "missing", "removed", "flaky")),
        ("fell", "moved"),
        ("rose", "moved"),
        ("added", "added"),
        ("passed", "passed"),
    ]
    assert cases[3].gist == "boom"


def test_only_cases_that_plainly_passed_are_counted_without_being_listed(store):
    rows = [row("plain", True), row("graded", True), scored("graded", 0.5), scored("scored", 0.5)]
    rows += [row("failed", False), scored("failed", 1), row("flaky", True, flaky=True)]
    rows += [row("missing", True), row("missing", None, replicate=1, error="boom")]
    review = RunReport(store, imported(store, rows))
    listed = review.foremost.first("failed", "missing", "flaky", "scored")
    assert [case.id for case in listed] == [c.id for c in review.cases if c.kind != "passed"]
    assert review.tallied == "Cases: 1 failed, 1 missing, 1 flaky, 2 passed, 1 scored"


def test_of_several_replicates_the_one_that_failed_is_shown(store):
    rows = [row("c", n != 1, replicate=n, output=f"try {n}", message=f"why {n}") for n in range(3)]
    (case,) = RunReport(store, imported(store, rows)).cases
    assert (case.now.shown("output", case.now.replicate), case.gist, case.now.result("passed")) == (
        "try 1",
        "why 1",
        "2 of 3 passed",
    )
    assert list(case.kinds) == ["failed", "flaky"]


def test_a_variant_stands_beside_the_one_that_it_was_compared_with(store):
    old = imported(store, [row("c", True, variant="small", output="yes")])
    new = imported(store, [row("c", False, variant="large", output="no")])
    run = evalpin.compare(store, baseline=old.run_id, candidate=new.run_id, variants={"large": "small"})
    review = RunReport(store, run)
    assert [(case.kind, case.before.shown("output", 0)) for case in review.cases] == [("lost", "yes")]
    assert review.before(run.metrics[0]).estimate == 1


def test_a_real_drop_is_not_called_noise(store):
    assert said(store, regression(store)) == {
        "What got worse": "0.970 → 0.780",
        "Is it noise?": "No",
        "What to do": "Start with the 20 lost cases",
    }


def test_a_small_drop_may_be_noise(store):
    found = said(store, compared(store, tickets(100, set()), tickets(100, {5})))
    assert (found["Is it noise?"], found["What to do"]) == ("It could be", "Add evidence, or sign off")


@pytest.mark.parametrize(
    ("rule", "question"),
    [("max: 0.1", "What got worse"), ("min: 0.3", "What changed")],
    ids=["loss", "score"],
)
def test_the_policy_tells_whether_a_rise_is_worse(store, rule, question):
    before, after = ([scored(f"c{n}", score) for n in range(30)] for score in (0.2, 0.6))
    run = compared(store, before, after, f"rules: [{{id: r, metric: quality, {rule}}}]")
    assert said(store, run)[question] == "0.200 → 0.600"


@pytest.mark.parametrize(
    ("rows", "policy", "advice"),
    [
        ([row("c", True)], None, "Nothing"),
        ([row("c", False)], None, "Start with the failed case"),
        (tickets(50, set()), NO_REGRESSION, "Give it a baseline"),
        ([row("c", None, error="boom")], None, "Get the missing evidence"),
        ([], None, "Mend the run"),
        (
            tickets(50, set()),
            "rules: [{id: r, metric: passed, min: 0.5, requires_manual_review: true}]",
            "Review it, then sign off",
        ),
    ],
)
def test_each_ending_has_its_advice_and_all_three_reports(store, rows, policy, advice):
    run = imported(store, rows, policy)
    assert said(store, run)["What to do"] == advice
    assert all(run.run_id[:12] in evalpin.render(store, format=format) for format in FORMATS)


def test_the_baseline_is_measured_under_this_runs_policy(store):
    run = compared(store, tickets(40, {1}), tickets(40, {1}), f"confidence_level: 0.8\n{NO_REGRESSION}")
    assert RunReport(store, run).before(run.metrics[0]) == run.metrics[0]


def test_usage_counts_each_execution_once(store):
    rows = [{**one, "criterion": name} for one in tickets(100, set()) for name in ("a", "b")]
    (latency,) = sections.usage(RunReport(store, imported(store, rows)))
    assert latency.now == (500, 950, 50_500)


def test_the_lines_that_changed_are_shown_unless_withheld(project, store):
    project.write({"evalpin.yaml": SCORES_WORKFLOW, "scores.jsonl": jsonl([row("c", True, group_id="OLD")])})
    baseline = evalpin.run(store, project.path)
    project.write({"scores.jsonl": jsonl([row("c", False, group_id="NEW")])})
    project.write({"evalpin.yaml": SCORES_WORKFLOW + "environment: {env: {PROMPT: SETTING}}"})
    evalpin.run(store, project.path, baseline=baseline.run_id)
    whole, withheld = (evalpin.render(store, content=content) for content in ("all", "none"))
    assert all(text in whole and text not in withheld for text in ("OLD", "NEW", "SETTING"))
    assert "scores.jsonl was changed" in withheld and "env.PROMPT" in withheld


@pytest.mark.parametrize("format", FORMATS)
def test_withheld_content_is_in_no_format(store, format):
    regression(store)
    assert "wrong team" in evalpin.render(store, format=format)
    report = evalpin.render(store, format=format, content="none")
    assert "ticket-050" in report
    assert not any(text in report for text in ("wrong team", "Question", "Sent to"))


def test_egress_lets_out_only_what_the_suite_lists(project, store):
    evalpin.run(store, project.write(SUITE).path)
    whole, shared = (evalpin.render(store, content=content) for content in ("all", "egress"))
    assert "PRIVATE-OUTPUT" in whole and "PRIVATE-OUTPUT" not in shared
    assert "SHARED-INPUT" in shared and "does not list is withheld" in shared


@pytest.mark.parametrize("artifact", ["details", "gate_input"])
def test_a_report_says_what_was_purged(store, artifact):
    run = regression(store)
    evalpin.purge(store, run.log.artifact(artifact).object, reason="a customer asked")
    for format in ("html", "markdown"):
        report = evalpin.render(store, format=format)
        assert (
            "a customer asked" in report
            and "no-regression" in report
            and "Sent to general" not in report.replace('baseline"],["pre","Sent to general"', "")
        )


def test_the_latest_matrix_is_reported_by_its_gravest_cell(project, store):
    blocked, passed = evalpin.run_matrix(store, project.write(MATRIX).path)
    assert evalpin.render(store, format="markdown").startswith("### ❌ BLOCK")
    assert blocked.run_id in (junit := evalpin.render(store, format="junit")) and passed.run_id in junit
    assert "the gate blocks 1 of them" in evalpin.render(store, passed.run_id)


def test_a_broken_run_shows_its_log(project, store):
    workflow = SCORES_WORKFLOW.replace('cp scores.jsonl "$EVALPIN_OUT"', "echo out of $((6 * 7)) >&2; exit 7")
    evalpin.run(store, project.write({"evalpin.yaml": workflow, "scores.jsonl": ""}).path)
    assert "out of 42" in evalpin.render(store)
    assert "out of 42" not in evalpin.render(store, content="none")


def test_history_marks_changes_and_tells_chance_from_edits(project, store, tmp_path):
    outside = tmp_path / "weather.jsonl"
    workflow = SCORES_WORKFLOW.replace(
        'cp scores.jsonl "$EVALPIN_OUT"', f'cat scores.jsonl {outside} >"$EVALPIN_OUT/scores.jsonl"'
    )
    project.write({"evalpin.yaml": f"{workflow}environment: {{mounts: [{outside}]}}"})
    for edited, weather in ((True, True), (True, False), (False, False), (True, True)):
        outside.write_text(jsonl([row("chance", weather)]))
        project.write({"scores.jsonl": scores(passed=1) + jsonl([row("edited", edited)])})
        run = evalpin.run(store, project.path)
    evalpin.gate(store, run.run_id)
    imported(store, [row("of another workflow", True)])
    history = history_of(store, run, limit=10)
    assert [point.changed for point in history.points] == [[], [], ["suite"], ["suite"]]
    assert [found.failures for found in history.series["passed"]] == [0, 1, 2, 0]
    assert [case[:3] for case in history.flaky] == [("chance", 2, 2)]
    assert history_of(store, run, limit=1).points[0].run.run_id == run.run_id
    for format in ("html", "markdown"):
        assert "chance" in evalpin.render(store, run.run_id, format=format, history=True)


@pytest.mark.parametrize(
    "figures",
    [(0.8, 0.85, 0.9), (1, 1, 1), (0, 0, 0), (None, 5, None), (-1e308, 0, 1e308), (1e-300, 2e-300, 3e-300)],
)
def test_an_axis_holds_any_interval(figures):
    estimate = Estimate(
        id="m", kind="mean", **dict(zip(("lower", "estimate", "upper"), figures, strict=True))
    )
    axis = Axis.over([estimate])
    assert 2 <= len(axis.ticks) <= 6 and 5 <= axis.at(estimate.estimate) <= 95
    assert axis.span(estimate) is None or axis.span(estimate)[0] <= axis.at(estimate.estimate)


def test_limits_lie_where_the_rules_put_them(store):
    kinds = [
        "min: 0.7",
        "max: 0.7",
        "max_failures: 1",
        "kind: superiority",
        "kind: non_inferiority, margin: 0.1",
        "kind: non_inferiority, margin: 0.1, direction: max",
        "kind: equivalence, margin: 0.1",
    ]
    policy = "rules:" + "".join(f"\n  - {{id: r{n}, metric: passed, {kind}}}" for n, kind in enumerate(kinds))
    review = RunReport(store, compared(store, tickets(20, {1}), tickets(20, {2}), policy))
    assert [limits(rule) for rule in review.policy.rules] == [
        [(0.7, True)],
        [(0.7, False)],
        [],
        [(0, True)],
        [(-0.1, True)],
        [(0.1, False)],
        [(-0.1, True), (0.1, False)],
    ]
    assert evalpin.render(store).count('class="forbidden"') == 7
