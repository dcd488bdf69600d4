"""A new result past a limit of size is refused by name, and a stored one is still read."""

import json
import subprocess
import sys
import zipfile

import pytest

import evalpin
from evalpin.engine import plugins
from evalpin.runners.protocol import AttemptError
from evalpin.runners.readers import size_limits
from evalpin.runners.readers.scores import reader as scores
from evalpin.runners.readers.size_limits import (
    MAX_RESULT_LINES,
    MAX_RESULT_ROWS,
    MAX_RESULT_TAGS,
    MAX_RESULT_VALUES,
)

HEADER = "case_id,criterion,passed\n"


def refusal(format, *files):
    with pytest.raises(AttemptError) as error:
        plugins.reader(format)(files)
    assert error.value.status == "resource_exhausted"
    return str(error.value)


def test_every_built_in_format_has_its_limits():
    assert size_limits._PARTS.keys() == plugins.READERS.keys()


@pytest.mark.parametrize(
    ("format", "part", "limit", "name"),
    [
        ("scores", b";", MAX_RESULT_VALUES, "values"),
        ("deepeval", b"[", MAX_RESULT_VALUES, "values"),
        ("go-test", b"\n", MAX_RESULT_LINES, "lines"),
        ("junit", b"<", MAX_RESULT_TAGS, "tags"),
        ("junit", b"<testcase       ", MAX_RESULT_ROWS, "cases"),
    ],
)
def test_parts_are_counted_over_all_files_before_any_is_parsed(tmp_path, format, part, limit, name):
    half, one = tmp_path / "half", tmp_path / "one"
    half.write_bytes(part * (limit // 2))
    one.write_bytes(part)
    size_limits.check_files(format, [half, half])
    assert f"up to one: it has more {name} than the limit of {limit:,}" in refusal(format, half, half, one)


@pytest.mark.parametrize("chunk_bytes", [1, 2, 3, 1000])
def test_marks_in_an_answers_text_are_no_values(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(size_limits, "_CHUNK_BYTES", chunk_bytes)
    monkeypatch.setitem(size_limits._PARTS, "deepeval", [size_limits._VALUES._replace(limit=3)])
    texts = ['say ", [0,0,0]', "ends in \\", "{,,,}"]
    (tmp_path / "r.json").write_text(json.dumps(texts))
    size_limits.check_files("deepeval", [tmp_path / "r.json"])
    (tmp_path / "r.json").write_text(json.dumps([*texts, 4]))
    assert "more values than the limit of 3" in refusal("deepeval", tmp_path / "r.json")


def test_of_a_zip_only_the_header_and_the_summaries_count(tmp_path, monkeypatch):
    monkeypatch.setattr(size_limits, "MAX_RESULT_BYTES", 2**20)
    for name in ("samples/1_epoch_1.json", "summaries.json"):
        with zipfile.ZipFile(tmp_path / f"{name[:7]}.eval", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("header.json", "{}")
            archive.writestr(name, " " * 2**20)
    size_limits.check_files("inspect", [tmp_path / "samples.eval"])
    assert "larger than the limit of 1 MB" in refusal("inspect", tmp_path / "summari.eval")


@pytest.mark.parametrize(
    ("limit", "allowed", "said"),
    [
        ("MAX_RESULT_BYTES", 38, "larger than the limit"),
        ("MAX_RESULT_ROWS", 1, "more rows than the limit of 1"),
        ("MAX_RESULT_METRICS", 1, "pairs of a criterion and a variant"),
    ],
)
def test_what_was_stored_under_a_higher_limit_is_read_again(
    store, tmp_path, monkeypatch, limit, allowed, said
):
    file = tmp_path / "scores.csv"
    file.write_text(f"{HEADER}a,one,1\na,two,1\n")
    stored = evalpin.import_results(store, [file], format="scores")
    monkeypatch.setattr(size_limits, limit, allowed)
    assert said in refusal("scores", file)
    assert evalpin.replay(store, stored).replay.reproduced


def test_an_import_past_a_limit_is_a_broken_run(store, tmp_path, monkeypatch):
    monkeypatch.setattr(size_limits, "MAX_RESULT_ROWS", 1)
    file = tmp_path / "scores.csv"
    file.write_text(f"{HEADER}a,ok,1\nb,ok,1\n")
    run = evalpin.import_results(store, [file], format="scores")
    assert (run.status, run.allowed) == ("resource_exhausted", False)


def test_a_reader_that_runs_out_of_memory_says_so(monkeypatch):
    monkeypatch.setattr(scores, "read", lambda files: bytearray(2**60))
    assert "does not fit in the memory" in refusal("scores")


def test_a_command_that_runs_out_of_memory_says_so(tmp_path):
    greedy = "from evalpin.cli import main; main.evalpin.main = lambda **_: bytearray(2**60); main.main()"
    done = subprocess.run([sys.executable, "-c", greedy], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 5 and done.stderr.startswith("error: out of memory"), done.stderr
