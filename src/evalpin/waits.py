"""Waiting for another machine, in a way that Ctrl-C always ends and that the user can see.

A thread that is blocked on a socket cannot be stopped. So `call` leaves the blocking to a thread that nobody joins,
not even the interpreter as it exits, and the caller stays free to give up.
"""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

GRACE_SECONDS = 1.0
"""After an interrupt, how long a peer may take over one answer. One that is quicker still serves the clean-up."""
_SHOWN_AFTER_SECONDS = 1.0
_POLL_SECONDS = 0.05
_PARALLEL = 8


class Abandoned(KeyboardInterrupt):
    """A wait was given up: the command was interrupted, or nobody needs the answer any more."""


class Scope:
    """What all waits of one command share."""

    def __init__(self) -> None:
        self.interrupted = False
        """Set it when an interrupt is handled without an exception. Waits are then given up after the grace."""
        self.show: Callable[[str], None] = lambda awaited: None
        """Is told again and again what a long wait is for, and the empty text when that wait has ended."""
        self.silent: set[str] = set()
        """The peers that have used up their grace."""

    def grace_for(self, peer: str) -> float:
        """However many peers are silent, and however often each is asked, the waits add up to little more than one."""
        if peer in self.silent:
            return 0
        return GRACE_SECONDS / 4 if self.silent else GRACE_SECONDS


_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)
_endings: ContextVar[tuple[threading.Event, ...]] = ContextVar("endings", default=())
_reasons: ContextVar[list[str]] = ContextVar("reasons")


@contextmanager
def scope() -> Iterator[Scope]:
    """Gives the scope that is open, or opens one. Clean-up after a `KeyboardInterrupt` marks it as interrupted."""
    current = _scope.get() or Scope()
    if isinstance(sys.exception(), KeyboardInterrupt) and not isinstance(sys.exception(), Abandoned):
        current.interrupted = True
    token = _scope.set(current)
    try:
        yield current
    finally:
        _scope.reset(token)


@contextmanager
def ended_by(event: threading.Event) -> Iterator[None]:
    """Once the event is set, all waits inside raise `Abandoned`, also those of the threads that they started."""
    token = _endings.set((*_endings.get(), event))
    try:
        yield
    finally:
        _endings.reset(token)


def check() -> None:
    """Raises `Abandoned` if nobody needs this thread's work any more. Long loops call it."""
    if any(event.is_set() for event in _endings.get()):
        raise Abandoned


def call(peer: str, work: Callable[[], T]) -> T:
    """Returns `work()`, which waits for `peer`. If the wait is given up, the work stops at its next `check`."""
    check()
    results: list[T] = []
    errors: list[BaseException] = []
    reasons, over = [""], threading.Event()

    def perform() -> None:
        _reasons.set(reasons)
        try:
            with ended_by(over):
                results.append(work())
        except BaseException as error:
            errors.append(error)
        over.set()

    with scope() as current:
        if current.interrupted and peer in current.silent:
            raise Abandoned
        try:
            threading.Thread(target=copy_context().run, args=[perform], daemon=True).start()
            _watch(current, peer, over, reasons)
        finally:
            over.set()
    if errors:
        raise errors.pop()
    return results.pop()


def pause(seconds: float, reason: str) -> None:
    """Sleeps inside the work of a `call`. From now on, the user is shown this reason for the wait."""
    _reasons.get()[0] = reason
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_SECONDS))
        check()


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Calls `work` on each item in threads, and returns the results in order. A fault ends the others' waits."""
    if len(items) < 2:
        return list(map(work, items))
    pending, results = deque(enumerate(items)), dict[int, R]()
    errors: list[BaseException] = []
    over = threading.Event()

    def perform(ended: threading.Event) -> None:
        try:
            while taken := _next_of(pending):
                check()
                results[taken[0]] = work(taken[1])
        except BaseException as error:
            errors.append(error)
            over.set()
        ended.set()

    # Not a `ThreadPoolExecutor`: the interpreter would wait for its threads, even if their caller is a daemon.
    started = []
    try:
        with scope(), ended_by(over):
            for ended in (threading.Event() for _ in range(min(_PARALLEL, len(items)))):
                threading.Thread(target=copy_context().run, args=[perform, ended], daemon=True).start()
                started.append(ended)
        for ended in started:
            ended.wait()
    finally:
        over.set()
        for ended in started:
            ended.wait()
    if errors:
        raise errors[0]
    return [results[number] for number in range(len(items))]


def _next_of(pending: deque[T]) -> T | None:
    try:
        return pending.popleft()
    except IndexError:
        return None


def _watch(current: Scope, peer: str, over: threading.Event, reasons: Sequence[str]) -> None:
    began, shown = time.monotonic(), False
    try:
        while not over.wait(_POLL_SECONDS):
            check()
            waited = time.monotonic() - began
            if current.interrupted and waited >= current.grace_for(peer):
                current.silent.add(peer)
                raise Abandoned
            if waited >= _SHOWN_AFTER_SECONDS:
                current.show(f"{peer}: {reasons[0]}" if reasons[0] else peer)
                shown = True
    finally:
        if shown:
            current.show("")
