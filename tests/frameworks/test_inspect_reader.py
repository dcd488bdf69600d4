import json
import struct
import tracemalloc
import zipfile
import zlib

import pytest
import zstandard

from evalpin.runners.protocol import AttemptError
from evalpin.runners.readers.inspect.reader import read
from frameworks_support import saved, verdicts
from support import SAMPLES

LOG = SAMPLES / "inspect" / "log.eval"
NAN = float("nan")


def log(samples, task="t", model="m", **spec):
    """A finished log, from each sample's scores or its whole record."""
    records = [
        {"id": name, "epoch": 1}
        | (given if "error" in given else {"scores": {key: {"value": value} for key, value in given.items()}})
        for name, given in samples.items()
    ]
    spec = {"task": task, "model": model, "dataset": {"sample_ids": list(samples)}, "config": {}, **spec}
    return {"version": 2, "status": "success", "eval": spec, "samples": records}


@pytest.fixture
def result(tmp_path):
    return lambda *logs: read([saved(tmp_path, each, f"{n}.json") for n, each in enumerate(logs)])


@pytest.mark.parametrize(
    ("scores", "outcome"),
    [
        ({"a": "C", "b": 0.1}, "passed"),
        ({"a": True, "b": "yes"}, "passed"),
        ({"a": "C", "b": "I"}, "failed"),
        ({"a": "P"}, "failed"),
        ({"a": "N"}, "failed"),
        ({"a": {"tone": "C", "facts": "I"}}, "failed"),
        ({"a": "I", "judge": NAN}, "failed"),
        ({"a": "C", "judge": NAN}, "missing"),
        ({"a": "positive"}, "missing"),
        ({}, "missing"),
        ({"error": "RuntimeError()"}, "missing"),
    ],
)
def test_a_sample_passes_if_every_verdict_is_correct(result, scores, outcome):
    assert verdicts(result(log({"s": scores})).rows) == {"s": outcome}


def test_numbers_alone_give_no_verdict_and_say_so(result):
    results = result(log({"s": {"f1": 0.25, "words": 40}}))
    assert [(r.criterion, r.score, r.score_max) for r in results.rows] == [
        ("f1", 0.25, 1),
        ("words", 40, None),
    ]
    assert "only a policy can fail" in results.notices[0]


def test_the_numbers_of_a_scorer_that_reports_accuracy_are_verdicts(result):
    scorers = [{"name": "a", "metrics": [{"name": "inspect_ai/accuracy"}]}]
    rows = result(log({"right": {"a": 1}, "half": {"a": 0.5}, "wrong": {"a": 0.0}}, scorers=scorers)).rows
    assert verdicts(rows) == {"right": "passed", "half": "failed", "wrong": "failed"}


def test_an_errored_sample_is_missing_from_every_criterion(result):
    rows = result(log({"down": {"error": "x"}, "up": {"a": {"tone": 1}}}, scorers=[{"name": "a"}])).rows
    assert {(row.case_id, row.criterion): row.outcome for row in rows} == {
        ("up", "a.tone"): "scored",
        ("down", "a.tone"): "missing",
        ("down", "passed"): "missing",
    }


def test_models_are_variants_and_several_tasks_prefix_their_ids(result):
    sample = {"s": {"a": "C"}}
    rows = result(log(sample), log(sample, model="n"), log(sample, task="u")).rows
    assert {row.key for row in rows if row.criterion == "passed"} == {
        ("t/s", "passed", "m", 0),
        ("t/s", "passed", "n", 0),
        ("u/s", "passed", "m", 0),
    }
    assert len(verdicts(result(log(sample, task_args={"k": 1}), log(sample, task_args={"k": 2})).rows)) == 2


def test_only_a_model_graded_scorer_is_a_judge_and_its_model_is_part_of_its_version(result):
    def judges(model):
        scorers = [{"name": "match"}, {"name": "model_graded_qa", "options": {}}]
        rows = result(log({"s": {"match": "C", "model_graded_qa": "C"}}, model=model, scorers=scorers)).rows
        assert [row.judge for row in rows] == [None, None, "model_graded_qa"]
        return rows[2].judge_version

    assert judges("m") != judges("n")


def test_a_successful_log_that_lacks_a_planned_sample_is_incomplete(result):
    short = log({"a": {"s": "C"}, "b": {"s": "I"}})
    short["samples"].pop()
    assert "only 1 of 2 samples" in result(short).incomplete
    assert "only 1 of 3 samples" in result(log({"a": {"s": "C"}}, config={"epochs": 3})).incomplete
    assert "invalid" in result({**log({"a": {"s": "C"}}), "invalidated": True}).incomplete


def test_an_unknown_version_is_named(result):
    with pytest.raises(AttemptError, match="version 3; this release reads version 2"):
        result({**log({"a": {"s": "C"}}), "version": 3})


def test_details_traces_and_the_header_are_kept():
    results = read([LOG])
    billing = next(detail for detail in results.details if detail.case_id == "billing")
    assert (billing.input, billing.expected, billing.output) == ("my invoice", "billing", "my invoice")
    assert "provider is down" in next(d.message for d in results.details if d.case_id == "boom")
    spans = next(trace["spans"] for trace in results.extracts["traces"] if trace["case_id"] == "refund")
    assert {"generate", "includes"} <= {span["name"] for span in spans if span["start"] <= span["end"]}
    assert results.native["results"]["completed_samples"] == 8


