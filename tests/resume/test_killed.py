"""Runs that are really killed: what they keep, and what it costs to finish them."""

import json
import re
import signal

import pytest

import evalpin
from frameworks_support import REAL, path_for, python_for
from resume_support import ASK, PATIENCE_S, QUESTIONS, run, tally, wait_until, write


def stop_at(meter, calls, process, how):
    assert meter.stalled.wait(PATIENCE_S), process.communicate()
    assert meter.paid.total() == calls
    process.send_signal(how)
    printed = process.communicate()[0]
    meter.stall_after = None
    meter.stalled.clear()
    return printed


def kept(project, name):
    return b"".join(file.read_bytes() for file in project.store.glob(f"unfinished/*/*/{name}"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("suite", signal.SIGKILL),
        pytest.param("pytest", signal.SIGHUP, marks=pytest.mark.slow),
        pytest.param("command", signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param("promptfoo", signal.SIGKILL, marks=REAL),
        pytest.param("inspect", signal.SIGKILL, marks=REAL),
    ],
)
def test_no_call_is_paid_twice_through_a_kill_and_an_outage(project, meter, monkeypatch, name, how):
    monkeypatch.setenv("PATH", path_for(name))
    python = str(python_for(name))
    meter.stall_after = 8
    stop_at(meter, 8, write(project, meter, name).start("run", "--python", python), how)

    store = evalpin.open_store(project.store)
    killed = evalpin.show(store, "latest")
    assert (killed.status, killed.log.attempts[0].provenance.live_calls) == ("cancelled", 8)

    meter.down = {QUESTIONS[-1]}
    during = run(project, python=python, resume=True)
    assert meter.paid.total() == 9
    assert during.log.run.source("resumed") == killed.run_id
    assert during.log.attempts[0].provenance.failed_in_transit == 1

    meter.down = set()
    after = run(project, python=python, resume=True)
    assert meter.paid == dict.fromkeys(QUESTIONS, 1)
    assert tally(after) == (10, 1, 0)
    usage = json.loads(store.read(after.log.artifact("usage", 1).object))
    assert (usage["requests"], usage["output_tokens"]) == (10, 50)

    meter.down = set(QUESTIONS)
    assert evalpin.replay(store, after, python=python).replay.reproduced
    assert evalpin.verify(store).sound
    assert not list(store.unfinished.iterdir())


FLAKY = ASK.replace("def ask(", "def _ask(") + (
    "def ask(question):\n"
    "    said = _ask(question)\n"
    "    return 'unlucky' if question == 'question 2' and not os.listdir(os.environ['LUCK']) else said\n"
)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["suite", "pytest", "command"])
def test_killing_a_run_gives_a_flaky_case_no_second_chance(project, meter, tmp_path, name):
    (luck := tmp_path / "luck").mkdir()
    variables = {"OPENAI_BASE_URL": f"http://{meter.address}/v1", "LUCK": str(luck)}
    write(project, meter, name, FLAKY, {"mounts": [str(luck)], "env": variables})
    meter.stall_after = 8
    process = project.start("run")
    mark_of_a_finished_case = {"suite": b"said", "pytest": b'["finished"', "command": b"case_id"}[name]
    wait_until(lambda: kept(project, "cases").count(mark_of_a_finished_case) == 8)
    stop_at(meter, 8, process, signal.SIGKILL)
    (luck / "good").touch()
    assert tally(run(project, resume=True)) == (10, 2, 0)
    assert tally(run(project, resume=True)) == (10, 2, 0)


@pytest.mark.slow
def test_an_interrupted_run_says_how_to_resume(project, meter):
    meter.stall_after = 3
    printed = stop_at(meter, 3, write(project, meter, "command").start("run"), signal.SIGINT)
    [arguments] = re.findall(r"evalpin (run --resume \w+)", "\n".join(printed.splitlines()[-2:]))
    assert tally(project.json(*arguments.split(), code=1).data) == (10, 1, 0)
    assert meter.paid.total() == 10


@pytest.mark.slow
def test_a_kill_leaves_no_secret_behind(project, meter, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    secret = "sk-only-in-memory-0123456789"
    leaky = ASK.replace("def ask(", "def _ask(") + "ask = lambda q: _ask(q) + os.environ['TOKEN']\n"
    write(project, meter, "suite", leaky, {"network": "on", "secrets": ["TOKEN"]})
    meter.stall_after = 3
    process = project.start("run", env={"TOKEN": secret, "TMPDIR": str(temporary)})
    wait_until(lambda: kept(project, "cases").count(b"[REDACTED:TOKEN]") == 3)
    stop_at(meter, 3, process, signal.SIGKILL)
    wait_until(lambda: not list(temporary.iterdir()))
    assert not [
        file for file in tmp_path.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()
    ]


@pytest.mark.slow
def test_another_writer_leaves_a_killed_run_open_until_it_is_adopted(project, meter):
    store = evalpin.open_store(write(project, meter, "command").store)
    meter.stall_after = 2
    stop_at(meter, 2, project.start("run"), signal.SIGKILL)
    store.ledger.close_abandoned()
    [tape] = project.store.glob("unfinished/*/*/tape")
    tape.write_bytes(tape.read_bytes() + b'{"number":3,"request":{"key":"ab')
    assert "tape" in project.json("show", "latest").data["attempts"][0]["artifacts"]
    assert tally(run(project, resume=True)) == (10, 1, 0)
    assert meter.paid.total() == 10


@pytest.mark.slow
def test_the_calls_of_an_older_subject_are_no_part_of_the_usage(project, meter):
    run(write(project, meter, "suite"))
    write(project, meter, "suite", ASK.replace('"model": "m"', '"model": "n"'))
    meter.stall_after = 13
    process = project.start("run", "--resume")
    wait_until(lambda: kept(project, "cases").count(b"said") == 3)
    stop_at(meter, 13, process, signal.SIGKILL)
    counts = run(project, resume=True).log.attempts[0].provenance
    assert (counts.reused_executions, counts.usage.requests, meter.paid.total()) == (3, 10, 20)
