"""Runs beside the user's code, and tells the gateway in a header which case a request belongs to.

The header is added below the clients, in the three libraries that write HTTP/1.1 for nearly all of them. It goes
only to the gateway, which removes it. A request whose case is not certain gets an empty one.

pytest loads a copy of this file, so it must run on Python 3.8 with nothing but the standard library.
"""

from __future__ import annotations

import http.client
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any

CASE_HEADER = "Evalpin-Case"
"""Its value is the JSON `[CASE_ID, REPLICATE]`, or `null`."""
HOSTS_VARIABLE = "EVALPIN_GATEWAY_HOSTS"
"""Every `HOST:PORT` that leads to the gateway, separated by spaces."""
NOTES_VARIABLE = "EVALPIN_CASE_NOTES"
"""A file that gains the line `[NOTE, CASE_ID, REPLICATE]` when a case has `ENDED` or has come into `DOUBT`."""
ENDED, DOUBT = "ended", "doubt"

NO_CASE = "null"
_MAX_HEADER_CHARACTERS = 8000
"""The gateway's server refuses a longer header."""


class RunningCase:
    def __init__(self, case_id: str | None, replicate: int) -> None:
        """A case without an id is one whose name the reader will choose. Its calls are tied to nothing."""
        self.name = (case_id, replicate)
        self.header = NO_CASE if case_id is None else json.dumps(self.name)
        if len(self.header) > _MAX_HEADER_CHARACTERS:
            self.header = NO_CASE
        self.has_ended = False
        self.beside: set[tuple[str | None, int]] = set()
        """The other cases that ran at the same time."""
        self.callers: set[Any] = set()
        """The tasks and the jobs of thread pools that made its calls."""


_CURRENT: ContextVar[RunningCase | None] = ContextVar("evalpin_running_case", default=None)
_thread = threading.local()
_running: set[RunningCase] = set()
_hosts: set[str] = set()
when_case_ends: list[Callable[[RunningCase], None]] = []
_notes_file = os.environ.get(NOTES_VARIABLE, os.devnull)  # read once, since a test may clear the environment


def install() -> bool:
    """Starts to add the header. Returns False, and changes nothing, where there is no gateway."""
    if not _hosts and HOSTS_VARIABLE in os.environ:
        for host in os.environ[HOSTS_VARIABLE].split():
            name, _, port = host.rpartition(":")
            _hosts.update([host, name] if port in ("80", "443") else [host])
        _wrap(http.client.HTTPConnection, "putheader", _put_header)
        follow_threads()
        sys.addaudithook(_on_audit)
    return bool(_hosts)


@lru_cache(maxsize=1)
def follow_threads() -> None:
    """From now on, the threads that a case starts and the jobs that it gives to pools belong to it."""
    _wrap(ThreadPoolExecutor, "submit", _submit)
    _wrap(threading.Thread, "start", _start_thread)


def current_case() -> tuple[RunningCase | None, Any]:
    """The case for which this code runs, which may have ended, and the task or the job of a pool that runs it."""
    if case := _CURRENT.get():
        return case, _current_task() or getattr(_thread, "job", None)
    starter = getattr(threading.current_thread(), "evalpin_starter", None)
    return (starter if _running == {starter} else None), None


@contextmanager
def running(case_id: str | None, replicate: int = 0) -> Iterator[None]:
    """Ties the calls made inside to a case. If no exception ends it, the case's totals may be used."""
    case = RunningCase(case_id, replicate)
    _running.add(case)
    for other in _running.copy():
        other.beside.add(case.name)
        case.beside.add(other.name)
    try:
        with _as_current(case):
            yield
    finally:
        case.has_ended = True
        _running.discard(case)
        # A task that outlives its case may be a shared worker, which has called for the others too.
        if not all(caller.done() for caller in case.callers.copy()):
            _note(DOUBT, *case.beside.copy())
        for listener in when_case_ends:
            listener(case)
    _note(DOUBT if case.header == NO_CASE else ENDED, case.name)


@contextmanager
def judging(case_id: str, replicate: int) -> Iterator[None]:
    """Ties a judge's calls to a case, whose own totals they are no part of."""
    with _as_current(RunningCase(case_id, replicate)):
        yield


def step_outside() -> Callable[[], None]:
    """Suspends the current case for work that many cases share. Returns the function that resumes it."""
    case = _CURRENT.get()
    _running.difference_update([case])
    _CURRENT.set(None)

    def resume() -> None:
        _CURRENT.set(case)
        _running.update(filter(None, [case]))

    return resume


