"""A team with one repository and one remote, whose machines each have a store and a key of their own."""

import itertools
import subprocess

import evalpin
from evalpin.engine.baselines.promote import promote_from_job
from evalpin.engine.read.promoted import promoted_for
from support import Project, scores
from sync_support import Machine

CASES = 200
POLICY = "{baseline: main, rules: [{id: same, metric: passed, kind: non_inferiority, margin: 0.1}]}\n"


class Team:
    """Runs are imports, which start no runner. Like all runs, they record the commit that is checked out."""

    def __init__(self, path, monkeypatch, url=None):
        self.path, self.url, self._monkeypatch = path, url or (path / "remote").as_uri(), monkeypatch
        self.repository = Project(path / "repository")
        self.policy = Project(path).write({"policy.yaml": POLICY}).path / "policy.yaml"
        self._numbers = itertools.count()
        self.git("init", "--quiet", "--initial-branch=main")
        self.enter(self.repository.path)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.repository.path, text=True).strip()

    def enter(self, checkout):
        self.checkout = checkout
        self._monkeypatch.chdir(checkout)

    def commit(self):
        """Each commit is dated before its parent, so that nothing can pass by looking at the time."""
        number = next(self._numbers)
        self._monkeypatch.setenv("GIT_COMMITTER_DATE", f"{1_700_000_000 - 1000 * number} +0000")
        self.git("commit", "--quiet", "--allow-empty", "--message", f"change {number}")
        return self.git("rev-parse", "HEAD")

    def commits(self, count):
        return [self.commit() for _ in range(count)]

    def shallow_clone(self, commit):
        """Enters a checkout that has this one commit."""
        folder = self.path / f"clone-{next(self._numbers)}"
        self.git("init", "--quiet", folder)
        self.git("-C", folder, "fetch", "--quiet", "--depth=1", self.repository.path, commit)
        self.git("-C", folder, "checkout", "--quiet", commit)
        self.enter(folder)

    def machine(self):
        return Machine(self.path / f"machine-{next(self._numbers)}", self.url)

    def measure(self, commit, good=190, machine=None, **options):
        """A machine, by default a fresh one, that has run this commit. Its `run` is that run."""
        self.git("-C", self.checkout, "checkout", "--quiet", "--detach", commit)
        machine = machine or self.machine()
        file = machine.write({"scores.jsonl": scores(good, CASES - good)}).path / "scores.jsonl"
        machine.run = machine.api.import_results([file], format="scores", **{"policy": self.policy} | options)
        return machine

    def promote(self, machine):
        """Promotes as a CI job does, and does not push."""
        first = not machine.run.log.run.source("baseline")
        return promote_from_job(machine.open(), machine.run, "main", self.checkout, first=first)

    def job(self, commit, good=190):
        """A whole job, which must move the name. Returns its run's id."""
        machine = self.measure(commit, good)
        assert self.promote(machine).outcome == "promoted"
        assert not machine.api.push().forks
        return machine.run.run_id

    def baseline(self):
        """What `main` is on a fresh machine."""
        return evalpin.show(self.machine().open(), "main").run_id

    def promoted_for(self, commit):
        found = promoted_for(self.machine().open(), "main", self.checkout, commit)
        return found and (found.run_id, found.behind)
