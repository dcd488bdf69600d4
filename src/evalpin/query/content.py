"""The Parquet files that hold raw content: the details of cases, and spans."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from evalpin.engine.read.content import Content, allowed_detail
from evalpin.engine.read.spans.formats import read_spans
from evalpin.engine.read.spans.span import allowed_spans
from evalpin.engine.run_log import allowed_egress
from evalpin.engine.store import StoreReader
from evalpin.errors import MissingObjectError
from evalpin.query.tables import Tables, select_lines
from evalpin.records.digest import Digest
from evalpin.records.run import RunId
from evalpin.records.scores import CaseDetail, GateHeader, decode_details

_OBJECTS_IN_A_FILE = 32
"""A new run has only the last file made again."""

COLUMNS = {
    "details": """
        case_id: 'VARCHAR', variant: 'VARCHAR', replicate: 'BIGINT', input: 'JSON', expected: 'JSON', output: 'JSON',
        message: 'VARCHAR', is_masked: 'BOOLEAN'""",
    "traces": """
        trace_id: 'VARCHAR', span_id: 'VARCHAR', parent_span_id: 'VARCHAR', session_id: 'VARCHAR',
        case_id: 'VARCHAR', variant: 'VARCHAR', replicate: 'BIGINT', name: 'VARCHAR', depth: 'INTEGER',
        operation: 'VARCHAR', start_ns: 'BIGINT', end_ns: 'BIGINT', duration_ms: 'DOUBLE', status: 'VARCHAR',
        status_message: 'VARCHAR', model: 'VARCHAR', input_tokens: 'BIGINT', output_tokens: 'BIGINT',
        cost_usd: 'DOUBLE', tool: 'VARCHAR', input: 'JSON', output: 'JSON', documents: 'JSON', attributes: 'JSON',
        events: 'JSON', links: 'JSON', resource: 'JSON', service: 'VARCHAR', scope: 'VARCHAR', kind: 'VARCHAR',
        source: 'VARCHAR'""",
}

Allowed = Collection[str] | None
"""The kinds of raw content that may be shown. None is all."""


def content_files(tables: Tables, artifact: str, content: Content) -> list[Path]:
    """The files for `details` or `traces`. What `content` leaves out is in none, so no query can reach it."""
    store, select = tables.store, select_lines(COLUMNS[artifact])
    runs: dict[Digest, list[RunId]] = defaultdict(list)
    for number in tables.segments.numbers:
        for run_id, digest in tables.committed(artifact, number):
            runs[digest].append(run_id)
    if content != "all":
        here = filter(store.cas.has, runs)
        allowed = ((digest, _allowed(store, runs[digest]) if content == "egress" else ()) for digest in here)
        return [tables.passing_file(artifact, select, _lines(store, artifact, allowed))]
    files, digests = [], list(runs)
    for start in range(0, len(digests) or 1, _OBJECTS_IN_A_FILE):
        group = list(filter(store.cas.has, digests[start : start + _OBJECTS_IN_A_FILE]))
        lines = _lines(store, artifact, ((digest, None) for digest in group))
        files.append(tables.file(artifact, " ".join(group), select, lines))
    return tables.current(artifact, list(dict.fromkeys(files)))


def _allowed(store: StoreReader, run_ids: Sequence[RunId]) -> Allowed:
    """What all the runs that share an object allow."""
    lists = []
    for log in store.logs(run_ids):
        header = None
        with suppress(MissingObjectError):
            if gate_input := log.artifact("gate_input"):
                header = GateHeader.decode(store.cas.read(gate_input.object).partition(b"\n")[0])
        if (kinds := allowed_egress(log, header)) is not None:
            lists.append(set(kinds))
    return set.intersection(*lists) if lists else None


def _lines(store: StoreReader, artifact: str, objects: Iterable[tuple[Digest, Allowed]]) -> Iterator[bytes]:
    for digest, allowed in objects:
        data, start = store.cas.read(digest), b'{"object":"%s",' % digest.encode()
        rows = _details(data, allowed) if artifact == "details" else allowed_spans(read_spans(data), allowed)
        yield from (start + msgspec.json.encode(row)[1:] + b"\n" for row in rows)


def _details(data: bytes, allowed: Allowed) -> Iterator[dict[str, Any]]:
    """One row for each case, variant and repeat."""
    by_case: dict[tuple[str, str, int], list[CaseDetail]] = defaultdict(list)
    for detail in decode_details(data):
        by_case[detail.case_id, detail.variant, detail.replicate].append(detail)
    for (case_id, variant, replicate), details in by_case.items():
        shown = whole = _content_of(details)
        if allowed is not None:
            shown = _content_of([allowed_detail(detail, allowed, ()) for detail in details])
        yield {
            "case_id": case_id,
            "variant": variant,
            "replicate": replicate,
            **shown,
            "is_masked": shown != whole,
        }


def _content_of(details: Sequence[CaseDetail]) -> dict[str, Any]:
    """The content of the case's own detail. A scores file has none, and gives the content with its criteria."""
    own = [detail for detail in details if detail.criterion is None]
    content: dict[str, Any] = {"message": own[0].message if own else None}
    for name in ("input", "expected", "output"):
        values = [getattr(detail, name) for detail in own or details]
        content[name] = next((value for value in values if value is not None), None)
    return content
