"""A tape stands only for the subject that gave it, shortens no timing, and shows in the deploy check."""

import json
import time

import pytest

import evalpin
from evalpin.engine.execute.attempts import attempt
from suite_servers import Server
from suite_support import notices, run, scored, suite
from support import jsonl

pytestmark = pytest.mark.sandbox

DELAY_MS = 50
RIGHT = {"type": "exact_match", "criterion": "right"}
LATENCY = {"type": "quantile", "id": "p50", "source": "latency_ms", "quantile": 0.5}
ASK = """
    curl -sS -d 1 $URL/system >/dev/null
    echo '{"case_id": "a", "criterion": "passed", "passed": true, "latency_ms": 1}' >$EVALPIN_OUT/s.jsonl
"""


@pytest.fixture
def server():
    def respond(request):
        if request.path != "/system":
            return {"choices": [{"message": {"content": '{"pass": true}'}}]}
        time.sleep(DELAY_MS / 1000)
        return None if made.broken else request.body

    with Server(respond) as made:
        made.broken = False
        yield made


def calls(server):
    """How many calls the system and the judge got since this was last asked."""
    system = sum(request.path == "/system" for request in server.requests)
    judge = len(server.requests) - system
    server.requests.clear()
    return system, judge


def environment(server):
    return {"network": {"allow": [server.url.removeprefix("http://")]}, "env": {"URL": server.url}}


def service(project, server, version, judged=False, **keys):
    """A suite of two cases over an HTTP system."""
    judge = {"type": "rubric_judge", "criterion": "good", "rubric_text": "Good?", "provider": "openai"}
    evaluators = [RIGHT, judge | {"model": "m", "base_url": server.url}] if judged else [RIGHT]
    system = {"name": "s", "version": version, "http": {"url": f"{server.url}/system"}}
    files = {
        "cases.jsonl": jsonl({"id": n, "input": n, "expected": n} for n in (1, 2)),
        "oloproof.yaml": suite(system=system, evaluators=evaluators, **keys),
        "evalpin.yaml": json.dumps({"runner": "suite", "environment": environment(server)}),
    }
    return project.write(files)


def script(project, server, code="", gate_policy=None, **declared):
    """A command whose subject is a script that calls the server."""
    runner = {
        "name": "command",
        "command": ["sh", "ask.sh"],
        "result": {"path": "s.jsonl", "format": "scores"},
    }
    keys = {"runner": runner, "framework_definition": ["notes.txt"], "environment": environment(server)}
    keys |= {"subject": {"files": ["ask.sh"], **declared}}
    keys |= {"gate_policy": gate_policy} if gate_policy else {}
    return project.write({"ask.sh": ASK + code, "notes.txt": "", "evalpin.yaml": json.dumps(keys)})


def store(project):
    return evalpin.open_store(project.store)


def latencies(project, made):
    return [row.latency_ms for row in evalpin.scores(store(project), made)]


def deploy_arguments(project, made):
    bundle, keys = project.path.with_name("run.bundle"), project.path.with_name("keys.txt")
    evalpin.export(store(project), made.run_id, bundle, withhold=True)
    keys.write_text(store(project).ledger.key.public)
    return bundle, keys


def deploy(project, made):
    bundle, keys = deploy_arguments(project, made)
    return evalpin.verify_file(bundle, trust=keys, expect=made.workflow)


@pytest.mark.slow
def test_a_new_version_of_a_service_is_called_and_its_judge_is_not(project, server):
    first = run(service(project, server, "1", judged=True))
    assert calls(server) == (2, 2)
    second = run(service(project, server, "2", judged=True), tape=first.run_id)
    assert calls(server) == (2, 0)
    assert "another version, image or config, so it answers only the judges" in notices(second)
    with pytest.raises(evalpin.UsageError, match="run without --offline"):
        run(project, tape=first.run_id, offline=True)
    run(project, tape=second.run_id, offline=True)
    assert calls(server) == (0, 0)


@pytest.mark.slow
def test_a_run_that_could_reuse_another_version_does_not_pass_its_tape_on(project, server):
    run(service(project, server, "1"))
    server.broken = True
    run(service(project, server, "2"))
    server.broken = False
    run(service(project, server, "1"))
    reusing = run(service(project, server, "2"), reuse=True)
    calls(server)
    assert scored(project, run(project, tape=reusing.run_id)) == [False, False]
    assert evalpin.replay(store(project), reusing.run_id).replay.reproduced
    assert calls(server) == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"version": "2"}, {"image": "sha256:" + "1" * 64}, {"config": {"a": 1}}])
