"""The Parquet files behind the views: for each ledger segment its events, scores and usage."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb

from evalpin.engine.store import StoreReader
from evalpin.ledger.segments import decode, lines_with
from evalpin.records.digest import PREFIX, Digest, digest_of
from evalpin.records.event import MAX_EVENT_BYTES
from evalpin.records.run import RunId
from evalpin.records.scores import COLUMN_TYPES, Amount, Count, Finite, TargetType

_STALE_S = 600
"""An outdated file stays this long, since another query may just have chosen it."""

_PAYLOAD = """{
    "kind": "VARCHAR", "name": "VARCHAR", "runner": "VARCHAR", "workflow": "VARCHAR", "execution": "VARCHAR",
    "parts": {"runner": "VARCHAR", "framework_definition": "VARCHAR", "subject": "VARCHAR",
              "environment": "VARCHAR", "gate_policy": "VARCHAR"},
    "sources": [{"role": "VARCHAR", "run_id": "VARCHAR"}], "cell": {"values": "JSON"}, "projection": "BOOLEAN",
    "context": {"actor": "VARCHAR", "commit": "VARCHAR", "branch": "VARCHAR", "job": "VARCHAR"},
    "attempt": "INTEGER", "shard": "INTEGER", "try": "INTEGER", "status": "VARCHAR", "message": "VARCHAR",
    "exit_code": "INTEGER", "reproducibility": "VARCHAR", "not_enforced": ["VARCHAR"],
    "object": "VARCHAR", "size": "BIGINT", "media_type": "VARCHAR", "redactions": "BIGINT",
    "gate_input": "VARCHAR", "gate_decision": "VARCHAR", "decision": "VARCHAR", "emit_score": "VARCHAR",
    "rules": [{"id": "VARCHAR", "state": "VARCHAR", "reasons": ["VARCHAR"]}],
    "actor": "VARCHAR", "reason": "VARCHAR", "run_id": "VARCHAR", "target": "VARCHAR", "criterion": "VARCHAR",
    "how": "VARCHAR", "objects": ["VARCHAR"]
}"""

WITHOUT_MESSAGES = f"""
    SELECT * REPLACE (json_transform(payload, '{_PAYLOAD}') AS p)
    FROM (SELECT * REPLACE (json_merge_patch(payload, '{{"message": null}}') AS payload) FROM files.whole_events)"""
"""The events without the messages of broken runs and attempts, which may quote what a runner printed."""

_EVENTS = f"""
    SELECT * EXCLUDE (signature), signature.key AS signed_by, json_transform(payload, '{_PAYLOAD}') AS p
    FROM read_ndjson($file, maximum_object_size = {MAX_EVENT_BYTES}, columns = {{
        event_id: 'VARCHAR', workflow_run_id: 'VARCHAR', sequence: 'INTEGER', type: 'VARCHAR',
        timestamp: 'TIMESTAMP', schema_version: 'INTEGER', previous: 'VARCHAR', payload: 'JSON',
        signature: 'STRUCT(key VARCHAR)'}})
