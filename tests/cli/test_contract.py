"""What outside programs rely on: the JSON documents and the exit codes."""

import json
import os
import re
import subprocess

import pytest

import evalpin
from support import EVALPIN, SCORES_WORKFLOW, scores

DIGEST = re.compile(r"blake3:[0-9a-f]{64}")


@pytest.mark.slow
def test_init_then_run_then_every_look_up(project, tmp_path):
    project.text("init", code=0)
    assert "exists already" in project.json("init", code=2).error
    resolved = project.json("lock", code=0).data
    assert set(resolved["parts"]) == {
        "runner",
        "framework_definition",
        "subject",
        "environment",
        "gate_policy",
    }
    assert all(
        map(DIGEST.fullmatch, [resolved["workflow"], resolved["execution"], *resolved["parts"].values()])
    )

    document = json.loads(project.json("run", "--locked", code=0).stdout)
    run = document["data"]
    assert (document["ok"], document["command"], run["workflow"]) == (True, "run", resolved["workflow"])
    assert (run["status"], run["attempts"][0]["status"], run["gate"]["decision"]) == (
        "succeeded",
        "succeeded",
        "pass",
    )
    assert {"id": "passed", "estimate": 1, "upper": 1, "observed": 4, "missing": 0}.items() <= run["metrics"][
        0
    ].items()
    assert run["gate"]["rules"][0]["reasons"] == ["observed_failures_within_limit"]

    assert project.json("show", run["run_id"][:8], code=0).data == run
    assert [found["run_id"] for found in project.json("runs", code=0).data["runs"]] == [run["run_id"]]
    assert project.json("events", "latest", code=0).data["events"][-1]["type"] == "workflow.completed"
    native = run["attempts"][0]["artifacts"]["native_result"]
    project.json("tag", "results", native, code=0)
    assert project.text("cat", "results", code=0).stdout == project.json("cat", native[:16]).data["text"]
    assert project.json("diff", "latest", resolved["workflow"], code=0).data == {"same": True, "changes": []}
    project.json("checkout", "latest", tmp_path / "out", code=0)
    assert (tmp_path / "out/workspace/route.sh").read_text() == (project.path / "route.sh").read_text()
    assert (tmp_path / "out/evidence/attempt-1/out/scores.csv").read_text().startswith("case_id,")
    assert "not an empty folder" in project.json("checkout", "latest", tmp_path / "out", code=2).error


@pytest.mark.parametrize(
    ("text", "policy", "code"),
    [
        (scores(5, 5), None, 1),
        (scores(5, 5), "{rules: [{id: r, metric: passed, max_failures: 5}]}", 0),
        (scores(5, 5), "{warn_on: [FAIL], rules: [{id: r, metric: passed, max_failures: 0}]}", 0),
        (scores(5, missing=5), None, 3),
        (scores(1) * 100, "{rules: [{id: r, metric: passed, min: 0.9}]}", 3),
        (scores(5), "{rules: [{id: r, metric: passed, min: 0.1, requires_manual_review: true}]}", 4),
        ("", None, 5),
    ],
    ids=["failed", "tolerated", "warned", "missing", "one case repeated", "review", "broken"],
)
def test_the_exit_code_says_what_the_gate_said(project, text, policy, code):
    more = f"gate_policy: {policy}" if policy else ""
    project.write({"evalpin.yaml": SCORES_WORKFLOW + more, "scores.jsonl": text})
    assert (project.json("run", code=code).data["gate"]["decision"] == "block") == bool(code)


@pytest.mark.slow
def test_looking_and_running_without_a_gate_ignore_the_scores(project):
    project.write({"evalpin.yaml": SCORES_WORKFLOW, "scores.jsonl": scores(0, 2)})
    assert project.json("run", "--no-gate", code=0).data["gate"] is None
    project.text("gate", "latest", code=1)
    shown = project.text("show", "latest", code=0).stdout
    assert "c1" in shown
    assert "BLOCK" in shown
    project.write({"scores.jsonl": ""})
    project.text("run", "--no-gate", code=5)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["run"], "invalid_config", "evalpin.yaml:2: framework_definiton: unknown key"),
        (["run", "--lockd"], "usage", "--locked"),
        (["rnu"], "usage", "did you mean 'run'?"),
        (["show", "latest", "--store", "absent"], "not_found", "no store at"),
        (["resolve", "--store", "."], "usage", "holds other files"),
    ],
)
def test_an_error_is_one_document_and_exit_2(project, arguments, code, message):
    project.write({"evalpin.yaml": "runner: pytest\nframework_definiton: [.]"})
    result = project.json(*arguments, code=2)
    document = json.loads(result.stdout)
    assert (document["ok"], document["command"], document["error"]["code"]) == (False, arguments[0], code)
    assert message in document["error"]["message"]
    assert message in result.stderr


