"""The adapter for promptfoo. The native result is the JSON of `promptfoo eval`."""

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from glob import glob
from pathlib import Path
from typing import Any

from evalpin.errors import UnsupportedError
from evalpin.records.workflow import RunnerVersion
from evalpin.runners.frameworks import promptfoo_install, shims
from evalpin.runners.frameworks.diagnosis import cause, output, refusal
from evalpin.runners.frameworks.layout import promptfoo_suite
from evalpin.runners.frameworks.layout.files import ProjectFiles, option_values
from evalpin.runners.frameworks.listing import read_listing
from evalpin.runners.frameworks.settings import check_settings, check_version, project_files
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
    Toolchain,
)
from evalpin.runners.readers.common import load_json

_RESULT = "results.json"
_SOME_FAILED = 100
_CONFIG_NAMES = [
    f"promptfooconfig.{suffix}" for suffix in ("yaml", "yml", "json", "cjs", "cts", "js", "mjs", "mts", "ts")
]
"""In the order that promptfoo tries them."""
_SHARD_HOOK = "promptfoo_shard.cjs"
_QUIET = {
    f"PROMPTFOO_DISABLE_{what}": "1" for what in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")
}
_EMPTY_GLOB = re.compile(rb"No test files found for path: ([^\n\x1b]*)")
_PLANS = [re.compile(rb"Running (\d{1,9}) test cases " + how) for how in (rb"serially", rb"\(up to ")]
_PYTHON_NOT_LOADED = "Python worker exited before becoming ready"
_GLOB_VARIABLE = re.compile(r"file://.*[*?\[{]")
_CHANGES_AS_IT_RUNS = re.compile(r'file://|"provider"|"transformVars"')
"""What promptfoo rewrites in a test before it runs, so that the test cannot be told from its namesakes before."""
_DEFINITION_OPTIONS = ("-t", "--tests", "-v", "--vars", "-a", "--assertions", "--grader", "-x", "--extension")