"""

_SQL_TYPES: dict[Any, str] = {
    str: "VARCHAR",
    TargetType: "VARCHAR",
    bool: "BOOLEAN",
    Count: "BIGINT",
    Finite: "DOUBLE",
    Amount: "DOUBLE",
    Mapping[str, Any]: "JSON",
    Mapping[str, str]: "JSON",
    Sequence[str]: "VARCHAR[]",
}

_COLUMNS = {
    "gate_input": ", ".join(f"{name}: '{_SQL_TYPES[kind]}'" for name, kind in COLUMN_TYPES.items()),
    "usage": """
        model: 'VARCHAR', source: 'VARCHAR', requests: 'BIGINT', input_tokens: 'BIGINT',
        output_tokens: 'BIGINT', cost_usd: 'DOUBLE'""",
}
"""The artifacts that hold JSON Lines of rows, with their columns."""


def select_lines(columns: str) -> str:
    """The query that reads lines with these columns, each after the digest of the object that it came from."""
    return (
        f"FROM read_ndjson($file, maximum_object_size = {2**28}, columns = {{object: 'VARCHAR', {columns}}})"
    )


class Tables:
    """Makes the files that are not in the cache yet. `scratch` serves where the store is read-only."""

    def __init__(self, store: StoreReader, scratch: Path) -> None:
        self.store, self.scratch = store, scratch
        self.segments = store.ledger.snapshot()[0]
        self.folder = store.cache / "query"
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self.folder, os.W_OK):
            self.folder = scratch

    def events(self) -> list[Path]:
        files = [
            self.file("events", self._identity(number), _EVENTS, self._events(number))
            for number in self.segments.numbers
        ]
        return self.current("events", files or [self.file("events", "", _EVENTS, ())])

    def rows(self, artifact: str) -> list[Path]:
        """The lines of each object that was committed as `artifact` and is still here, under its digest."""
        select = select_lines(_COLUMNS[artifact])
        files, seen = [], set[Digest]()
        for number in self.segments.numbers:
            named = {digest for _, digest in self.committed(artifact, number)}
            if here := sorted(filter(self.store.cas.has, named - seen)):
                files.append(self.file(artifact, " ".join(here), select, self._rows(here)))
            seen |= named
        return self.current(artifact, files or [self.file(artifact, "", select, ())])

    def committed(self, artifact: str, segment: int) -> Iterator[tuple[RunId, Digest]]:
        """The run and the object of each artifact with this name in a segment."""
        for offset, line in lines_with(b'"name":"%s"' % artifact.encode(), self.segments.read(segment)):
            event = decode(line, segment, offset)
            if event.type == "artifact.committed" and event.workflow_run_id:
                yield event.workflow_run_id, event.payload["object"]

    def _identity(self, number: int) -> str:
        status = self.segments.path(number).stat()
        size = self.segments.end.offset if number == self.segments.end.segment else status.st_size
        return f"{number} {size} {status.st_ino} {status.st_ctime_ns}"

    def _events(self, number: int) -> Iterator[bytes]:
        offset, data = 0, self.segments.read(number)
        for line in data.splitlines():
            decode(line, number, offset)  # an edited event is damage, never an answer
            offset += len(line) + 1
        yield data

    def _rows(self, digests: Iterable[Digest]) -> Iterator[bytes]:
        for digest in digests:
            start = b'{"object":"%s",' % digest.encode()
            for line in self.store.cas.read(digest).splitlines(keepends=True):
                if line.startswith(b'{"') and not line.startswith(b'{"$'):  # a header begins with "$kind"
                    yield start + line.removeprefix(b"{")

    def file(self, kind: str, key: str, select: str, content: Iterable[bytes]) -> Path:
        """The cached Parquet file for a key. `content` is consumed only if that file does not exist yet."""
        file = self.folder / f"{kind}-{digest_of((select + key).encode()).removeprefix(PREFIX)[:32]}.parquet"
        if not file.exists():
            draft = f"{file}.{os.urandom(8).hex()}"
            self._write(draft, select, content)
            with open(draft, "rb") as written:
                os.fsync(written)
            os.replace(draft, file)
        return file

    def passing_file(self, kind: str, select: str, content: Iterable[bytes]) -> Path:
        """A Parquet file for this query alone."""
        file = self.scratch / f"{kind}.parquet"
        self._write(str(file), select, content)
        return file

    def _write(self, file: str, select: str, content: Iterable[bytes]) -> None:
        source = self.scratch / "lines.jsonl"
        with source.open("wb") as lines:
            lines.writelines(content)
        self._writer.sql(select, params={"file": str(source)}).write_parquet(file, compression="zstd")

    def current(self, kind: str, files: list[Path]) -> list[Path]:
        """Returns `files`, and removes the outdated ones of their kind."""
        for old in set(self.folder.glob(f"{kind}-*")) - set(files):
            with suppress(FileNotFoundError):
                if old.stat().st_mtime < time.time() - _STALE_S:
                    old.unlink()
        return files

    @cached_property
    def _writer(self) -> duckdb.DuckDBPyConnection:
        return duckdb.connect(config={"temp_directory": str(self.scratch)})
