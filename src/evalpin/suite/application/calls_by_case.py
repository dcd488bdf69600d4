"""Ties a case's model calls and spans to it, in a process that has a gateway or a collector of spans."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext


def _untied(case_id: str, replicate: int) -> AbstractContextManager[None]:
    return nullcontext()


def _no_spans() -> None:
    pass


running: Callable[[str, int], AbstractContextManager[None]] = _untied
judging: Callable[[str, int], AbstractContextManager[None]] = _untied
flush_spans: Callable[[], None] = _no_spans


def enable() -> None:
    """Only the suite's own processes call this. A suite that a test evaluates is a part of that test."""
    global running, judging, flush_spans
    has_collector = "EVALPIN_SPAN_NOTES" in os.environ
    if has_collector or "EVALPIN_GATEWAY_HOSTS" in os.environ:  # Other runs need not pay for the import.
        from evalpin.sandbox.gateway.billing import tagging

        tagging.install()
        running, judging = tagging.running, tagging.judging
    if has_collector:
        from evalpin.sandbox.traces import span_notes

        span_notes.install(tagging, knows_replicates=True)
        flush_spans = span_notes.flush
