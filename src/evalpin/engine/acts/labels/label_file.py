"""Reads a file of labels, and ties each to an output of the run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from evalpin.engine.acts.labels.outputs import RunOutputs, output_of
from evalpin.engine.acts.labels.selection import NO_VALIDATION, REVIEW_ID_START
from evalpin.errors import ConfigError
from evalpin.files.spreadsheet import from_cell
from evalpin.policies.judges.error import Output
from evalpin.records.scores import ScoreRow
from evalpin.suite.rows import json_rows, read_text, table_rows

_CASE_COLUMNS = ("case_id", "id")
_LABEL_COLUMNS = ("label", "passed", "pass", "verdict")
_WORDS = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("fail", "failed", "false", "no", "n", "0", "0.0"), False),
}


class LabelFile:
    def __init__(self, outputs: RunOutputs, rows: Sequence[ScoreRow], name: str) -> None:
        self._outputs, self._rows, self._name = outputs, rows, name
        self.from_blind_sheet: set[str] = set()
        """The cases whose labels name an output of a blind sheet."""
        self._by_case: dict[str, list[Output]] = defaultdict(list)
        for row in rows:
            self._by_case[row.case_id].append(output_of(row))

    def read(self) -> dict[Output, list[bool]]:
        """The labels of each output. Several rows for one output are the labels of several people."""
        labels: dict[Output, list[bool]] = defaultdict(list)
        for line, row in self._lines():
            try:
                cells = {key: str(value).strip() for key, value in row.items() if value not in (None, "")}
                criterion = self._rows[0].criterion
                ours = from_cell(cells.get("criterion", criterion)) == criterion
                if ours and (word := _first(cells, _LABEL_COLUMNS)) is not None:
                    if word.lower() not in _WORDS:
                        raise ValueError(f"the label {word!r:.60} should be pass or fail")
                    labels[self._match(cells)].append(_WORDS[word.lower()])
                elif ours and (meant := _misspelt_label(cells)):
                    raise ValueError(f"unknown column {meant!r}; did you mean 'label'?")
            except ValueError as error:
                raise ConfigError(f"{self._name}:{line}: {error}") from None
        if not labels:
            raise ConfigError(
                f"{self._name}: no row has pass or fail under 'label' for {self._rows[0].criterion!r}"
            )
        return labels

    def _lines(self) -> Iterable[tuple[int, dict[str, Any]]]:
        text = read_text(self._name, self._name)
        if text.lstrip().startswith(("{", "[")):
            return json_rows(text, self._name)
        return table_rows(text, self._name, (*_CASE_COLUMNS, "label", "output_id"))

    def _match(self, cells: Mapping[str, str]) -> Output:
        if cells.get("output_id", "").lower().startswith(REVIEW_ID_START) or "selected_as" in cells:
            raise ValueError(f"this row is from a sheet for review; {NO_VALIDATION}")
        if "output_id" in cells:
            if cells["output_id"].lower() not in self._by_id:
                raise ValueError(
                    "this label is for an output that the run does not have; name the run of the sheet"
                )
            output = self._by_id[cells["output_id"].lower()]
            self.from_blind_sheet.add(output[0])
            return output
        if (case := _first(cells, _CASE_COLUMNS)) is None:
            raise ValueError("the row has no case_id")
        matches = [
            (name, variant, replicate)
            for name, variant, replicate in self._by_case.get(case) or self._by_case.get(from_cell(case), [])
            if from_cell(cells.get("variant", variant)) == variant
            and cells.get("replicate") in (None, str(replicate))
        ]
        if not matches:
            raise ValueError(f"the run has no such output of a case {case!r:.60}")
        if len(matches) > 1:
            raise ValueError(
                f"the case {case!r} has {len(matches)} outputs; say which, by variant and replicate"
            )
        return matches[0]

    @cached_property
    def _by_id(self) -> dict[str, Output]:
        return {self._outputs.output_id(row): output_of(row) for row in self._rows}


def _first(cells: Mapping[str, str], columns: Sequence[str]) -> str | None:
    return next((cells[column] for column in columns if cells.get(column)), None)


def _misspelt_label(cells: Mapping[str, str]) -> str | None:
    import difflib

    verdicts = [column for column, text in cells.items() if text.lower() in _WORDS]
    return next(iter(difflib.get_close_matches("label", verdicts, n=1, cutoff=0.7)), None)
