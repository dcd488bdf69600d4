"""A server that says nothing does not keep a command from ending. It stays silent until the test is over."""

import signal
import subprocess
import sys
import threading

import pytest

from evalpin import waits
from evalpin.cli.wait_line import WaitLine
from support import scores
from sync_faults import Wire
from sync_servers import s3_environment, wait_for
from sync_support import COMPARING, WORKFLOW

PATIENCE_SECONDS = 60
"""Far more than an interrupt needs on a busy machine, and half of what a request may stall."""


def interrupt(command, number, code=5):
    try:
        command.send_signal(number)
        _, stderr = command.communicate(timeout=PATIENCE_SECONDS)
    finally:
        command.kill()
    assert command.returncode == code and "Traceback" not in stderr, stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "number"), [("push", signal.SIGINT), ("pull", signal.SIGTERM), ("run", signal.SIGTERM)]
)
def test_a_command_says_that_it_waits_for_the_server_and_ends_on_a_signal(machine, name, number):
    ci = machine("s3://bucket/prefix")
    ci.write({"evalpin.yaml": WORKFLOW + COMPARING, "scores.jsonl": scores(3), "data/a": "a"}).open()
    with Wire() as server:
        command = ci.start(name, env=s3_environment(server.port))
        assert f"waiting for the S3 server http://127.0.0.1:{server.port}\n" in command.stderr
        interrupt(command, number)


@pytest.mark.slow
def test_the_server_of_pages_ends_on_a_signal(machine):
    reader = machine("s3://bucket/prefix")
    reader.open()
    with Wire() as server:
        command = reader.start("serve", "--port", "0", env=s3_environment(server.port))
        assert server.unanswered.wait(PATIENCE_SECONDS)
        interrupt(command, signal.SIGTERM, code=0)


@pytest.mark.slow
def test_parallel_requests_end_on_a_signal(alice, s3):
    alice.imported()
    released, held = threading.Event(), []

    def hold(method, path):
        if "/hints/" in path:
            held.append(path)
            released.wait()

    s3.intercept = hold
    command = alice.start("push", s3.url)
    wait_for(lambda: len(held) > 1)
    interrupt(command, signal.SIGINT)
    released.set()


@pytest.mark.slow
def test_the_first_signal_is_enough_while_a_run_waits_for_its_judges_validations(machine):
    ci = machine("s3://bucket/prefix")
    row = '{"case_id": "c", "criterion": "good", "passed": true, "judge": "j"}\n'
    ci.write({"evalpin.yaml": WORKFLOW, "scores.jsonl": row, "data/a": "a"})
    with Wire() as server:
        command = ci.start("run", env=s3_environment(server.port))
        assert server.unanswered.wait(PATIENCE_SECONDS)
        interrupt(command, signal.SIGINT)
    ci.remote = None
    assert ci.api.show("latest").status == "cancelled" and ci.api.verify().sound


def test_after_an_interrupt_a_silent_peer_is_waited_for_once_and_others_still_serve(monkeypatch):
    monkeypatch.setattr(waits, "GRACE_SECONDS", 0)
    never, asked = threading.Event(), []
    with waits.scope() as scope:
        scope.interrupted = True
        for work in (never.wait, lambda: asked.append("again")):
            with pytest.raises(KeyboardInterrupt):
                waits.call("silent", work)
        monkeypatch.setattr(waits, "GRACE_SECONDS", 1000)
        assert waits.call("quick", lambda: 7) == 7 and not asked
    assert waits.call("silent", lambda: 8) == 8
    never.set()


def test_clean_up_after_an_interrupt_does_not_wait(monkeypatch):
    monkeypatch.setattr(waits, "GRACE_SECONDS", 0)
    never = threading.Event()
    with pytest.raises(waits.Abandoned):
        try:
            raise KeyboardInterrupt
        finally:
            waits.in_parallel(lambda _: waits.call("silent", never.wait), range(3))
    never.set()


def test_work_that_is_given_up_stops_retrying():
    began, ended = threading.Event(), threading.Event()

    def retry():
        try:
            began.set()
            waits.pause(1000, "it is busy")
        finally:
            ended.set()

    def work(number):
        if number:
            waits.call("busy", retry)
        began.wait()
        raise ValueError

    with pytest.raises(ValueError):
        waits.in_parallel(work, range(2))
    assert ended.wait(PATIENCE_SECONDS)


def test_a_terminal_gets_one_line_that_is_cleared_and_a_log_each_reason_once(capsys, monkeypatch):
    steps = ["the server", "the server", "the server: it answered 503", ""]
    list(map(WaitLine(), steps))
    assert capsys.readouterr().err == "waiting for the server\nwaiting for the server: it answered 503\n"
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    list(map(WaitLine(), steps[2:]))
    assert capsys.readouterr().err == "\r\x1b[Kwaiting for the server: it answered 503\r\x1b[K"


def test_the_interpreter_does_not_wait_for_the_requests_of_a_background_thread():
    script = """
import threading
from evalpin import waits
waiting = threading.Barrier(3)
def request(_):
    waits.call("silent", lambda: (waiting.wait(), threading.Event().wait()))
threading.Thread(target=waits.in_parallel, args=[request, range(2)], daemon=True).start()
waiting.wait()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=PATIENCE_SECONDS)
