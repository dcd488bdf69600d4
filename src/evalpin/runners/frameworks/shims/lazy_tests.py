"""Finds the methods of a `unittest.TestCase` that pass without having run.

Calling a coroutine function or a generator function runs none of its body, and a plain `TestCase` only calls.
Some base classes and plugins do run such a test, so each is watched rather than judged by its kind.

It is copied into the sandbox as `evalpin_lazy_tests`, and must run on Python 3.8 with only the standard library.
"""

from __future__ import annotations

import functools
import inspect
import types
import unittest
from typing import Any

NEVER_RAN = (
    "The body of this test never ran. An `async def` test needs unittest.IsolatedAsyncioTestCase, "
    "and a test cannot `yield`."
)


class Watch:
    """Puts a method of the same kind in the place of a lazy test method, and notes when its body starts."""

    def __init__(self, method: Any) -> None:
        self.has_started = False

        async def coroutine(_: Any, *args: Any, **options: Any) -> Any:
            self.has_started = True
            return await method(*args, **options)

        def generator(_: Any, *args: Any, **options: Any) -> Any:
            self.has_started = True
            return (yield from method(*args, **options))

        function = coroutine if inspect.iscoroutinefunction(method) else generator
        self.method = types.MethodType(functools.wraps(method.__func__)(function), method.__self__)


def watch(test: Any, name: str) -> Watch | None:
    """Starts to watch the method `name` of a test case, if it is lazy."""
    method = getattr(test, name, None) if isinstance(test, unittest.TestCase) else None
    if not inspect.ismethod(method):
        return None
    if not (inspect.iscoroutinefunction(method) or inspect.isgeneratorfunction(method)):
        return None
    watched = Watch(method)
    setattr(test, name, watched.method)
    return watched
