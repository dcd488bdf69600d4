"""What a stand-in for a paid model is asked: only the cases that are needed, and every repeat anew."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cluster_support import Cluster
from evalpin.engine.execute.attempts.attempt import MAX_LISTING_REQUESTS
from frameworks_support import REAL, SUITES, path_for, python_for
from support import Project

pytestmark = REAL

FLOOR = {"version": 2, "sequential": True, "rules": [{"id": "floor", "metric": "passed", "min": 0.7}]}
COST_OF_A_CALL = 0.01
SUBJECTS = {
    "subject.py": """\
        import json
        from urllib.request import Request, urlopen
        def echo(text):
            body = json.dumps({"model": "echo", "messages": [{"role": "user", "content": text}]}).encode()
            reply = urlopen(Request("URL", body, {"Content-Type": "application/json"}))
            return json.load(reply)["choices"][0]["message"]["content"]
        def answer(asked): return {"text": echo(asked["text"])}
        """,
    "subject.js": """\
        module.exports = class {
          id() { return 'subject'; }
          async callApi(text) {
            const body = JSON.stringify({ model: 'echo', messages: [{ role: 'user', content: text }] });
            const reply = await fetch('URL', { method: 'POST', body, headers: { 'Content-Type': 'application/json' } });
            return { output: (await reply.json()).choices[0].message.content };
          }
        };
        """,
}


class Echo(BaseHTTPRequestHandler):
    """Answers with the question. One that begins with `shaky` gets a wrong answer the first time."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        question = request["messages"][0]["content"]
        is_wrong = question.startswith("shaky") and question not in self.server.asked
        self.server.asked.append(question)
        choice = {"message": {"role": "assistant", "content": "wrong" if is_wrong else question}}
        usage = {"prompt_tokens": 1000, "completion_tokens": 1000}
        answer = json.dumps({"model": "echo", "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def project_for(name, folder, model, questions, policy=FLOOR, **keys):
    suite, address = SUITES[name], f"127.0.0.1:{model.server_port}"
    definition = suite.files([(question, question, question) for question in questions])
    url = f"http://{address}/v1/chat/completions"
    subject = {file: SUBJECTS[file].replace("URL", url) for file in suite.subject}
    workflow = {
        "runner": {"name": name, **suite.settings},
        "framework_definition": list(definition),
        "subject": list(subject),
        "environment": {"network": {"allow": [address]}},
        "pricing": [{"model": "echo", "input_per_mtok": 2, "output_per_mtok": 8}],
        "gate_policy": policy,
    }
    return Project(folder).write({**definition, **subject, "evalpin.yaml": json.dumps(workflow | keys)})


def starts(run):
    return [(one["listing"], one["wave"], one["round"]) for one in run["attempts"]]


@pytest.mark.parametrize("name", ["suite", "pytest", "promptfoo", "inspect", "deepeval", "pydantic-evals"])
def test_only_the_cases_of_the_first_wave_are_paid_for(name, tmp_path, model):
    project = project_for(name, tmp_path, model, [f"q{n}" for n in range(200)])
    run = project.json("run", "--python", python_for(name), env={"PATH": path_for(name)}, code=0).data
    [look] = run["gate"]["looks"]
    assert starts(run) == [(True, 0, 0), (False, 1, 0)], run["notices"]
    assert len(model.asked) == len(set(model.asked)) == look["cases"] == 200 - run["saving"]["cases"] < 40
    assert run["saving"]["cost_usd"] == pytest.approx(COST_OF_A_CALL * (200 - len(model.asked)))


def test_waves_run_in_shards_on_a_cluster(tmp_path, model):
    project = project_for("suite", tmp_path / "project", model, [f"q{n}" for n in range(200)], shards=2)
    with Cluster(tmp_path) as cluster:
        cluster.add_worker()
        run = project.json("run", "--executor", "dask", "--scheduler", cluster.address, code=0).data
    assert starts(run) == [(True, 0, 0), (False, 1, 0), (False, 1, 0)]
    assert len(model.asked) == len(set(model.asked)) == run["gate"]["looks"][0]["cases"]


def test_a_repeat_is_never_answered_by_an_earlier_round(tmp_path, model):
    questions = [*(f"shaky{n}" for n in range(12)), *(f"q{n}" for n in range(28))]
    once = {"version": 2, "rules": FLOOR["rules"]}
    project = project_for("suite", tmp_path, model, questions, once)
    first = project.json("run", code=3).data["run_id"]

    project_for("suite", tmp_path, model, questions, once | {"max_replicates": 2})
    offline = project.json("run", "--tape", first, "--offline", code=3).data
    assert starts(offline) == [(False, 0, 0)] and len(model.asked) == 40
    assert any("no further round" in notice for notice in offline["notices"])
    assert [look["repeats"] for look in offline["gate"]["looks"]] == [1]

    repeated = project.json("run", "--tape", first, "--reuse").data
    assert starts(repeated) == [(False, 0, 0), (False, 0, 1)]
    assert sorted(model.asked) == sorted(questions * 2) and repeated["metrics"][0]["flaky"] == 12
    assert project.json("replay", "latest").data["replay"]["reproduced"] and len(model.asked) == 80


def test_a_suite_that_asks_for_its_answers_as_it_loads_is_not_run_in_waves(tmp_path, model):
    project = project_for("pytest", tmp_path, model, [f"q{n}" for n in range(120)])
    eager = """\
        import json, pytest
        from subject import echo

        ANSWERS = {case["input"]: echo(case["input"]) for case in json.load(open("cases.json"))}

        @pytest.mark.parametrize("question", ANSWERS)
        def test_echo(question):
            assert ANSWERS[question] == question
        """
    run = project.write({"test_echo.py": eager}).json("run", code=0).data
    assert starts(run) == [(True, 0, 0), (False, 0, 0)] and "as it loads" in run["notices"][0]
    assert len(model.asked) == 120 + MAX_LISTING_REQUESTS


def test_a_rule_on_a_total_waits_for_all_cases_but_can_fail_early(tmp_path, model):
    def run(most, code):
        budget = {"id": "budget", "field": "usage.requests", "op": "lte", "value": most}
        policy = FLOOR | {"rules": [*FLOOR["rules"], budget]}
        return project_for("suite", tmp_path, model, [f"q{n}" for n in range(45)], policy).json(
            "run", code=code
        )

    assert run(45, code=0).data["gate"]["not_run"] == 0
    assert run(10, code=1).data["gate"]["not_run"] > 0
