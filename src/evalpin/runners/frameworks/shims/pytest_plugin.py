"""The plugin that Evalpin loads into the user's pytest. It takes one wave or shard, and logs which tests ran.

It is copied into the sandbox, where Evalpin itself is absent: it must run on Python 3.8 and pytest 7, with
nothing but the standard library.
"""

from __future__ import annotations

import json
import os
import re
import traceback
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeVar, cast

import pytest

if TYPE_CHECKING:
    from evalpin.runners.frameworks.shims import lazy_tests
else:
    import evalpin_lazy_tests as lazy_tests

T = TypeVar("T")

SHARD = int(os.environ.get("EVALPIN_SHARD", "0"))
SHARDS = int(os.environ.get("EVALPIN_SHARDS", "1"))
LISTING = os.environ.get("EVALPIN_LISTING")


def _read_selection() -> dict[str, str] | None:
    if "EVALPIN_SELECTION" not in os.environ:
        return None
    with open(os.environ["EVALPIN_SELECTION"]) as file:
        return dict(json.load(file))


SELECTION = _read_selection()


def _wrapper(hook: T) -> T:
    return cast(T, pytest.hookimpl(hookwrapper=True, tryfirst=True)(hook))


def _optional(hook: T) -> T:
    return cast(T, pytest.hookimpl(optionalhook=True)(hook))


def pytest_configure(config: Any) -> None:
    with open(os.path.join(os.path.dirname(__file__), "workspace"), "rb") as file:
        workspace = os.path.realpath(os.fsdecode(file.read()))
    if config.inipath and config.inipath.is_file() and not _is_inside(config.inipath, workspace):
        raise pytest.UsageError(f"{config.inipath} is not pinned; give the project a pytest.ini of its own")
    if not hasattr(config, "workerinput"):  # xdist's workers report to their controller
        config.pluginmanager.register(
            ProgressLog(os.path.join(os.environ["EVALPIN_OUT"], "pytest-log.jsonl"))
        )
        config.pluginmanager.register(Subtests())


def _is_inside(path: str, folder: str) -> bool:
    return os.path.realpath(path).startswith(folder + os.sep)


@_wrapper
def pytest_collection_modifyitems(config: Any, items: list[Any]) -> Generator[None, Any, None]:
    """Deals the tests out by name, after all other selection, so that a shuffled order loses none."""
    yield
    for item in filter(_is_repeat, items):
        item.user_properties.append(("evalpin.repeat_of", _without_repeat(item, item.name)))
    if SHARDS == 1 and SELECTION is None:
        return
    cases = {item: _without_repeat(item, item.nodeid) for item in items}
    if LISTING:
        _list(config, [{"test": case, "parameters": _parameters(item)} for item, case in cases.items()])
    collected = sorted({case for case in cases.values() if SELECTION is None or case in SELECTION})
    if SHARDS > 1 and _speaks_for_all(config):
        with open(os.path.join(os.environ["EVALPIN_OUT"], "evalpin-collected.txt"), "w") as file:
            file.writelines(json.dumps(case) + "\n" for case in collected)
    mine = set(collected[SHARD::SHARDS])
    config.hook.pytest_deselected(items=[item for item in items if cases[item] not in mine])
    items[:] = [item for item in items if cases[item] in mine]


def _speaks_for_all(config: Any) -> bool:
    """Each of xdist's workers collects every test, so one of them is enough to tell of them."""
    return bool(getattr(config, "workerinput", {}).get("workerid", "gw0") == "gw0")


def _list(config: Any, entries: list[dict[str, Any]]) -> None:
    if LISTING and _speaks_for_all(config):
        with open(LISTING, "a") as file:
            file.writelines(json.dumps(entry) + "\n" for entry in entries)


def _parameters(item: Any) -> dict[str, str]:
    """The name and the input that a test's parameters hold. DeepEval's cases are called by these."""
    found: dict[str, str] = {}
    if os.environ.get("DEEPEVAL_RESULTS_FOLDER") and hasattr(item, "callspec"):
        for value in item.callspec.params.values():
            for field in ("name", "input", "scenario"):
                text = value.get(field) if isinstance(value, dict) else getattr(value, field, None)
                if isinstance(text, str):
                    found.setdefault(field, text)
            if isinstance(value, str):
                found.setdefault("text", value)
    return found


def _is_repeat(item: Any) -> bool:
    """Whether pytest-repeat made this item. Its repeats look like parameters, but they are not new cases."""
    return hasattr(item, "callspec") and "__pytest_repeat_step_number" in item.callspec.params


