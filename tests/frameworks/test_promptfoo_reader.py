import copy
import json

import pytest

from evalpin.engine.pin.resolve import read_policy
from evalpin.policies.rules.fields import native_values
from evalpin.runners.protocol import AttemptError
from evalpin.runners.readers.promptfoo.reader import read
from frameworks_support import observations, saved, verdicts
from support import SAMPLES

RESULTS = SAMPLES / "promptfoo" / "results.json"
OK = {"pass": True, "score": 1, "reason": "fine"}
WRONG = {"pass": False, "score": 0, "reason": "wrong"}
OUTAGE = {**WRONG, "metadata": {"graderError": True}}
CONTAINS = {"type": "contains", "value": "a", "metric": "routing"}
RUBRIC = {"type": "llm-rubric", "value": "is polite", "provider": "openai:judge"}


def row(test, graded=(), success=None, column=0, **fields):
    """A result row, from its test and from each assertion with its result."""
    parts = [{**result, "assertion": assertion} for assertion, result in graded]
    success = all(part["pass"] for part in parts) if success is None else success
    return {
        "testCase": {**test, "assert": [assertion for assertion, _ in graded]},
        "gradingResult": {"pass": success, "reason": "why", "componentResults": parts},
        "namedScores": {a["metric"]: result["score"] for a, result in graded if "metric" in a},
        "success": success,
        "failureReason": 0 if success else 1,
        "provider": {"id": "echo"},
        "promptIdx": column,
        **fields,
    }


@pytest.fixture
def result(tmp_path):
    def result(*rows, columns=(("echo", "{{q}}", "{{q}}"),), **config):
        passes = sum(row["success"] for row in rows)
        results = {
            "version": 3,
            "prompts": [dict(zip(("provider", "label", "raw"), column, strict=True)) for column in columns],
            "results": [{"testIdx": index, **row} for index, row in enumerate(rows)],
            "stats": {"successes": passes, "failures": len(rows) - passes, "errors": 0},
        }
        config = {"tests": [row["testCase"] for row in rows], **config}
        return read([saved(tmp_path, {"results": results, "config": config})])

    return result


def edited(tmp_path, edit):
    document = json.loads(RESULTS.read_bytes())
    edit(document)
    return read([saved(tmp_path, document)])


def test_providers_and_prompts_are_variants_and_repeats_are_replicates():
    keys = {row.key for row in read([RESULTS]).rows if row.case_id == "refund"}
    variants = ["echo/plain", "echo/polite", "fake/plain", "fake/polite"]
    assert keys == {
        ("refund", c, v, n) for c in ("passed", "routing", "safety") for v in variants for n in (0, 1)
    }


def test_content_goes_to_the_details_and_totals_to_native():
    results = read([RESULTS])
    detail = next(d for d in results.details if (d.case_id, d.variant) == ("billing", "echo/plain"))
    assert (detail.input, detail.output) == ({"q": "my invoice"}, "Route: my invoice")
    assert detail.message == 'Expected output to contain "billing"'
    assert "invoice" not in repr(results.rows)
    assert results.native["results"]["stats"]["errors"] == 4


def test_the_order_of_rows_does_not_count(tmp_path):
    backwards = edited(tmp_path, lambda document: document["results"]["results"].reverse())
    assert sorted(backwards.rows, key=lambda row: row.key) == sorted(
        read([RESULTS]).rows, key=lambda row: row.key
    )


def test_an_unknown_version_is_named(tmp_path):
    with pytest.raises(AttemptError, match="version 4; this release reads version 3"):
        edited(tmp_path, lambda document: document["results"].update(version=4))


def test_rows_that_the_totals_claim_and_the_file_lacks_make_it_incomplete(tmp_path):
    def drop_failures(document):
        document["results"]["results"] = [row for row in document["results"]["results"] if row["success"]]

    assert "16 passes of 28, but its rows show 16 of 16" in edited(tmp_path, drop_failures).incomplete


def test_one_good_file_beside_an_empty_one_is_incomplete():
    assert "emptyglob.json" in read([RESULTS, SAMPLES / "promptfoo/traps/emptyglob.json"]).incomplete


def test_a_run_that_a_provider_aborted_is_incomplete(result):
    denied = row({"description": "a"}, response={"metadata": {"http": {"status": 401}}})
    assert "HTTP 401" in result(denied).incomplete


def test_a_filtered_run_says_how_many_tests_it_left_out(result):
    assert "only 1 of the 3 tests" in result(row({"description": "a"}), tests=[{}, {}, {}]).notices[0]


