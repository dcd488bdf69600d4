"""Whole runs: the driver, the application's own process, and the gate."""

import json
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

import evalpin
from evalpin.engine import plugins
from evalpin.runners.protocol import AttemptError
from suite_servers import Server, in_turn, openai_reply, verdict
from suite_support import doubling, run, scored, suite
from support import jsonl

KEY = "sk-test-4f9a1c7e2b8d6035"


@pytest.mark.slow
def test_init_writes_a_project_that_passes_and_replays(project):
    project.text("init", "--suite", code=0)
    before = (project.path / "oloproof.yaml").read_bytes()
    made = project.json("run", code=0).data
    assert (made["metrics"][0]["observed"], made["gate"]["rules"][0]["state"]) == (20, "PASS")
    assert (project.path / "oloproof.yaml").read_bytes() == before
    (project.path / "app.py").unlink()
    assert project.json("replay", "latest", "--live", code=0).data["replay"]["reproduced"]


@pytest.mark.slow
def test_an_unruly_application_costs_only_its_own_cases(project):
    """It exits, prints, reads its input, hangs for ever, and has files named like standard modules."""
    app = """
        import sys, threading

        def answer(n):
            print("noise", sys.stdin.read())
            if n == 1:
                sys.exit(0)
            if n == 2:
                threading.Thread(target=threading.Event().wait, daemon=False).start()
                threading.Event().wait()
            return 2 * n
    """
    doubling(project, system={"name": "app", "callable": "app:answer", "timeout_s": 3})
    project.write({"app.py": app, "json.py": "1/0", "queue.py": "1/0"})
    made = project.json("run", code=3).data
    assert made["status"] == "succeeded"
    assert scored(project, evalpin.show(evalpin.open_store(project.store), "latest")) == [
        True,
        "missing: execution_error",
        "missing: timeout",
    ]
    assert "timeout: 1 in the system; first on case 'c2'." in made["notices"]


@pytest.mark.parametrize(
    ("app", "message"),
    [
        (
            "import absent_module",
            "could not be loaded: ModuleNotFoundError: No module named 'absent_module' (app.py:1)",
        ),
        ("import sys; sys.exit(0)", "could not be loaded: SystemExit: 0"),
        ("import os\ndef answer(n): os._exit(0)", "exited with code 0 with 3 of 3 calls unanswered"),
        (
            "import oloproof\ndef answer(n): oloproof.current_case().usage(cost_usd=-1)",
            "cost_usd should be a number",
        ),
        (
            "import oloproof\ndef answer(n): oloproof.current_case().usage(input_tokens=10**400)",
            "input_tokens should be an integer from 0 and below 2^53",
        ),
    ],
    ids=range(5),
)
def test_a_broken_application_is_a_broken_attempt(project, app, message):
    made = run(doubling(project).write({"app.py": app}))
    assert (made.status, made.gate.cause) == ("subject_error", "broken")
    assert message in made.log.completion.message


def test_a_misspelt_key_is_exit_2_and_no_case_runs(project):
    with Server(in_turn(1)) as server:
        doubling(project, system={"name": "api", "version": "1", "http": {"url": server.url}})
        project.write(
            {"cases.jsonl": jsonl({"input": n, "expectd" if n > 19 else "expected": 1} for n in range(100))}
        )
        assert project.json("run", code=2).error.startswith("cases.jsonl:21: unknown key 'expectd'")
    assert server.requests == []


RECORDING = """
    from oloproof import Passage, Retrieval, current_case, system
    from oloproof.evaluators import *
    from oloproof import evaluate

    @system(records=%r)
    async def answer(n):
        import importlib.util, sys

        current_case().retrieval(Retrieval(depth=5, candidates=[Passage(doc_id="a")]))
        current_case().usage(input_tokens=1000, output_tokens=1, cost_usd=0.5)
        return [sys.version_info[1], HitRate(k=1).criterion, importlib.util.find_spec("pydantic") is not None]
"""


def recording(project, records, minor=sys.version_info[1], has_packages=True):
    expected = {"relevant": [{"doc_id": "a"}], "seen": [minor, "hit_rate_at_1", has_packages]}
    evaluators = [
        {"type": "hit_rate"},
        {"type": "exact_match", "criterion": "seen", "expected_field": "seen"},
    ]
    rows = jsonl([{"id": 1, "input": 1, "expected": expected}])
    return project.write(
        {"app.py": RECORDING % records, "cases.jsonl": rows, "oloproof.yaml": suite(evaluators=evaluators)}
    )


def test_the_decorator_declares_records_and_progress_shows_usage(project):
    made = run(recording(project, ["retrieval/v1"]))
    assert scored(project, made) == [True, True]
    stderr = evalpin.open_store(project.store).read(made.log.artifact("stderr", 1).object)
    assert stderr.splitlines()[-1] == b"1/1 cases, 1,001 tokens, $0.5000"
    made = run(recording(project, []))
    assert made.status == "invalid_input"
    assert "needs the artifact retrieval/v1" in made.log.completion.message


def other_pythons():
    """The oldest and the newest other minor version that this host has."""
    found = {}
    for minor in set(range(9, 16)) - {sys.version_info[1]}:
        places = [
            *Path.home().glob(f".pyenv/versions/3.{minor}.*/bin/python"),
            Path(f"/usr/bin/python3.{minor}"),
        ]
        if place := next(filter(Path.exists, places), None):
            found[minor] = place
    return [(minor, found[minor]) for minor in sorted({min(found), max(found)})] if found else []


