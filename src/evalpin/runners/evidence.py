"""Gathers the files of one attempt under their artifact names."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from evalpin.encoding import encode_lines
from evalpin.phrases import some
from evalpin.records.scores import ScoreRow
from evalpin.records.workflow import Limits
from evalpin.runners.protocol import Native, Results
from evalpin.sandbox.logs import OutputLog
from evalpin.sandbox.output import Output, take_output
from evalpin.sandbox.redact.stream import Redactor, Spellings

JSON_LINES = "application/jsonl"
_TRACES = "traces"

# Not `mimetypes`, whose answers differ from host to host.
_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".eval": "application/zip",
    ".gz": "application/gzip",
    ".html": "text/html",
    ".jpg": "image/jpeg",
    ".json": "application/json",
    ".jsonl": JSON_LINES,
    ".log": "text/plain",
    ".md": "text/markdown",
    ".png": "image/png",
    ".txt": "text/plain",
    ".xml": "application/xml",
    ".zip": "application/zip",
}


class EvidenceFile(NamedTuple):
    """An `EvidenceArtifact` that is not yet in the store."""

    name: str
    file: Path
    media_type: str
    path: str | None = None
    format: str | None = None
    redactions: int = 0


def media_type(file: Path) -> str:
    return _MEDIA_TYPES.get(file.suffix.lower(), "application/octet-stream")


def _scored(rows: Iterable[ScoreRow]) -> Iterator[dict[str, Any]]:
    """A line for each span, trace or session that a case's row names as its target."""
    targets = (
        (f"{row.target_type}_id", row.target_id, row.case_id, row.variant, row.replicate)
        for row in rows
        if row.target_type in ("span", "trace", "session")
    )
    for key, target, case_id, variant, replicate in dict.fromkeys(targets):
        yield {key: target, "case_id": case_id, "variant": variant, "replicate": replicate}


class Collector:
    """Collects an attempt's files. Each is listed only once it is redacted, so no ending can leak a secret."""

    def __init__(self, folder: Path, spellings: Spellings) -> None:
        self.native: Native | None = None
        self._folder = folder
        self._spellings = spellings
        self._output = Output(folder / "kept")
        self._logs: dict[str, OutputLog] = {}
        self._own: dict[str, EvidenceFile] = {}

    def log(self, name: str, on_line: Callable[[str], None] | None) -> OutputLog:
        log = self._logs[name] = OutputLog(self._folder / name, self._spellings, on_line)
        return log

    def add(self, file: EvidenceFile) -> None:
        self._own[file.name] = file

    def write(self, name: str, content: bytes, media_type: str) -> None:
        redactor = Redactor(self._spellings)
        file = self._folder / f"evidence-{len(self._own)}"
        file.write_bytes(redactor.finish(content))
        self.add(EvidenceFile(name, file, media_type, redactions=redactor.count))

    def add_extracts(self, extracts: Mapping[str, list[Any]]) -> None:
        """Keeps JSON Lines by artifact name. The first of a name stays, so that no usage counts twice."""
        for name, lines in extracts.items():
            if lines and name not in self._own:
                self.write(name, encode_lines(lines), JSON_LINES)

    def add_results(self, results: Results) -> None:
        """Keeps a reader's extracts. Collected spans get its traces after them, and the cases that scored them."""
        self.add_extracts({name: lines for name, lines in results.extracts.items() if name != _TRACES})
        lines = results.extracts.get(_TRACES, [])
        if not (collected := self._own.get(_TRACES)):
            self.add_extracts({_TRACES: lines})
            return
        redactor = Redactor(self._spellings)
        with collected.file.open("ab") as file:
            file.write(redactor.finish(encode_lines([*lines, *_scored(results.rows)])))
        self.add(collected._replace(redactions=collected.redactions + redactor.count))

    def take(self, out: Path, limits: Limits) -> Path:
        """Moves the runner's output out of `out` and redacts it. Returns the folder where it is safe to read."""
        self._output.folder.mkdir()
        take_output(out, limits, self._spellings, self._output)
        return self._output.folder

    def files(self) -> list[EvidenceFile]:
        kept, others = self._output.folder, dict(self._output.redactions)
        files: list[EvidenceFile] = []
        format = self.native.format if self.native else None
        for file in self.native.files if self.native else ():
            path, count = file.name, 0
            if file.is_relative_to(kept):
                path = file.relative_to(kept).as_posix()
                count = others.pop(path, 0)
            name = f"native_result/{path}" if files else "native_result"
            files.append(EvidenceFile(name, file, media_type(file), path, format, count))
        for name, log in self._logs.items():
            files.append(EvidenceFile(name, log.file, "text/plain", redactions=log.redactions))
        files += self._own.values()
        for path, count in others.items():
            files.append(EvidenceFile(f"out/{path}", kept / path, media_type(kept / path), path, None, count))
        return files

    @property
    def notices(self) -> list[str]:
        notices = [
            f"{name} was too long: {log.omitted:,} bytes from its middle were not kept."
            for name, log in self._logs.items()
            if log.omitted
        ]
        if dropped := self._output.dropped:
            notices.append(f"Not kept from $EVALPIN_OUT: {some(dropped)}.")
        return notices