def test_a_tape_serves_changed_files_but_no_changed_declaration(project, server, change):
    first = run(script(project, server, version="1"))
    edited = run(script(project, server, "# edited", version="1"), tape=first.run_id, offline=True)
    assert calls(server) == (1, 0)
    assert deploy(project, edited).deployable
    script(project, server, **{"version": "1"} | change)
    with pytest.raises(evalpin.UsageError, match="another version, image or config"):
        run(project, tape=edited.run_id, offline=True)
    run(project, tape=edited.run_id)
    assert calls(server) == (1, 0)


@pytest.mark.slow
def test_what_the_first_release_took_from_another_version_goes_no_further(project, server, monkeypatch):
    first = run(service(project, server, "1"))
    with monkeypatch.context() as then:
        then.setattr(attempt, "_provenance", lambda *_: None)
        then.setattr("evalpin.engine.read.provenance._holds_only", lambda *_: True)
        honest = run(project, tape=first.run_id)
        laundered = run(service(project, server, "2"), tape=first.run_id)
    assert deploy(project, honest).deployable
    replayed = evalpin.replay(store(project), laundered.run_id)
    assert replayed.replay.reproduced
    assert [objection.kind for objection in deploy(project, replayed).objections] == ["not_answered"]
    assert calls(server) == (2, 0)
    run(project, reuse=True)
    run(project, tape=laundered.run_id)
    run(project, tape=replayed.run_id)
    assert calls(server) == (6, 0)


@pytest.mark.slow
def test_a_taped_call_of_an_http_system_counts_with_its_recorded_time(project, server):
    first = run(service(project, server, "1", metrics=[LATENCY]))
    taped = run(project, tape=first.run_id, offline=True)
    again = run(project, tape=taped.run_id, offline=True)
    assert min(latencies(project, taped) + latencies(project, again)) >= DELAY_MS
    assert latencies(project, run(project, reuse=True)) == latencies(project, first)


def test_elsewhere_a_timing_under_a_tape_is_unknown(project, server):
    policy = {"metrics": [LATENCY], "rules": [{"id": "quick", "metric": "p50", "max": 10}]}
    first = run(script(project, server))
    taped = run(project, tape=first.run_id)
    assert (latencies(project, first), latencies(project, taped)) == ([1], [None])
    assert "Latency" not in notices(taped)
    assert latencies(project, run(project, reuse=True)) == [None]
    live = run(script(project, server, gate_policy=policy))
    assert "To measure p50, run without a tape" in notices(run(project, tape=live.run_id))
    assert evalpin.replay(store(project), live.run_id).replay.reproduced
    assert latencies(project, run(project, reuse=True)) == [1]


@pytest.mark.slow
def test_a_reused_timing_stays_beside_a_taped_call(project, server):
    app = f"""
        from urllib.request import urlopen
        def answer(n):
            return int(urlopen("{server.url}/system", b"%d" % n).read())
    """
    service(project, server, "1").write({"app.py": app, "oloproof.yaml": suite(metrics=[LATENCY])})
    taped = run(project.write({"notes.txt": "other files"}))
    assert evalpin.replay(store(project), taped.run_id).replay.reproduced
    rows = [{"id": n, "input": n, "expected": n} for n in (1, 2)]
    first = run(project.write({"notes.txt": "", "cases.jsonl": jsonl(rows[:1])}))
    both = run(project.write({"cases.jsonl": jsonl(rows)}), reuse=True, tape=taped.run_id)
    assert latencies(project, both) == [*latencies(project, first), None]


@pytest.mark.slow
def test_the_deploy_check_says_what_was_not_live(project, server):
    first = run(service(project, server, "1"))
    later = [
        evalpin.replay(store(project), first.run_id),
        run(project, reuse=True),
        evalpin.gate(store(project), run(project, tape=first.run_id, offline=True).run_id),
    ]
    results = [deploy(project, made) for made in (first, *later)]
    assert all(result.deployable for result in results)
    found = [result.liveness[0] for result in results]
    counts = [
        (one.live_calls, one.taped_calls, one.reused_executions, bool(one.evidence_of)) for one in found
    ]
    assert counts == [(2, 0, 0, False), (0, 2, 0, False), (0, 0, 2, False), (0, 2, 0, True)]
    assert {one.answered_in for one in found} == {first.run_id}

    changed = run(project.write({"server.py": "# new code"}), tape=first.run_id, offline=True)
    bundle, keys = deploy_arguments(project, changed)
    said = project.text("verify", bundle, "--trust", keys, "--expect", changed.workflow, code=3).stdout
    assert "2 of 2 calls were answered from a tape" in said
    assert "never answered" in said
