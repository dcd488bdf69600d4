"""The `scores` format: score rows spelt directly, as JSON Lines or CSV."""

import math
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalpin.records.scores import ScoreRow
from evalpin.runners.protocol import AttemptError, Results
from evalpin.runners.readers.common import unreadable
from evalpin.runners.readers.scores.columns import COLUMNS, DETAILS, LEGACY_TARGETS, column_name
from evalpin.runners.readers.scores.files import records
from evalpin.runners.readers.scores.replicates import Replicates

MAX_UNKNOWN_COLUMNS = 1000

_DECISIVE = ("case_id", "criterion", "passed", "error", "excluded", "variant", "group_id", "label", "judge")
"""The columns whose misspelling is refused, because ignoring one could change a verdict."""
_TARGET_COLUMNS = frozenset(["target_type", *LEGACY_TARGETS])
_DETAIL_COLUMNS = frozenset(DETAILS)


def read(files: Sequence[Path]) -> Results:
    table = _Table()
    for file in files:
        name, before = file.name, len(table.replicates)
        for line, record in records(file):
            try:
                table.add(record, name, line)
            except ValueError as error:
                raise unreadable(f"{name}:{line}", str(error)) from None
            except AttemptError as error:
                raise AttemptError(error.status, f"{name}:{line}: {error}") from None
        if len(table.replicates) == before:
            raise unreadable(name, "it holds no cases")
    return table.results()


class _Table:
    """The rows so far, and what later rows must agree with."""

    def __init__(self) -> None:
        self.replicates = Replicates()
        self._names: dict[str, str] = {}
        self._settled: dict[tuple[str, str], tuple[Any, str]] = {}
        self._spelt: set[tuple[str, str]] = set()
        self._unknown = _UnknownColumns()

    def add(self, record: dict[str, Any], file: str, line: int) -> None:
        where = f"{file}:{line}"
        fields, unknown = _convert(record)
        if unknown:
            self._unknown.note(unknown, fields, where)
        for required in ("case_id", "criterion"):
            if required not in fields:
                raise ValueError(f"the row has no {required}")
        content = None
        if not _DETAIL_COLUMNS.isdisjoint(fields):
            content = {name: fields.pop(name) for name in DETAILS if name in fields}
        if "not_applicable" in fields:
            _settle_not_applicable(fields)
        if "error" in fields:
            content = {"message": fields["error"], **(content or {})}
        if "excluded" in fields:
            lines = fields["excluded"], (content or {}).get("message")
            content = {**(content or {}), "message": "\n".join(dict.fromkeys(filter(None, lines)))}
        if not _TARGET_COLUMNS.isdisjoint(fields):
            _settle_target(fields)
        _settle_observation(fields)
        for column in ("criterion", "variant"):  # Rows share one copy of each of these names.
            if name := fields.get(column):
                fields[column] = self._names.setdefault(name, name)
        row = ScoreRow(**fields)
        if (row.criterion, row.variant) not in self._spelt:
            self._check_spelling(row, where)
        if row.score_min is not None:
            self._agree("the range of criterion", row.criterion, (row.score_min, row.score_max), where)
        if row.group_id is not None:
            self._agree("the group_id of case", row.case_id, row.group_id, where)
        if "replicate" in fields:
            self.replicates.add_numbered(row, content, file, line)
        else:
            self.replicates.add_unnumbered(row, content)

    def _check_spelling(self, row: ScoreRow, where: str) -> None:
        """Refuses a second spelling of a name, because a row under `Passed ` would escape a rule on `passed`."""
        self._spelt.add((row.criterion, row.variant))
        for column, name in (("criterion", row.criterion), ("variant", row.variant)):
            folded = unicodedata.normalize("NFKC", name).casefold().strip(" .\t")
            first, first_where = self._settled.setdefault((column, folded), (name, where))
            if first != name:
                raise ValueError(f"the {column} {name!r} is spelt {first!r} at {first_where}")

    def _agree(self, what: str, name: str, value: Any, where: str) -> None:
        first, first_where = self._settled.setdefault((what, name), (value, where))
        if first != value:
            raise ValueError(f"{what} {name!r} is {value!r} here, but {first!r} at {first_where}")

    def results(self) -> Results:
        self._unknown.check()
        return Results(*self.replicates.take(), notices=self._unknown.notices())