def _without_repeat(item: Any, name: str) -> str:
    if not _is_repeat(item):
        return name
    step = rf"{item.callspec.params['__pytest_repeat_step_number'] + 1}-\d+"
    return re.sub(rf"\[{step}\]$|-{step}(?=\]$)", "", name)


@_wrapper
def pytest_make_collect_report(collector: Any) -> Generator[None, Any, None]:
    """Lets only one wave's first shard report a module that skips itself, although every shard meets it."""
    outcome = yield
    if outcome.excinfo or not (report := outcome.get_result()).skipped:
        return
    _list(collector.config, [{"test": report.nodeid, "parameters": {}}])
    if SHARD > 0 or (SELECTION is not None and report.nodeid not in SELECTION):
        report.outcome, report.longrepr = "passed", None


@_wrapper
def pytest_runtest_setup(item: Any) -> Generator[None, Any, None]:
    """Marks a test that is tried again, since the plugins that retry tests hide the failed tries from JUnit."""
    starts = item.evalpin_starts = getattr(item, "evalpin_starts", 0) + 1
    if starts == 2:
        item.user_properties.append(("evalpin.retried", "true"))
    yield


@_wrapper
def pytest_runtest_call(item: Any) -> Generator[None, Any, None]:
    """Watches a lazy method of a `TestCase`. pytest takes the method from the item, and unittest from the case."""
    item.evalpin_watch = lazy_tests.watch(getattr(item, "instance", None), item.name)
    if item.evalpin_watch:
        item.obj = item.evalpin_watch.method
    yield


@_wrapper
def pytest_runtest_makereport(item: Any) -> Generator[None, Any, None]:
    """Gives an error to a test that passed without having run. In JUnit, only a teardown can add one."""
    report = (yield).get_result()
    watch = getattr(item, "evalpin_watch", None)
    if report.when == "call" and not report.passed:
        item.evalpin_watch = None
    elif report.when == "teardown" and report.passed and watch and not watch.has_started:
        report.outcome, report.longrepr = "failed", lazy_tests.NEVER_RAN


class Subtests:
    """Marks a test of which a subtest passed, since in JUnit one skipped subtest looks like a skipped test."""

    def __init__(self) -> None:
        self._seen: dict[str, set[str]] = {}

    @_wrapper
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, Any, None]:
        if report.when == "setup":
            self._seen[report.nodeid] = set()
        seen = self._seen.setdefault(report.nodeid, set())
        if hasattr(report, "wasxfail"):
            seen.add("expected to fail")
        elif report.skipped or hasattr(report, "context"):  # only a subtest's report has a context
            seen.add(report.outcome)
        if report.when == "teardown" and self._seen.pop(report.nodeid) == {"passed", "skipped"}:
            report.user_properties.append(("evalpin.partly_ran", "true"))
        yield


class ProgressLog:
    """Logs each step of the session as a JSON line, unbuffered so that it outlasts an `os._exit`."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115 (open until pytest ends)
        self._decided: set[str] = set()

    def _write(self, event: str, value: Any) -> None:
        self._file.write(json.dumps([event, value]).encode() + b"\n")

    @_wrapper
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        """Logs a module that calls `sys.exit` while it is imported, which a recent pytest does not report."""
        raised = (yield).excinfo
        if raised and raised[0] is SystemExit:
            self._write("uncollected", [collector.nodeid, "".join(traceback.format_exception(*raised))])

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._write("uncollected", [report.nodeid, str(report.longrepr)])

    def pytest_collection_finish(self, session: Any) -> None:
        self._write("planned", [item.nodeid for item in session.items])

    @_optional
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._write("planned", list(ids))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._write("started", nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        """Logs the tests that really finished. Under `--setup-only`, one that was never called passes in JUnit."""
        if report.when == "call" or not report.passed:
            self._decided.add(report.nodeid)
        if report.failed:  # JUnit is written only at the end, and a resumed run must know of this.
            crash = getattr(report.longrepr, "reprcrash", None)
            self._write(
                "failed", [report.nodeid, report.when, str(crash.message if crash else report.longrepr)]
            )
        if report.when not in ("setup", "call"):  # the teardown, or xdist's report of a dead worker
            self._write("finished" if report.nodeid in self._decided else "uncalled", report.nodeid)

    def pytest_unconfigure(self) -> None:
        self._file.close()