@pytest.mark.parametrize(
    ("test", "graded", "success", "outcome"),
    [
        ({}, [(CONTAINS, OK), (RUBRIC, OUTAGE)], False, "missing"),
        ({}, [(CONTAINS, WRONG), (RUBRIC, OUTAGE)], False, "failed"),
        ({}, [(CONTAINS, OK), (RUBRIC, WRONG)], False, "failed"),
        ({"threshold": 0.5}, [(CONTAINS, WRONG), (RUBRIC, OUTAGE)], False, "missing"),
        ({"threshold": 0.5}, [(CONTAINS, OK), (RUBRIC, OUTAGE)], True, "passed"),
        (
            {},
            [({"type": "python"}, {**WRONG, "reason": "Error running Python script: no"})],
            False,
            "missing",
        ),
    ],
)
def test_a_broken_grader_is_missing_only_if_it_could_change_the_verdict(
    result, test, graded, success, outcome
):
    assert verdicts(result(row({"description": "a", **test}, graded, success)).rows) == {"a": outcome}


def test_an_assertion_that_a_threshold_forgives_fails_no_row(result):
    rows = result(row({"description": "a", "threshold": 0.5}, [(CONTAINS, WRONG), (RUBRIC, OK)], True)).rows
    assert [(row.criterion, row.passed, row.score) for row in rows] == [
        ("passed", True, None),
        ("routing", None, 0),
        ("llm-rubric", None, 1),
    ]


def test_a_judges_version_follows_its_settings_and_not_a_cases_own_rubric(result):
    def judged(assertion, **config):
        overall, criterion = result(row({"description": "a"}, [(assertion, OK)]), **config).rows
        assert (overall.judge, criterion.judge) == (None, "llm-rubric")
        return criterion.judge_version

    reworded = {**RUBRIC, "value": "is kind"}
    assert judged(RUBRIC) == judged(reworded) != judged({**RUBRIC, "provider": "openai:other"})
    assert judged(RUBRIC, defaultTest={"assert": [RUBRIC]}) != judged(
        reworded, defaultTest={"assert": [reworded]}
    )


def test_ids_come_from_content_where_names_are_absent_shared_or_positions(result):
    tests = [
        ({"vars": {"q": "a"}, "description": "Row #1"}, []),
        ({"vars": {"q": "b"}}, []),
        ({"vars": {"q": "b"}}, [(CONTAINS, WRONG)]),
        ({"vars": {"q": "c"}, "description": "same"}, []),
        ({"vars": {"q": "d"}, "description": "same"}, [(CONTAINS, WRONG)]),
    ]
    moved = copy.deepcopy(tests[::-1])
    moved[-1][0]["description"] = "Row #5"
    first, second = (result(*(row(*test) for test in order)).rows for order in (tests, moved))
    assert len(verdicts(first)) == len(tests)
    assert observations(first) == observations(second)


def test_ids_do_not_depend_on_the_folder_or_on_variables_that_all_tests_share(result):
    def case_id(folder, system):
        test = {"vars": {"doc": f"file://{folder}/doc.txt", "system": system}}
        return result(row(test), basePath=folder, defaultTest={"vars": {"system": system}}).rows[0].case_id

    assert case_id("/home/a", "Be brief.") == case_id("/ci/b", "Be kind.")


def test_a_variant_never_holds_a_prompts_text(result):
    columns = [
        ("echo", "prompts/a.txt: Secret plan", "Secret plan"),
        ("echo", "short: prompts/b.txt: Secret plot", "Secret plot"),
        ("echo", "Secret scheme.md", "Secret scheme.md"),
    ]
    rows = [row({"description": "a"}, column=column) for column in range(3)]
    first, second, third = result(*rows, columns=columns, prompts=[{"label": "short"}]).rows
    assert (first.variant, second.variant, third.variant[:7]) == ("prompts/a.txt", "short", "prompt-")


def test_providers_of_one_name_are_two_variants(result):
    rows = [row({"description": "a"}, column=column) for column in (0, 1)]
    assert [row.variant for row in result(*rows, columns=[("gpt", "p", "p")] * 2).rows] == ["gpt", "gpt#2"]


def test_traces_are_kept(tmp_path):
    traces = [{"traceId": "t1", "spans": [{"spanId": "s1"}]}]
    assert edited(tmp_path, lambda document: document.update(traces=traces)).extracts["traces"] == traces


def test_a_field_rule_reaches_into_a_single_row(tmp_path):
    rule = "{id: r, field: native.results.results.1.testCase.vars, op: eq, value: 0}"
    (file := tmp_path / "policy.yaml").write_text(f"rules: [{rule}]")
    policy, _ = read_policy(file)
    row = json.loads(RESULTS.read_bytes())["results"]["results"][1]
    assert list(native_values(policy, read([RESULTS]).native).values()) == [row["testCase"]["vars"]]


@pytest.mark.parametrize("graded", [[], [({**CONTAINS, "weight": 0}, OK)]])
def test_a_test_that_no_assertion_could_fail_is_no_evidence(result, graded):
    results = result(row({"description": "a"}, graded), row({"description": "b"}, [(CONTAINS, OK)]))
    assert verdicts(results.rows) == {"a": "excluded", "b": "passed"}
    assert "'a' is no evidence" in results.notices[0]
    assert results.details[0].message == "no assertion checked the answer"


