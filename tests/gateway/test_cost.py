"""Each call is tied to its case, exactly or not at all, and rules read what the calls cost."""

import json
import sys
from contextlib import closing

import pytest

import evalpin
from evalpin.records.workflow import EnvironmentVersion
from evalpin.sandbox.gateway.calls import CallTracker
from evalpin.sandbox.gateway.recorder import TapeWriter
from evalpin.sandbox.gateway.tape import exchanges
from evalpin.sandbox.redact.stream import Spellings
from suite_servers import Reply, Server
from suite_support import notices, run, suite
from support import jsonl

pytestmark = pytest.mark.sandbox

ASK = """
    import json, os, urllib.request

    URL = os.environ["URL"] + "/chat/completions"

    def body(tokens):
        return {"model": "m", "messages": [], "tokens": tokens}

    def ask(tokens):
        urllib.request.urlopen(URL, json.dumps(body(tokens)).encode()).read()
"""
MEAN = {"type": "mean", "id": "cost", "source": "cost_usd", "at_most": 1000}


@pytest.fixture
def server():
    """A model whose every call takes as many input tokens as it asks for, at a dollar each."""

    def respond(request):
        usage = {"prompt_tokens": request.body.get("tokens", 1000), "completion_tokens": 0}
        return {"choices": [{"message": {"content": '{"pass": true}'}}], "usage": usage}

    with Server(respond) as made:
        yield made


def workflow(server, runner, budget=10**6, **environment):
    network = {"allow": [server.url.removeprefix("http://")]}
    keys = {
        "version": 2,
        "runner": runner,
        "environment": {"network": network, "env": {"URL": server.url}, **environment},
        "pricing": [{"model": "m", "input_per_mtok": 1e6, "output_per_mtok": 0}],
        "gate_policy": {
            "metrics": [MEAN],
            "rules": [{"id": "budget", "field": "usage.cost_usd", "op": "lte", "value": budget}],
        },
    }
    return {"evalpin.yaml": json.dumps(keys), "ask.py": ASK}


def costs(project, made):
    rows = evalpin.scores(evalpin.open_store(project.store), made)
    return {row.case_id.rpartition("::")[2]: row.cost_usd for row in rows}


def taped(project, made):
    """The case of each call, by the tokens that it asked for."""
    (file := project.path.parent / "tape").write_bytes(
        evalpin.open_store(project.store).cas.read(made.log.artifact("tape", 1).object)
    )
    return {json.loads(each.request.body).get("tokens", each.case): each.case for each in exchanges([file])}


APP = """
    import asyncio, threading
    from concurrent.futures import ThreadPoolExecutor
    from ask import URL, ask, body

    ask(500)
    POOL, together = ThreadPoolExecutor(1), threading.Barrier(4)

    async def ask_async(tokens):
        import aiohttp
        async with aiohttp.ClientSession() as session:
            await session.post(URL, json=body(tokens))

    async def in_tasks(n):
        await asyncio.gather(ask_async(n), asyncio.to_thread(ask, n + 10))
        return n

    def answer(n):
        together.wait()
        if n == 1:
            return in_tasks(n)
        if n == 2:
            POOL.submit(ask, n).result()
        if n == 3:
            ask(n)
        return n
"""


@pytest.mark.slow
def test_a_suites_cases_get_their_own_calls_and_the_run_all_of_them(project, server):
    judge = {
        "type": "rubric_judge",
        "criterion": "good",
        "rubric_text": "Good?",
        "model": "m",
        "base_url": server.url,
    }
    cases = [{"id": f"c{n}", "input": n, "expected": n} for n in range(4)]
    files = {"oloproof.yaml": suite(evaluators=[judge | {"provider": "openai_compatible"}]), "app.py": APP}
    project.write({**workflow(server, "suite", budget=4517), **files, "cases.jsonl": jsonl(cases)})
    live = run(project)
    assert live.allowed and live.gate.rules[0].value == 500 + 12 + 2 + 3 + 4 * 1000, notices(live)
    assert costs(project, live) == {"c0": 0, "c1": 12, "c2": 2, "c3": 3}
    judged = {f"c{n}": f"c{n}" for n in range(4)}
    assert taped(project, live) == {500: None, 1: "c1", 11: "c1", 2: "c2", 3: "c3", **judged}
    assert not any("Evalpin-Case" in request.headers for request in server.requests)

    again = run(project, tape=live, offline=True)
    assert (again.gate.rules[0].value, costs(project, again)) == (4517, costs(project, live))
    reused = run(project, reuse=True)
    assert reused.gate.rules[0].reasons == ("field_absent",) and set(costs(project, reused).values()) == {
        None
    }


