"""A repository whose CI jobs each start from a shallow clone and an empty store, and a stand-in for GitHub's API."""

import itertools
import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import evalpin
from support import Project

GRADER = """\
good=$(cat app/good)
for i in $(seq 100); do
  passed=false; [ "$i" -gt "$((good - {strictness}))" ] || passed=true
  echo "{{\\"case_id\\": \\"c$i\\", \\"criterion\\": \\"passed\\", \\"passed\\": $passed}}"
done >"$EVALPIN_OUT/scores.jsonl"
"""
WORKFLOW = """\
runner: {name: command, command: [sh, grade.sh], result: {path: scores.jsonl, format: scores}}
framework_definition: [grade.sh]
subject: [app/]
gate_policy:
  baseline: main
  rules: [{id: same, metric: passed, kind: non_inferiority, margin: 0.1}]
"""


def grader(strictness=0):
    """The suite: of 100 cases, the subject passes as many as `app/good` says, less the strictness."""
    return GRADER.format(strictness=strictness)


class Repository:
    """The origin. Its branch `main` begins with a locked workflow whose subject passes `good` cases."""

    def __init__(self, root, good=80, remote=None, files=()):
        self.root, self.remote = root, remote or (root / "remote").as_uri()
        self.project = Project(root / "origin")
        self._numbers = itertools.count()
        self.git("init", "--initial-branch=main")
        self.first = self.commit(
            good, files={"evalpin.yaml": WORKFLOW, "grade.sh": grader(), **dict(files)}, lock=True
        )

    def git(self, *arguments, folder=None):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, *map(str, arguments)]
        done = subprocess.run(command, cwd=folder or self.project.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, good=None, *, on=None, files=(), lock=False):
        """Commits to `main`, or with `on` to a new branch that starts at that commit. Returns the commit."""
        if on:
            self.git("checkout", "-b", f"change-{next(self._numbers)}", on)
        self.project.write(dict(files) | ({} if good is None else {"app/good": str(good)}))
        if lock:
            evalpin.lock(evalpin.open_store(self.root / "laptop"), self.project.path, free=["subject"])
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", f"Change {next(self._numbers)}")
        commit = self.git("rev-parse", "HEAD")
        self.git("checkout", "main")
        return commit

    def merge(self, commit, *, trial=False):
        """Merges into `main`. A trial leaves `main` where it is, as a forge does for a pull request's job."""
        if trial:
            self.git("checkout", "-b", f"trial-{next(self._numbers)}")
        self.git("merge", "--no-ff", "--strategy-option=theirs", "--message", "Merge", commit)
        merged = self.git("rev-parse", "HEAD")
        self.git("checkout", "main")
        return merged

    def checkout(self, commit):
        """A fresh machine with one commit, as `actions/checkout` leaves it."""
        machine = Project(self.root / f"machine-{next(self._numbers)}" / "work")
        self.git("init", folder=machine.path)
        self.git("remote", "add", "origin", self.project.path.as_uri(), folder=machine.path)
        self.git("fetch", "--depth=1", "origin", commit, folder=machine.path)
        self.git("checkout", "--detach", commit, folder=machine.path)
        machine.store = machine.path.parent / "store"
        machine.variables = {"EVALPIN_STORE": str(machine.store), "XDG_CONFIG_HOME": str(machine.path.parent)}
        return machine

    def job(self, commit, *arguments, code, env=(), machine=None):
        """Runs `evalpin ci --json` for a commit."""
        machine = machine or self.checkout(commit)
        variables = machine.variables | {"EVALPIN_REMOTE": self.remote} | dict(env)
        return machine.json("ci", *arguments, env=variables, code=code)

    def fresh_store(self):
        return evalpin.open_store(self.root / f"store-{next(self._numbers)}", remote=self.remote)

    def baseline_commit(self):
        return evalpin.show(self.fresh_store(), "main").log.run.context.commit

    def github_event(self, name, *, ref="refs/heads/main", sha, **event):
        """The variables of a GitHub job."""
        file = self.root / f"event-{next(self._numbers)}.json"
        file.write_text(json.dumps({"repository": {"default_branch": "main"}, **event}))
        return {
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_NAME": name,
            "GITHUB_EVENT_PATH": str(file),
            "GITHUB_REF": ref,
            "GITHUB_REF_NAME": ref.removeprefix("refs/heads/"),
            "GITHUB_REPOSITORY": "team/project",
            "GITHUB_SHA": sha,
        }


class GitHub(ThreadingHTTPServer):
    """The comments of pull request 1 of team/project. Like a job's own token, `token` is no user's."""

    def __init__(self, token, head):
        super().__init__(("127.0.0.1", 0), _GitHubHandler)
        self.token, self.head, self.comments, self.can_write = token, head, [], True
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def add(self, body, login="github-actions[bot]", kind="Bot"):
        number = len(self.comments)
        user = {"login": login, "type": kind}
        self.comments.append({"id": number, "body": body, "user": user, "html_url": f"{self.url}/{number}"})
        return self.comments[-1]

    def answer(self, method, path, query, body):
        route = f"{method} {path.removeprefix('/repos/team/project/')}"
        if route == "GET pulls/1":
            return 200, {"head": {"sha": self.head}}
        if route == "GET issues/1/comments":
            size, page = int(query["per_page"][0]), int(query["page"][0])
            return 200, self.comments[(page - 1) * size : page * size]
        if route == "GET /user" or not self.can_write:
            return 403, {"message": "Resource not accessible by integration"}
        if route == "POST issues/1/comments":
            return 201, self.add(body["body"])
        if match := re.fullmatch(r"PATCH issues/comments/(\d+)", route):
            self.comments[int(match[1])]["body"] = body["body"]
            return 200, self.comments[int(match[1])]
        return 404, {"message": "Not Found"}


class _GitHubHandler(BaseHTTPRequestHandler):
    def reply(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        address = urlsplit(self.path)
        status, document = 401, {"message": "Bad credentials"}
        if self.headers["Authorization"] == f"Bearer {self.server.token}":
            status, document = self.server.answer(self.command, address.path, parse_qs(address.query), body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    do_GET = do_POST = do_PATCH = reply

    def log_message(self, *arguments):
        pass
