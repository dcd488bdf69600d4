"""What a CI job and a history cost on a bucket that a team has used, on a real S3 server.

    python benchmarks/team.py [EARLIER_JOBS...]

Every job, earlier or measured, commits an edit, and then runs, promotes and pushes from an empty store.
"""

import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from harness import EVALPIN, ROOT, measure
from tables import header, line

sys.path.append(str(ROOT / "tests" / "helpers"))

import evalpin
from evalpin.sync.remote.bucket import Bucket, in_parallel
from sync_servers import BUCKET, Proxy, s3_environment, s3_server

SIZES = (30, 300, 3000)
MOST_IN_A_HISTORY = 1000
FILES, CASES, ROUNDS = 200, 200, 5
WORKFLOW = """\
runner: {name: command, command: [sh, check.sh], result: {path: scores.csv, format: scores}}
framework_definition: [check.sh]
subject: [app]
gate_policy: {rules: [{id: no-worse, metric: passed, kind: non_inferiority, margin: 0.1}]}
"""
JOB = {
    "run": ["run", "--baseline", "main"],
    "promote": ["promote", "latest", "--as", "main"],
    "push": ["push"],
}


class Spent(NamedTuple):
    requests: Counter
    megabytes: float
    cpu_seconds: float


class Team:
    """A repository, and a folder as its remote. Jobs push there, since that is quicker than a server."""

    def __init__(self, scratch):
        self.project, self.remote, self.jobs = scratch / "project", scratch / "remote", 0
        self.store, self.random = scratch / "store", random.Random(0)
        (self.project / "app").mkdir(parents=True)
        (self.project / "evalpin.yaml").write_text(WORKFLOW)
        (self.project / "check.sh").write_text('cp app/scores.csv "$EVALPIN_OUT"\n')
        for number in range(FILES):
            self.edit(number)
        self.git("init", "--initial-branch", "main")

    def git(self, *arguments):
        author = ["-c", "user.name=CI", "-c", "user.email=ci@example.com", "-c", "gc.auto=0"]
        subprocess.run(["git", *author, *arguments], cwd=self.project, check=True, capture_output=True)

    def edit(self, number):
        (self.project / "app" / f"{number}.bin").write_bytes(self.random.randbytes(4096))

    def merge(self):
        """One file changes, and so do the two cases that fail. The next job finds no store."""
        self.edit(self.random.randrange(FILES))
        failing = self.random.sample(range(CASES), 2)
        rows = "".join(f"c{n},passed,{n not in failing}\n" for n in range(CASES))
        (self.project / "app" / "scores.csv").write_text("case_id,criterion,passed\n" + rows)
        self.git("add", "--all")
        self.git("commit", "--message", "Edit")
        shutil.rmtree(self.store, ignore_errors=True)

    def work_until(self, jobs):
        while self.jobs < jobs:
            self.merge()
            store = evalpin.open_store(self.store, project=self.project, remote=self.remote.as_uri())
            # A baseline that is given as a run spares the look at earlier ones, which leaves only a notice.
            run = evalpin.run(
                store, self.project, baseline=evalpin.show(store, "main") if self.jobs else None
            )
            evalpin.promote(store, run, "main", reason=None if self.jobs else "the first baseline")
            evalpin.push(store)
            self.jobs += 1

    def upload(self):
        bucket = Bucket(f"s3://{BUCKET}/after-{self.jobs}")
        files = [file for file in self.remote.rglob("*") if file.is_file()]
        in_parallel(lambda file: bucket.create(str(file.relative_to(self.remote)), file.read_bytes()), files)
        return bucket.url


def spent_on(arguments, team, url, port):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with Proxy(port) as proxy:
        env = s3_environment(proxy.server_port) | {"EVALPIN_REMOTE": url, "EVALPIN_STORE": str(team.store)}
        measure([EVALPIN, *arguments], team.project, env)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    kinds = Counter("LIST" if "list-type" in path else method for method, path in proxy.requests)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Spent(kinds, sum(proxy.sizes) / 2**20, cpu_seconds)


def history(team, url, port):
    """Returns a row of what it costs to read the whole bucket, and to write its history page."""

    def pull(*options):
        shutil.rmtree(team.store, ignore_errors=True)
        return spent_on(["pull", url, *options], team, url, port)

    def describe(spent):
        return (
            f"{spent.requests.total():,} requests, {spent.megabytes:,.1f} MB, {spent.cpu_seconds:.1f} CPU s"
        )

    full = pull()
    again = spent_on(["pull"], team, url, port)
    events = pull("--events-only")
    page = team.store.with_name("history.html")
    shown = min(team.jobs, MOST_IN_A_HISTORY)
    report = spent_on(["report", "--history", "--limit", shown, "-o", page], team, url, port)
    return f"{team.jobs:,}", *map(describe, (full, again, events, report))


def fresh_job(team, url, port):
    """Returns a row with the median of several jobs."""
    jobs = []
    for _ in range(ROUNDS):
        team.merge()
        jobs.append({name: spent_on(arguments, team, url, port) for name, arguments in JOB.items()})
    team.git("reset", "--hard", f"HEAD~{ROUNDS}")  # the folder has seen none of these jobs
    jobs.sort(key=lambda job: sum(spent.requests.total() for spent in job.values()))
    middle = jobs[ROUNDS // 2]
    kinds = sum((spent.requests for spent in middle.values()), Counter())
    seconds = statistics.median(sum(spent.cpu_seconds for spent in job.values()) for job in jobs)
    by_step = (spent.requests.total() for spent in middle.values())
    by_kind = ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items()))
    return f"{team.jobs:,}", *by_step, f"{kinds.total()} ({by_kind})", f"{seconds:.1f} s"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, s3_server(Path(name)) as port:
        os.environ.update(s3_environment(port), XDG_CONFIG_HOME=name)
        team, histories = Team(Path(name)), []
        header("Earlier jobs", *(f"Requests of `{name}`" for name in JOB), "All requests", "CPU time")
        for size in sorted(map(int, sys.argv[1:] or SIZES)):
            team.work_until(size)
            url = team.upload()
            histories.append(history(team, url, port))
            line(*fresh_job(team, url, port))
        header("Runs", "A first `pull`", "A second `pull`", "`pull --events-only`", "A history after that")
        for cells in histories:
            line(*cells)
