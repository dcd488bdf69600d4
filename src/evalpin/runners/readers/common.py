"""What all readers share: the limits on a result, loading it, and numbering the repeats of a case."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from evalpin.records.scores import CaseDetail, ScoreRow
from evalpin.runners.protocol import AttemptError

MAX_FILE_BYTES = 2**30
"""The limit on any result file, and on all that is unpacked from one archive. See also `size_limits`."""
MAX_EXPANSION = 200
"""How many times its own size an archive may unpack to, once it is past `FREE_EXPANSION_BYTES`."""
FREE_EXPANSION_BYTES = 64 * 2**20
MAX_DEPTH = 200
"""How deep JSON values and XML elements may be nested."""

T = TypeVar("T")


def unreadable(where: str, cause: str) -> AttemptError:
    """The error for a result that cannot be read. `where` is a file's name, or `NAME:LINE`."""
    return AttemptError("missing_evidence", f"{where}: {cause}")


def past_limit(where: str, cause: str) -> AttemptError:
    return AttemptError("resource_exhausted", f"{where}: {cause}")


def too_deep(where: str) -> AttemptError:
    return past_limit(where, f"it is nested deeper than the limit of {MAX_DEPTH} levels")


def read_bytes(file: Path) -> bytes:
    with reading(file):
        return file.read_bytes()


def text_lines(file: Path) -> Iterator[str]:
    """The lines of a file with their ends as written, one at a time."""
    try:
        with reading(file), file.open(encoding="utf-8-sig", newline="") as lines:
            yield from lines
    except UnicodeDecodeError:
        read_text(file)  # This raises an error that names the line.
        raise


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Refuses a file that is too large, and names the cause if the block cannot read it."""
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise past_limit(file.name, f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
        yield
    except OSError as error:
        raise unreadable(file.name, f"it cannot be read: {error.strerror}") from None


def read_text(file: Path) -> str:
    return _decode(read_bytes(file), file.name)


def check_expansion(archive: Path, unpacked_bytes: int) -> None:
    """Refuses an archive that expands too far. Pass the running total before those bytes are unpacked."""
    limit = min(MAX_FILE_BYTES, max(FREE_EXPANSION_BYTES, MAX_EXPANSION * archive.stat().st_size))
    if unpacked_bytes > limit:
        raise past_limit(archive.name, f"it expands past the limit of {limit >> 20} MB")


def load_json(file: Path) -> Any:
    return parse_json(read_bytes(file), file.name)


def parse_json(text: str | bytes, where: str) -> Any:
    """Parses JSON. NaN and the infinities are let through, because frameworks write them: see `finite`."""
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        value = _parse_leniently(_decode(text, where) if isinstance(text, bytes) else text, where)
    # Counting brackets is much quicker than walking the value, and rules out deep nesting in a short text.
    if isinstance(text, str) or text.count(b"{") + text.count(b"[") > MAX_DEPTH:
        check_depth(value, where)
    return value


def _parse_leniently(text: str, where: str) -> Any:
    """Uses the slower standard parser, which takes NaN and the lone surrogates that JavaScript writes."""
    try:
        return json.loads(text)
    except RecursionError:
        raise too_deep(where) from None
    except ValueError as error:
        cause = f"it is not valid JSON, or was cut short: {error}" if text.strip() else "it is empty"
        raise unreadable(where, cause) from None


def check_depth(value: Any, where: str) -> None:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise too_deep(where)


@contextmanager
def expecting(where: str, what: str) -> Iterator[None]:
    """Lets a reader index into JSON as its format promises. Data of another shape is refused by name."""
    try:
        yield
    except KeyError as error:
        raise unreadable(where, f"it is not {what}: the field {error} is absent") from None
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise unreadable(where, f"it is not {what}: a field has another type ({error})") from None


def finite(value: Any) -> float | None:
    """Returns `value` if it is a finite number. Anything else, a boolean too, is no observation."""
    try:
        return float(value) if type(value) in (int, float) and math.isfinite(value) else None
    except OverflowError:
        return None


class Trial(NamedTuple):
    """One repeat of one case under one variant: a row for each criterion, and what a person reads about it."""

    rows: Sequence[ScoreRow]
    details: Sequence[CaseDetail] = ()


def number_repeats(trials: Iterable[Trial]) -> tuple[list[ScoreRow], list[CaseDetail]]:
    """Makes the trials of one case and variant its replicates 0, 1, ..., whatever order they came in."""
    repeats: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in trials:
        repeats[trial.rows[0].case_id, trial.rows[0].variant].append(trial)
    rows: list[ScoreRow] = []
    details: list[CaseDetail] = []
    for group in repeats.values():
        if len(group) > 1:
            group.sort(key=_trial_order)
        for number, trial in enumerate(group):
            rows += [row._replace(replicate=number) for row in trial.rows] if number else trial.rows
            details += [d._replace(replicate=number) for d in trial.details] if number else trial.details
    return rows, details


def by_replicate(originals: Iterable[tuple[Trial, T]]) -> dict[tuple[str, str], list[T]]:
    """What each trial was made from, by case and variant, in the order that `number_repeats` gives them."""
    repeats: dict[tuple[str, str], list[tuple[Trial, T]]] = defaultdict(list)
    for trial, original in originals:
        repeats[trial.rows[0].case_id, trial.rows[0].variant].append((trial, original))
    for group in repeats.values():
        if len(group) > 1:
            group.sort(key=lambda pair: _trial_order(pair[0]))
    return {key: [original for _, original in group] for key, group in repeats.items()}


def _trial_order(trial: Trial) -> list[str]:
    return sorted(map(content_order, trial.rows))


def content_order(row: ScoreRow) -> str:
    """A sort key for repeats. The observation comes before timings, so a rerun numbers them alike."""
    return repr(row[:])


def _decode(data: bytes, where: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise unreadable(f"{where}:{line}", "it is not UTF-8 text; save it as UTF-8") from None
