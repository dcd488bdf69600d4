"""A tour of version 2 of the formats: approved cases, a resumed run, spans, waves, CI jobs and a collected remote."""

import shutil

from compat_tour import Tour
from container_support import Layout, entry, layer
from resume_support import Meter, write
from traces_support import TRACED_APP

ENVIRONMENT = {
    "traces": True,
    "limits": {"requests_per_minute": 6000},
    "setup": [["sh", "-c", "echo built >built.txt"]],
    "services": {
        "web": {"command": ["python", "-m", "http.server", "-b", "127.0.0.1"], "ready": {"port": 8000}}
    },
    "tape": {"ignore": [{"field": "/metadata/request_id"}, {"pattern": "Today is [0-9-]+"}]},
}
POLICY = {"version": 2, "rules": [{"id": "floor", "metric": "passed", "min": 0.5}]}
IMAGE_WORKFLOW = """\
version: 2
runner:
  name: command
  command: [sh, check.sh]
  container: oci:image
framework_definition: [check.sh]
environment: {clock: 2026-01-15T09:00:00Z, gpu: true}
"""


class TeamTour(Tour):
    """Leaves in `folder` the projects, `store`, `remote`, and the files that an auditor is given."""

    def legs(self):
        return self.resumed, self.image, self.jobs, self.collect, self.hand_to_an_auditor

    def resumed(self):
        self.enter("calls")
        meter = Meter()
        try:
            write(self.project, meter, "suite", TRACED_APP, ENVIRONMENT, version=2, gate_policy=POLICY)
            meter.down = {"question 7", "question 8", "question 9"}
            self("run", code=3)
            meter.down = set()
            self("run", "--resume")
        finally:
            meter.stop()
        self("promote", "latest", "--as", "resumed")
        self("lock", "--except", "subject")
        self("show", "resumed", "--case", "question 7")
        self("export", "resumed", "-o", self.folder / "resumed.bundle")

    def image(self):
        """The image is pinned and never started, so it needs no program."""
        self.enter("image")
        self.project.write({"evalpin.yaml": IMAGE_WORKFLOW, "check.sh": "true"})
        Layout(self.project.path / "image").image(layer(entry("greeting", b"Hello")))
        self("lock")

    def jobs(self):
        self.enter("sequential")
        self.edit("test_sums.py", "range(1000)", "range(700, 1000)")
        self.project.git("init", "--initial-branch=main", "--template=")
        job = ("ci", "--origin", ".", "--branch", "main", "--remote", (self.folder / "remote").as_uri())
        self("run", "--full", "--no-gate")
        self("lock", "--except", "subject")
        self.commit("Add sums")
        self(*job, code=3)  # There is nothing to compare the first baseline with.
        self.project.write({"notes.txt": "Nothing that the sums need."})
        self.commit("Add notes")
        self.edit("assistant.py", "LIMIT = 950", "LIMIT = 800")
        self.commit("Lower the limit")
        self(*job, code=1)
        self("bisect", "--good", "HEAD~2", "--bad", "HEAD")
        self("check")
        self("report", "--site", self.folder / "site")
        shutil.rmtree(self.folder / "site")

    def commit(self, message):
        self.project.git("add", "--all")
        self.project.git("commit", "--message", message)

    def collect(self):
        remote = (self.folder / "remote").as_uri()
        self("push", remote)
        self("gc", "--remote", remote, "--keep-last", "1", "--grace-days", "0")
