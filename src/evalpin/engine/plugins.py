"""Finds runners and readers by name. Each is imported only when it is asked for."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from evalpin.errors import UnsupportedError, suggest
from evalpin.records.workflow import RunnerVersion
from evalpin.runners.protocol import AttemptError, Reader, Results, Runner

RUNNERS = {
    "suite": "evalpin.suite.adapter.runner:SuiteRunner",
    "promptfoo": "evalpin.runners.frameworks.promptfoo:PromptfooRunner",
    "inspect": "evalpin.runners.frameworks.inspect:InspectRunner",
    "lm-eval": "evalpin.runners.frameworks.lm_eval:LmEvalRunner",
    "deepeval": "evalpin.runners.frameworks.deepeval:DeepevalRunner",
    "pydantic-evals": "evalpin.runners.frameworks.pydantic_evals:PydanticEvalsRunner",
    "unittest": "evalpin.runners.languages.unittest:UnittestRunner",
    "pytest": "evalpin.runners.frameworks.pytest:PytestRunner",
    "cargo": "evalpin.runners.languages.cargo:CargoRunner",
    "go": "evalpin.runners.languages.go:GoRunner",
    "npm": "evalpin.runners.languages.npm:NpmRunner",
    "command": "evalpin.runners.frameworks.command:CommandRunner",
}
"""The built-in runners. `init` tries them in this order, the most specific first."""

READERS = {
    "scores": "evalpin.runners.readers.scores.reader:read",
    "junit": "evalpin.runners.readers.junit:read",
    "promptfoo": "evalpin.runners.readers.promptfoo.reader:read",
    "inspect": "evalpin.runners.readers.inspect.reader:read",
    "lm-eval": "evalpin.runners.readers.lm_eval:read",
    "deepeval": "evalpin.runners.readers.deepeval:read",
    "pydantic-evals": "evalpin.runners.readers.pydantic_evals:read",
    "suite": "evalpin.suite.adapter.reader:read",
    "test-log": "evalpin.runners.readers.languages.events:read",
    "go-test": "evalpin.runners.readers.languages.go:read",
    "cargo-test": "evalpin.runners.readers.languages.cargo:read",
}


def runner_names() -> list[str]:
    return list(_with_plugins(RUNNERS, "runner"))


def is_runner(name: str) -> bool:
    return name in RUNNERS or name in runner_names()


def runner(name: str) -> Runner:
    adapter: Runner = _load(RUNNERS, "runner", name)()
    return adapter


def runner_for(version: RunnerVersion) -> Runner:
    """Loads the adapter for a stored runner. Raises `UnsupportedError` if its contract has changed."""
    adapter = runner(version.name)
    if adapter.contract != version.contract:
        raise UnsupportedError(f"the workflow needs the runner {version.contract}, not {adapter.contract}")
    return adapter


def reader(name: str, *, is_new: bool = True) -> Reader:
    """Loads a reader, and wraps it so that its rows are validated. Every result passes through here.

    A result that `is_new`, and not one that a run has stored before, is also held to the limits of size.
    """
    from evalpin.runners.readers import size_limits
    from evalpin.runners.readers.validation import validated

    read: Reader = _load(READERS, "reader", name)

    def read_and_check(files: Sequence[Path]) -> Results:
        if is_new:
            size_limits.check_files(name, files)
        # The error is raised after this block, when what was read so far has been freed.
        with suppress(MemoryError):
            results = validated(read(files), f"the {name} reader")
            if is_new:
                size_limits.check_rows(results.rows)
            return results
        raise AttemptError("resource_exhausted", "the result does not fit in the memory that Evalpin may use")

    return read_and_check


def _load(built_in: dict[str, str], kind: str, name: str) -> Any:
    known = built_in if name in built_in else _with_plugins(built_in, kind)
    if name not in known:
        raise UnsupportedError(f"no {kind} is named {name!r}; {suggest(name, known)}")
    module, _, attribute = known[name].partition(":")
    return getattr(import_module(module), attribute)


def _with_plugins(built_in: dict[str, str], kind: str) -> dict[str, str]:
    """Adds the installed plugins to `built_in`. A plugin never replaces what is built in."""
    from importlib.metadata import entry_points

    plugins = {point.name: point.value for point in entry_points(group=f"evalpin.{kind}s")}
    return plugins | built_in
