"""One run from start to end: its events, its retries, its secrets, and what it takes from earlier ones."""

import json
import signal
import venv
from itertools import groupby

import pytest

import evalpin
from evalpin.ledger.keys import key_file
from support import SCORES_WORKFLOW, scores

SECRET = "sk-0123456789abcdef"


def script(project, text, more=""):
    runner = "runner: {name: command, command: [sh, check.sh], result: {path: s.jsonl, format: scores}}\n"
    project.write({"evalpin.yaml": f"{runner}framework_definition: [check.sh, good.jsonl]\n{more}"})
    project.write({"check.sh": text, "good.jsonl": scores(2)})


def steps(run):
    return [kind for kind, _ in groupby(event.type for event in run.log.events)]


def test_a_run_is_a_chain_of_events_in_the_stated_order(run_scores, store):
    run = run_scores(3)
    assert steps(run) == [
        "workflow.validated",
        "framework.attempted",
        "artifact.committed",
        "framework.result.accepted",
        "gate.decided",
        "workflow.completed",
    ]
    events = run.log.events
    assert [event.previous for event in events] == [None, *(event.event_id for event in events[:-1])]
    assert events[-2].payload["decision"] == "pass"
    assert b"".join(evalpin.cat(store, run.log.native_results[0].object)).decode() == scores(3)


def test_a_broken_attempt_is_not_accepted_keeps_its_logs_and_is_blocked(project, store):
    lenient = "gate_policy: {block_on: [FAIL], rules: [{id: r, metric: passed, max_failures: 9}]}"
    script(project, 'cp good.jsonl "$EVALPIN_OUT/s.jsonl"; echo dying >&2; exit 3', lenient)
    run = evalpin.run(store)
    assert (run.status, run.gate.decision, run.gate.cause, run.allowed) == (
        "runner_error",
        "block",
        "broken",
        False,
    )
    assert "framework.result.accepted" not in steps(run)
    assert store.read(run.log.artifact("stderr", 1).object) == b"dying\n"


@pytest.mark.parametrize(
    ("text", "statuses"),
    [
        ("exit 3", ["runner_error"] * 3),
        ("true", ["missing_evidence"]),
        ("echo $BAD >$EVALPIN_OUT/s.jsonl", ["succeeded"]),
    ],
)
def test_only_a_crash_or_a_timeout_is_tried_again(project, store, text, statuses):
    script(project, text, f"retries: 2\nenvironment: {{env: {{BAD: '{scores(0, 1).strip()}'}}}}")
    run = evalpin.run(store)
    assert [(a.try_, a.status) for a in run.log.attempts] == list(enumerate(statuses, 1))
    assert not run.allowed


def test_the_last_try_decides(project, store, tmp_path):
    (tmp_path / "signals").mkdir()
    more = f"retries: 1\nenvironment: {{mounts: [{tmp_path}/signals]}}"
    script(project, f'test -e {tmp_path}/signals/mended && cp good.jsonl "$EVALPIN_OUT/s.jsonl"', more)

    class Mender(evalpin.Observer):
        def event(self, event):
            if event.payload.get("status") == "runner_error":
                (tmp_path / "signals/mended").touch()

    run = evalpin.run(store, observer=Mender())
    assert [attempt.status for attempt in run.log.attempts] == ["runner_error", "succeeded"]
    assert run.allowed
    assert [acceptance.attempt for acceptance in run.log.acceptances] == [2]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_is_cancelled_with_its_logs(project, store, stop):
    script(project, "echo started; sleep 200")
    process = project.start("run", "--json", "--verbose")
    assert any(json.loads(line).get("line") == "started" for line in process.stderr)
    process.send_signal(stop)
    run = json.loads(process.communicate()[0])["data"]
    assert (process.returncode, run["status"], run["gate"]["decision"]) == (5, "cancelled", "block")
    assert store.read(run["attempts"][0]["artifacts"]["stdout"]).startswith(b"started\n")


