"""DeepEval's test runs, with and without the JUnit report of the same session."""

import json
from collections import Counter

import pytest

from evalpin.runners.protocol import AttemptError
from evalpin.runners.readers import deepeval, junit
from pytest_support import outcomes
from support import SAMPLES

FOLDER = SAMPLES / "deepeval"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
GOOD = {"name": "m", "success": True, "score": 1.0}
BAD = {"name": "n", "success": False, "score": 0.0}
DOWN = {"name": "j", "success": False, "error": "private"}


@pytest.fixture
def read(tmp_path):
    def read(*cases, report=None, **more):
        (tmp_path / "run.json").write_text(json.dumps({"testCases": cases, **more}))
        (tmp_path / "junit.xml").write_text(f"<testsuite>{report}</testsuite>")
        return deepeval.read([tmp_path / "run.json", *([tmp_path / "junit.xml"] if report else [])])

    return read


def case(name="a", text="q", metrics=(GOOD,), **more):
    success = all(metric["success"] for metric in metrics if not metric.get("flaky"))
    return {"name": name, "input": text, "success": success, "metricsData": metrics, **more}


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_a_sample_gives_its_true_counts(name):
    results = (junit if name == "junit.xml" else deepeval).read([FOLDER / name])
    found = Counter(row.outcome for row in results.rows if row.criterion == "passed")
    counts = [found.total(), *(found[key] for key in ("passed", "failed", "missing", "excluded"))]
    assert counts == [
        EXPECTED["files"][name][key] for key in ("total", "passed", "failed", "errored", "skipped")
    ]
    assert results.incomplete is None


def test_reruns_and_repeats_pair_with_the_original():
    first, again, twice = (deepeval.read([FOLDER / f"test_run{n}.json"]) for n in ("", ".rerun", ".repeat2"))
    assert outcomes(first) == {
        name: was.replace("errored", "missing") for name, was in EXPECTED["cases"].items()
    }
    assert first.rows == again.rows
    assert Counter(repr(row._replace(replicate=0)) for row in twice.rows) == Counter(
        map(repr, first.rows * 2)
    )


def test_the_report_adds_only_the_tests_that_the_json_lacks():
    alone, both = (deepeval.read([FOLDER / "test_run.json", *more]) for more in ([], [FOLDER / "junit.xml"]))
    assert outcomes(both) == {**outcomes(alone), "test_skip": "excluded", "test_subject_crashes": "missing"}
    assert (len(alone.notices), len(both.notices)) == (1, 0)


def test_a_plain_assertion_that_fails_is_a_failure(read):
    report = '<testcase classname="m" name="test_b"><failure message="assert 1 == 2"/></testcase>'
    assert outcomes(read(case(), report=report)) == {"a": "passed", "test_b": "failed"}


@pytest.mark.parametrize(
    ("metrics", "outcome"),
    [
        ([GOOD, DOWN], "missing"),
        ([BAD, DOWN], "failed"),
        ([GOOD, {**BAD, "flaky": True}, {**DOWN, "flaky": True}], "passed"),
        ([{**GOOD, "score": float("nan")}], "missing"),
        ([], "missing"),
    ],
)
def test_an_outage_is_missing_unless_another_metric_failed(read, metrics, outcome):
    results = read(case(metrics=metrics))
    assert outcomes(results) == {"a": outcome}
    assert "private" not in repr(results.rows)


def test_each_metric_is_a_criterion_and_a_model_is_its_judge(read):
    judged = {**GOOD, "score": 0.75, "evaluationModel": "gpt", "evaluationCost": 0.5, "inputTokenCount": 9}
    results = read(case(metrics=[judged, {**BAD, "name": "passed"}], tokenCost=0.25, completionTime=2))
    assert [
        (row.criterion, row.passed, row.score, row.judge, row.cost_usd, row.latency_ms)
        for row in results.rows
    ] == [
        ("passed", False, None, None, 0.25, 2000),
        ("m", True, 0.75, "gpt", None, None),
        ("passed.own", False, 0, None, None, None),
    ]
    assert [(line["model"], line["cost_usd"]) for line in results.extracts["usage"]] == [
        ("gpt", 0.5),
        ("subject", 0.25),
    ]


def test_a_components_metric_targets_its_span_and_the_trace_is_kept(read):
    trace = {"uuid": "t", "llmSpans": [{"uuid": "s", "name": "draft", "metricsData": [BAD]}]}
    results = read(case(metrics=[], trace=trace))
    assert [(row.criterion, row.passed, row.target_id) for row in results.rows] == [
        ("passed", False, None),
        ("draft/n", False, "s"),
    ]
    assert results.extracts["traces"] == [
        trace,
        {"case_id": results.rows[0].case_id, "variant": "", "trace_id": "t"},
    ]


def test_a_conversation_is_a_case(read):
    talk = {
        "name": "talk",
        "success": False,
        "metricsData": [BAD],
        "turns": [{"role": "user", "content": "hi"}],
    }
    assert outcomes(read(conversationalTestCases=[talk])) == {"talk": "failed"}


