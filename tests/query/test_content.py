"""The views that hold raw content, `cases` and `spans`: what they join, and where that content must not be."""

import json
import subprocess
import sys

import duckdb
import pytest

import evalpin
from evalpin.engine.read.spans.of_run import run_spans
from evalpin.query.saved import SAVED
from frameworks_support import tool
from resume_support import SUITE
from support import SAMPLES, jsonl
from traces_support import SEND, span, span_id, trace_id, traced_project

SPANS = [
    span(1, {"session.id": "chat", "input.value": "PRIVATE prompt"}),
    span(2, {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 7}, parent=1),
    span(3, trace=2),
]
ROWS = [
    {"case_id": "a", "criterion": "good", "passed": False, "session_id": "chat", "input": {"q": "PRIVATE"}}
    | {"expected": 1, "output": "1"},
    {"case_id": "a", "criterion": "cheap", "passed": True, "span_id": span_id(2)},
    {"case_id": "b", "criterion": "good", "passed": True, "trace_id": trace_id(2)},
]
CASES = (
    "SELECT case_id, outcome, input, expected, output, content FROM cases WHERE run_id = $run ORDER BY ALL"
)


@pytest.fixture
def run(project, store):
    traced_project(project, SPANS, ROWS)
    return evalpin.run(store, isolation="best-effort")


def ask(store, sql, content="all", **parameters):
    return evalpin.run_query(store, sql, parameters, content=content).rows


def cached(store):
    """All that the cached files hold, as text."""
    return str([duckdb.read_parquet(str(file)).fetchall() for file in store.cache.glob("query/*")])


def test_cases_and_scored_spans_also_of_a_run_that_only_decides_again(store, run):
    for one in (run, evalpin.gate(store, run)):
        assert ask(store, CASES, run=one.run_id) == [
            ("a", "failed", '{"q":"PRIVATE"}', "1", '"1"', "recorded"),
            ("b", "passed", None, None, None, "not recorded"),
        ]
        joined = f"SELECT criterion, target_type, name, input_tokens FROM ({SAVED['scored-spans'].sql})"
        assert ask(store, joined, match=one.run_id[:12]) == [
            ("cheap", "span", "s2", 7),
            ("good", "session", "s1", None),
            ("good", "session", "s2", 7),
            ("good", "trace", "s3", None),
        ]
        assert [span.name for span in run_spans(store, one.log) if span.case_id == "a"] == ["s1", "s2"]
    columns = "case_id, epoch(started_at), duration_ms, input ->> '$', attributes ->> '$.\"session.id\"', source_run_id"
    first = ask(store, f"SELECT DISTINCT {columns} FROM spans WHERE depth = 0 AND name = 's1'")
    assert first == [("a", 1, 2, "PRIVATE prompt", "chat", run.run_id)]


@pytest.mark.slow
def test_an_imports_cases_and_its_frameworks_spans_join(store):
    made = evalpin.import_results(store, [SAMPLES / "inspect/log.eval"], format="inspect")
    joined = "SELECT DISTINCT case_id, content, source FROM cases JOIN spans USING (run_id, case_id, variant)"
    assert set(ask(store, joined)) == {
        (row.case_id, "recorded", "inspect") for row in evalpin.scores(store, made)
    }


@pytest.mark.slow
@pytest.mark.parametrize("how", ["purged", "expired"])
def test_what_is_removed_leaves_the_views_and_their_cache_at_once(store, run, how):
    ask(store, "FROM cases, spans")
    assert cached(store).count("PRIVATE") > 1
    if how == "expired":
        evalpin.gc(store, keep_last=0)
    for artifact in (run.log.artifact("details"), run.log.artifact("traces", 1)) if how == "purged" else ():
        evalpin.purge(store, artifact.object, reason="personal")
    assert "PRIVATE" not in cached(store)
    assert ask(store, "FROM spans") == []
    assert ask(store, CASES, run=run.run_id)[0] == ("a", "failed", None, None, None, how)
    with pytest.raises(evalpin.MissingObjectError, match=how):
        run_spans(store, run.log)


@pytest.mark.slow
def test_traces_travel_in_bundles_and_pushes_unless_withheld(store, run, tmp_path):
    for withhold in (False, True):
        bundle, remote = tmp_path / f"{withhold}.bundle", (tmp_path / f"remote-{withhold}").as_uri()
        evalpin.export(store, run, bundle, withhold=withhold)
        evalpin.push(store, remote, withhold=withhold)
        unpacked, pulled = (evalpin.open_store(tmp_path / f"{name}-{withhold}") for name in "ab")
        evalpin.pull_bundle(unpacked, bundle)
        evalpin.pull(pulled, remote)
        for other in (unpacked, pulled):
            assert ask(other, "SELECT count(*) FROM spans") == [(0 if withhold else 3,)]
            assert ask(other, CASES, run=run.run_id)[0][-1] == ("withheld" if withhold else "recorded")


