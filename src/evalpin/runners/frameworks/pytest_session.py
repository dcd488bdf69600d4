"""Starts pytest with our plugin, and judges from the plugin's log whether the session was whole.

DeepEval runs on pytest, so its adapter uses this too.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalpin.records.run import Status
from evalpin.records.scores import OVERALL, CaseDetail, ScoreRow
from evalpin.runners.frameworks import shims
from evalpin.runners.frameworks.diagnosis import blame
from evalpin.runners.frameworks.layout.pytest_settings import rootdir
from evalpin.runners.protocol import AttemptError, Exit, Job, Launch, Places, Results
from evalpin.sandbox.logs import tail

OWN_OPTIONS = ("--junitxml", "--junit-xml")

_JUNIT = "junit.xml"
LOG = "pytest-log.jsonl"
_PLUGIN = "evalpin_pytest_plugin"

_TESTS_FAILED, _USAGE_ERROR, NO_TESTS = 1, 4, 5


def launch(job: Job, places: Places, command: Sequence[str], args: Sequence[str]) -> Launch:
    """Starts `command`, which takes pytest's options, with our plugin. The user's `args` come last, and so prevail."""
    # Case ids start at pytest's root. Settings above the workflow's folder make that theirs, as in a bare run,
    # where their `testpaths` then does not apply.
    workdir = job.runner.workdir
    root = Path(places.workspace, rootdir(job.workspace, workdir) if workdir else "")
    options = [
        *("-p", _PLUGIN),
        f"--junitxml={places.out}/{_JUNIT}",
        f"--override-ini=cache_dir={places.scratch}/pytest-cache",
        f"--rootdir={root}",
    ]
    return Launch(
        argv=[*command, *options, *args],
        ok_exit_codes=(0, _TESTS_FAILED, NO_TESTS),
        python_path=[Path(places.scratch, "plugin")],
        files={
            f"plugin/{_PLUGIN}.py": shims.source("pytest_plugin.py"),
            "plugin/evalpin_lazy_tests.py": shims.source("lazy_tests.py"),
            "plugin/workspace": os.fsencode(places.workspace),
        },
    )


def junit_id(node_id: str) -> str:
    """The case id of a test, which JUnit's reader makes of the class name and the name that pytest writes."""
    address, bracket, parameters = node_id.partition("[")
    file, *names = address.split("::")
    *owners, name = [file.replace("/", ".").removesuffix(".py"), *names]
    return (f"{'.'.join(owners)}::{name}" if owners else name) + bracket + parameters


def failures_in(log: Path) -> Results:
    """The tests that had failed or errored when a session was cut short, from the whole lines of its log."""
    rows, details = {}, []
    for line in log.read_bytes().splitlines():
        with suppress(RecursionError, TypeError, ValueError):
            event, (node_id, phase, message) = json.loads(line)
            if event == "failed" and (case_id := junit_id(str(node_id))) not in rows:
                row = ScoreRow(case_id, OVERALL)
                rows[case_id] = (
                    row._replace(passed=False) if phase == "call" else row._replace(error="the test errored")
                )
                details.append(CaseDetail(case_id, message=str(message)))
    return Results(list(rows.values()), details)


@dataclass
class PytestReport:
    """What our pytest plugin logged of one session. Tests are named by pytest's node ids."""

    exit: Exit
    planned: set[str] | None = None
    """None if pytest never got to the end of collecting."""
    finished: set[str] = field(default_factory=set)
    running: dict[str, None] = field(default_factory=dict)
    uncollected: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, exit: Exit) -> "PytestReport":
        session, log = cls(exit), exit.out / LOG
        try:
            for line in log.read_bytes().splitlines():
                session._take(*json.loads(line))
        except (LookupError, OSError, RecursionError, TypeError, ValueError):
            return cls(exit)
        return session

    def _take(self, event: str, value: Any) -> None:
        if event == "planned":
            self.planned = {*(self.planned or ()), *value}
        elif event == "started":
            self.finished.discard(value)
            self.running[value] = None
        elif event == "finished":
            self.finished.add(value)
            self.running.pop(value, None)
        elif event == "uncalled":
            self.running.pop(value, None)
        elif event == "uncollected":
            self.uncollected[value[0]] = value[1]

    def load_error(self, job: Job) -> AttemptError | None:
        """Why pytest could not load its configuration, the tests or the subject."""
        if self.uncollected:
            module, traceback = next(iter(self.uncollected.items()))
            return blame(job, f"pytest could not collect {module or 'the tests'}", traceback)
        if self.exit.code == _USAGE_ERROR:
            return blame(job, "pytest could not start", tail(self.exit.stderr))
        return None

    def unfinished(self) -> str | None:
        """Why not every collected test has a result."""
        if self.planned is None:
            return "pytest ended before it had collected the tests"
        if not (absent := self.planned - self.finished):
            return None
        tally = f"{len(absent)} of {len(self.planned)} collected tests have no result"
        if self.running:
            return f"pytest ended during {next(iter(self.running))}: {tally}"
        hint = "; -x and --maxfail stop it early" if self.exit.code != 0 else ""
        return f"{tally}, such as {min(absent)}{hint}"

    def junit(self, job: Job) -> Path:
        if error := self.load_error(job):
            raise error
        if not (report := self.exit.out / _JUNIT).is_file():
            cause = self.unfinished() or "pytest ended after its last test"
            raise AttemptError("missing_evidence", f"{cause}, and it wrote no report")
        return report

    def diagnose(self, job: Job) -> AttemptError | None:
        if error := self.load_error(job):
            return error
        if self.planned is not None and (cause := self.unfinished()):
            status: Status = "runner_error" if self.running else "missing_evidence"
            return AttemptError(status, f"{cause} (exit code {self.exit.code})")
        return None

    def gap(self, job: Job) -> str | None:
        """Why the JUnit report is not the whole session's result, or None if it is."""
        if cause := self.unfinished():
            return cause
        if not self.planned and not job.is_partial:
            return "pytest collected no tests; check that they are pinned, and that args select some"
        return None