def test_an_older_log_packed_with_deflate_is_read(tmp_path):
    header = log({"s": {"a": "C"}})
    with zipfile.ZipFile(tmp_path / "old.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("summaries.json", json.dumps(header.pop("samples")))
        archive.writestr("header.json", json.dumps(header))
    assert verdicts(read([tmp_path / "old.eval"]).rows) == {"s": "passed"}


def bomb(file, method, declared):
    """A zip whose `header.json` holds 128 MB of spaces, and claims to hold `declared` bytes."""
    packer = zstandard.ZstdCompressor().compressobj() if method == 93 else zlib.compressobj(1, wbits=-15)
    packed = b"".join(packer.compress(b" " * 2**20) for _ in range(128)) + packer.flush()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("header.json", packed)
    data = bytearray(file.read_bytes())
    entry = data.rindex(b"PK\x01\x02")
    struct.pack_into("<H", data, entry + 10, method)
    struct.pack_into("<I", data, entry + 24, declared)
    file.write_bytes(data)
    return file


@pytest.mark.parametrize("method", [93, zipfile.ZIP_DEFLATED], ids=["zstandard", "deflate"])
@pytest.mark.parametrize(
    ("declared", "cause"), [(2**31, "expands past the limit"), (1000, "not a whole zip")]
)
def test_a_zip_bomb_is_refused_without_being_unpacked(tmp_path, method, declared, cause):
    file = bomb(tmp_path / "bomb.eval", method, declared)
    tracemalloc.start()
    try:
        with pytest.raises(AttemptError, match=cause):
            read([file])
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


def test_a_method_that_cannot_be_unpacked_in_bounded_steps_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "odd.eval", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("header.json", "{}")
    with pytest.raises(AttemptError, match="method 12"):
        read([tmp_path / "odd.eval"])


def planned(solver="generate", samples=("s",), **config):
    plan = {"steps": [{"solver": solver, "params": {}}], "config": config}
    return log({name: {"a": "C"} for name in samples}) | {"plan": plan}


def test_logs_with_other_settings_are_variants_and_not_repeats(result):
    def variants(*logs):
        return sorted({row.variant for row in result(*logs).rows})

    assert len(variants(planned(), planned(temperature=1), planned("think"))) == 3
    assert variants(planned(), planned(max_connections=3, seed=1)) == [""]
    assert variants(planned(), planned("think", samples=["t"])) == [""]
    assert variants(planned(), planned("think")) == variants(planned("think", top_k=2), planned(top_k=2))


def test_samples_with_one_id_and_other_inputs_are_two_cases(result):
    logs = [planned(), planned()]
    for each, text in zip(logs, "ab", strict=True):
        each["samples"][0]["input"] = text
    assert len(verdicts(result(*logs).rows)) == 2


def test_a_scorer_that_calls_a_model_is_a_judge_on_which_the_verdict_rests(result):
    def rows(temperature):
        one = log({"s": {"own": "C", "match": "C"}})
        one["samples"][0]["events"] = [
            {"event": "span_begin", "id": "1", "type": "scorer", "name": "own", "timestamp": "0"},
            {"event": "model", "span_id": "1", "model": "gpt", "config": {"temperature": temperature}},
        ]
        return result(one).rows

    assert [(row.judge, row.rests_on) for row in rows(0)] == [(None, ("own",)), ("own", None), (None, None)]
    assert rows(0)[1].judge_version != rows(1)[1].judge_version


def test_a_partly_priced_sample_has_no_cost_and_a_cached_one_no_latency(result):
    one, tokens = planned(), {"input_tokens": 2, "output_tokens": 1}
    one["samples"][0] |= {
        "model_usage": {"priced": {**tokens, "total_cost": 0.5}, "unpriced": tokens},
        "working_time": 0.001,
    }
    row = result(one).rows[0]
    assert (row.input_tokens, row.cost_usd, row.latency_ms) == (4, None, 1)
    one["samples"][0]["events"] = [{"event": "model", "cache": "read"}]
    assert result(one).rows[0].latency_ms is None


def test_a_sample_without_a_score_is_named_in_a_notice(result):
    assert "'t' is no evidence" in result(log({"s": {"a": "C"}, "t": {}})).notices[0]


@pytest.mark.parametrize(
    ("value", "options", "outcome"),
    [
        ("Incorrect", {}, "missing"),
        ("i", {}, "missing"),
        ("2", {}, "missing"),
        (1, {}, "passed"),
        ("fine", {"to_float": "to_float"}, "passed"),
    ],
)
def test_a_scorer_of_accuracy_without_a_verdict_does_not_hide_behind_another(result, value, options, outcome):
    scorers = [{"name": "judge", "metrics": [{"name": "inspect_ai/accuracy", "options": options}]}]
    assert verdicts(result(log({"s": {"match": "C", "judge": value}}, scorers=scorers)).rows) == {
        "s": outcome
    }
