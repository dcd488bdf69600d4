"""The file of one attempt's spans. Nothing reaches it unredacted, and whatever does not reach it is counted."""

import io
import json
import os
import stat
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalpin.encoding import encode_lines
from evalpin.files import disk
from evalpin.phrases import some
from evalpin.sandbox.redact.stream import Redactor, Spellings
from evalpin.sandbox.traces.export import Export, Line, spans_in
from evalpin.sandbox.traces.protobuf import ExportError

MAX_TRACES_BYTES = 256 * 2**20


class SpanLog:
    """Only one thread at a time may use it."""

    def __init__(self, file: Path, notes: Path, spellings: Spellings) -> None:
        """`notes` is the file in which `span_notes` says which case started each span."""
        self.file, self._notes, self._spellings = file, notes, spellings
        self.spans = self.redactions = 0
        self._size = self._notes_read = self._spans_lost = 0
        self._why_closed: str | None = None
        self._refusals = Counter[str]()

    def add(self, export: Export) -> str | None:
        """Keeps the spans of an export. Returns why it was refused, if it was."""
        try:
            spans = spans_in(export)
        except ExportError as error:
            return self.refuse(str(error))
        self.copy_notes()
        kept = self._append(spans)
        self.spans += kept
        self._spans_lost += len(spans) - kept
        return None

    def refuse(self, reason: str) -> str:
        self._refusals[reason] += 1
        return reason

    def copy_notes(self) -> None:
        """Copies the notes that are new. The runner owns the file, so it may be absent, a link, a pipe or nonsense."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), disk.opened(self._notes, flags) as descriptor:
            status = os.fstat(descriptor)
            size = min(status.st_size, MAX_TRACES_BYTES)
            if stat.S_ISREG(status.st_mode) and self._notes_read < size:
                data = os.pread(descriptor, size - self._notes_read, self._notes_read)
                data = data[: data.rfind(b"\n") + 1]
                self._notes_read += len(data)
                ties = list(filter(None, map(_tie, io.BytesIO(data))))
                if (kept := self._append(ties)) < len(ties):
                    # A note that takes a span from a case must not be lost, or the span would keep a wrong one.
                    with self.file.open("ab") as file:
                        file.writelines(self._encoded(tie) for tie in ties[kept:] if tie["case_id"] is None)

    def notices(self) -> Iterator[str]:
        if self._refusals:
            count = self._refusals.total()
            what = "1 export of spans was" if count == 1 else f"{count:,} exports of spans were"
            yield f"{what} refused: {some(list(self._refusals))}."
        if self._spans_lost:
            yield f"{self._spans_lost:,} of {self.spans + self._spans_lost:,} spans were not kept: {self._why_closed}."

    def _append(self, lines: Iterable[Line]) -> int:
        """Writes lines until the file is full, and returns their number."""
        if self._why_closed:
            return 0
        count, size_before = 0, self._size
        try:
            with self.file.open("ab") as file:
                for line in lines:
                    data = self._encoded(line)
                    if self._size + len(data) > MAX_TRACES_BYTES:
                        self._why_closed = (
                            f"an attempt keeps {MAX_TRACES_BYTES >> 20} MB of them; use more shards, "
                            "or sample with OTEL_TRACES_SAMPLER"
                        )
                        break
                    self._size += file.write(data)
                    count += 1
        except OSError as error:
            self._why_closed = f"they could not be written ({error.strerror})"
            with suppress(OSError):
                os.truncate(self.file, size_before)
            return 0
        return count

    def _encoded(self, line: Line) -> bytes:
        return encode_lines([self._storable(line, self._holds_secret(line))])

    def _holds_secret(self, line: Line) -> bool:
        """One search of the whole line is much faster than one of each value, and nearly all lines hold none."""
        return bool(self._spellings and self._spellings.find(b"\n".join(_scalars(line))))

    def _storable(self, value: Any, redact: bool) -> Any:
        """`value` with its bytes in Base64. Each value is redacted by itself, so that the line stays JSON."""
        if isinstance(value, dict):
            return {self._storable(key, redact): self._storable(item, redact) for key, item in value.items()}
        if isinstance(value, list):
            return [self._storable(item, redact) for item in value]
        if redact:
            redactor = Redactor(self._spellings)
            clean = redactor.finish(_as_bytes(value))
            if redactor.count:
                self.redactions += redactor.count
                value = clean if isinstance(value, bytes) else clean.decode(errors="replace")
        return b64encode(value).decode() if isinstance(value, bytes) else value


def _scalars(value: Any) -> Iterator[bytes]:
    if isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _scalars(item)
    else:
        yield _as_bytes(value)


def _as_bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")


def _tie(note: bytes) -> Line | None:
    """The line that ties a span to a case, or to none."""
    with suppress(ValueError, RecursionError):
        match json.loads(note):
            case [str(trace_id), str(span_id), str() | None as case_id, int() | None as replicate]:
                case = {"case_id": case_id, "variant": "", "replicate": replicate}
                return {"trace_id": trace_id, "span_id": span_id, **case}
    return None
