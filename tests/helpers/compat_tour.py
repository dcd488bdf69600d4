"""Uses the commands on copies of the examples, and so makes a store with each kind of record.

`compat_team.py` goes on with version 2 of the formats.
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager

from support import ROOT, Project

EXAMPLES = ROOT / "examples"
KEY = "sk-not-a-real-key"

MATRIX = """\
runner:
  name: command
  command: [sh, check.sh]
  result: {path: scores.csv, format: scores}
framework_definition: [check.sh]
matrix: {env: {MODEL: [small, large]}}
shards: 2
"""
CHECK = 'printf "case_id,criterion,passed\\nc$EVALPIN_SHARD,passed,true\\n" >"$EVALPIN_OUT/scores.csv"'


class Tour:
    """Leaves in `folder` the projects, `store`, `remote`, and the files that an auditor is given."""

    def __init__(self, folder, env=None):
        self.folder = folder
        self.env = {"EVALPIN_STORE": str(folder / "store"), "EVALPIN_ACTOR": "ci", **(env or {})}
        self.answers = []
        """Each command's name and JSON document."""
        for leg in self.legs():
            leg()

    def legs(self):
        return self.main_path, self.baselines, self.tape, self.judge, self.matrix, self.audit

    def enter(self, name):
        if (EXAMPLES / name).exists():
            shutil.copytree(EXAMPLES / name, self.folder / "projects" / name)
        self.project = Project(self.folder / "projects" / name)

    def edit(self, name, old, new):
        text = (self.project.path / name).read_text()
        assert old in text
        self.project.write({name: text.replace(old, new)})

    def __call__(self, *arguments, code=0, **env):
        document = json.loads(self.project.json(*arguments, env=self.env | env, code=code).stdout)
        self.answers.append((arguments[0], document))
        return document.get("data")

    def main_path(self):
        self.enter("pytest")
        self("resolve")
        self("tag", "router", self("lock")["workflow"])
        run = self("run", "--locked")
        self("promote", "latest", "--as", "release")
        self("run", "--reuse")
        self("run", "--expect", run["execution"], code=2)
        self("cat", run["artifacts"]["gate_input"])
        self("checkout", "release", self.folder / "checkout")
        shutil.rmtree(self.folder / "checkout")
        self("export", "release", "-o", self.folder / "release.bundle")
        self("attest", "release", "-o", self.folder / "release.attestation")

    def baselines(self):
        self.enter("regression")
        self("run", code=3)
        self("promote", "latest", "--as", "main", "--reason", "the first baseline")
        self.edit("dates.py", '"%B %d, %Y", ', "")
        self.project.write({"strict.yaml": "rules: [{id: floor, metric: passed, min: 0.8}]"})
        self("run", code=1)
        self("diff", "main", "latest")
        self("compare", "--baseline", "main", "--candidate", "latest", code=1)
        self("gate", "latest", "--policy", "strict.yaml", code=3)
        self("plan", "latest")
        self("signoff", "latest", "--reason", "all failures are one known format")
        self("import", ROOT / "tests/samples/pytest/junit.xml", "--format", "junit", code=1)

    def tape(self):
        self.enter("recorded")
        argv, env = [sys.executable, EXAMPLES / "recorded/model.py", "0"], os.environ | {"MODEL_KEY": KEY}
        with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as model:
            try:
                self.edit("evalpin.yaml", "8642", model.stdout.readline().strip())
                self("run", OPENAI_API_KEY=KEY)
            finally:
                model.terminate()
        self("promote", "latest", "--as", "taped")
        self("replay", "taped")

    def judge(self):
        self.enter("judge")
        with _serving(runpy.run_path(str(EXAMPLES / "judge/stand_in.py"))["server"](0)) as port:
            self.edit("oloproof.yaml", "8765", str(port))
            self("run", code=3)
        self("labels", "latest")
        self("validate", "latest", "--criterion", "next_step", "--labels", "labels.csv")
        self("gate", "latest")
        self("promote", "latest", "--as", "judged")

    def matrix(self):
        self.enter("matrix")
        self.project.write({"evalpin.yaml": MATRIX, "check.sh": CHECK})
        self("lock")
        attempt = self("run", "--locked")["cells"][0]["attempts"][0]
        self("purge", attempt["artifacts"]["native_result"], "--reason", "asked to forget it")

    def audit(self):
        self.enter("new")
        self("init")
        for command in (
            "runs",
            "doctor",
            "schema workflow",
            "show release",
            "events release",
            "gc --dry-run",
        ):
            self(*command.split())
        self("report", "release", "--format", "markdown")
        self("query", "SELECT count(*) FROM runs")
        remote = (self.folder / "remote").as_uri()
        self("push", remote)
        self("pull", remote)
        self("gc", "--remote", remote, "--dry-run")
        self.hand_to_an_auditor()
        for file in ("release.bundle", "release.attestation"):
            self("verify", self.folder / file, "--trust", self.folder / "keys.txt")

    def hand_to_an_auditor(self):
        (self.folder / "keys.txt").write_text(self("key")["key"] + "\n")
        (self.folder / "checkpoint.txt").write_text(self("checkpoint")["checkpoint"])
        self("verify")


@contextmanager
def _serving(server):
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
