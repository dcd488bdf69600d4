"""A git repository whose commits have known scores."""

import json
import subprocess

import evalpin
from evalpin.engine.commits import measure_commit
from support import Project

CHECK = """\
for i in $(seq 20); do
  p=false; [ $i -gt $({}) ] || p=true
  echo "{{\\"case_id\\":\\"c$i\\",\\"criterion\\":\\"passed\\",\\"passed\\":$p}}"
done >$EVALPIN_OUT/s.jsonl
"""
RUNNER = {"name": "command", "command": ["sh", "check.sh"], "result": {"path": "s.jsonl", "format": "scores"}}


def graded(command="cat good", **keys):
    """The files of a suite of 20 cases, of which as many pass as `command` prints."""
    workflow = {"runner": RUNNER, "framework_definition": ["check.sh"], "subject": ["good"], **keys}
    workflow = {key: value for key, value in workflow.items() if value is not None}
    return {"check.sh": CHECK.format(command), "evalpin.yaml": json.dumps(workflow)}


def passed(run):
    """How many cases of a run passed."""
    assert run.log.succeeded, run.log.completion.message
    metric = next(metric for metric in run.metrics if metric.id == "passed")
    return metric.observed - metric.failures


class Repository(Project):
    def __init__(self, path):
        super().__init__(path)
        if not (path / ".git").exists():
            self.git("init", "--initial-branch=main")

    def answer(self, *args):
        done = subprocess.run(["git", *args], cwd=self.path, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def commit(self, files=None, message="change"):
        """Writes files, removes those that are None, commits all, and returns the commit."""
        for name, content in (files or {}).items():
            if content is None:
                (self.path / name).unlink()
            else:
                self.write({name: content})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", message)
        return self.answer("rev-parse", "HEAD")

    def clone(self, path, *options):
        self.git("clone", *options, self.path.as_uri(), str(path))
        return Repository(path)

    def open(self, remote=None):
        return evalpin.open_store(self.store, remote=remote)

    def measure(self, commit, folder=".", remote=None, **options):
        return measure_commit(self.open(remote), self.path / folder, commit, **options)

    def state(self):
        """Every file of the checkout and of its repository, apart from the store."""
        files = (path for path in self.path.rglob("*") if path.is_file() and self.store not in path.parents)
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


NOISY = """\
od -An -N{bytes} -v -w2 -tu2 /dev/urandom | awk -v chance="$(cat chance)" '
  {{ passed = $1 < chance * 65536 ? "true" : "false" }}
  {{ printf "{{\\"case_id\\":\\"c%d\\",\\"criterion\\":\\"passed\\",\\"passed\\":%s}}\\n", NR, passed }}
' >$EVALPIN_OUT/s.jsonl
"""


def noisy_history(repository, cases, culprit, length=64):
    """Commits that all differ, whose cases pass by chance: 85% of the time, and from `culprit` on 75%."""
    repository.write({**graded(subject=["chance", "number"]), "check.sh": NOISY.format(bytes=2 * cases)})
    chances = ["0.75" if number >= culprit else "0.85" for number in range(length + 1)]
    return [
        repository.commit({"chance": chance, "number": str(number)}) for number, chance in enumerate(chances)
    ]
