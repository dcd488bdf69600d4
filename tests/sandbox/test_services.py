"""Services beside a runner: their loopback, their readiness, their end, and the limits over them."""

import json
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack

import psutil
import pytest

from gateway_support import Model
from sandbox_support import KEY, attempt, lines, printed, python, refuse_bubblewrap, running, text, wait_for
from support import ROOT, Project, jsonl

pytestmark = pytest.mark.sandbox

SERVE = ["python", "-m", "http.server", "--bind", "127.0.0.1"]
WEB = {"name": "web", "command": [*SERVE, "80"], "ready": {"http": "http://localhost/page?a=1"}}
FETCH = "import urllib.request as u; print(u.urlopen('http://127.0.0.1/page').read().decode())"


def shell(name, script, **ready):
    return {"name": name, "command": ["sh", "-c", script], "ready": ready or None}


def beside(root, command, *services, limits=None, **options):
    environment = {"services": services, "limits": limits or {}, **options.pop("environment", {})}
    return attempt(root, command, environment=environment, files={"page": "hello"}, **options)


def test_services_start_in_order_after_setup_and_leave_only_redacted_logs(tmp_path):
    marker = str(uuid.uuid4())
    script = f'echo "$WORD $TOKEN"; touch $EVALPIN_OUT/forged; cp /tmp/made /tmp/first; sh -c "sleep 99; :" {marker}'
    first = {**shell("z", script, command=["test", "-f", "/tmp/first"]), "env": {"WORD": "key"}}
    second = shell("a", f"cat /tmp/first && exec {' '.join(SERVE)} 8000", port=8000)
    environment = {"setup": [["sh", "-c", "echo made >/tmp/made"]], "secrets": [{"name": "TOKEN"}]}
    outcome = beside(
        tmp_path, python(FETCH), first, second, WEB, environment=environment, secrets={"TOKEN": KEY}
    )
    assert printed(outcome) == "hello"
    assert text(outcome, "service-z.stdout") == "key [REDACTED:TOKEN]\n"
    assert text(outcome, "service-a.stdout").startswith("made\n")
    assert '"GET /page HTTP/1.1" 200' in text(outcome, "service-web.stderr")
    assert "out/forged" not in [file.name for file in outcome.files]
    assert not running(marker)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ready", "fault"),
    [
        ({"port": 5432}, "nothing listens on 127.0.0.1:5432"),
        ({"http": "http://127.0.0.1:8000/absent"}, "http://127.0.0.1:8000/absent"),
        ({"command": ["sleep", "99"]}, "`sleep 99` has not succeeded"),
    ],
)
def test_a_service_that_does_not_get_ready_is_named_with_its_last_lines(tmp_path, ready, fault):
    service = shell("db", f"echo waiting >&2; exec {' '.join(SERVE)} 8000 2>/dev/null", **ready, timeout_s=1)
    outcome = beside(tmp_path, "echo ran", service)
    assert outcome.status == "runner_error"
    assert outcome.message.startswith(f"the service db was not ready after 1 s: {fault}")
    assert "\n  waiting" in outcome.message
    assert "stdout" not in [file.name for file in outcome.files]


@pytest.mark.parametrize(
    ("ready", "runner"),
    [({"port": 5432}, "true"), ({}, "sleep 99"), ({"command": ["test", "-p", "/tmp/p"]}, "cat /tmp/p")],
    ids=["at the start", "in the middle", "just before the runner ends"],
)
def test_a_service_that_dies_breaks_the_run(tmp_path, ready, runner):
    wait = "mkfifo /tmp/p; exec 3>/tmp/p;" if "command" in ready else ""
    outcome = beside(tmp_path, runner, shell("db", f"{wait} echo disk full >&2; exit 3", **ready))
    assert outcome.status == "runner_error"
    assert outcome.message == "the service db exited with code 3 before the runner ended\n  disk full"


HOLD = "import time; held = b'x' * (70 << 20); open('/tmp/held', 'w'); time.sleep(99)"


def test_memory_is_counted_for_the_runner_and_its_services_together(tmp_path):
    service = {"name": "db", "command": python(HOLD), "ready": {"command": ["test", "-f", "/tmp/held"]}}
    outcome = beside(tmp_path, python(HOLD), service, limits={"memory_mb": 120})
    assert outcome.message == "the runner and its services used more than 120 MB (memory_mb)"


def test_memory_covers_files_in_dev_shm_and_counts_a_mapped_one_once(tmp_path):
    fill, limits = "head -c 70M /dev/zero >/dev/shm/a; sleep 99", {"memory_mb": 50}
    assert attempt(tmp_path, fill, environment={"limits": limits}).status == "resource_exhausted"
    assert beside(tmp_path, "true", shell("db", fill, port=1), limits=limits).status == "resource_exhausted"
    mapped = """
        import time
        from multiprocessing.shared_memory import SharedMemory
        memory = SharedMemory(create=True, size=80 << 20)
        for at in range(0, 80 << 20, 4096):
            memory.buf[at] = 1
        time.sleep(0.3)
        memory.unlink()
    """
    assert printed(attempt(tmp_path, python(mapped), environment={"limits": {"memory_mb": 140}})) == ""


def test_the_time_limit_covers_the_wait_for_a_service(tmp_path):
    outcome = beside(tmp_path, "true", shell("db", "sleep 99", port=1), limits={"timeout_s": 0.3})
    assert outcome.status == "timed_out"
    assert "the service db" in outcome.message