class PromptfooRunner(Runner):
    contract = "promptfoo/1"
    shardable = True

    def configure(self, declared: RunnerVersion) -> RunnerVersion:
        if declared.args[:1] == ("eval",):
            declared = declared.replace(args=declared.args[1:])
        return check_settings(declared, ("-o", "--output"))

    def config_files(self, project: Path, runner: RunnerVersion, pinned: Collection[str]) -> Iterable[str]:
        patterns = list(option_values(runner.args, ("-c", "--config"))) or _CONFIG_NAMES
        return _matches(project, patterns, runner.workdir)

    def definition_files(self, project: Path, runner: RunnerVersion, files: Collection[str]) -> Iterable[str]:
        configs = self.config_files(project, runner, files)
        named = option_values(runner.args, _DEFINITION_OPTIONS)
        return promptfoo_suite.definition_files(ProjectFiles(project, files, runner.workdir), configs, named)

    def definition_settings(
        self, project: Path, runner: RunnerVersion, files: Collection[str]
    ) -> Mapping[str, Any]:
        settings: dict[str, Any] = {}
        for path in self.config_files(project, runner, files):
            config = promptfoo_suite.parsed(ProjectFiles(project, files), path)
            sections = promptfoo_suite.definition_sections(config) or {}
            settings |= {f"{path}: {key}": value for key, value in sections.items()}
        return settings

    def propose(self, project: Path) -> dict[str, Any] | None:
        config = next(iter(_matches(project, [*_CONFIG_NAMES, *(f"*/{n}" for n in _CONFIG_NAMES)])), None)
        if config is None:
            return None
        return {"runner": {"name": "promptfoo", "args": ["-c", config]} if "/" in config else "promptfoo"}

    def probe(self, toolchain: Toolchain, runner: RunnerVersion) -> Mapping[str, str]:
        with suppress(UnsupportedError):
            install = promptfoo_install.find(toolchain)
            return {"node": install.node.version, "promptfoo": install.version}
        return {}

    def obstacle_to_waves(self, runner: RunnerVersion) -> str | None:
        return _indivisible(runner.args, "wave")

    def listed_cases(self, job: Job, exit: Exit) -> Sequence[ListedCase]:
        from evalpin.runners.readers.promptfoo.names import case_ids

        entries, config = read_listing(exit), load_json(exit.out / _RESULT)["config"]
        if any(entry["chained"] for entry in entries):
            raise AttemptError("unsupported", "its tests build on each other's outputs")
        ids = case_ids([(entry["test"], config) for entry in entries])
        for entry, case_id in zip(entries, ids, strict=True):
            test = entry["test"]
            if any(isinstance(value, str) and _GLOB_VARIABLE.match(value) for value in test["vars"].values()):
                raise AttemptError("unsupported", f"a variable of the test {case_id!r} is a glob of files")
            if [case_id] != case_ids([(test, config)]) and _CHANGES_AS_IT_RUNS.search(json.dumps(test)):
                raise AttemptError(
                    "unsupported", f"{case_id!r} shares its name; give each test a description"
                )
        return [ListedCase(entry["key"], case_id) for entry, case_id in zip(entries, ids, strict=True)]

    def launch(self, job: Job, places: Places) -> Launch:
        install = promptfoo_install.find(job.toolchain)
        check_version(job, "promptfoo", install.version, install.modules)
        with suppress(FileExistsError):  # Node looks for a provider's packages in the folders above it
            (job.workspace / "node_modules").symlink_to(install.modules)
        argv = [str(install.node.program), str(install.script), "eval", *job.runner.args]
        argv += ["--no-cache", "--no-table", "--no-progress-bar", "--output", f"{places.out}/{_RESULT}"]
        if job.shards > 1 and (obstacle := _indivisible(job.runner.args, "shard")):
            raise AttemptError("invalid_input", obstacle)
        if job.is_partial:
            argv += ["--extension", f"file://{places.scratch}/{_SHARD_HOOK}:beforeAll"]
        python = {"PROMPTFOO_PYTHON": str(job.toolchain.python)} if job.toolchain.python else {}
        return Launch(
            argv,
            env=_QUIET | python,
            ok_exit_codes=(0, _SOME_FAILED),
            mounts=[*install.node.mounts, install.modules],
            path=[install.node.program.parent],
            files={_SHARD_HOOK: shims.source(_SHARD_HOOK)} if job.is_partial else {},
        )

    def diagnose(self, job: Job, exit: Exit) -> AttemptError | None:
        crashed_midway = (exit.out / _RESULT).exists() or "Running " in output(exit)
        # A configuration that holds the prompts lies in the subject, but a mistake in it is still the suite's.
        configs = self.config_files(job.workspace, job.runner, ())
        others = {path: digest for path, digest in job.subject_tree.files.items() if path not in configs}
        job = replace(job, subject_tree=job.subject_tree.replace(files=others))
        return None if crashed_midway else refusal("promptfoo", job, exit)

    def collect(self, job: Job, exit: Exit) -> Native:
        if not (exit.out / _RESULT).is_file():
            raise AttemptError("missing_evidence", f"promptfoo exited {exit.code} and wrote no result")
        return Native("promptfoo", [exit.out / _RESULT])

    def check(self, job: Job, exit: Exit, results: Results) -> Results:
        # promptfoo loads a Python provider only for its first test, and then reports an error for each.
        if any(_PYTHON_NOT_LOADED in (detail.message or "") for detail in results.details):
            raise AttemptError(
                "subject_error", f"a Python provider could not be loaded: {cause(output(exit))}"
            )
        return replace(
            results, incomplete=_empty_glob(exit) or results.incomplete or _unfinished(exit, results)
        )


def _matches(project: Path, patterns: Iterable[str], workdir: str = "") -> list[str]:
    paths = (path for each in patterns for path in sorted(glob(each, root_dir=project / workdir)))
    return project_files(project, (posixpath.join(workdir, path) for path in paths))


def _indivisible(args: Sequence[str], part: str) -> str | None:
    """Why the tests cannot be divided into shards or waves under these options, if they cannot."""
    options = {arg.partition("=")[0] for arg in args}
    if "--filter-sample" in options and "--filter-sample-seed" not in options:
        return f"each {part} would draw its own sample; add --filter-sample-seed"
    if "--filter-range" in options:
        return f"each {part} could count --filter-range for itself; use one {part}"
    return None


def _empty_glob(exit: Exit) -> str | None:
    """A message if a glob of tests matched nothing. promptfoo only warns, and passes on the tests that are left."""
    path = _first_said(exit, _EMPTY_GLOB)
    return None if path is None else f"promptfoo found no test files at {path}; are they pinned?"


def _unfinished(exit: Exit, results: Results) -> str | None:
    """A message if the result has fewer rows than promptfoo announced. The result itself does not show that."""
    stats = results.native["results"]["stats"]
    made = stats["successes"] + stats["failures"] + stats.get("errors", 0)
    planned = sum(int(_first_said(exit, plan) or 0) for plan in _PLANS)
    if made < planned:
        return f"promptfoo planned {planned} test cases, but its result holds only {made}"
    return None


def _first_said(exit: Exit, pattern: re.Pattern[bytes]) -> str | None:
    """What `pattern` captures in the beginning of either log."""
    for log in (exit.stdout, exit.stderr):
        with log.open("rb") as file:
            if match := pattern.search(file.read(2**20)):
                return match[1].decode(errors="replace")
    return None
