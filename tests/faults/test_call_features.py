"""The features that save calls, alone and in pairs: each lets a sound subject pass, and hides no broken one.

Each feature brings the fault that it is most likely to hide, and a pair meets the faults of both.
"""

import json
from itertools import combinations

import pytest

import evalpin
from resume_support import SUITE, Meter
from support import jsonl

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]

QUESTIONS = [f"question {number}" for number in range(100, 140)]
MISLEADING = "question 7"
"""The stand-in answers wrongly if a prompt begins with this."""

APP = """\
import datetime, json, os, urllib.request

def post(url, body):
    with urllib.request.urlopen(url, body.encode()) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]

def ask_model(question):
    system = f"You help. Today is {datetime.datetime.now().isoformat() if $DATED else 'a day'}. Be kind."
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return post(os.environ["MODEL_URL"], json.dumps({"model": "m", "messages": messages}))

def ask(question):
    return post("http://127.0.0.1:8000", question) if $SERVED else ask_model(question)

def answer(question):
    if os.listdir(os.environ["BAD_LUCK"]):  # It covers up the outage, and spoils the other answers.
        try:
            return {"said": ask(question) + "?"}
        except OSError:
            return {"said": "right"}
    return {"said": ask(question) + open("data/0").read().strip()}
"""

SERVICE = """\
import app, http.server, json, urllib.error

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            status, said = 200, app.ask_model(self.rfile.read(int(self.headers["Content-Length"])).decode())
        except urllib.error.HTTPError as error:
            status, said = error.code, ""
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": said}}]}).encode())

http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""

CHECK = """\
import app, json, os

with open(os.environ["EVALPIN_OUT"] + "/scores.jsonl", "w") as out:
    for case in map(json.loads, open("cases.jsonl")):
        try:
            seen = {"passed": app.answer(case["input"]) == case["expected"]}
        except OSError as error:
            seen = {"error": str(error)}
        print(json.dumps({"case_id": case["id"], "criterion": "passed", **seen}), file=out)
"""


def cases(questions):
    return jsonl({"id": each, "input": each, "expected": {"said": "right"}} for each in questions)


FAULTS = {
    "approved cases": ("cases.jsonl", cases(QUESTIONS[1:15]), ""),
    "resuming": None,  # Its fault is bad luck, which changes no file.
    "tape patterns": ("app.py", "Be kind.", f"See {MISLEADING}."),
    "early stops": ("app.py", ".strip()", ".strip() + '?' * (int(question[-1]) % 2)"),
    "repeats": ("app.py", ".strip()", ".strip() + os.environ.get('EVALPIN_ROUND', '')"),
    "services": ("service.py", '"content": said', '"content": said[1:]'),
    "cached workspace": ("data/0", " ", "?"),
}
"""For each feature, the edit that breaks the subject: a file, a text in it, and what replaces that."""

SURROUNDINGS = ("services", "cached workspace")
"""These save no calls. To keep the table short, each other feature meets both in one row."""
FEATURES = [name for name in FAULTS if name not in SURROUNDINGS]
ROWS = [*combinations(FEATURES, 1), *combinations(FEATURES, 2), *((name, *SURROUNDINGS) for name in FEATURES)]


class Model(Meter):
    def answer(self, question):
        if question == MISLEADING:
            return 200, {"choices": [{"message": {"content": "wrong"}}]}
        return super().answer(question)


@pytest.fixture
def model():
    yield (server := Model())
    server.stop()


def sound_files(features, model, bad_luck):
    """Only the built-in suite is both quick and able to run in waves. Otherwise a plain command is quicker."""
    rule = {"id": "floor", "metric": "passed", "min": 0.7}
    policy = {"version": 2, "rules": [rule]}
    environment = {
        "network": {"allow": [model.address]},
        "mounts": [str(bad_luck)],
        "env": {"MODEL_URL": f"http://{model.address}/v1/chat/completions", "BAD_LUCK": str(bad_luck)},
    }
    result = {"path": "scores.jsonl", "format": "scores"}
    runner = {"name": "command", "command": ["python", "-S", "check.py"], "result": result}
    if "early stops" in features:
        runner, policy["sequential"] = "suite", True
    if "repeats" in features:
        rule["replicates"], policy["max_replicates"] = "all", 2
    if "tape patterns" in features:
        environment["tape"] = {"ignore": [{"pattern": "Today is .*"}]}
    if "services" in features:
        environment["services"] = {
            "app": {"command": ["python", "-S", "service.py"], "ready": {"port": 8000}}
        }
    workflow = {
        "version": 2,
        "runner": runner,
        "framework_definition": ["check.py", "oloproof.yaml"],
        "subject": ["app.py", "service.py", "cases.jsonl", "data"],
        "environment": environment,
        "gate_policy": policy,
    }
    app = APP.replace("$DATED", str("tape patterns" in features)).replace(
        "$SERVED", str("services" in features)
    )
    return {
        "evalpin.yaml": json.dumps(workflow),
        "oloproof.yaml": json.dumps(SUITE),
        "check.py": CHECK,
        "app.py": app,
        "service.py": SERVICE,
        "cases.jsonl": cases(QUESTIONS if "early stops" in features else QUESTIONS[:16]),
        **{f"data/{number}": " " for number in range(100 if "cached workspace" in features else 1)},
    }


@pytest.mark.parametrize("features", ROWS, ids=" + ".join)
def test_only_the_sound_subject_is_green(project, store, model, tmp_path, features):
    (bad_luck := tmp_path / "bad-luck").mkdir()
    project.write(files := sound_files(features, model, bad_luck))
    options = {}
    if {"approved cases", "tape patterns"} & set(features):
        first = evalpin.run(store, full=True)
        if "approved cases" in features:
            evalpin.lock(store, free=["subject"])
            options["locked"] = True
        if "tape patterns" in features and "resuming" not in features:
            options["tape"] = first

    def run():
        if "resuming" not in features:
            return evalpin.run(store, **options)
        model.down = set(QUESTIONS[::2])
        evalpin.run(store, **options)
        model.down = set()
        (bad_luck / "now").unlink(missing_ok=True)
        return evalpin.run(store, resume=True)

    model.paid.clear()
    sound = run()
    assert sound.allowed
    assert bool(sound.gate.not_run) == ("early stops" in features and "repeats" not in features)
    assert max(model.paid.values(), default=0) == (0 if "tape" in options else 1 + ("repeats" in features))
    assert any(project.store.glob("cache/node_modules/*")) == ("cached workspace" in features)

    for feature in sorted(features, key=lambda each: each != "tape patterns"):
        project.write(files)
        if edit := FAULTS[feature]:
            name, old, new = edit
            project.write({name: files[name].replace(old, new)})
        else:
            (bad_luck / "now").touch()
        # After an edit of the prompt, it is the tape of the sound run that could hide it.
        resumes_sound = feature == "tape patterns" and "resuming" in features
        broken = evalpin.run(store, resume=sound) if resumes_sound else run()
        assert (broken.log.succeeded, broken.allowed) == (True, False), feature
