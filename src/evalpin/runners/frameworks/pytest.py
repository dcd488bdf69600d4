"""The adapter for pytest. The native result is pytest's own JUnit report."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalpin.records.workflow import AllowList, RunnerVersion
from evalpin.runners.frameworks import pytest_session, shims
from evalpin.runners.frameworks.layout.pytest_definition import PytestDefinition
from evalpin.runners.frameworks.listing import read_listing
from evalpin.runners.frameworks.pytest_project import config_files, find_tests
from evalpin.runners.frameworks.pytest_session import PytestReport
from evalpin.runners.frameworks.settings import check_settings, python_with
from evalpin.runners.protocol import (
    AttemptError,
    Exit,
    Job,
    Launch,
    ListedCase,
    Native,
    Places,
    Results,
    Runner,
)

OLDEST_PYTEST = 7

_CALLS_PLUGIN = "evalpin_pytest_calls"


class PytestRunner(Runner):
    contract = "pytest/1"
    shardable = True
    cases_share_state = True

    def configure(self, declared: RunnerVersion) -> RunnerVersion:
        return check_settings(declared, pytest_session.OWN_OPTIONS)

    def config_files(self, project: Path, runner: RunnerVersion, pinned: Collection[str]) -> Iterable[str]:
        return config_files(project, runner.args, pinned)

    def definition_files(self, project: Path, runner: RunnerVersion, files: Collection[str]) -> Iterable[str]:
        return PytestDefinition(project, runner.workdir, runner.args, files).files()

    def definition_settings(
        self, project: Path, runner: RunnerVersion, files: Collection[str]
    ) -> Mapping[str, Any]:
        return PytestDefinition(project, runner.workdir, runner.args, files).settings()

    def propose(self, project: Path) -> dict[str, Any] | None:
        # Coverage, and many tests, write beside the code. What they write is thrown away.
        return {"runner": "pytest", "environment": {"workspace": "rw"}} if find_tests(project) else None

    def finished_cases_file(self, runner: RunnerVersion) -> str:
        return pytest_session.LOG

    def finished_cases(self, file: Path) -> Results:
        return pytest_session.failures_in(file)

    def obstacle_to_waves(self, runner: RunnerVersion) -> str | None:
        return None

    def listed_cases(self, job: Job, exit: Exit) -> Sequence[ListedCase]:
        if error := PytestReport.of(exit).load_error(job):
            raise error
        tests = dict.fromkeys(entry["test"] for entry in read_listing(exit))
        return [ListedCase(test, pytest_session.junit_id(test)) for test in tests]

    def launch(self, job: Job, places: Places) -> Launch:
        python = python_with(job, "pytest")
        installed = job.toolchain.packages["pytest"]
        if int(re.split(r"\D", installed)[0] or 0) < OLDEST_PYTEST:
            raise AttemptError(
                "unsupported", f"pytest {installed} is too old; {OLDEST_PYTEST}.0 is the oldest"
            )
        command = [python, "-m", "pytest"]
        if not isinstance(job.environment.network, AllowList) and not job.collects_spans:
            return pytest_session.launch(job, places, command, job.runner.args)
        launch = pytest_session.launch(job, places, command, ["-p", _CALLS_PLUGIN, *job.runner.args])
        plugin = {
            f"plugin/{_CALLS_PLUGIN}.py": shims.source("pytest_calls.py"),
            "plugin/evalpin_tagging.py": shims.source("tagging.py", "evalpin.sandbox.gateway.billing"),
            "plugin/evalpin_span_notes.py": shims.source("span_notes.py", "evalpin.sandbox.traces"),
        }
        return replace(launch, files={**launch.files, **plugin})

    def diagnose(self, job: Job, exit: Exit) -> AttemptError | None:
        return PytestReport.of(exit).diagnose(job)

    def collect(self, job: Job, exit: Exit) -> Native:
        return Native("junit", [PytestReport.of(exit).junit(job)])

    def check(self, job: Job, exit: Exit, results: Results) -> Results:
        report = PytestReport.of(exit)
        gap = report.gap(job)
        if gap is None and not report.planned:  # more shards than tests
            return replace(results, incomplete=None, exit_explained=exit.code == pytest_session.NO_TESTS)
        if gap is None and len(results.rows) < len(report.finished):
            gap = f"pytest ran {len(report.finished)} tests, but its report holds only {len(results.rows)}"
        return replace(results, incomplete=gap or results.incomplete)