def test_under_ci_a_missing_sandbox_is_unsupported_and_elsewhere_a_warning(project, tmp_path):
    project.write(
        {"evalpin.yaml": SCORES_WORKFLOW, "scores.jsonl": scores(1), "bin/bwrap": "#!/bin/sh\nexit 1"}
    )
    (project.path / "bin/bwrap").chmod(0o755)
    env = {"PATH": f"{project.path}/bin:/usr/bin:/bin"}
    refused = project.json("run", env={**env, "CI": "true"}, code=2).data
    assert (refused["status"], refused["gate"]["decision"]) == ("unsupported", "block")
    allowed = project.json("run", env=env, code=0)
    assert "Not enforced" in allowed.stderr
    assert (allowed.data["workflow"], allowed.data["reproducibility"]) == (refused["workflow"], "live")


def test_what_the_runner_prints_goes_to_the_log_and_never_into_the_document(project):
    project.write(
        {
            "evalpin.yaml": "runner: {name: command, command: [echo, '{noise']}\nframework_definition: [a]",
            "a": "",
        }
    )
    result = project.json("run", "--verbose", code=0)
    assert result.data["status"] == "succeeded"
    log = [json.loads(line) for line in result.stderr.splitlines() if line.startswith("{")]
    assert [entry["line"] for entry in log if entry["event"] == "runner.output"] == ["{noise"]
    assert log[-1]["event"] == "workflow.completed"


def test_the_store_lies_beside_the_workflow_file_and_ignores_itself(project, tmp_path):
    project.write({"sub/w.yaml": SCORES_WORKFLOW, "sub/scores.jsonl": scores(1)})
    project.json("resolve", "sub/w.yaml", code=0)
    assert (project.path / "sub/.evalpin/.gitignore").read_text() == "*\n"
    project.json("resolve", "sub/w.yaml", env={"EVALPIN_STORE": str(tmp_path / "other")}, code=0)
    (tmp_path / "other/format").write_text("evalpin store 2\n")
    assert (
        "upgrade Evalpin"
        in project.json("resolve", "sub/w.yaml", "--store", tmp_path / "other", code=2).error
    )


def test_the_switch_for_pydantics_plugins_does_not_reach_a_runner(project):
    workflow = SCORES_WORKFLOW.replace("'cp ", """'test -z "$PYDANTIC_DISABLE_PLUGINS" && cp """)
    assert workflow != SCORES_WORKFLOW
    project.write({"evalpin.yaml": workflow, "scores.jsonl": scores(1)})
    project.json("run", code=0)


def test_a_small_run_loads_nothing_heavy(project):
    policy = "gate_policy: {rules: [{id: r, metric: passed, min: 0.5}]}"
    project.write({"evalpin.yaml": SCORES_WORKFLOW + policy, "scores.jsonl": scores(20)})
    log = project.text("run", env={"PYTHONPROFILEIMPORTTIME": "1"}, code=0).stderr
    loaded = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "pydantic" in loaded
    assert not loaded & {
        "numpy",
        "scipy",
        "duckdb",
        "rich",
        "structlog",
        "aiohttp",
        "jinja2",
        "jsonschema",
        "asyncio",
        "email",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", ""], "cannot be empty"),
        (["run", "checks"], "checks holds no evalpin.yaml"),
        (["run", "chekcs/w", "--store", "absent"], "chekcs/w is no file"),
        (["query", "SELECT 1", "-o", "absent/answer.csv"], "cannot write absent/answer.csv"),
        (["init", "route.sh/below"], "cannot write route.sh/below"),
    ],
)
def test_a_wrong_path_is_bad_usage_and_is_named(project, arguments, message):
    evalpin.init(project.path)
    evalpin.open_store(project.store)
    assert message in project.json(*arguments, code=2).error


@pytest.mark.parametrize(("arguments", "code"), [(["run", "-v"], 3), (["run", "--lockd", "--json"], 2)])
def test_a_reader_that_has_left_does_not_change_the_exit_code(project, arguments, code):
    project.write({"evalpin.yaml": SCORES_WORKFLOW, "scores.jsonl": scores(1, missing=1)})
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        assert project.start(*arguments, stdout=pipe, stderr=pipe).wait() == code


def test_a_deleted_current_folder_is_named(project):
    command = ["sh", "-c", 'rmdir "$PWD" && exec "$0" runs', EVALPIN]
    done = subprocess.run(command, cwd=project.path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "the current folder has been deleted" in done.stderr


def test_a_run_in_another_folder_says_where_its_store_is(project):
    project.write({"sub/evalpin.yaml": SCORES_WORKFLOW, "sub/scores.jsonl": scores(1)})
    assert "--store sub/.evalpin" in project.text("run", "sub", code=0).stderr
