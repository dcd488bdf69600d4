"""Record, stop the server, unset the key, delete the project, replay: through the command line."""

import json
import os
import random
import shutil
import subprocess
import uuid

import pytest

import evalpin
from frameworks_support import path_for, python_for
from gateway_support import chat
from sandbox_support import KEY
from support import EVALPIN, ROOT, Project, jsonl

WITH_KEY = {"OPENAI_API_KEY": KEY}
SCORE = r"""| cksum | awk '{printf "{\"case_id\": \"%s\", \"criterion\": \"c\", \"score\": 0.%s, \"score_min\": 0, \"score_max\": 1}\n", ID, $1}' ID="""  # noqa: E501
CASES = [f"question {number}" for number in range(12)]
SUITES = {
    "promptfoo": {
        "promptfooconfig.yaml": json.dumps(
            {
                "prompts": ["{{q}}"],
                "providers": ["openai:chat:m"],
                "tests": [{"description": q, "vars": {"q": q}} for q in CASES],
                "defaultTest": {"assert": [{"type": "contains", "value": "true"}]},
            }
        )
    },
    "inspect": {
        "task.py": f"""
            from inspect_ai import Task, task
            from inspect_ai.dataset import Sample
            from inspect_ai.scorer import includes, model_graded_qa

            @task
            def ask():
                samples = [Sample(q, id=q, target="true") for q in {CASES}]
                return Task(samples, scorer=[includes(), model_graded_qa()])
        """
    },
    "suite": {
        "cases.jsonl": jsonl({"id": q, "input": q} for q in CASES),
        "app.py": "def answer(case):\n    return case\n",
        "oloproof.yaml": """
            project: judged
            dataset: cases.jsonl
            system: {name: app, callable: "app:answer"}
            evaluators:
              - {type: rubric_judge, criterion: good, rubric_text: Good?, provider: openai, model: m}
        """,
    },
}
ARGUMENTS = {"inspect": ["task.py", "--model", "openai/m", "-M", "responses_api=false"]}


def workflow(model, runner, files):
    environment = model.environment(secrets=["OPENAI_API_KEY"], limits={"timeout_s": 200})
    environment["pricing"] = [{"model": "m", "input_per_mtok": 1e6, "output_per_mtok": 2e6}]
    return json.dumps({"runner": runner, "framework_definition": list(files), "environment": environment})


def with_curl(project, model, *prompts):
    """Each case's score is a checksum of the model's whole reply."""
    script = "".join(f"{chat(p).removesuffix('; ')} {SCORE}{p} >> $EVALPIN_OUT/s.jsonl\n" for p in prompts)
    script += 'curl -sS $URL/echo -H "Authorization: Bearer $OPENAI_API_KEY" | tee $EVALPIN_OUT/echo'
    runner = {
        "name": "command",
        "command": ["sh", "ask.sh"],
        "result": {"path": "s.jsonl", "format": "scores"},
    }
    return project.write({"ask.sh": script, "evalpin.yaml": workflow(model, runner, ["ask.sh"])})


def verdict(run):
    return run["metrics"], run["gate"]["decision"], run["gate"]["rules"]


def replay_from_the_store_alone(project, model, *options, env=None):
    model.stop()
    elsewhere = Project(project.path.with_name("elsewhere"))
    shutil.move(project.store, elsewhere.store)
    shutil.rmtree(project.path)
    return elsewhere, elsewhere.json("replay", "latest", *options, env=env, code=0).data


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.mark.slow
def test_a_run_replays_with_no_server_key_or_project_and_the_key_is_nowhere(project, model, tmp_path):
    shown = with_curl(project, model, "a", "b").json("run", env=WITH_KEY, code=0)
    elsewhere, replayed = replay_from_the_store_alone(project, model)
    assert replayed["replay"]["reproduced"]
    assert verdict(replayed) == verdict(shown.data)
    elsewhere.text("checkout", shown.data["run_id"], tmp_path / "checkout", code=0)
    elsewhere.text("export", "latest", "-o", tmp_path / "bundle", code=0)
    assert b"Bearer [REDACTED:OPENAI_API_KEY]" in (tmp_path / "bundle").read_bytes()
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert "Bearer [REDACTED:OPENAI_API_KEY]" in [file.read_text() for file in files if file.name == "echo"]
    assert not [file for file in files if KEY.encode() in file.read_bytes()]
    assert KEY not in shown.stdout + shown.stderr


def test_a_live_replay_reports_the_drift(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    store = evalpin.open_store(with_curl(project, model, "a").store)
    report = evalpin.replay(store, evalpin.run(store, project.path / "evalpin.yaml").run_id, live=True).replay
    assert [difference["case_id"] for difference in report.differences] == ["a"]
    assert [change["request"] for change in report.responses] == [f"POST {model.url}/v1/chat/completions"]


@pytest.mark.slow
def test_changed_code_runs_against_an_earlier_tape(project, model):
    first = with_curl(project, model, "a").json("run", env=WITH_KEY, code=0).data["run_id"]
    offline = with_curl(project, model, "a", "b").json("run", "--tape", first, "--offline", code=5).data
    assert '+ "content": "b"' in project.text("cat", offline["attempts"][0]["artifacts"]["misses"]).stdout
    assert len(model.requests) == 2
    project.text("run", "--tape", first, env=WITH_KEY, code=0)
    assert len(model.requests) == 3
    assert replay_from_the_store_alone(project, model)[1]["replay"]["reproduced"]


@pytest.mark.slow
@pytest.mark.sandbox
@pytest.mark.parametrize(("name", "scheme"), [("promptfoo", "http"), *((name, "https") for name in SUITES)])
def test_each_framework_replays(project, start_model, name, scheme):
    model, verdicts = start_model(scheme), [True, False] * 6
    random.Random(0).shuffle(verdicts)

    def say(prompt):
        if "[BEGIN SUBMISSION" in prompt:  # Inspect's stock grader, whose every prompt has a new random code
            return "GRADE: I" if ": false" in prompt else "GRADE: C"
        return json.dumps({"pass": verdicts.pop(), "rationale": uuid.uuid4().hex})

    model.say = say
    runner = {"name": name, "args": ARGUMENTS.get(name, [])}
    project.write({**SUITES[name], "evalpin.yaml": workflow(model, runner, SUITES[name])})
    options, env = ["--python", python_for(name)], {"PATH": path_for(name)}
    recorded = project.json("run", *options, env=env | WITH_KEY).data
    assert (recorded["status"], recorded["reproducibility"]) == ("succeeded", "recorded_external"), recorded
    assert {(metric["estimate"], metric["observed"]) for metric in recorded["metrics"]} == {(0.5, 12)}
    assert len(model.requests) == (24 if name == "inspect" else 12)
    assert not [notice for notice in recorded["notices"] if "allow-list" in notice]
    rows = evalpin.scores(evalpin.open_store(project.store), recorded["run_id"])
    costs = [row.cost_usd for row in rows if row.cost_usd is not None]
    assert costs == {"promptfoo": [20] * 12, "inspect": [40] * 12, "suite": []}[name]
    replayed = replay_from_the_store_alone(project, model, *options, env=env)[1]
    assert replayed["replay"]["reproduced"]
    assert verdict(replayed) == verdict(recorded)


@pytest.mark.slow
def test_the_demo_records_and_replays(tmp_path):
    env = {**os.environ, "PATH": f"{EVALPIN.parent}:{os.environ['PATH']}"}
    demo = subprocess.run(
        [ROOT / "examples/recorded/demo.sh", tmp_path], env=env, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stderr
    assert "REPRODUCED" in demo.stdout
