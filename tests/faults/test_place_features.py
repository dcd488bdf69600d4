"""The fault matrix of where and when a run happens: with each feature, and each pair, only a sound subject is green.

The subject is a file of answers. A feature changes how the suite gets at it, or how the run is made.
"""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import combinations, product

import pytest

from commits_support import Repository
from container_support import PYTHON_ENV, Layout, busybox_layer, entry, layer, python_layers
from evalpin.cli.main import evalpin as command_line

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]

PLACES = ("service", "image", "cache", "bisect", "expiry")
COMPANIONS = ("lock", "reuse", "resume", "tape", "stop", "repeats")
ROWS = [
    *combinations(PLACES, 1),
    *((*PLACES, companion) for companion in COMPANIONS if companion != "stop"),
    # With a service, each wave would copy the image, and the one that holds pytest is large.
    ("service", "cache", "bisect", "expiry", "stop"),
    ("image", "stop"),
]
"""A row with several features stands for each pair of them."""
CASES = 40
SOUND = "".join(f"c{number} good\n" for number in range(CASES))
WRONG = SOUND.replace("good", "evil")
"""It has the same size, and gets the same time of change."""
SHORT = "".join(SOUND.splitlines(keepends=True)[:24])
"""Nothing fails, but two fifths of the cases are gone."""

CHECK = """\
sh ask.sh | while read -r name answer; do
  passed=false; [ "$answer" != good ] || passed=true
  echo "{\\"case_id\\":\\"$name\\",\\"criterion\\":\\"passed\\",\\"passed\\":$passed}"
done >"$EVALPIN_OUT/scores.jsonl"
"""
TEST = f"""\
import subprocess, pytest

@pytest.fixture(scope="session")
def answers():
    return subprocess.check_output(["sh", "ask.sh"], text=True).split()[1::2]

@pytest.mark.parametrize("number", range({CASES}))
def test_answer(answers, number):
    assert answers[number] == "good"
"""