@pytest.mark.parametrize("name", ["test_case_{}", "test_x[test_case{}]", "test_loop"])
def test_cases_without_names_of_their_own_keep_their_ids_when_reordered(read, name):
    def found(*texts):
        return outcomes(
            read(
                *(case(name.format(n), text, [BAD if text == "b" else GOOD]) for n, text in enumerate(texts))
            )
        )

    assert found("a", "b") == found("b", "a")
    assert len(found("a", "b")) == 2


METRICS_FAILED = '<testcase name="t"><failure message="AssertionError: Metrics: m failed."/></testcase>'


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"testPassed": 2}, "claim 2 passes"),
        ({"testFailed": 1}, "1 failures"),
        ({"report": METRICS_FAILED}, "the JSON has 0 failed cases"),
        ({"report": "<testcase/>"}, "interrupted"),
    ],
)
def test_a_sign_of_absent_cases_forbids_a_pass(read, more, cause):
    assert cause in read(case(), **more).incomplete


@pytest.mark.parametrize(
    ("cases", "more", "cause"),
    [
        ([case()], {"version": 9}, "version 9, which is not known"),
        ([{"input": "q"}], {}, "the field 'name' is absent"),
        ([case(metricsData=[7])], {}, "not a DeepEval test run"),
    ],
)
def test_another_layout_is_named_and_not_guessed_at(read, cases, more, cause):
    with pytest.raises(AttemptError, match=cause):
        read(*cases, **more)


def test_a_verdict_rests_on_the_judges_that_could_decide_it(read):
    judged = {**GOOD, "name": "tone", "evaluationModel": "gpt", "evaluationCost": 0, "inputTokenCount": 9}
    expectations = {"success": True, "score": 1, "evaluationModel": "gpt"}
    metrics = [GOOD, judged, {**judged, "name": "style", "flaky": True}]
    results = read(case(metrics=metrics, expectationsData=expectations))
    assert results.rows[0].rests_on == ("Expectations", "tone")
    assert [line["cost_usd"] for line in results.extracts["usage"]] == [None]


def test_a_case_without_a_metric_is_named_in_a_notice(read):
    assert "'b' is no evidence" in read(case(), case("b", metrics=[])).notices[0]


def test_other_references_make_other_cases_and_other_outputs_do_not(read):
    assert len(outcomes(read(case(expectedOutput="x"), case(expectedOutput="y")))) == 2
    assert {row.case_id for row in read(case(actualOutput="x"), case(actualOutput="y")).rows} == {"a"}


def test_runs_with_other_hyperparameters_are_variants(tmp_path):
    def variants(*models):
        files = [tmp_path / f"{n}.json" for n in range(len(models))]
        for file, model in zip(files, models, strict=True):
            file.write_text(json.dumps({"testCases": [case()], "hyperparameters": {"model": model}}))
        return {row.variant for row in deepeval.read(files).rows}

    assert variants("a", "a") == {""}
    assert len(variants("a", "b")) == 2


def test_tests_of_one_name_in_two_modules_stay_apart(read):
    report = "".join(f'<testcase classname="{m}" name="t"><skipped/></testcase>' for m in "xy")
    assert set(outcomes(read(case(), report=report))) == {"a", "x::t", "y::t"}


def verbose_logs(claims, verdicts):
    """The steps of a judged metric, laid out as DeepEval saves them."""

    def listed(items):
        return "[\n    " + ",\n    ".join(items) + "\n]" if items else "[]"

    verdict = '{\n        "verdict": "yes",\n        "reason": "r"\n    }'
    steps = [] if claims is None else ["Claims:\n" + listed(['"a "quoted"\nclaim"'] * claims)]
    return " \n \n".join([*steps, "Verdicts:\n" + listed([verdict] * verdicts)])


@pytest.mark.parametrize(
    ("name", "score", "logs", "outcome"),
    [
        ("Faithfulness", 1, verbose_logs(2, 0), "missing"),
        ("Faithfulness", 1, verbose_logs(3, 1), "missing"),
        ("Faithfulness", 1, verbose_logs(3, 2), "passed"),
        ("Faithfulness", 1, verbose_logs(0, 0), "passed"),
        ("Bias", 0, verbose_logs(3, 1), "missing"),
        ("Bias", 0, verbose_logs(3, 2), "passed"),
        ("Hallucination", 1, verbose_logs(None, 0), "missing"),
        ("Hallucination", 1, verbose_logs(None, 1), "passed"),
        ("Argument Correctness", 1, verbose_logs(None, 0), "passed"),
        ("Tone [GEval]", 1.5, None, "missing"),
        ("Tone [GEval]", 1, None, "passed"),
    ],
)
def test_a_pass_is_missing_if_what_the_judge_left_out_could_have_failed_it(read, name, score, logs, outcome):
    metric = GOOD | {
        "name": name,
        "score": score,
        "threshold": 0.5,
        "evaluationModel": "m",
        "verboseLogs": logs,
    }
    assert outcomes(read(case(metrics=[metric]))) == {"a": outcome}


def test_a_metric_that_tolerates_no_bias_needs_every_verdict(read):
    metric = GOOD | {"name": "Bias", "score": 0, "threshold": 0, "evaluationModel": "m"}
    found = [outcomes(read(case(metrics=[metric | {"verboseLogs": verbose_logs(2, n)}]))) for n in (1, 2)]
    assert found == [{"a": "missing"}, {"a": "passed"}]
