"""SQL over the store: what it shows, and what it cannot reach."""

import csv
import io
import shutil

import duckdb
import pytest

import evalpin
from evalpin.query.saved import SAVED
from evalpin.suite import current_case
from evalpin.suite.evaluators import ExactMatch
from support import SAMPLES, SCORES_WORKFLOW, jsonl, scores


@pytest.fixture
def store(project, monkeypatch):
    monkeypatch.chdir(project.path)
    return evalpin.open_store()


@pytest.fixture
def ask(store):
    return lambda sql, **parameters: evalpin.run_query(store, sql, parameters).rows


@pytest.fixture
def run(project, store):
    def run(text, more=""):
        project.write({"evalpin.yaml": SCORES_WORKFLOW + more, "scores.jsonl": text})
        return evalpin.run(store)

    return run


def test_every_view_answers_on_an_empty_store(ask):
    views = [
        name
        for (name,) in ask("SELECT view_name FROM duckdb_views() WHERE schema_name = 'main' AND NOT internal")
    ]
    assert {"events", "runs", "attempts", "artifacts", "decisions", "workflows", "scores"} <= set(views)
    assert [ask(f"FROM {view}") for view in views] == [[]] * len(views)


def test_the_views_agree_with_the_runs_and_survive_losing_the_cache(run, ask, store):
    good, bad, broken = run(scores(3)), run(scores(1, 1, 1)), run("")
    sql = """
        SELECT run_id, runs.status, attempts.status, decisions.decision, framework_definition,
               (SELECT count(*) FROM events e WHERE e.run_id = runs.run_id),
               (SELECT digest FROM artifacts a WHERE a.run_id = runs.run_id AND name = 'stdout'),
               (SELECT list(outcome ORDER BY case_id) FROM scores s WHERE s.run_id = runs.run_id)
        FROM runs JOIN attempts USING (run_id) JOIN decisions USING (run_id) JOIN workflows USING (workflow)
        ORDER BY runs.started_at"""
    outcomes = [["passed"] * 3, ["passed", "failed", "missing"], None]
    expected = [
        (r.run_id, r.status, r.status, r.gate.decision, r.log.run.parts.framework_definition, len(r.log.events),
         r.log.artifact("stdout", 1).object, found)
        for r, found in zip([good, bad, broken], outcomes, strict=True)
    ]  # fmt: skip
    assert ask(sql) == expected
    shutil.rmtree(store.cache)
    assert ask(sql) == expected
    run(scores(1))
    assert len(ask(sql)) == 4


def test_the_score_projection_has_every_column_and_target(run, ask):
    full = {
        "case_id": "a", "criterion": "f1", "variant": "v", "replicate": 2, "score": 0.5, "score_min": 0.0,
        "score_max": 1.0, "group_id": "g", "latency_ms": 1.5, "input_tokens": 3, "output_tokens": 4,
        "cost_usd": 0.25, "judge": "j", "judge_version": "1", "target_type": "span", "target_id": "s1",
    }  # fmt: skip
    targets = [{"trace_id": "t1"}, {"session_id": "n1"}, {"target_type": "workflow_run"}, {}]
    others = [{"case_id": f"c{n}", "criterion": "ok", "passed": True, **t} for n, t in enumerate(targets)]
    run_id = run(jsonl([{**full, "metadata": {"k": "é"}}, *others])).run_id
    assert ask(f"SELECT {', '.join(full)}, metadata->>'k' FROM scores WHERE case_id = 'a'") == [
        (*full.values(), "é")
    ]
    assert ask(
        "SELECT target_type, target_id, span_id, trace_id, session_id FROM scores ORDER BY case_id"
    ) == [
        ("span", "s1", "s1", None, None),
        ("trace", "t1", None, "t1", None),
        ("session", "n1", None, None, "n1"),
        ("workflow_run", run_id, None, None, None),
        ("framework_attempt", *ask("SELECT attempt_id FROM attempts")[0], None, None, None),
    ]


def test_projection_off_hides_rows_but_not_from_the_gate(run, ask, store):
    assert not run(scores(1, 1), "projection: off").allowed
    evalpin.gate(store, "latest")
    assert ask("FROM scores") == []


def test_a_decision_is_a_score_only_if_the_policy_emits_it(run, ask):
    run(scores(1))
    emitted = run(
        scores(0, 1), "gate_policy: {emit_score: release, rules: [{id: r, metric: passed, max_failures: 0}]}"
    )
    rows = ask("SELECT run_id, criterion, passed, target_type FROM scores WHERE criterion <> 'passed'")
    assert rows == [(emitted.run_id, "release", False, "workflow_run")]


