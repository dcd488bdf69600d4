"""Methods of a `TestCase` that pass because their body never ran, under pytest and under unittest."""

import pytest

from frameworks_support import tool
from pytest_support import execute, outcomes, succeeded

SOURCE = """\
    import asyncio, unittest

    class Plain(unittest.TestCase):
        def test_a_failure(self): self.fail()
        async def test_never_awaited(self): self.fail()
        def test_never_iterated(self):
            self.fail()
            yield
        @unittest.skip("not here")
        async def test_skipped(self): self.fail()

    class Isolated(unittest.IsolatedAsyncioTestCase):
        async def test_awaited(self): pass

    class OwnLoop(unittest.TestCase):
        def _callTestMethod(self, method): asyncio.run(method())
        async def test_run_by_its_class(self): pass
    """


@pytest.mark.parametrize(
    ("runner", "args", "environment"),
    [
        ("pytest", [], None),
        pytest.param("pytest", [], "old-pytest", marks=pytest.mark.slow),
        ("unittest", ["--failfast"], None),
    ],
)
def test_a_test_whose_body_never_ran_is_missing(tmp_path, runner, args, environment):
    python = environment and tool(environment) / "bin/python"
    results = succeeded(execute(tmp_path, {"test_x.py": SOURCE}, *args, runner=runner, python=python))
    assert {case.rpartition("test_")[2]: outcome for case, outcome in outcomes(results).items()} == {
        "a_failure": "failed",
        "never_awaited": "missing",
        "never_iterated": "missing",
        "skipped": "excluded",
        "awaited": "passed",
        "run_by_its_class": "passed",
    }
    assert sum("IsolatedAsyncioTestCase" in (detail.message or "") for detail in results.details) == 2