def test_a_run_by_digest_needs_no_project(run_scores, project, store):
    digest = run_scores(2).workflow
    for name in ("evalpin.yaml", "scores.jsonl"):
        (project.path / name).unlink()
    again = evalpin.run(store, digest[7:19])
    assert (again.workflow, again.allowed) == (digest, True)


def test_without_a_gate_there_are_metrics_and_no_decision(run_scores):
    run = run_scores(1, 1, gate=False)
    assert (run.to_json()["gate"], run.allowed, run.metrics[0].estimate) == (None, False, 0.5)
    assert "gate.decided" not in steps(run)


def test_a_file_that_is_not_pinned_is_unseen_and_named(project, store):
    script(project, "cat prompts/a.txt && python -c 'import helper'")
    project.write({"prompts/a.txt": "", "helper.py": ""})
    assert "prompts/a.txt is in the project but is not pinned" in " ".join(
        evalpin.run(store).log.completion.notices
    )
    script(project, "python -c 'import helper'")
    run = evalpin.run(store)
    assert not run.allowed
    assert "helper.py is in the project but is not pinned" in " ".join(run.log.completion.notices)


def test_ci_context_is_recorded(run_scores, monkeypatch):
    for name, value in {"SHA": "c0ffee", "HEAD_REF": "fix", "RUN_ID": "7", "ACTOR": "bot"}.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    assert run_scores(1).to_json()["context"] == {
        "commit": "c0ffee",
        "branch": "fix",
        "job": "7",
        "actor": "bot",
    }


@pytest.mark.parametrize("place", ["file", "variable"])
def test_an_input_that_holds_a_secret_never_enters_the_store(project, store, monkeypatch, place):
    monkeypatch.setenv("API_KEY", SECRET)
    env = f", env: {{COPY: {SECRET}}}" if place == "variable" else ""
    script(project, f"# {SECRET * (place == 'file')}", f"environment: {{secrets: [API_KEY_REF]{env}}}")
    with pytest.raises(evalpin.ConfigError, match="holds the value of the secret API_KEY") as error:
        evalpin.run(store)
    assert SECRET not in str(error.value)
    assert not any(
        SECRET.encode() in file.read_bytes() for file in project.store.rglob("*") if file.is_file()
    )


def test_a_secret_is_needed_to_run_but_not_to_pin(project, store, monkeypatch):
    script(project, f"# {SECRET}", "environment: {secrets: [API_KEY]}")
    digest = evalpin.lock(store).digest
    for value, cause in [(None, "is not set"), ("short", "shorter than 8"), (SECRET, "holds the value")]:
        if value:
            monkeypatch.setenv("API_KEY", value)
        with pytest.raises(evalpin.ConfigError, match=cause):
            evalpin.run(store, digest)
    assert evalpin.runs(store) == []


def test_reuse_happens_only_when_asked_and_only_for_the_same_execution(run_scores):
    stricter = "gate_policy: {rules: [{id: r, metric: passed, min: 0.99}]}"
    run_scores(20)
    second = run_scores(20)
    assert second.log.run.kind == "execute"
    reused = run_scores(20, more=stricter, reuse=True)
    assert (reused.log.run.kind, reused.log.run.source("evidence")) == ("reuse", second.run_id)
    assert "framework.attempted" not in steps(reused)
    assert f"reused the evidence of run {second.run_id[:12]}" in reused.log.completion.notices[0]
    assert reused.gate.cause == "undecided"
    assert run_scores(21, reuse=True).log.run.kind == "execute"
    assert run_scores(20, more="environment: {env: {A: b}}", reuse=True).log.run.kind == "execute"


def test_reuse_takes_neither_a_broken_run_nor_another_toolchain(project, store, run_scores, tmp_path):
    script(project, "exit 1")
    evalpin.run(store)
    assert evalpin.run(store, reuse=True).log.run.kind == "execute"
    run_scores(2)
    venv.create(tmp_path / "bare", symlinks=True)
    assert run_scores(2, reuse=True, python=str(tmp_path / "bare/bin/python")).log.run.kind == "execute"


