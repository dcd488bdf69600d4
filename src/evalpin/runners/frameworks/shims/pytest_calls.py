"""The plugin that ties model calls and spans to their test. It is loaded only with a gateway or a collector.

Like our other plugin, it must run on Python 3.8 and pytest 7, with nothing but the standard library.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from evalpin.runners.frameworks.shims.pytest_plugin import _is_repeat, _without_repeat
    from evalpin.sandbox.gateway.billing import tagging
    from evalpin.sandbox.traces import span_notes
else:
    import evalpin_span_notes as span_notes
    import evalpin_tagging as tagging
    from evalpin_pytest_plugin import _is_repeat, _without_repeat

_NOT_IN_XML = re.compile("[^\t\n\r -~\x80-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_namesakes: Counter[str] = Counter()

tagging.install()
span_notes.install(tagging, knows_replicates=False)  # The reader numbers the repeats of a test.


def pytest_unconfigure() -> None:
    span_notes.flush()


def pytest_collection_finish(session: Any) -> None:
    _namesakes.update(_case_id(item) for item in session.items if not _is_repeat(item))


@pytest.hookimpl(hookwrapper=True, tryfirst=True)  # type: ignore[untyped-decorator]
def pytest_runtest_protocol(item: Any) -> Generator[None, Any, None]:
    case_id = _case_id(item)
    with tagging.running(case_id if _namesakes[case_id] < 2 else None):  # The reader numbers namesakes.
        yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)  # type: ignore[untyped-decorator]
def pytest_fixture_setup(request: Any) -> Generator[None, Any, None]:
    """Leaves out a fixture that tests share, although it is set up and torn down during one of them."""
    if request.scope == "function":
        yield
        return
    # Finalizers run in reverse order, so these two enclose the fixture's own.
    pending: list[Callable[[], None]] = []
    request.addfinalizer(lambda: pending.pop()())
    resume = tagging.step_outside()
    yield
    resume()
    request.addfinalizer(lambda: pending.append(tagging.step_outside()))


def _case_id(item: Any) -> str:
    """The id that the reader will make of the class name and the name in pytest's JUnit report."""
    address, bracket, parameters = _without_repeat(item, item.nodeid).partition("[")
    file, *names = address.split("::")
    *owners, name = [re.sub(r"\.py$", "", file.replace("/", ".")), *names]
    if prefix := item.config.getoption("junitprefix", None):
        owners.insert(0, prefix)
    name = _NOT_IN_XML.sub(_escape, name + bracket + parameters)
    return f"{'.'.join(owners)}::{name}"


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"#x{code:02X}" if code <= 0xFF else f"#x{code:04X}"