@pytest.mark.slow
def test_a_resumed_run_costs_what_a_whole_one_does(project, server):
    app = "from ask import ask\ndef answer(n):\n    ask(n)\n    return n\n"
    cases = [{"id": f"c{n}", "input": n, "expected": n} for n in (1, 2, 3)]
    project.write(
        {**workflow(server, "suite"), "oloproof.yaml": suite(), "app.py": app, "cases.jsonl": jsonl(cases)}
    )
    respond = server.respond
    server.respond = lambda request: Reply({}, 503) if request.body["tokens"] == 3 else respond(request)
    first = run(project)
    server.respond = respond
    resumed = run(project, resume=first.run_id)
    assert (resumed.gate.rules[0].value, costs(project, resumed)) == (6, {"c1": 1, "c2": 2, "c3": 3})


@pytest.mark.slow
def test_the_waves_of_a_run_share_its_limit_and_add_up(project, server):
    def in_waves(max_requests):
        keys = json.loads(workflow(server, "suite", limits={"max_requests": max_requests})["evalpin.yaml"])
        keys["gate_policy"] |= {"version": 2, "sequential": True}
        keys["gate_policy"]["rules"].append({"id": "floor", "metric": "right", "min": 0.9})
        return run(project.write({"evalpin.yaml": json.dumps(keys)}))

    app = "from ask import ask\ndef answer(n):\n    ask(1)\n    return n\n"
    cases = [{"id": f"c{n}", "input": n, "expected": n} for n in range(200)]
    project.write({"ask.py": ASK, "oloproof.yaml": suite(), "app.py": app, "cases.jsonl": jsonl(cases)})
    whole = in_waves(200)
    assert len(whole.log.attempts) > 2 and whole.gate.rules[0].value == len(server.requests)
    assert in_waves(len(server.requests) - 1).status == "resource_exhausted"


def test_promptfoos_telemetry_is_refused_without_a_notice(tmp_path):
    with closing(TapeWriter(tmp_path / "tape", 0, Spellings({}), tmp_path)) as tape:
        tracker = CallTracker(EnvironmentVersion(), tape)
        tape.refuse("r.promptfoo.app:443")
        assert tracker.notices() == []
        tape.refuse("model.test:443")
        assert tracker.notices() == ["Refused, as not on the allow-list: model.test:443."]


TESTS = """
    import asyncio, os, threading
    import pytest
    from ask import URL, ask, body

    @pytest.fixture(scope="module")
    def shared():
        ask(100)
        yield
        ask(200)

    @pytest.fixture
    def own():
        ask(20)
        yield
        ask(30)

    @pytest.fixture(scope="module")
    def loop():
        return asyncio.new_event_loop()

    def test_httpx(shared, own):
        import httpx
        httpx.post(URL, json=body(1))

    class TestClients:
        @pytest.mark.parametrize("name", ["a::b"])
        def test_requests(self, name):
            import requests
            requests.post(URL, json=body(2))

    def test_own_thread():
        (thread := threading.Thread(target=ask, args=[3])).start()
        thread.join()

    go = threading.Event()
    late = threading.Thread(target=lambda: (go.wait(), ask(4)), daemon=True)

    def test_leaves_a_thread():
        late.start()

    def test_meets_that_thread():
        go.set()
        late.join()

    def test_leaves_a_task(loop):
        async def worker():
            ask(5)
            await asyncio.Event().wait()
        loop.task = loop.create_task(worker())
        loop.run_until_complete(asyncio.sleep(0))

    def test_reports_its_own(record_property):
        ask(6)
        record_property("cost_usd", 0.5)

    def test_none(shared):
        pass
"""


@pytest.mark.slow
@pytest.mark.parametrize("args", [[], pytest.param(["-n2", "--dist=loadfile"], marks=pytest.mark.slow)])
def test_a_test_gets_its_calls_or_no_figure(project, server, args):
    other = "from ask import ask\ndef test_other():\n    ask(7)\n"
    files = {"test_it.py": TESTS, "test_other.py": other}
    made = run(project.write({**workflow(server, {"name": "pytest", "args": args}), **files}))
    assert made.allowed and costs(project, made) == {
        "test_httpx": 51,
        "b]": 2,
        "test_own_thread": 3,
        "test_leaves_a_thread": None,
        "test_meets_that_thread": None,
        "test_leaves_a_task": None,
        "test_reports_its_own": 0.5,
        "test_none": 0,
        "test_other": 7,
    }
    ties = taped(project, made)
    assert [ties[n] for n in (100, 200, 4, 2)] == [
        None,
        None,
        None,
        "test_it.TestClients::test_requests[a::b]",
    ]
    assert "unknown for test_it::test_leaves_a_task" in notices(made)


def test_a_call_from_another_program_leaves_every_test_without_a_figure(project, server):
    tests = f"""
        import subprocess
        from ask import ask

        def test_both():
            ask(1)
            subprocess.run([{sys.executable!r}, "-c", "import ask; ask.ask(2)"], check=True)
    """
    made = run(project.write({**workflow(server, "pytest", budget=2), "test_it.py": tests}))
    assert costs(project, made) == {"test_both": None} and "1 model call named no case" in notices(made)
    assert (made.gate.rules[0].state, made.gate.rules[0].value) == ("FAIL", 3)