@pytest.mark.slow
@pytest.mark.parametrize("act", ["gate", "replay", "reuse"])
def test_evidence_edited_on_disk_is_damage_and_never_a_pass(project, store, act):
    script(project, 'cp good.jsonl "$EVALPIN_OUT/s.jsonl"; echo "the answer"s')
    evalpin.run(store)
    [pack] = [
        f for f in (project.store / "cas").rglob("*") if f.is_file() and b"the answers" in f.read_bytes()
    ]
    pack.chmod(0o644)
    pack.write_bytes(pack.read_bytes().replace(b"the answers", b"the ANSWERS"))
    result = project.json(*(["run", "--reuse"] if act == "reuse" else [act, "latest"]), code=5)
    assert json.loads(result.stdout)["error"]["code"] == "store_damaged"


@pytest.mark.parametrize("nth", [1, 2, 7, 11, 12, 13])
def test_ctrl_c_at_any_event_neither_hangs_nor_repeats_one(project, store, nth):
    script(project, 'cp good.jsonl "$EVALPIN_OUT/s.jsonl"', "matrix: {env: {A: [1, 2]}}")

    class Interrupter(evalpin.Observer):
        seen = 0

        def event(self, event):
            self.seen += event.type != "workflow.validated"
            if self.seen == nth:
                signal.raise_signal(signal.SIGINT)

    runs = evalpin.run_matrix(store, observer=Interrupter())
    assert [steps(run)[-2:] for run in runs] == [["gate.decided", "workflow.completed"]] * 2
    assert all(attempt.status for run in runs for attempt in run.log.attempts)
    assert nth > 11 or (runs[1].status, runs[1].log.attempts) == ("cancelled", [])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_secret_s_value_in_place_of_its_name_is_not_repeated(run_scores):
    with pytest.raises(evalpin.UsageError, match="not its value") as error:
        run_scores(1, secrets=[SECRET])
    assert SECRET not in str(error.value)


@pytest.mark.parametrize("more", ["environment: {env: {KEY: a}}", "matrix: {env: {KEY: [a]}}"])
def test_a_variable_cannot_also_be_a_secret(run_scores, more):
    with pytest.raises(evalpin.ConfigError, match=r"env\.KEY: is also listed as a secret"):
        run_scores(1, more=more, secrets=["KEY"])


def test_the_commit_is_found_through_a_link_to_the_project(project, store, tmp_path):
    project.write({"sub/evalpin.yaml": SCORES_WORKFLOW, "sub/scores.jsonl": scores(1)})
    project.git("init", "-b", "trunk")
    project.git("commit", "--allow-empty", "-m", "first")
    (tmp_path / "link").symlink_to(project.path / "sub")
    assert evalpin.run(store, tmp_path / "link").log.run.context.branch == "trunk"


@pytest.mark.slow
def test_the_next_attempt_removes_the_folder_of_a_killed_one_and_spares_a_live_one(project, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    env = {"TMPDIR": str(temporary)}
    script(project, "echo started; sleep 200")
    with project.start("run", "--verbose", env=env) as process:
        try:
            assert any(json.loads(line).get("line") == "started" for line in process.stderr)
            [folder] = temporary.glob("evalpin-attempt-*")
            script(project, 'cp good.jsonl "$EVALPIN_OUT/s.jsonl"')
            project.text("run", env=env, code=0)
            assert (folder / "workspace/check.sh").exists()
        finally:
            process.kill()
    project.text("run", env=env, code=0)
    assert not list(temporary.glob("evalpin-attempt-*"))


@pytest.mark.sandbox
def test_a_mount_does_not_show_the_signing_key(project, store):
    key_file().parents[1].joinpath("seen").write_text("")
    check = f"cd {key_file().parents[1]} && test -e seen && test ! -e {key_file()}"
    script(
        project,
        f'({check}) && cp good.jsonl "$EVALPIN_OUT/s.jsonl"',
        f"environment: {{mounts: ['{key_file().parents[1]}']}}",
    )
    assert evalpin.run(store).allowed
    assert key_file().exists()
