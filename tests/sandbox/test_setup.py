"""`environment.setup`: commands that run in the sandbox before the runner."""

import json
import os

import pytest

from gateway_support import Model
from sandbox_support import KEY, ROW, SCORES, attempt, printed, python, text, write


def setup(*scripts, **more):
    return {"setup": [["sh", "-c", script] for script in scripts], **more}


def test_setup_writes_the_workspace_and_the_runner_gets_the_mode_it_asked_for(tmp_path, isolation):
    write(tmp_path, {"project/data/a": "mounted"})
    environment = setup("echo one >built; echo first", "cat data/a >>built", mounts=["data"])
    command = "cat built; touch built 2>/dev/null && echo ' writable'; true"
    job = {"project": tmp_path / "project"}
    outcome = attempt(tmp_path, command, environment=environment, job=job, isolation=isolation)
    assert printed(outcome).split() == ["one", "mounted", *(["writable"] if isolation != "required" else [])]
    assert text(outcome, "setup-1.stdout") == "first\n"


def test_a_failed_setup_breaks_the_attempt_and_shows_its_last_lines_without_secrets(tmp_path, isolation):
    environment = setup('seq 100; echo "no compiler $TOKEN" >&2; exit 3', "true", secrets=[{"name": "TOKEN"}])
    outcome = attempt(tmp_path, "true", environment=environment, secrets={"TOKEN": KEY}, isolation=isolation)
    assert (outcome.status, outcome.results) == ("runner_error", None)
    assert "exited with code 3" in outcome.message
    assert outcome.message.endswith("99\n  100\n  no compiler [REDACTED:TOKEN]")
    assert text(outcome, "setup-1.stderr") == "no compiler [REDACTED:TOKEN]\n"
    assert {"setup-2.stdout", "stdout"}.isdisjoint(file.name for file in outcome.files)


def test_setup_is_held_to_the_limits(tmp_path, isolation):
    environment = setup("sleep 60", limits={"timeout_s": 0.2})
    outcome = attempt(tmp_path, "true", environment=environment, isolation=isolation)
    assert (outcome.status, "during the setup command" in outcome.message) == ("timed_out", True)


def test_setup_cannot_leave_the_result(tmp_path, isolation):
    environment = setup(f"echo '{ROW}' >$EVALPIN_OUT/scores.jsonl")
    outcome = attempt(
        tmp_path, "true", environment=environment, runner={"result": SCORES}, isolation=isolation
    )
    assert outcome.status == "missing_evidence"


def test_setup_may_build_the_runners_program(tmp_path, isolation):
    environment = setup("mkdir bin; echo 'echo ran' >bin/made; chmod +x bin/made", env={"PATH": "bin"})
    assert printed(attempt(tmp_path, ["made"], environment=environment, isolation=isolation)) == "ran"


@pytest.mark.sandbox
def test_a_link_that_setup_leaves_is_not_followed_by_the_host(tmp_path):
    write(tmp_path, {"project/data/a": "", "outside/b": ""})
    environment = setup(f"mv data moved; ln -s {tmp_path}/outside data", mounts=["data/a"])
    outcome = attempt(tmp_path, "true", environment=environment, job={"project": tmp_path / "project"})
    assert (outcome.status, os.listdir(tmp_path / "outside")) == ("invalid_input", ["b"])


def test_setup_calls_through_the_gateway_and_replays_from_the_tape(tmp_path, isolation):
    provider = Model()
    fetch = f"import urllib.request as r; print(r.urlopen('http://{provider.address}/random').read().hex())"
    environment = {"setup": [["sh", "-c", 'python -c "$0" >fetched', fetch]]}
    try:
        options = {"environment": environment, "isolation": isolation}
        recorded = provider.record(tmp_path, "cat fetched", **options)
        assert (
            printed(provider.replay(tmp_path, "cat fetched", recorded, **options)) == printed(recorded) != ""
        )
    finally:
        provider.stop()


@pytest.mark.sandbox
def test_libraries_find_the_media_types_and_count_the_processors(tmp_path):
    paths = [path for path in ("/etc/mime.types", "/sys/devices/system/cpu/online") if os.path.exists(path)]
    script = f"import os; print([path for path in {paths} if open(path).read()], os.cpu_count())"
    assert printed(attempt(tmp_path, python(script))) == f"{paths} {os.cpu_count()}"


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("cp answer expected", "runner_error"),
        ("rm expected", "runner_error"),
        ("rm expected; mkfifo expected", "runner_error"),
        ("cp expected copy; mv copy expected; echo built >answer", "succeeded"),
    ],
)
def test_setup_may_change_the_subject_but_not_the_definition(tmp_path, script, status):
    parts = {"files": {"expected": "right"}, "subject": {"answer": "wrong"}}
    outcome = attempt(tmp_path, "true", environment=setup(script), **parts)
    assert outcome.status == status
    assert ("changed the pinned definition: expected" in (outcome.message or "")) == (status != "succeeded")


@pytest.mark.slow
@pytest.mark.parametrize(("target", "code"), [("built.py", 1), ("other.py", 0)])
def test_an_earlier_build_is_built_again_or_named(project, target, code):
    build = f"[ ! source.py -nt {target} ] || cp source.py {target}"  # as make decides
    runner = {"name": "command", "command": ["grep", "-q", "sound", "built.py"]}
    workflow = json.dumps({"version": 2, "runner": runner, "environment": setup(build)})
    project.write({"evalpin.yaml": workflow, ".gitignore": "built.py", "built.py": "sound", "source.py": ""})
    notices = project.json("run", code=code).data["notices"]
    assert any("did not write built.py" in notice for notice in notices) == (code == 0)
