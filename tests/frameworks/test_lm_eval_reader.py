"""The reader for lm-evaluation-harness, on a real result."""

import json

import pytest

from evalpin.engine import plugins
from frameworks_support import observations, verdicts
from support import SAMPLES, jsonl

[SUMMARY] = (SAMPLES / "lm-eval").glob("results_*.json")
[LOGGED] = (SAMPLES / "lm-eval").glob("samples_*.jsonl")
LINES = [json.loads(line) for line in LOGGED.read_text("utf-8").splitlines()]


def read(folder, lines):
    (folder / LOGGED.name).write_text(jsonl(lines))
    return plugins.reader("lm-eval")([SUMMARY, folder / LOGGED.name])


def test_each_sample_is_a_case_and_each_filter_has_its_criteria(tmp_path):
    results = read(tmp_path, LINES)
    assert results.incomplete is None
    assert {row.criterion for row in results.rows} == {"passed", "exact_match,strict", "exact_match,upper"}
    passed = {
        criterion: [
            case for case, outcome in verdicts(results.rows, criterion).items() if outcome == "passed"
        ]
        for criterion in ("passed", "exact_match,upper")
    }
    assert passed == {"passed": ["tickets/refund"], "exact_match,upper": ["tickets/café"]}


def test_ids_do_not_depend_on_the_order(tmp_path):
    lines = [line | {"doc": {"text": line["doc"]["text"]}} for line in LINES]
    turned = [line | {"doc_id": 2 - line["doc_id"]} for line in lines[::-1]]
    assert observations(read(tmp_path, turned).rows) == observations(read(tmp_path, lines).rows)


def test_what_a_sample_adds_to_a_total_is_no_score(tmp_path):
    results = read(
        tmp_path, [line | {"metrics": ["bleu", "perplexity"], "perplexity": -0.5} for line in LINES]
    )
    assert {row.outcome for row in results.rows} == {"excluded"}
    assert "bleu, perplexity" in results.notices[0]


@pytest.mark.parametrize("value", [None, float("nan"), "1"])
def test_a_value_that_is_no_number_is_missing(tmp_path, value):
    results = read(tmp_path, [LINES[0] | {"exact_match": value}, *LINES[1:]])
    assert verdicts(results.rows)["tickets/refund"] == "missing"


def test_the_samples_are_held_against_the_count_of_the_harness(tmp_path):
    assert "counted 3 samples" in read(tmp_path, [line for line in LINES if line["doc_id"]]).incomplete
    assert "each filter" in read(tmp_path, LINES[1:]).incomplete
    assert "--log_samples" in plugins.reader("lm-eval")([SUMMARY]).incomplete


@pytest.mark.parametrize(
    ("likelihoods", "outcome"),
    [
        (["nan", "-1.5"], "missing"),
        (["0.0", "0.0"], "missing"),
        (["-inf", "-inf"], "missing"),
        (["0.0", "-inf"], "passed"),
    ],
)
def test_a_choice_that_only_its_position_picked_is_missing(tmp_path, likelihoods, outcome):
    responses = [[likelihood, "False"] for likelihood in likelihoods]
    results = read(tmp_path, [LINES[0] | {"filtered_resps": responses}, *LINES[1:]])
    assert verdicts(results.rows)["tickets/refund"] == outcome