@contextmanager
def _as_current(case: RunningCase | None) -> Iterator[None]:
    _wrap_loaded_libraries()
    token = _CURRENT.set(case)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def _header_for(host: Any) -> str | None:
    """The header's value for a request that is being sent now, or None if it does not go to the gateway."""
    if (host.decode("latin-1") if isinstance(host, bytes) else str(host)).lower() not in _hosts:
        return None
    case, running_now = _CURRENT.get(), _running.copy()
    if case and not case.has_ended:
        case.callers.update(filter(None, [_current_task(), getattr(_thread, "job", None)]))
        return case.header
    # A plain thread has no context. It may serve any case, so it is tied only to one that runs alone.
    starter: RunningCase | None = getattr(threading.current_thread(), "evalpin_starter", None)
    if starter and not case and running_now == {starter}:
        return starter.header
    _note(DOUBT, *(each.name for each in (case, starter, *running_now) if each))
    return NO_CASE


def _current_task() -> Any:
    try:
        return sys.modules["asyncio"].current_task()
    except (KeyError, RuntimeError):
        return None


def _note(note: str, *names: tuple[str | None, int]) -> None:
    """Appends in one write, since xdist's workers share the file."""
    if lines := "".join(json.dumps([note, *name]) + "\n" for name in names):
        descriptor = os.open(_notes_file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, lines.encode())
        finally:
            os.close(descriptor)


def _wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Replaces a method with `replacement`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @wraps(original)
    def method(*arguments: Any, **options: Any) -> Any:
        return replacement(original, *arguments, **options)

    setattr(owner, name, method)


def _put_header(original: Any, connection: Any, header: Any, *values: Any) -> None:
    """For `http.client`, and so for urllib, urllib3, requests and boto3."""
    original(connection, header, *values)
    if header.lower() in ("host", b"host") and values and (value := _header_for(values[0])):
        original(connection, CASE_HEADER, value)


def _send_event(original: Any, connection: Any, event: Any) -> Any:
    """For h11, and so for httpx and the SDKs of OpenAI, Anthropic and Google."""
    is_request = getattr(event, "method", b"CONNECT") != b"CONNECT"
    if is_request and (value := _header_for(dict(event.headers).get(b"host"))):
        headers = [*event.headers.raw_items(), (CASE_HEADER, value)]
        event = type(event)(method=event.method, target=event.target, headers=headers)
    return original(connection, event)


def _write_headers(original: Any, writer: Any, status_line: str, headers: Any) -> Any:
    """For aiohttp, and so for LiteLLM's async calls and the suite's own clients."""
    if not status_line.startswith("CONNECT ") and (value := _header_for(headers.get("Host"))):
        headers = headers.copy()
        headers[CASE_HEADER] = value
    return original(writer, status_line, headers)


_unwrapped: dict[str, tuple[str, str, Callable[..., Any]]] = {
    "h11": ("Connection", "send", _send_event),
    "aiohttp.http": ("StreamWriter", "write_headers", _write_headers),
}
_wrapping = threading.Lock()


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Every client has loaded its library by the time it connects, so none has to be imported in advance."""
    if event == "socket.connect":
        _wrap_loaded_libraries()


def _wrap_loaded_libraries() -> None:
    with _wrapping:
        for module, (owner, name, replacement) in list(_unwrapped.items()):
            if hasattr(sys.modules.get(module), owner):
                _wrap(getattr(sys.modules[module], owner), name, replacement)
                del _unwrapped[module]


def _start_thread(original: Any, thread: Any) -> None:
    thread.evalpin_starter = _CURRENT.get() or getattr(threading.current_thread(), "evalpin_starter", None)
    original(thread)


class _Job:
    """A function that a case gave to a thread pool. It runs as a part of that case."""

    def __init__(self, case: RunningCase, function: Callable[..., Any]) -> None:
        self._case, self._function, self._is_done = case, function, False

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        _thread.job = self
        try:
            with _as_current(self._case):
                return self._function(*arguments, **options)
        finally:
            _thread.job, self._is_done = None, True

    def done(self) -> bool:
        return self._is_done


def _submit(original: Any, pool: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
    case = _CURRENT.get()
    return original(pool, _Job(case, function) if case else function, *arguments, **options)
