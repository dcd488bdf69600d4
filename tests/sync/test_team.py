"""A seeded simulation of a team's CI on the real S3 server.

Each job is a process of `evalpin ci` in a shallow clone. A proxy holds it at one of its writes, until a later
step lets it go on or kills it. `TEAM_SEEDS=1,2,3` and `TEAM_STEPS=60` run more than CI does.
"""

import json
import os
import random
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack

import pytest

import evalpin
from ci_support import Repository
from evalpin.records.acts import Promotion
from sync_servers import Proxy, s3_environment, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.sandbox, pytest.mark.timeout(3600)]

SEEDS = [int(seed) for seed in os.environ.get("TEAM_SEEDS", "1").split(",")]
STEPS = int(os.environ.get("TEAM_STEPS", "24"))
KEPT_RUNS = 3
BROKEN = 30
"""How many cases a regression passes. Sound commits pass 70 or more, and never fewer than the one before."""

# Only the clock that dates events is shifted, because S3 refuses a request that is signed at the wrong time.
SKEWED_EVALPIN = """\
import datetime, sys
import evalpin.records.event
from evalpin.cli.main import main

class Skewed(datetime.datetime):
    @classmethod
    def now(cls, zone=None):
        return super().now(zone) + shift

shift = datetime.timedelta(hours=int(sys.argv.pop(1)))
evalpin.records.event.datetime = Skewed
main()
"""


class Job:
    """A running job, which is held before the first write for which `holds_at(number, path)` is true."""

    def __init__(self, team, commit, holds_at):
        self.commit, self._holds_at = commit, holds_at
        self.is_held, self._may_go_on, self._writes = False, threading.Event(), 0
        proxy = team.stack.enter_context(Proxy(team.s3_port))
        proxy.intercept = self._intercept
        machine = team.repository.checkout(commit)
        self.log = machine.path.parent / "log"
        variables = machine.variables | s3_environment(proxy.server_port)
        hours = team.random.choice([0, 0, -72, -1, 1, 72])
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", SKEWED_EVALPIN, str(hours), "ci", "--json"],
                cwd=machine.path,
                env=os.environ | variables | {"EVALPIN_REMOTE": team.repository.remote},
                stdout=subprocess.PIPE,
                stderr=log,
            )
        team.stack.callback(self.kill)
        wait_for(lambda: self.is_held or self.process.poll() is not None)

    def _intercept(self, method, path):
        if method == "PUT":
            self._writes += 1
            if self.is_held or self._holds_at(self._writes, path):
                self.is_held = True
                self._may_go_on.wait()
        return 503 if self.process.poll() is not None else None

    def finish(self):
        self._may_go_on.set()
        output, _ = self.process.communicate()
        return self.process.returncode, json.loads(output)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self._may_go_on.set()


class Team:
    def __init__(self, repository, s3_port, stack, seed):
        self.repository, self.s3_port, self.stack, self.random = (
            repository,
            s3_port,
            stack,
            random.Random(seed),
        )
        self.branch = [repository.first]
        self.good = {repository.first: 70}
        self.running = []
        self.newest_finished = 0
        """The position on the branch of the newest sound commit whose job ran to its end."""
        self.baseline = 0
        self.expired = set()
        self.seen = Counter()
        assert Job(self, repository.first, lambda number, path: False).finish()[0] == 3

    def merge(self):
        self.branch.append(self._commit())
        self._start(self.branch[-1])

    def propose(self):
        self._start(self.repository.merge(change := self._commit(on="main"), trial=True), like=change)

    def rerun(self):
        self._start(self.random.choice(self.branch))

    def finish(self):
        if not self.running:
            return
        job = self.running.pop(self.random.randrange(len(self.running)))
        code, answer = job.finish()
        is_sound = self.good[job.commit] != BROKEN
        assert code == (0 if is_sound else 1), (answer, job.log.read_text())
        facts = answer["data"]["job"]
        assert (facts["role"] == "merged") == (job.commit in self.branch)
        self.seen[facts["promotion"] or facts["role"]] += 1
        self.seen["race"] += any("raced" in notice for notice in facts["push"]["notices"])
        if is_sound and job.commit in self.branch:
            self.newest_finished = max(self.newest_finished, self.branch.index(job.commit))

    def kill(self):
        if self.running:
            self.running.pop(self.random.randrange(len(self.running))).kill()
            self.seen["killed"] += 1

    def collect(self):
        grace_days = self.random.choice([0, 0, 7])
        result = evalpin.gc_remote(self.repository.fresh_store(), keep_last=KEPT_RUNS, grace_days=grace_days)
        self.expired |= set(result.expired_runs)
        self.seen["deleted"] += result.deleted_bytes > 0

    def check(self):
        pulled = self.repository.fresh_store()
        transfer = evalpin.pull(pulled)
        assert not transfer.findings and not transfer.forks
        assert evalpin.verify(pulled).sound
        baseline = evalpin.show(self.repository.fresh_store(), "main")
        position = self.branch.index(baseline.log.run.context.commit)
        assert position == max(self.branch.index(act.commit) for act in pulled.acts(Promotion))
        assert position >= max(self.baseline, self.newest_finished)
        assert self.good[self.branch[position]] != BROKEN
        self.baseline = position

        run_ids = set(pulled.ledger.run_ids())
        assert len(run_ids - self.expired) >= min(KEPT_RUNS, len(run_ids))
        replaying = self.repository.fresh_store()
        for run_id in sorted(run_ids - self.expired | {baseline.run_id}):
            assert evalpin.replay(replaying, run_id).replay.reproduced

    def _commit(self, on=None):
        good = BROKEN if self.random.random() < 0.25 else min(100, 70 + len(self.branch))
        commit = self.repository.commit(good, on=on, files={"app/model": self.random.randbytes(20_000)})
        self.good[commit] = good
        return commit

    def _start(self, commit, like=None):
        self.good[commit] = self.good[like or commit]
        at_write = self.random.randint(1, 10)
        holds = [lambda number, path: number == at_write, lambda number, path: "/names/" in path]
        self.running.append(Job(self, commit, self.random.choice(holds)))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_teams_baseline_and_evidence_survive_any_order_of_jobs(seed, s3, s3_port, tmp_path):
    with ExitStack() as stack:
        team = Team(Repository(tmp_path, good=70, remote=s3.url), s3_port, stack, seed)
        steps = {team.merge: 6, team.propose: 2, team.rerun: 2, team.finish: 7, team.kill: 2, team.collect: 3}
        for step in team.random.choices(list(steps), list(steps.values()), k=STEPS):
            step()
            team.check()
        while team.running:
            team.finish()
            team.check()
    print(seed, dict(team.seen))
    assert team.seen["promoted"] and team.baseline > 0