@pytest.mark.parametrize(
    "sql",
    [
        "",
        "SELECT 1; SELECT 2",
        "CREATE TABLE t AS SELECT 1",
        "COPY (SELECT 1) TO '{outside}/new.csv'",
        "COPY (SELECT 1) TO '{cached}'",
        "SET enable_external_access = true",
        "ATTACH '{outside}/new.db'",
        "INSTALL httpfs",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{cached}'",
        "FROM read_text('{outside}/private.csv')",
        "FROM '{outside}/private.csv'",
        "FROM glob('{outside}/*')",
        "FROM read_blob('{cached}/../../../../../private.csv')",
        "FROM query('COPY (SELECT 1) TO ''{cached}''')",
        "FROM enable_logging(storage = 'file', storage_path = '{outside}/log')",
        "FROM sql",  # a variable of the calling Python code
    ],
)
def test_a_query_can_neither_write_nor_read_outside(ask, store, tmp_path, sql):
    (tmp_path / "private.csv").write_text("a\n1\n")
    ask("FROM events")
    [cached] = (store.cache / "query").iterdir()
    before = sorted(tmp_path.iterdir()), cached.read_bytes()
    with pytest.raises(evalpin.UsageError):
        ask(sql.format(outside=tmp_path, cached=cached))
    assert (sorted(tmp_path.iterdir()), cached.read_bytes()) == before


def test_an_edited_event_is_damage_and_not_an_answer(run, ask, store):
    run(scores(0, 1))
    assert ask("SELECT decision FROM runs") == [("block",)]
    [segment] = store.ledger.segments()
    segment.write_bytes(segment.read_bytes().replace(b'"decision":"block"', b'"decision":"pass" '))
    with pytest.raises(evalpin.StoreError, match="edited"):
        ask("SELECT decision FROM runs")


@pytest.mark.slow
def test_the_saved_queries(run, ask, store, project, monkeypatch):
    monkeypatch.setenv("GITHUB_SHA", "c0ffee")
    monkeypatch.setenv("EVALPIN_ACTOR", "qa")
    flaky = jsonl({"case_id": "shaky", "criterion": "passed", "passed": p} for p in (True, False))
    first = run(scores(2) + flaky)
    evalpin.promote(store, "latest", "main", reason="known flake")
    monkeypatch.setenv("GITHUB_SHA", "decade")
    second = run(scores(3), "gate_policy: {rules: [{id: r, metric: passed, min: 0.9}]}")
    evalpin.signoff(store, "latest", reason="small suite")
    run(scores(4), "gate_policy: {rules: [{id: r, metric: passed, min: 0.9}]}")

    def saved(name, columns, match=""):
        return ask(f"SELECT {columns} FROM ({SAVED[name].sql})", match=match)

    assert saved("approvals", "actor, act, run_id, reason") == [
        ("qa", "signed off", second.run_id, "small suite"),
        ("qa", "promoted", first.run_id, "known flake"),
    ]
    assert saved("runs-by-commit", "run_id", "c0f") == [(first.run_id,)]
    assert saved("runs-by-digest", "run_id", second.workflow[7:20]) == [(second.run_id,)]
    assert len(saved("runs-by-subject", "run_id", first.log.run.parts.subject[7:])) == 3
    assert saved("policy-changes", "run_id") == [(second.run_id,), (first.run_id,)]
    assert saved("flaky-cases", "case_id, passes, failures") == [("shaky", 1, 1)]
    assert all(name in project.text("query", "--help").stdout for name in SAVED)


def test_usage_that_a_framework_reports_is_in_the_cost_query(ask, store):
    evalpin.import_results(store, [SAMPLES / "promptfoo/results.json"], format="promptfoo")
    [(tokens, dollars)] = ask(
        f"SELECT sum(input_tokens + output_tokens), sum(cost_usd) FROM ({SAVED['cost'].sql})"
    )
    assert (tokens, dollars) == (80, pytest.approx(0.016))


def test_a_partly_priced_day_has_no_cost(ask, store):
    for price in (0.5, None):

        def answer(_, price=price):
            current_case().usage(input_tokens=2, cost_usd=price)
            return "a"

        rows = [{"id": "a", "input": 1, "expected": "a"}]
        evalpin.evaluate(system=answer, dataset=rows, evaluators=[ExactMatch(criterion="c")], store=store)
    assert ask(f"SELECT input_tokens, cost_usd FROM ({SAVED['cost'].sql})") == [(4, None)]


@pytest.mark.slow
def test_each_output_format(run, project):
    run(
        jsonl(
            [
                {
                    "case_id": "=cmd|' /c x'!A1\x1b[2J",
                    "criterion": "f",
                    "score": -1,
                    "score_min": -1,
                    "score_max": 1,
                }
            ]
        )
    )
    sql = "SELECT case_id, score, 'nan'::DOUBLE AS n, now() FROM scores"
    data = project.json("query", sql, code=0).data
    assert (data["columns"][:2], data["rows"][0][1:3]) == (["case_id", "score"], [-1.0, None])
    assert "\\x1b[2J" in project.text("query", sql).stdout
    _, row = csv.reader(io.StringIO(project.text("query", sql, "--format", "csv").stdout))
    assert (row[0][:5], row[1]) == ("'=cmd", "-1.0")
    project.text("query", sql, "-o", "out.parquet", code=0)
    assert duckdb.read_parquet(str(project.path / "out.parquet")).project("score").fetchall() == [(-1.0,)]