class _UnknownColumns:
    """Other columns are ignored with a notice, unless one seems to stand for a column that counts."""

    def __init__(self) -> None:
        self._resembles: dict[str, str | None] = {}
        self._beside_an_outcome: set[str] = set()
        self._instead_of_one: dict[str, str] = {}

    def note(self, names: list[str], fields: dict[str, Any], where: str) -> None:
        for name in names:
            if name not in self._resembles:
                if len(self._resembles) == MAX_UNKNOWN_COLUMNS:
                    cause = f"it has over {MAX_UNKNOWN_COLUMNS} unknown columns; put them under metadata"
                    raise AttemptError("resource_exhausted", cause)
                self._resembles[name] = _nearest(name, _DECISIVE)
            if (meant := self._resembles[name]) and meant not in fields:
                raise ValueError(f"unknown column {name!r}; did you mean {meant!r}?")
        if fields.keys().isdisjoint(("passed", "score", "error", "excluded", "not_applicable")):
            for name in names:
                self._instead_of_one.setdefault(name, where)
        else:
            self._beside_an_outcome.update(names)

    def check(self) -> None:
        suspects = [name for name in self._instead_of_one if name not in self._beside_an_outcome]
        if suspects:
            name = next((name for name in suspects if _nearest(name, ["score"])), suspects[0])
            cause = f"the row has the unknown column {name!r}, and neither 'passed' nor 'score'"
            raise unreadable(self._instead_of_one[name], cause)

    def notices(self) -> list[str]:
        if not self._resembles:
            return []
        names = [
            f"{name} (did you mean {meant}?)" if (meant := _nearest(name, list(COLUMNS))) else name
            for name in sorted(self._resembles)[:20]
        ]
        return [f"These columns are not part of the scores format and were ignored: {', '.join(names)}"]


def _nearest(name: str, columns: Sequence[str]) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(name[:100], columns, n=1, cutoff=0.8)), None)


def _convert(record: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The columns that have a value, and the names of those that are not ours."""
    unknown: list[str] = []
    if not record.keys() <= COLUMNS.keys():
        record, unknown = _respell(record)
    fields = {}
    for name, given in record.items():
        try:
            if given is not None and (value := COLUMNS[name](given)) is not None:
                fields[name] = value
        except ValueError as error:
            raise ValueError(f"{name} must be {error}, not {repr(given)[:60]}") from None
    return fields, unknown


def _respell(record: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Gives columns their own spelling, and folds `metadata.KEY` into `metadata`."""
    known: dict[str, Any] = {}
    metadata = {}
    unknown = []
    for written, value in record.items():
        name = column_name(written)
        if name in known:
            raise ValueError(f"the key {name!r} is given twice")
        if name in COLUMNS:
            known[name] = value
        elif name.startswith("metadata."):
            metadata[name.removeprefix("metadata.")] = value
        elif value is not None:
            unknown.append(name)
    if metadata:
        if known.get("metadata") is not None:
            raise ValueError("give either metadata or metadata.KEY columns, not both")
        known["metadata"] = metadata
    return known, unknown


def _settle_target(fields: dict[str, Any]) -> None:
    """Turns `span_id` and the like into `target_type` and `target_id`, and refuses a row with two targets."""
    for column, kind in LEGACY_TARGETS.items():
        if (identifier := fields.pop(column, None)) is None:
            continue
        target = fields.setdefault("target_type", kind), fields.setdefault("target_id", identifier)
        if target != (kind, identifier):
            raise ValueError(
                f"{column} {identifier!r} contradicts the row's target, {target[0]} {target[1]!r}; "
                "a row has exactly one target"
            )
    if fields["target_type"] in LEGACY_TARGETS.values() and "target_id" not in fields:
        raise ValueError(f"target_type {fields['target_type']} needs a target_id")


def _settle_not_applicable(fields: dict[str, Any]) -> None:
    """Moves the reason that the column `not_applicable` holds to `excluded`, where a row keeps it."""
    if "error" in fields:
        raise ValueError("not_applicable says that the case ran, and error that it gave no result; give one")
    fields.setdefault("excluded", fields["not_applicable"])
    fields["not_applicable"] = True


def _settle_observation(fields: dict[str, Any]) -> None:
    """Leaves `passed` and `score` only in a row that really observed them."""
    score, low, high = fields.get("score"), fields.get("score_min"), fields.get("score_max")
    if (low is None) != (high is None):
        raise ValueError("give both score_min and score_max, or neither")
    if low is not None and high is not None and not 0 < high - low < math.inf:
        raise ValueError(f"score_min {low:g} must be below score_max {high:g}")
    if score is not None and not math.isfinite(score):
        fields.setdefault("error", "the score is not a finite number")
    if "error" in fields or "excluded" in fields:
        fields["passed"] = fields["score"] = None
    elif score is None:
        return
    elif low is not None and high is not None:
        if not low <= score <= high:
            raise ValueError(f"the score {score!r} lies outside its range, {low:g} to {high:g}")
    elif "passed" not in fields and "label" not in fields:
        raise ValueError("a score needs score_min and score_max (or a label, to rank by)")
