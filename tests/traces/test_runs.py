"""Spans through whole runs: the workflow's key, shards, tries, waves, a kill, and a replay."""

import json
import signal
from collections import Counter

import pytest

import evalpin
from container_support import Layout, busybox_layer, entry, layer, workflow
from evalpin.engine.read.spans.of_run import run_spans
from evalpin.records.workflow import EnvironmentVersion
from resume_support import PATIENCE_S, QUESTIONS, WRONG_AT_FIRST, run, write
from support import SCORES_WORKFLOW, scores
from traces_support import TRACED_APP, document, span

ON = {"traces": True}


def spans_by_case(project, made):
    return Counter(span.case_id for span in run_spans(evalpin.open_store(project.store), made.log))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", "off"),
        ("version: 2", "auto"),
        ("version: 2\nenvironment: {traces: off}", "off"),
        ("environment: {traces: true}", "on"),
    ],
)
def test_version_1_collects_only_on_request(project, keys, expected):
    project.write({"evalpin.yaml": SCORES_WORKFLOW + keys, "scores.jsonl": scores(1)})
    store = evalpin.open_store(project.store)
    made = run(project)
    assert store.load(EnvironmentVersion, made.log.run.parts.environment).traces == expected


@pytest.mark.slow
def test_each_shard_keeps_its_spans_and_a_replay_has_its_own(project, meter):
    write(project, meter, "suite", TRACED_APP, ON, shards=2)
    store, first = evalpin.open_store(project.store), run(project)
    again = evalpin.replay(store, first)
    assert again.replay.reproduced and meter.paid.total() == len(QUESTIONS)
    assert spans_by_case(project, first) == spans_by_case(project, again) == Counter(QUESTIONS)
    [before], [after] = (
        [span for span in run_spans(store, one.log) if span.case_id == QUESTIONS[0]] for one in (first, again)
    )
    assert before.span_id != after.span_id


@pytest.mark.slow
def test_a_killed_runs_spans_are_kept_and_join_those_of_its_resumption(project, meter):
    meter.stall_after = 8
    process = write(project, meter, "suite", TRACED_APP, ON).start("run")
    assert meter.stalled.wait(PATIENCE_S), process.communicate()
    process.send_signal(signal.SIGKILL)
    process.communicate()
    meter.stall_after = None
    store = evalpin.open_store(project.store)
    assert spans_by_case(project, evalpin.show(store, "latest")) == Counter(QUESTIONS[:8])
    resumed = run(project, resume=True)
    assert spans_by_case(project, resumed) == Counter(QUESTIONS)
    sql = "SELECT case_id FROM spans WHERE run_id = $run AND NOT superseded"
    assert Counter(
        case for (case,) in evalpin.run_query(store, sql, {"run": resumed.run_id}).rows
    ) == Counter(QUESTIONS)


@pytest.mark.slow
def test_a_later_try_supersedes_the_spans_of_one_that_broke(project, meter):
    crash = "os.abort() if ask_untraced(WRONG) == 'wrong' else None"
    app = f"{TRACED_APP}send_span('loaded')\nsend_span('early', **{{'evalpin.case_id': {QUESTIONS[0]!r}}})\n{crash}\n"
    write(
        project,
        meter,
        "command",
        app.replace("WRONG", repr(WRONG_AT_FIRST)),
        ON | {"network": "on"},
        retries=1,
    )
    store, made = evalpin.open_store(project.store), run(project)
    assert [attempt.status == "succeeded" for attempt in made.log.attempts] == [False, True]
    assert spans_by_case(project, made) == Counter([*QUESTIONS, QUESTIONS[0], None])
    sql = "SELECT attempt, superseded, count(*) FROM spans GROUP BY ALL ORDER BY ALL"
    assert evalpin.run_query(store, sql).rows == [(1, True, 2), (2, False, len(QUESTIONS) + 2)]


@pytest.mark.slow
def test_each_round_of_repeats_has_its_own_spans(project, meter):
    policy = {"version": 2, "max_replicates": 2, "rules": [{"id": "r", "metric": "passed", "min": 0.9}]}
    write(project, meter, "suite", TRACED_APP, ON, gate_policy=policy)
    store, made = evalpin.open_store(project.store), run(project, full=True)
    found = [(span.case_id, span.replicate) for span in run_spans(store, made.log)]
    assert sorted(found) == sorted({(row.case_id, row.replicate) for row in evalpin.scores(store, made)})
    assert {replicate for _, replicate in found} == {0, 1}
    sql = "SELECT round, count(*) FROM spans WHERE NOT superseded GROUP BY ALL ORDER BY ALL"
    assert evalpin.run_query(store, sql).rows == [(0, len(QUESTIONS)), (1, len(QUESTIONS))]


def test_a_run_of_version_2_without_an_exporter_loads_nothing_for_spans(project):
    project.write({"evalpin.yaml": SCORES_WORKFLOW + "version: 2", "scores.jsonl": scores(1)})
    imports = project.text("run", env={"PYTHONPROFILEIMPORTTIME": "1"}, code=0).stderr
    assert "evalpin.sandbox.job" in imports
    assert not any(name in imports for name in ("evalpin.sandbox.traces", "read.spans", "aiohttp", "asyncio"))


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_container_and_a_services_image_export_here_whatever_the_image_says(project, tmp_path):
    files = [entry(f"{n}.json", json.dumps(document(span(n))).encode()) for n in (1, 2)]
    elsewhere = ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://127.0.0.1:9/v1/traces", "PATH=/bin"]
    Layout(tmp_path / "image").image(busybox_layer(), layer(*files), Env=elsewhere)
    image = f"oci:{tmp_path / 'image'}"
    send = (
        'wget -q -O - --header "Content-Type: application/json" --post-file /%d.json '
        '"${OTEL_EXPORTER_OTLP_TRACES_ENDPOINT:-$OTEL_EXPORTER_OTLP_ENDPOINT/v1/traces}"'
    )
    service = {"container": image, "command": ["sh", "-c", f"{send % 1} && httpd -f -p 127.0.0.1:8000"]}
    environment = ON | {"services": {"web": service | {"ready": {"port": 8000}}}}
    project.write({"evalpin.yaml": workflow(image, send % 2, environment=environment)})
    made = run(project)
    assert made.allowed, made.to_json()["message"]
    assert [one.name for one in run_spans(evalpin.open_store(project.store), made.log)] == ["s1", "s2"]
