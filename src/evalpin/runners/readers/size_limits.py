"""The limits on the size of a new result. They are set so that its worst shapes are decided in 4 GB of memory.

Memory follows the number of a file's parts more than its bytes, so these are counted before anything is parsed.
What a store holds already is read again without these limits: an earlier release may have accepted it.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from evalpin.records.scores import ScoreRow
from evalpin.runners.readers.common import MAX_FILE_BYTES, past_limit, reading

MAX_RESULT_BYTES = 384 * 2**20
MAX_RESULT_VALUES = 15_000_000
MAX_RESULT_LINES = 3_000_000
MAX_RESULT_TAGS = 5_000_000
MAX_RESULT_ROWS = 1_500_000
MAX_RESULT_METRICS = 50_000
"""The limit on the pairs of a criterion and a variant. The gate estimates and lists each."""

_CHUNK_BYTES = 2**20
_ADVICE = "split it, or run the suite in shards"


class _Part(NamedTuple):
    """Something that takes memory, and can be counted by its marks in the text."""

    name: str
    marks: Sequence[bytes]
    limit: int
    is_text_in_quotes: bool = False
    """Whether its marks mean nothing between quotation marks."""


_VALUES = _Part("values", (b",", b"[", b"{"), MAX_RESULT_VALUES, is_text_in_quotes=True)
_CELLS = _VALUES._replace(marks=(*_VALUES.marks, b";", b"\t", b"|"))
_LINES = _Part("lines", (b"\n",), MAX_RESULT_LINES)

_PARTS: dict[str, Sequence[_Part]] = {
    "scores": (_CELLS, _LINES),
    "junit": (_Part("tags", (b"<",), MAX_RESULT_TAGS), _Part("cases", (b"<testcase",), MAX_RESULT_ROWS)),
    **dict.fromkeys(["promptfoo", "inspect", "deepeval", "pydantic-evals"], (_VALUES,)),
    **dict.fromkeys(["lm-eval", "suite", "test-log", "go-test", "cargo-test"], (_VALUES, _LINES)),
}
"""What is counted in each built-in format. Nothing is known of a plugin's files."""


def most_bytes(format: str, file: Path) -> int:
    """The limit on one file. An archive may be larger than text, since only a part of it is unpacked."""
    return MAX_RESULT_BYTES if format in _PARTS and not _is_archive(format, file) else MAX_FILE_BYTES


def check_files(format: str, files: Sequence[Path]) -> None:
    """Raises `AttemptError` if the files of one result are together past a limit."""
    if format not in _PARTS:
        return
    size, counts = 0, dict.fromkeys(_PARTS[format], 0)
    for file in files:
        where = _place(file, files)
        for chunk in _text_of(format, file):
            size += len(chunk)
            if size > MAX_RESULT_BYTES:
                cause = f"it is larger than the limit of {MAX_RESULT_BYTES >> 20} MB"
                raise past_limit(where, f"{cause}; {_ADVICE}")
            for part in counts:
                counts[part] += sum(map(chunk.count, part.marks))
                if counts[part] > part.limit and not part.is_text_in_quotes:
                    raise past_limit(where, _too_many(part.name, part.limit))
    for part, count in counts.items():
        if count > part.limit:
            _count_outside_quotes(format, files, part)


def _count_outside_quotes(format: str, files: Sequence[Path], part: _Part) -> None:
    """Counts again, more slowly, since a comma in an answer's text begins no value."""
    count = 0
    for file in files:
        is_quoted = False
        for chunk in _whole_escapes(_text_of(format, file)):
            pieces = chunk.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
            outside = b"".join(pieces[1::2] if is_quoted else pieces[::2])
            if len(pieces) % 2 == 0:
                is_quoted = not is_quoted
            count += sum(map(outside.count, part.marks))
            if count > part.limit:
                raise past_limit(_place(file, files), _too_many(part.name, part.limit))


def _whole_escapes(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The same text, in chunks that never end between a backslash and what it escapes."""
    held = b""
    for chunk in chunks:
        text = held + chunk
        ends_in_an_escape = (len(text) - len(text.rstrip(b"\\"))) % 2 == 1
        held = b"\\" if ends_in_an_escape else b""
        yield text.removesuffix(held)


def _place(file: Path, files: Sequence[Path]) -> str:
    return file.name if len(files) == 1 else f"the result, up to {file.name}"


def check_rows(rows: Sequence[ScoreRow]) -> None:
    if len(rows) > MAX_RESULT_ROWS:
        raise past_limit("the result", _too_many("rows", MAX_RESULT_ROWS))
    if len({(row.criterion, row.variant) for row in rows}) > MAX_RESULT_METRICS:
        cause = f"it has more pairs of a criterion and a variant than the limit of {MAX_RESULT_METRICS:,}"
        raise past_limit("the result", f"{cause}; what names a single case belongs in its case_id")


def _too_many(parts: str, limit: int) -> str:
    return f"it has more {parts} than the limit of {limit:,}; {_ADVICE}"


def _text_of(format: str, file: Path) -> Iterator[bytes]:
    """What the reader will parse of a file, in chunks."""
    if _is_archive(format, file):
        from evalpin.runners.readers.inspect.log import summaries_text

        yield from summaries_text(file, _CHUNK_BYTES)
    else:
        with reading(file), file.open("rb") as stream:
            yield from iter(partial(stream.read, _CHUNK_BYTES), b"")


def _is_archive(format: str, file: Path) -> bool:
    if format != "inspect":
        return False
    from evalpin.runners.readers.inspect.log import is_archive

    return is_archive(file)
