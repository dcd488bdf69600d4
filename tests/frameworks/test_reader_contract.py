"""What every reader promises, shown on each real result file and its true counts."""

import json
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalpin.engine import plugins
from evalpin.records.scores import GateHeader, GateInput, encode_details
from evalpin.runners.protocol import AttemptError
from frameworks_support import observations, tally
from support import SAMPLES

EXPECTED = {
    f"{listing.parent.name}/{name}": counts
    for listing in sorted(SAMPLES.glob("*/expected.json"))
    for name, counts in json.loads(listing.read_bytes())["files"].items()
}
LM_EVAL_SUMMARY, LM_EVAL_SAMPLES = (sample for sample in EXPECTED if sample.startswith("lm-eval/"))
READ_WITH = {LM_EVAL_SUMMARY: [SAMPLES / LM_EVAL_SAMPLES], LM_EVAL_SAMPLES: [SAMPLES / LM_EVAL_SUMMARY]}
ORIGINALS = [
    "promptfoo/results.json",
    "inspect/log.eval",
    "inspect/log.one-epoch.json",
    "pytest/junit.xml",
    "deepeval/test_run.json",
    "pydantic-evals/report.json",
    LM_EVAL_SUMMARY,
]
LOGS = [
    "npm/tests.jsonl",
    "unittest/tests.jsonl",
    "go/go-test.jsonl",
    "cargo/cargo-test.txt",
    LM_EVAL_SAMPLES,
]
"""Results that grow line by line. A part of one can still be read, and is then incomplete."""
FORMATS = {"npm": "test-log", "unittest": "test-log", "go": "go-test", "cargo": "cargo-test"}
TWINS = [
    ("promptfoo/results.json", "promptfoo/results.rerun.json"),
    ("promptfoo/results.json", "promptfoo/results.0.121.20.json"),
    ("promptfoo/results.json", "promptfoo/results.reordered.json"),
    ("inspect/log.eval", "inspect/log.rerun.eval"),
    ("inspect/log.eval", "inspect/log.reordered.eval"),
    ("pytest/junit.xml", "pytest/junit.rerun.xml"),
    ("deepeval/test_run.json", "deepeval/test_run.rerun.json"),
    ("pydantic-evals/report.json", "pydantic-evals/report.rerun.json"),
]


def format_of(sample):
    folder = sample.partition("/")[0]
    return "junit" if sample.endswith(".xml") else FORMATS.get(folder, folder)


def read(sample, file=None):
    return plugins.reader(format_of(sample))([file or SAMPLES / sample, *READ_WITH.get(sample, ())])


def rewritten(sample, folder, data):
    file = folder / sample.rpartition("/")[2]
    file.write_bytes(data)
    return read(sample, file)


def test_every_result_file_has_its_true_counts_listed():
    files = [file for file in SAMPLES.glob("*/**/*") if file.suffix in (".json", ".xml", ".eval")]
    names = {
        file.relative_to(SAMPLES).as_posix()
        for file in files
        if file.name not in ("expected.json", "package.json")
    }
    assert {*names, *LOGS} == set(EXPECTED)


@pytest.mark.parametrize("sample", EXPECTED)
def test_the_counts_are_the_true_ones(sample):
    results, true = read(sample), EXPECTED[sample]
    found = tally(results.rows)
    assert [found.total(), found["passed"], found["failed"], found["missing"], found["excluded"]] == [
        true[key] for key in ("total", "passed", "failed", "errored", "skipped")
    ]
    assert len({row.key for row in results.rows}) == len(results.rows)
    if "planned" in true:
        assert results.incomplete
    elif "traps/" not in sample:
        assert results.incomplete is None


@pytest.mark.parametrize("sample", [sample for sample, true in EXPECTED.items() if "total_tokens" in true])
def test_tokens_and_cost_are_counted_once(sample):
    results, true = read(sample), EXPECTED[sample]
    for spent in ([row._asdict() for row in results.rows], results.extracts["usage"]):
        assert (
            sum((n["input_tokens"] or 0) + (n["output_tokens"] or 0) for n in spent) == true["total_tokens"]
        )
        assert sum(n["cost_usd"] or 0 for n in spent) == pytest.approx(true.get("cost", 0))


