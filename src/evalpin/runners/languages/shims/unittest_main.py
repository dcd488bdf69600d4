"""Runs `python -m unittest`, and logs each test. It uses only the standard library of the user's interpreter."""

import json
import os
import sys
import time
import unittest
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalpin.runners.frameworks.shims import lazy_tests
else:
    import evalpin_lazy_tests as lazy_tests

LOG = os.path.join(os.environ["EVALPIN_OUT"], "tests.jsonl")


def log(**event: Any) -> None:
    stream.write(json.dumps(event) + "\n")


def tests_in(suite: Any) -> "Iterator[Any]":
    if isinstance(suite, unittest.TestSuite):
        for member in suite:
            yield from tests_in(member)
    else:
        yield suite


def name_of(test: Any) -> str:
    """The id of a test. What stands in for a module that did not load is named after that module."""
    return str(test.id()).split(".", 3)[-1] if is_stand_in(test) else str(test.id())


def is_stand_in(test: Any) -> bool:
    return type(test).__module__ == "unittest.loader"


class LoggingResult(unittest.TextTestResult):
    """Tells how a test ended from what unittest's own lists gained while it ran."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.reported: set[int] = set()

    def startTest(self, test: Any) -> None:
        super().startTest(test)
        self.watch = lazy_tests.watch(test, test.id().rpartition(".")[2])
        self.began = time.perf_counter()
        self.lengths = [len(entries) for entries in self.lists()]

    def stopTest(self, test: Any) -> None:
        super().stopTest(test)
        if not hasattr(self, "lengths"):  # Python 3.12.1 does not start a skipped test
            return
        gained = (entries[self.lengths[at] :] for at, entries in enumerate(self.lists()))
        failures, errors, surprises, expected, skips = gained
        del self.lengths
        self.reported.add(id(test))
        if is_stand_in(test) and errors:
            log(problem=f"{name_of(test)} could not be loaded", output=errors[0][1])
            return
        if failures or surprises:
            outcome = "failed"
        elif errors:
            outcome = "error"
        else:  # a skipped subtest does not erase the others
            outcome = "skipped" if expected or any(each is test for each, _ in skips) else "passed"
        message = "\n".join(text for _, text in failures + errors + expected + skips)
        if outcome == "passed" and self.watch and not self.watch.has_started:
            outcome, message = "error", lazy_tests.NEVER_RAN
        log(id=name_of(test), outcome=outcome, message=message, ms=(time.perf_counter() - self.began) * 1000)

    def lists(self) -> "list[list[Any]]":
        return [self.failures, self.errors, self.unexpectedSuccesses, self.expectedFailures, self.skipped]


class LoggingRunner(unittest.TextTestRunner):
    resultclass = LoggingResult

    def run(self, test: Any) -> Any:
        planned = list(tests_in(test))
        self.failfast = False  # The tests after a failure are evidence too.
        result: Any = super().run(test)
        for holder, traceback in result.errors:
            if not isinstance(holder, unittest.TestCase):
                log(problem=f"{holder.id()} failed", output=traceback)
        if result.shouldStop:
            return result
        for each in planned:
            if id(each) not in result.reported:
                reason = "it did not run: its class or module was skipped"
                log(id=name_of(each), outcome="skipped", message=reason)
        log(end=True)
        return result


if __name__ == "__main__":
    sys.path[0] = os.getcwd()
    sys.argv[0] = "python -m unittest"
    with open(LOG, "w", encoding="utf-8", buffering=1) as stream:
        log(tool="unittest")
        unittest.main(module=None, testRunner=LoggingRunner)