@pytest.mark.slow
def test_withhold_leaves_nothing_for_a_query_to_find(project, store, run):
    ask(store, "FROM cases, spans")
    everything = "SELECT d::VARCHAR FROM files.details d UNION ALL SELECT t::VARCHAR FROM files.traces t -- cases spans"
    assert "PRIVATE" in str(ask(store, everything, "egress"))  # This runner has no list.
    assert "PRIVATE" not in project.text("query", everything, "--withhold", code=0).stdout
    assert ask(store, CASES, "none", run=run.run_id)[0] == ("a", "failed", None, None, None, "withheld")


@pytest.mark.parametrize(
    ("egress", "case", "spans"),
    [
        (["raw_inputs"], ('"question"', None), []),
        (["raw_outputs", "span_names"], (None, '{"said":"right"}'), [("step", "{}")]),
    ],
)
@pytest.mark.slow
def test_a_suites_egress_list_holds(project, store, tmp_path, egress, case, spans):
    workflow = {
        "runner": "suite",
        "framework_definition": ["oloproof.yaml", "cases.jsonl"],
        "subject": ["app.py"],
    }
    files = {
        "evalpin.yaml": json.dumps(workflow | {"environment": {"traces": True}}),
        "oloproof.yaml": json.dumps(SUITE | {"egress": egress}),
        "cases.jsonl": jsonl([{"id": "a", "input": "question", "expected": {"said": "right"}}]),
        "app.py": SEND
        + 'def answer(_):\n    send_span("step", said="PRIVATE")\n    return {"said": "right"}\n',
    }
    project.write(files)
    made = evalpin.run(store, isolation="best-effort")
    assert ask(store, "SELECT input, output FROM cases", "egress") == [case]
    assert ask(store, "SELECT name, attributes FROM spans", "egress") == spans
    assert len(run_spans(store, made.log, egress=egress)) == len(spans)
    evalpin.export(store, made, tmp_path / "run.bundle")
    evalpin.pull_bundle(other := evalpin.open_store(tmp_path / "other"), tmp_path / "run.bundle")
    assert ask(other, "SELECT removed FROM artifacts WHERE name = 'traces'") == [("withheld",)]


FRAMES = """
import evalpin
store = evalpin.open_store()
sql = '''SELECT name AS "the ""name"" ", input_tokens, sum(depth) AS depth, started_at, superseded, attributes
         FROM spans WHERE name < $before GROUP BY ALL ORDER BY started_at'''
pandas, polars, arrow = (
    evalpin.query_frame(store, sql, {"before": "s3"}, library=name) for name in ("pandas", "polars", "arrow")
)
print(list(pandas.columns) == polars.columns == arrow.column_names, repr(polars.columns[0]))
print(*pandas.dtypes[1:5], pandas["input_tokens"].tolist())
print(*(kind.base_type() for kind in polars.dtypes), polars["input_tokens"].to_list())
print(*arrow.schema.types[:5], arrow["input_tokens"].to_pylist())
"""


@pytest.mark.slow
def test_an_answer_keeps_its_types_in_pandas_polars_and_arrow(run, monkeypatch):
    [packages] = tool("frames").glob("lib/*/site-packages")
    monkeypatch.setenv("PYTHONPATH", str(packages))
    done = subprocess.run([sys.executable, "-c", FRAMES], capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        """True 'the "name" '""",
        "Int64 int64 datetime64[us] bool [<NA>, 7]",
        "String Int64 Int64 Datetime Boolean String [None, 7]",
        "string int64 int64 timestamp[us] bool [None, 7]",
    ], done.stderr


def test_a_missing_library_is_named(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(evalpin.UsageError, match="pip install pyarrow"):
        evalpin.query_frame(store, "FROM runs", library="arrow")


def test_a_case_has_the_gravest_outcome_of_its_rows(project, store):
    rows = [{"case_id": "a", "criterion": name, "passed": name == "passed"} for name in ("passed", "safe")]
    evalpin.import_results(store, [project.write({"s.jsonl": jsonl(rows)}).path / "s.jsonl"], format="scores")
    assert evalpin.run_query(store, "SELECT outcome FROM cases").rows == [("failed",)]


@pytest.mark.parametrize("content", ["all", "egress", "none"])
def test_the_message_of_a_broken_run_is_raw_content(project, store, content):
    runner = {"name": "command", "command": ["sh", "-c", "echo PRIVATE patient >&2; exit 9"]}
    runner["result"] = {"path": "scores.jsonl", "format": "scores"}
    project.write({"evalpin.yaml": json.dumps({"runner": runner, "framework_definition": []})})
    evalpin.run(store, isolation="best-effort")
    for view in ("runs", "attempts", "events"):
        answer = evalpin.run_query(store, f"FROM {view}", content=content)
        assert answer.rows and ("PRIVATE" in str(answer.rows)) == (content == "all")