@pytest.mark.slow
@pytest.mark.parametrize("sample", [sample for sample in EXPECTED if "traps/" in sample])
def test_no_trap_passes_except_a_retry_that_really_did(sample, project):
    imported = project.json("import", SAMPLES / sample, "--format", format_of(sample))
    if sample == "pytest/traps/retried.xml":
        assert imported.code == 0
        assert [row.flaky for row in read(sample).rows] == [True]
    else:
        assert imported.code in (3, 5)
        assert imported.data["gate"]["decision"] == "block"


@pytest.mark.parametrize(("original", "twin"), TWINS)
def test_a_rerun_or_a_reordering_pairs_with_its_original(original, twin):
    kept = [row for row in read(twin).rows if row.case_id != "new"]
    assert observations(kept) == observations(read(original).rows)


@pytest.mark.parametrize("sample", ORIGINALS)
def test_the_overall_verdict_is_never_a_judged_row(sample):
    assert not any(row.judge for row in read(sample).rows if row.criterion == "passed")


@pytest.mark.parametrize("sample", ORIGINALS)
def test_a_file_that_was_cut_short_is_refused_by_name(sample, tmp_path):
    data = (SAMPLES / sample).read_bytes()
    for size in (0, len(data) // 2, len(data) - 30):
        with pytest.raises(AttemptError, match=sample.rpartition("/")[2]):
            rewritten(sample, tmp_path, data[:size])


@pytest.mark.parametrize("sample", LOGS)
def test_a_log_that_was_cut_short_is_refused_by_name_or_incomplete(sample, tmp_path):
    data = (SAMPLES / sample).read_bytes()
    line_ends = [match.end() for match in re.finditer(b"\n", data)]
    for size in (0, *line_ends[:-1], *(end - 5 for end in line_ends)):
        try:
            assert rewritten(sample, tmp_path, data[:size]).incomplete, size
        except AttemptError as error:
            assert sample.rpartition("/")[2] in str(error)


@pytest.mark.parametrize("sample", LOGS)
def test_another_frameworks_file_is_no_whole_log(sample, tmp_path):
    for other in (other for other in ORIGINALS + LOGS if format_of(other) != format_of(sample)):
        with suppress(AttemptError):
            assert rewritten(sample, tmp_path, (SAMPLES / other).read_bytes()).incomplete, other


@pytest.mark.parametrize("sample", [sample for sample in ORIGINALS + LOGS if not sample.endswith(".eval")])
def test_a_byte_order_mark_and_crlf_change_nothing(sample, tmp_path):
    data = b"\xef\xbb\xbf" + (SAMPLES / sample).read_bytes().replace(b"\n", b"\r\n")
    results = rewritten(sample, tmp_path, data)
    assert (results.rows, results.incomplete) == (read(sample).rows, None)


@pytest.mark.parametrize("sample", ORIGINALS)
def test_another_frameworks_file_is_refused(sample):
    for other in (other for other in ORIGINALS if format_of(other) != format_of(sample)):
        with pytest.raises(AttemptError, match=other.rpartition("/")[2]):
            read(sample, SAMPLES / other)


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


ODD_VALUES = [None, True, -1, 10**400, float("nan"), "", "\ud800", [], [[]], {}, {"x": None}]


@pytest.mark.parametrize(
    "sample",
    [
        "promptfoo/traps/grader.json",
        "inspect/log.one-epoch.json",
        "deepeval/test_run.json",
        "pydantic-evals/report.json",
        LM_EVAL_SUMMARY,
        LM_EVAL_SAMPLES,
        "npm/tests.jsonl",
        "go/go-test.jsonl",
    ],
)
@given(draw=st.data())
def test_an_odd_value_anywhere_is_refused_or_gives_rows_that_can_be_stored(sample, draw, tmp_path_factory):
    data = (SAMPLES / sample).read_bytes()
    documents = list(map(json.loads, data.splitlines() if sample in LOGS else [data]))
    spots = list(places(documents))
    node, key = spots[draw.draw(st.integers(0, len(spots) - 1))]
    node[key] = draw.draw(st.sampled_from(ODD_VALUES))
    with suppress(AttemptError):
        results = rewritten(
            sample, tmp_path_factory.getbasetemp(), "\n".join(map(json.dumps, documents)).encode()
        )
        stored = GateInput.decode(GateInput(GateHeader(), results.rows).encode())
        assert len({row.key for row in stored.rows}) == len(results.rows)
        assert all(type(row.passed) in (bool, type(None)) for row in stored.rows)
        assert encode_details(results.details).count(b"\n") == len(results.details)
