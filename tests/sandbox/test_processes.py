"""Limits, statuses, and the end of every process."""

import resource
import signal
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import psutil
import pytest

from evalpin.sandbox import logs
from evalpin.sandbox import supervisor as supervisor
from sandbox_support import KEY, ROW, SCORES, artifact, attempt, printed, python, running, text, wait_for

WRITE_ROW = f"echo '{ROW}' > $EVALPIN_OUT/scores.jsonl; "


@pytest.fixture
def marker():
    name = uuid.uuid4().hex
    yield name
    assert running(name) == []


def stubborn(marker, then):
    """Starts a child that leaves its group, ignores SIGTERM and holds the output open."""
    return python(f"""
        import os, signal, subprocess, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen(["sh", "-c", "sleep 300; :", "{marker}"], start_new_session=True)
        print("started")
        {then}
    """)


@pytest.mark.slow
def test_a_timeout_ends_a_stubborn_child_and_keeps_the_logs(tmp_path, isolation, marker):
    for timeout_s in (1, 5, 30):  # a loaded machine may not start the child within the first limit
        limits = {"limits": {"timeout_s": timeout_s}}
        outcome = attempt(
            tmp_path, stubborn(marker, "time.sleep(300)"), environment=limits, isolation=isolation
        )
        if text(outcome):
            break
    assert text(outcome) == "started\n"
    assert (outcome.status, outcome.exit_code, outcome.results) == ("timed_out", None, None)


def test_a_child_does_not_outlive_a_runner_that_succeeds(tmp_path, isolation, marker):
    assert printed(attempt(tmp_path, stubborn(marker, ""), isolation=isolation)) == "started"


def test_cancelling_lets_the_runner_save_its_work(tmp_path, isolation, monkeypatch):
    monkeypatch.setattr("evalpin.sandbox.watch.GRACE_S", 60)
    cancel = threading.Event()
    command = "trap 'echo saved > $EVALPIN_OUT/a; exit 0' TERM; echo ready; while :; do sleep 1; done"
    outcome = attempt(tmp_path, command, isolation=isolation, cancel=cancel, on_line=lambda _: cancel.set())
    assert (outcome.status, text(outcome, "out/a")) == ("cancelled", "saved\n")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_child_outlives_evalpin_and_no_argument_holds_a_secret(tmp_path, isolation, marker, number):
    options = {"environment": {"secrets": [{"name": "K"}]}, "secrets": {"K": KEY}, "isolation": isolation}
    script = f"""
        import signal
        from sandbox_support import attempt
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(attempt({str(tmp_path)!r}, {stubborn(marker, "time.sleep(300)")!r}, **{options!r}).status)
    """
    argv = [sys.executable, *python(script)[1:]]
    helpers = Path(__file__).parents[1] / "helpers"
    with subprocess.Popen(argv, cwd=helpers, stdout=subprocess.PIPE, text=True) as evalpin:
        wait_for(lambda: running(marker))
        children = psutil.Process(evalpin.pid).children(recursive=True)
        arguments = str([child.as_dict(["cmdline"]) for child in children])
        evalpin.send_signal(number)
        assert evalpin.stdout.read() == ("cancelled\n" if number == signal.SIGINT else "")
    assert KEY not in arguments
    wait_for(lambda: not running(marker))


def test_where_orphans_cannot_be_adopted_they_are_found_by_their_variable(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", "print(flush=True); input()"],
        env={"EVALPIN_OUT": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as orphan:
        orphan.stdout.readline()
        supervisor._kill_marked(str(tmp_path))
        assert orphan.wait() == -signal.SIGKILL


def test_memory_is_added_up_over_all_processes(tmp_path, isolation):
    holder = "python -c 'import time; held = b\"x\" * 40_000_000; time.sleep(300)'"
    limits = {"limits": {"memory_mb": 70, "timeout_s": 120}}
    outcome = attempt(tmp_path, f"{holder} & {holder}", environment=limits, isolation=isolation)
    assert (outcome.status, "memory_mb" in outcome.message) == ("resource_exhausted", True)


@pytest.mark.parametrize(("extra", "status"), [(0, "succeeded"), (1, "resource_exhausted")])
def test_one_byte_over_the_size_limit_gives_no_verdict(tmp_path, isolation, extra, status):
    command = f"{WRITE_ROW} head -c {2**20 - len(ROW) - 1 + extra} /dev/zero > $EVALPIN_OUT/other"
    options = {"environment": {"limits": {"max_result_mb": 1}}, "runner": {"result": SCORES}}
    outcome = attempt(tmp_path, command, isolation=isolation, **options)
    assert (outcome.status, outcome.results is None) == (status, bool(extra))


def test_a_runner_is_stopped_when_its_output_passes_the_limit(tmp_path):
    limits = {"limits": {"max_result_mb": 0.001, "timeout_s": 120}}
    outcome = attempt(tmp_path, "head -c 2000 /dev/zero > $EVALPIN_OUT/a; sleep 300", environment=limits)
    assert outcome.status == "resource_exhausted"


def test_statuses_come_in_their_order(tmp_path, monkeypatch):
    def status(command, **limits):
        options = {
            "environment": {"limits": {"max_result_mb": 0.001, **limits}},
            "runner": {"result": SCORES},
        }
        return attempt(tmp_path, command, **options).status

    flood = "head -c 2000 /dev/zero > $EVALPIN_OUT/a; "
    assert status(flood + "exit 3") == "resource_exhausted"
    assert status(WRITE_ROW + "exit 3") == status("exit 3") == "runner_error"
    assert status("true") == "missing_evidence"
    monkeypatch.setattr("evalpin.sandbox.watch.CHECK_INTERVAL_S", 60)
    assert status(flood + "sleep 300", timeout_s=0.3) == "timed_out"


def test_a_long_log_keeps_its_beginning_and_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_LOG_BYTES", 6)
    monkeypatch.setattr(logs, "LOG_TAIL_BYTES", 5)
    shown = []
    outcome = attempt(tmp_path, "echo first; head -c 300000 /dev/zero; echo last", on_line=shown.append)
    assert printed(outcome) == "first\n\n[300000 bytes left out]\nlast"
    assert shown == ["first"]
    assert "stdout was too long: 300,000 bytes from its middle were not kept." in outcome.notices


def test_a_runner_reads_an_empty_input_and_may_print_any_bytes(tmp_path, isolation):
    shown = []
    outcome = attempt(tmp_path, r"cat; printf 'a\r\n\377b'", on_line=shown.append, isolation=isolation)
    assert artifact(outcome, "stdout").file.read_bytes() == b"a\r\n\xffb"
    assert shown == ["a", "\ufffdb"]


@pytest.mark.slow
def test_a_peak_between_two_checks_counts(tmp_path, isolation, monkeypatch):
    monkeypatch.setattr("evalpin.sandbox.watch.CHECK_INTERVAL_S", 600)
    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    limits = {"limits": {"memory_mb": 50}}
    outcome = attempt(tmp_path, python(f"b'x' * {int(own * 1.2)}"), environment=limits, isolation=isolation)
    assert outcome.status == "resource_exhausted"
