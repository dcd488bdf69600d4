"""`--reuse`: what is taken from earlier runs, and each change that must run the system again."""

import signal
import time

import pytest

import evalpin
from evalpin.report.evidence import ReportEvidence
from evalpin.suite.runtime.journal import Journal
from evalpin.suite.values import fingerprint
from suite_servers import HANG, Server, openai_reply, verdict
from suite_support import doubling, notices, run, scored, suite
from support import jsonl

RANDOM = "import os\ndef answer(n): return os.urandom(8).hex()"


def outputs(project, made):
    details = [
        one
        for some in ReportEvidence(evalpin.open_store(project.store), made.log).details.values()
        for one in some
    ]
    return {(one.case_id, one.replicate): one.output for one in details if one.criterion is None}


def test_only_a_new_case_runs_and_each_repeat_keeps_its_own_answer(project):
    rows = [{"id": name, "input": 1, "expected": ""} for name in "ab"]
    project.write({"app.py": RANDOM, "cases.jsonl": jsonl(rows), "oloproof.yaml": suite(replicates=2)})
    first = run(project, reuse=True)
    assert "Nothing was reused" in notices(first)
    assert len(set(outputs(project, first).values())) == 4

    project.write({"cases.jsonl": jsonl([{"id": "new", "input": 2, "expected": ""}, *rows])})
    second = run(project, reuse=True)
    assert outputs(project, first).items() < outputs(project, second).items()
    assert "Reused 4 of 6 executions. The system ran for the others because their inputs are new" in notices(
        second
    )
    assert second.log.run.source("cases") == first.run_id

    third = run(project)
    assert not set(outputs(project, third).values()) & set(outputs(project, second).values())
    assert not third.log.run.sources


def test_without_reuse_the_sandbox_holds_no_earlier_journal(project):
    app = """
        import json, os
        def answer(_):
            with open(os.path.join(os.environ["TMPDIR"], "suite.json")) as orders:
                journals = json.load(orders)["past"]["journals"]
            return sum(map(os.path.exists, journals))
    """
    rows = [{"id": "a", "input": 1, "expected": 0}]
    project.write({"app.py": app, "cases.jsonl": jsonl(rows), "oloproof.yaml": suite()})
    assert [outputs(project, run(project)) for _ in range(2)] == [{("a", 0): 0}] * 2
    project.write({"cases.jsonl": jsonl([{"id": "b", "input": 2, "expected": 0}])})
    assert outputs(project, run(project, reuse=True))["b", 0] > 0


APP = """
    import importlib, json, os

    def answer(n):
        factor = int(open("prompt.txt").read()) * importlib.import_module("hel" + "per").FACTOR
        factor *= int(open("notes.txt").read()) * int(os.environ.get("FACTOR", 1))
        return factor * n * len(json.load(open("oloproof.yaml"))["project"])

    def worse(n):
        return -1
"""
WORKFLOW = "runner: suite\nframework_definition: [notes.txt]\n"
SYSTEM = {"name": "app", "callable": "app:answer", "code_paths": ["prompt.txt"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"prompt.txt": "3"}, "since prompt.txt changed"),
        ({"helper.py": "FACTOR = 3"}, "since helper.py changed"),
        ({"app.py": "def answer(n): return -1"}, "since app.py changed"),
        ({"evalpin.yaml": WORKFLOW + "environment: {env: {FACTOR: 3}}"}, "since env.FACTOR changed"),
        ({"notes.txt": "3"}, "a file of the definition, changed"),
        ({"oloproof.yaml": suite(project="p", system=SYSTEM | {"callable": "app:worse"})}, "its settings"),
        ({"oloproof.yaml": suite(project="long", system=SYSTEM)}, "it reads oloproof.yaml, which changed"),
    ],
    ids=[
        "prompt",
        "dynamic import",
        "outside code_paths",
        "variable",
        "definition",
        "function",
        "suite file",
    ],
)
def test_a_change_for_the_worse_turns_a_reusing_run_red(project, change, reason):
    files = {
        "app.py": APP,
        "prompt.txt": "2",
        "helper.py": "FACTOR = 1",
        "notes.txt": "1",
        "evalpin.yaml": WORKFLOW,
    }
    doubling(project, project="p", system=SYSTEM).write(files)
    assert run(project).allowed
    made = run(project.write(change), reuse=True)
    assert made.gate.cause == "failed"
    assert reason in notices(made)


@pytest.mark.slow
def test_a_changed_rubric_calls_only_the_judge_and_a_failure_is_tried_again(project):
    def respond(request):
        if request.path == "/ask":
            return {"answer": request.body} if request.body or len(server.requests) > 5 else {}
        return openai_reply(verdict("lenient" in request.prompt))

    def calls(**files):
        before = len(server.requests)
        made = run(project.write({f"{name}.md": text for name, text in files.items()}), reuse=True)
        paths = [request.path for request in server.requests[before:]]
        return paths.count("/ask"), paths.count("/chat/completions"), scored(project, made)

    with Server(respond) as server:
        judge = {
            "type": "rubric_judge",
            "criterion": "c",
            "provider": "openai",
            "model": "m",
            "base_url": server.url,
        }
        system = {
            "name": "api",
            "version": "1",
            "http": {"url": f"{server.url}/ask", "output_path": "answer"},
        }
        doubling(project, system=system, evaluators=[judge | {"rubric_file": "rubric.md"}])
        assert calls(rubric="lenient") == (3, 2, ["missing: execution_error", True, True])
        assert calls() == (1, 1, [True] * 3)
        assert calls(rubric="strict") == (0, 3, [False] * 3)
        before = len(server.requests)
        evalpin.replay(evalpin.open_store(project.store), "latest", live=True)
        assert len(server.requests) == before + 6


@pytest.mark.slow
def test_an_interrupted_run_resumes(project):
    """One call at a time, and the judge is asked only after the answer is in the journal."""

    def respond(request):
        if request.path == "/ask":
            return HANG if request.body == 2 and not resumed else request.body
        return openai_reply(verdict(True))

    def paths():
        return [request.path for request in server.requests]

    resumed = False
    with Server(respond) as server:
        judge = {
            "type": "rubric_judge",
            "criterion": "c",
            "provider": "openai",
            "model": "m",
            "base_url": server.url,
        }
        system = {"name": "api", "version": "1", "http": {"url": f"{server.url}/ask", "timeout_s": 300}}
        doubling(project, system=system, evaluators=[judge | {"rubric_text": "r"}], concurrency={"system": 1})
        process = project.start("run")
        while paths().count("/chat/completions") < 2 or paths().count("/ask") < 3:
            assert process.poll() is None, process.communicate()
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        process.communicate()
        resumed = True
        made = project.json("run", "--reuse", code=0).data
    assert paths().count("/ask") == 4
    assert any("Reused 2 of 3 executions" in notice for notice in made["notices"])


def test_a_line_that_was_cut_or_redacted_is_not_reused(tmp_path):
    keys, path = [fingerprint(name) for name in "abc"], tmp_path / "old"
    Journal(str(path), []).write(zip(keys, ["kept", "a secret", "cut"], strict=True))
    path.write_bytes(path.read_bytes().replace(b"secret", b"[REDACTED]")[:-3])
    journal = Journal(str(tmp_path / "new"), [str(path)])
    assert list(map(journal.find, keys)) == ["kept", None, None]
