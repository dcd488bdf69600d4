"""Runs beside the user's code, and notes which case started each span of OpenTelemetry's Python SDK.

The spans themselves stay as they are, since a test may look at them. pytest loads a copy of this file, so it must
run on Python 3.8 with nothing but the standard library.
"""

from __future__ import annotations

import json
import os
from collections import defaultdict
from contextlib import suppress
from functools import wraps
from importlib import import_module
from typing import Any

NOTES_VARIABLE = "EVALPIN_SPAN_NOTES"
"""A file that gains the line `[TRACE_ID, SPAN_ID, CASE_ID, REPLICATE]` for a span. A later line overrules."""

_FLUSH_TIMEOUT_MS = 30_000

_processors: set[Any] = set()


def install(tagging: Any, *, knows_replicates: bool) -> None:
    """Starts to take notes, if spans are collected and the SDK is there. `tagging` is the module of that name."""
    if NOTES_VARIABLE not in os.environ:
        return
    try:
        tracer_class = import_module("opentelemetry.sdk.trace").Tracer
    except Exception:  # An SDK that is absent or broken is for the user's own import to report.
        return
    tagging.follow_threads()
    notes, start_span = _Notes(os.environ[NOTES_VARIABLE], tagging, knows_replicates), tracer_class.start_span

    @wraps(start_span)
    def start_and_note(tracer: Any, *arguments: Any, **options: Any) -> Any:
        span = start_span(tracer, *arguments, **options)
        with suppress(
            Exception
        ):  # A test may have put mocks into the tracer, and must not fail for our sake.
            if span.is_recording():
                _processors.add(tracer.span_processor)
                notes.started(span.get_span_context())
        return span

    tracer_class.start_span = start_and_note


def flush() -> None:
    """Sends the spans that wait in a batch. A process that ends without its exit handlers would lose them."""
    for processor in _processors.copy():
        with suppress(Exception):  # The user's own processors may raise anything, and the cases are done.
            processor.force_flush(_FLUSH_TIMEOUT_MS)


class _Notes:
    def __init__(self, file: str, tagging: Any, knows_replicates: bool) -> None:
        self._file, self._tagging, self._knows_replicates = file, tagging, knows_replicates
        self._by_caller: dict[Any, dict[Any, list[Any]]] = defaultdict(dict)
        """For each running case, the spans that each of its tasks and threads has started."""
        tagging.when_case_ends.append(self._ended)

    def started(self, span: Any) -> None:
        case, caller = self._tagging.current_case()
        if case is None:
            return
        case_id, replicate = (None, None) if case.has_ended else case.name
        self._write([span], case_id, replicate if self._knows_replicates else None)
        if caller and not case.has_ended:
            self._by_caller[case].setdefault(caller, []).append(span)

    def _ended(self, case: Any) -> None:
        """A task that outlives its case may be a shared worker, which has also served the cases beside it."""
        for caller, spans in self._by_caller.pop(case, {}).copy().items():
            if not caller.done() and case.beside - {case.name}:
                self._write(spans, None, None)

    def _write(self, spans: list[Any], case_id: str | None, replicate: int | None) -> None:
        """Appends in one write, since several processes share the file."""
        notes = ([f"{span.trace_id:032x}", f"{span.span_id:016x}", case_id, replicate] for span in spans)
        with suppress(OSError):
            descriptor = os.open(self._file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, "".join(json.dumps(note) + "\n" for note in notes).encode())
            finally:
                os.close(descriptor)