def test_no_service_outlives_a_killed_evalpin(project):
    marker = str(uuid.uuid4())
    services = {"db": {"command": ["sh", "-c", f"setsid sh -c 'sleep 99; :' {marker} & wait"]}}
    runner = {"name": "command", "command": ["sleep", "99"]}
    project.write(
        {"evalpin.yaml": json.dumps({"version": 2, "runner": runner, "environment": {"services": services}})}
    )
    with project.start("run") as evalpin:
        wait_for(lambda: running(marker))
        started = psutil.Process(evalpin.pid).children(recursive=True)
        evalpin.kill()
    wait_for(lambda: not any(map(is_alive, started)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_without_a_sandbox_services_are_refused(tmp_path, monkeypatch):
    refuse_bubblewrap(tmp_path, monkeypatch)
    outcome = beside(tmp_path, "true", WEB)
    assert (outcome.status, outcome.message.split(":")[0]) == (
        "unsupported",
        "services need the sandbox for a loopback of their own",
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("environment", "complaint"),
    [
        ("{network: on, services: {db: {command: [a]}}}", "the host's own loopback"),
        ("{services: {db: {ready: {port: 1}}}}", "needs a `command` or a `container`"),
        ("{services: {../db: {command: [a]}}}", "a service's name should be"),
        ("{services: {db: {command: [a], ready: {}}}}", "one of `port`, `http` and `command`"),
        ("{services: {db: {command: [a], ready: {http: 'http://db.test/'}}}}", "should be on the loopback"),
        (
            "{network: {allow: ['localhost:81']}, services: {db: {command: [a], ready: {port: 81}}}}",
            "the port 81 is taken by localhost:81",
        ),
        ("{clock: 2026-01-15}", "with its zone"),
    ],
)
def test_mistakes_in_the_workflow_file_are_named(project, environment, complaint):
    workflow = f"version: 2\nrunner: {{name: command, command: [a]}}\nenvironment: {environment}"
    assert complaint in project.write({"evalpin.yaml": workflow}).json("run", code=2).error


SYSTEM = """
    import json, os, urllib.request
    from http.server import BaseHTTPRequestHandler, HTTPServer

    class System(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            if url := os.environ.get("URL"):
                chat = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
                key = {"x-api-key": os.environ["OPENAI_API_KEY"]}
                request = urllib.request.Request(url + "/v1/chat/completions", json.dumps(chat).encode(), key)
                urllib.request.urlopen(request).read()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"label": "yes"}')

    HTTPServer(("127.0.0.1", 8000), System).serve_forever()
"""


def test_what_a_service_sends_out_is_on_the_tape_and_what_it_receives_is_not(tmp_path):
    services = [{"name": "app", "command": python(SYSTEM), "ready": {"port": 8000}}]
    ask = python("import urllib.request as u; print(u.urlopen('http://localhost:8000', b'{}').status)")
    with ExitStack() as stack:
        stack.callback((model := Model()).stop)
        recorded = model.record(tmp_path, ask, environment={"services": services})
        assert printed(recorded) == "200"
        assert len(lines(recorded, "tape")[1:]) == len(model.requests) == 1
        assert printed(model.replay(tmp_path, ask, recorded, environment={"services": services})) == "200"


@pytest.mark.slow
def test_a_suites_http_system_is_the_pinned_server_also_under_reuse(project):
    project.write(
        {
            "app.py": SYSTEM,
            "cases.jsonl": jsonl([{"id": "a", "input": {"q": 1}, "expected": {"label": "yes"}}]),
            "oloproof.yaml": """
                project: own-server
                dataset: cases.jsonl
                system: {name: app, version: "1", http: {url: "http://127.0.0.1:8000/"}}
                evaluators: [{type: exact_match, criterion: right, field: label}]
            """,
            "evalpin.yaml": """
                runner: suite
                environment:
                  services: {app: {command: [python, app.py], ready: {port: 8000}}}
            """,
        }
    )
    first = project.json("run", code=0).data
    assert first["reproducibility"] == "pinned_external"
    assert not first["attempts"][0]["provenance"]["declaration"]["service"]
    project.write({"app.py": SYSTEM.replace("yes", "no")})
    second = project.json("run", "--reuse", code=1).data
    assert [run["metrics"][0]["estimate"] for run in (first, second)] == [1, 0]


@pytest.mark.slow
def test_the_example_runs_in_four_shards_against_postgresql_and_replays(tmp_path):
    project = Project(shutil.copytree(ROOT / "examples/services", tmp_path / "services"))
    with subprocess.Popen([sys.executable, project.path / "model.py", "0"], stdout=subprocess.PIPE) as model:
        try:
            workflow = (project.path / "evalpin.yaml").read_text()
            project.write({"evalpin.yaml": workflow.replace("8643", str(int(model.stdout.readline())))})
            run = project.json("run", env={"OPENAI_API_KEY": KEY}, code=0).data
        finally:
            model.kill()
    project.json("replay", run["run_id"], code=0)
    for one, calls in ((run, "live_calls"), (project.json("show", "latest", code=0).data, "taped_calls")):
        assert [attempt["provenance"][calls] for attempt in one["attempts"]] == [2, 2, 2, 2]
        assert [(metric["observed"], metric["estimate"]) for metric in one["metrics"]] == [(8, 1)]