@pytest.mark.slow
@pytest.mark.parametrize(("minor", "python"), other_pythons())
def test_a_bare_environment_of_another_python(project, tmp_path, minor, python):
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    bare = str(tmp_path / "bare/bin/python")
    assert scored(project, run(recording(project, ["retrieval/v1"], minor, False), python=bare)) == [
        True,
        True,
    ]
    shutil.copytree(Path(__file__).parents[2] / "examples/rag", project.path, dirs_exist_ok=True)
    assert run(project, python=bare).allowed


def test_a_workflow_file_can_move_tighten_and_shard_a_suite(project):
    doubling(project, cases=5, replicates=2)
    (project.path / "evals").mkdir()
    for name in ("app.py", "oloproof.yaml"):
        (project.path / name).rename(project.path / "evals" / name)
    project.write({"evals/oloproof.yaml": suite(dataset="../cases.jsonl", replicates=2)})
    workflow = "runner: {name: suite, args: [evals/oloproof.yaml]}\nenvironment: {network: off}\nshards: 2\n"
    made = run(project.write({"evalpin.yaml": workflow}))
    assert (len(made.log.attempts), scored(project, made), made.metrics[0].observed) == (2, [True] * 10, 5)


def test_a_key_reaches_the_judge_and_no_artifact(project, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", KEY)
    with Server(lambda request: openai_reply(verdict(True, request.headers["Authorization"]))) as server:
        judge = {
            "type": "rubric_judge",
            "criterion": "c",
            "provider": "openai",
            "model": "m",
            "rubric_text": "r",
        }
        made = run(
            doubling(project, evaluators=[judge | {"base_url": server.url, "api_key_env": "JUDGE_KEY"}])
        )
    store = evalpin.open_store(project.store)
    stored = b"".join(store.read(artifact.object) for artifact in made.log.artifacts)
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert b"Bearer " in stored and KEY.encode() not in stored


@pytest.mark.sandbox
def test_a_judged_run_replays_from_its_tape_with_no_server_and_no_key(project, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", KEY)
    with Server(in_turn(openai_reply(verdict(False)), openai_reply(verdict(True)))) as server:
        judge = {
            "type": "rubric_judge",
            "criterion": "c",
            "provider": "openai",
            "model": "m",
            "rubric_text": "r",
        }
        doubling(project, evaluators=[judge | {"base_url": server.url, "api_key_env": "JUDGE_KEY"}])
        network = f"network: {{allow: ['127.0.0.1:{server.server_port}']}}"
        made = run(project.write({"evalpin.yaml": f"runner: suite\nenvironment: {{{network}}}\n"}))
    monkeypatch.delenv("JUDGE_KEY")
    assert (made.reproducibility, sorted(scored(project, made))) == ("recorded_external", [False, True, True])
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert evalpin.replay(evalpin.open_store(project.store), made.run_id).replay.reproduced


def test_a_private_authority_is_trusted_through_ssl_cert_file(project):
    from datetime import UTC, datetime, timedelta
    from ipaddress import ip_address

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    project.write({"ca.pem": builder.sign(key, hashes.SHA256()).public_bytes(pem), "../key.pem": private})
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(project.path / "ca.pem", project.path / "../key.pem")
    with Server(lambda request: 2 * request.body, tls) as server:
        doubling(project, cases=1, system={"name": "api", "version": "1", "http": {"url": server.url}})
        assert scored(project, run(project)) == ["missing: execution_error"]
        project.write({"evalpin.yaml": "runner: suite\nenvironment: {env: {SSL_CERT_FILE: ca.pem}}\n"})
        assert scored(project, run(project)) == [True]


def test_a_policy_of_comparisons_alone_does_not_pass(project):
    rule = {"id": "no_worse", "metric": "right", "kind": "non_inferiority", "margin": 0.1}
    made = run(doubling(project).write({"release.yaml": json.dumps({"rules": [rule]})}))
    assert (made.gate.decision, made.gate.rules[0].reasons) == ("block", ("no_baseline",))


def test_a_count_rule_sees_the_failures_of_replicates(project):
    doubling(project, replicates=2).write({"app.py": "def answer(n): return -1"})
    made = run(project.write({"release.yaml": "rules: [{id: none, metric: right, max_failures: 0}]"}))
    assert (made.gate.rules[0].state, made.metrics[0].observed, made.metrics[0].failures) == ("FAIL", 3, 3)


def test_old_evidence_never_stands_for_a_changed_system(project):
    store, old = evalpin.open_store(project.store), run(doubling(project))
    project.write({"app.py": "def answer(n): return -1"})
    assert (
        evalpin.gate(store, old.run_id).workflow
        == old.workflow
        != evalpin.resolve(store, project.path).digest
    )
    with pytest.raises(evalpin.DriftError, match=r"app\.py"):
        run(project, expect=old.workflow)


def test_a_result_that_is_cut_or_foreign_is_refused(project, tmp_path):
    whole = evalpin.open_store(project.store).read(run(doubling(project)).log.native_results[0].object)
    lines, file = whole.splitlines(keepends=True), tmp_path / "results.jsonl"
    file.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n"))
    assert [row.passed for row in plugins.reader("suite")([file]).rows] == [True] * 3
    twice = b"".join([lines[0], lines[1], *lines[1:3], lines[-1]])
    changed = whole.replace(b'"passed":true', b'"passed":"no"')
    for content in (
        b"",
        whole[:-9],
        b"".join(lines[:-1]),
        b"".join(lines[:2] + lines[3:]),
        twice,
        changed,
        b"[1]\n{}",
    ):
        file.write_bytes(content)
        with pytest.raises(AttemptError):
            plugins.reader("suite")([file])