class Echo(BaseHTTPRequestHandler):
    """A model that repeats its prompt, which comes in hex at the end of the address."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(bytes.fromhex(self.path.rpartition("=")[2]))

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


class Subject(Repository):
    """A project that uses the given features."""

    def __init__(self, root, features, model, capsys):
        super().__init__(root / "project")
        self.features, self.capsys, self.remote = features, capsys, (root / "remote").as_uri()
        self.write({".gitignore": ".evalpin/\n", "answers": SOUND, **self.suite(root, model)})
        if "cache" in features:
            self.write({f"notes/{number}": str(number) for number in range(100)})

    def suite(self, root, model):
        features, environment, ask = self.features, {}, "cat answers"
        files = {"check.sh": CHECK}
        result = {"path": "scores.jsonl", "format": "scores"}
        runner = {"name": "command", "command": ["sh", "check.sh"], "result": result}
        rule = {"id": "kept", "metric": "passed", "min": 0.6}
        policy = {"version": 2, "rules": [rule]}
        if "expiry" in features:
            rule = {"id": "kept", "metric": "passed", "kind": "non_inferiority", "margin": 0.4}
            policy |= {"baseline": "main", "rules": [rule]}
        if "stop" in features:  # A command cannot be split into waves.
            files, runner, policy["sequential"] = {"test_answers.py": TEST}, {"name": "pytest"}, True
        if "repeats" in features:
            policy["max_replicates"] = 2
        if "image" in features:
            layers = python_layers() if "stop" in features else [busybox_layer()]
            Layout(root / "image").image(*layers, layer(entry("answers", SOUND.encode())), Env=PYTHON_ENV)
            runner["container"] = f"oci:{root / 'image'}"
        if "service" in features:
            server = {"command": ["busybox", "httpd", "-f", "-p", "127.0.0.1:8000"], "ready": {"port": 8000}}
            environment["services"] = {"web": server}
            ask = "busybox wget -Y off -qO- http://127.0.0.1:8000/answers"
        if {"tape", "resume"} & features:
            environment["network"] = {"allow": [model]}
            environment["tape"] = {"ignore": [{"pattern": "[0-9a-f]{8}-[0-9a-f-]{27}"}]}
            prompt = f"$({ask} | busybox xxd -p | busybox tr -d '\\n')"
            ask = f'busybox wget -qO- "http://{model}/?id=$(cat /proc/sys/kernel/random/uuid)&text={prompt}"'
        workflow = {"version": 2, "runner": runner, "environment": environment, "gate_policy": policy}
        workflow["framework_definition"] = [*files, "ask.sh"]
        return {**files, "ask.sh": ask, "evalpin.yaml": json.dumps(workflow)}

    def evalpin(self, *arguments):
        """The exit code and the data of a command. It runs in this process, which saves most of its time."""
        code = command_line.main([*arguments, "--json"], standalone_mode=False)
        return code, json.loads(self.capsys.readouterr().out)["data"]

    def gate(self, *options):
        if "expiry" in self.features:
            return self.evalpin("ci", "--origin", ".", "--branch", "main", "--remote", self.remote, *options)
        return self.evalpin("run", *(["--locked"] if "lock" in self.features else []), *options)

    def begin(self):
        """Makes the first run, and all that later ones draw on. Returns their options, and the first commit."""
        features = self.features
        if "lock" in features:
            self.evalpin("run", "--no-gate")
        if {"lock", "expiry"} & features:
            self.evalpin("lock", "--except", "subject")
        commit = self.commit()
        _, first = self.gate(*(["--full"] if "repeats" in features else []))
        if "expiry" in features:
            self.git("branch", "change")
            for number in range(2):  # The baseline keeps the run that it was compared with.
                self.commit({"later": str(number)})
                assert self.gate()[0] == 0
            _, collected = self.evalpin(
                "gc", "--remote", self.remote, "--keep-last", "0", "--grace-days", "0"
            )
            assert first["run_id"] in collected["expired_runs"]
            self.git("checkout", "change")
            self.commit()  # This makes it a proposal.
        options = {
            "reuse": ["--reuse"],
            "resume": ["--resume"],
            "tape": ["--tape", "main" if "expiry" in features else first["run_id"]],
            "repeats": ["--full"],
        }
        return [word for feature in features for word in options.get(feature, ())], commit

    def spoil(self):
        before = (self.path / "answers").stat()
        self.write({"answers": SHORT if "lock" in self.features else WRONG})
        os.utime(self.path / "answers", ns=(before.st_atime_ns, before.st_mtime_ns))
        return self.commit()


def was_used(feature, subject, run):
    """Whether the sound run shows the feature at work. Bisect and expiry show it by their own results."""
    sources = {source["role"] for source in run["sources"]}
    artifacts = {name for attempt in run["attempts"] for name in attempt["artifacts"]}
    match feature:
        case "service":
            return "service-web.stderr" in artifacts or "evidence" in sources
        case "image":
            return run["reproducibility"] != "pinned_external"
        case "cache":
            return any((subject.store / "cache/node_modules").glob("*/*"))
        case "reuse":
            return "evidence" in sources
        case "resume":
            return "resumed" in sources
        case "tape":
            return any("only because of environment.tape.ignore" in notice for notice in run["notices"])
        case "stop":
            return run["gate"]["not_run"] > 0
        case "repeats":
            return len(run["attempts"]) == 2
    return True


def test_each_pair_has_a_row():
    for pair in (*combinations(PLACES, 2), *product(PLACES, COMPANIONS)):
        assert any(set(pair) <= set(row) for row in ROWS), pair


@pytest.mark.parametrize("features", ROWS, ids="+".join)
def test_only_the_sound_subject_is_green(tmp_path, monkeypatch, capsys, model, features):
    subject = Subject(tmp_path, set(features), model, capsys)
    monkeypatch.chdir(subject.path)
    if "expiry" not in features or {"cache", "reuse", "resume"} & set(features):
        monkeypatch.setenv("EVALPIN_STORE", str(subject.store))  # Otherwise each job has an empty store.
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    options, good = subject.begin()

    code, run = subject.gate(*options)
    assert code == 0, run["message"]
    assert [feature for feature in features if not was_used(feature, subject, run)] == []

    culprit = subject.spoil()
    assert subject.gate(*options)[0] == (3 if "lock" in features else 1)

    if "bisect" in features:
        subject.commit({"after": ""})
        monkeypatch.setenv("EVALPIN_REMOTE", subject.remote if "expiry" in features else "off")
        code, found = subject.evalpin("bisect", "--good", good, "--deterministic")
        assert (code, found["first_bad"]) == (0, culprit)