@pytest.mark.parametrize(
    ("assertion", "rests_on"),
    [
        (RUBRIC, ("llm-rubric",)),
        ({**RUBRIC, "weight": 0}, None),
        ({"type": "not-g-eval", "metric": "tone"}, ("tone",)),
        ({"type": "promptfoo:redteam:pii", "metric": "leak"}, ("leak",)),
        ({"type": "assert-set", "assert": [{"type": "assert-set", "assert": [RUBRIC]}]}, ("llm-rubric",)),
        ({**RUBRIC, "metric": "{{ q | upper }}"}, ("{{ q | upper }}",)),
    ],
)
def test_a_verdict_rests_on_its_model_graded_assertions(result, assertion, rests_on):
    rows = result(row({"description": "a"}, [(CONTAINS, OK), (assertion, OK)])).rows
    assert rows[0].rests_on == rests_on
    assert {row.criterion for row in rows if row.judge} >= set(rests_on or ())


def test_a_judges_version_follows_the_provider_that_it_names(result):
    def version(temperature):
        providers = [{"id": "openai:judge", "config": {"temperature": temperature}}]
        return result(row({"description": "a"}, [(RUBRIC, OK)]), providers=providers).rows[1].judge_version

    assert version(0) != version(1)


@pytest.mark.parametrize(
    ("provider", "response", "spent"),
    [
        ("openai:chat:new", {"output": "x"}, (5, None, None)),
        ("openai:chat:new", {"cost": 0}, (5, None, None)),
        ("file://local.js", {"cost": 0}, (5, None, 0)),
        ("file://local.js", {"cost": 0, "cached": True}, (None, None, None)),
    ],
)
def test_what_promptfoo_did_not_measure_is_unknown(result, provider, response, spent):
    zeros = {"cost": 0, "tokenUsage": {"prompt": 0, "completion": 0}}
    [first] = result(row({}, provider={"id": provider}, response=response, latencyMs=5, **zeros)).rows
    assert (first.latency_ms, first.input_tokens, first.cost_usd) == spent


def test_a_provider_with_other_settings_in_another_result_is_another_variant(tmp_path):
    document = json.loads(RESULTS.read_bytes())
    document["config"]["providers"][1]["config"] = {"temperature": 1}
    variants = {row.variant for row in read([RESULTS, saved(tmp_path, document)]).rows}
    assert len(variants) == 6
    assert {"echo/plain", "echo/polite"} < variants


def test_tests_that_differ_only_in_their_options_are_two_cases(result):
    tests = [{"description": "a", "options": {"prefix": prefix}} for prefix in "xy"]
    assert len(verdicts(result(*(row(test, [(CONTAINS, OK)]) for test in tests)).rows)) == 2


def test_prompts_of_one_file_keep_their_variants_when_one_is_edited(result):
    def variants(*texts):
        columns = [("echo", f"prompts.txt: {text}", text) for text in texts]
        rows = [row({"description": "t"}, column=column) for column in range(len(texts))]
        return [each.variant for each in result(*rows, columns=columns).rows]

    assert variants("Convert", "Translate") == ["prompts.txt#1", "prompts.txt#2"]
    assert variants("Convert", "Please translate") == ["prompts.txt#1", "prompts.txt#2"]


@pytest.mark.parametrize(
    ("test", "assertion", "outcome"),
    [
        ({"threshold": 0}, CONTAINS, "excluded"),
        ({"threshold": 0, "assertScoringFunction": "file://score.js"}, CONTAINS, "passed"),
        ({}, {"type": "assert-set", "threshold": 0, "assert": [CONTAINS]}, "excluded"),
        ({}, {"type": "assert-set", "threshold": 0.5, "assert": [CONTAINS]}, "passed"),
        ({"threshold": 0.5}, {"type": "assert-set", "threshold": 0, "assert": [CONTAINS]}, "passed"),
    ],
)
def test_a_threshold_of_0_checks_nothing(result, test, assertion, outcome):
    assert verdicts(result(row({"description": "a", **test}, [(assertion, OK)])).rows) == {"a": outcome}


@pytest.mark.parametrize(
    ("assertion", "outcome"),
    [
        (RUBRIC, "missing"),
        ({"type": "context-recall"}, "missing"),
        (RUBRIC | {"threshold": 0}, "passed"),
        (RUBRIC | {"weight": 0}, "passed"),
    ],
)
def test_a_judge_cannot_pass_what_it_scored_0_unless_the_suite_says_so(result, assertion, outcome):
    results = result(row({"description": "a"}, [(CONTAINS, OK), (assertion, OK | {"score": 0})]))
    assert verdicts(results.rows) == verdicts(results.rows, assertion["type"]) == {"a": outcome}
    assert ("`threshold: 0`" in results.details[-1].message) == (outcome == "missing")


@pytest.mark.parametrize(
    ("reason", "outcome"),
    [("Faithfulness 0.00 is < 0.5", "failed"), ("Could not parse context-faithfulness verdicts", "missing")],
)
def test_a_broken_grader_of_faithfulness_is_known_by_its_reason(result, reason, outcome):
    graded = [({"type": "context-faithfulness"}, WRONG | {"reason": reason})]
    assert verdicts(result(row({"description": "a"}, graded)).rows) == {"a": outcome}
