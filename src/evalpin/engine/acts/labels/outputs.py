"""The outputs of a run, as people see them on a sheet."""

from collections import defaultdict
from functools import cached_property
from typing import Any

from evalpin.engine.read import related
from evalpin.engine.read.view import Run
from evalpin.engine.run_log import gate_input_of
from evalpin.engine.store import Store, StoreReader
from evalpin.errors import UsageError, suggest
from evalpin.policies.judges.error import Output
from evalpin.records.scores import CaseDetail, ScoreRow, decode_details
from evalpin.suite.values import fingerprint, ordered


def output_of(row: ScoreRow) -> Output:
    return row.case_id, row.variant, row.replicate


def place_in_sample(case_id: str) -> str:
    """What a sample is drawn by. It owes nothing to any verdict."""
    return fingerprint(ordered(case_id))


class RunOutputs:
    """The rows of a run, with the inputs and outputs behind them."""

    def __init__(self, store: Store, run: Run | str) -> None:
        self.store = store
        self.log = store.fetch_run(run)
        self.gate_input = store.fetch_gate_input(gate_input_of(self.log))
        self.rows: dict[str, list[ScoreRow]] = defaultdict(list)
        """By criterion, the rows that a judge passed, failed, or could not judge."""
        for row in self.gate_input.rows:
            if row.judge is not None:
                self.rows[row.criterion].append(row)

    def criteria(self, named: str | None) -> list[str]:
        judged = [name for name, rows in self.rows.items() if any(row.passed is not None for row in rows)]
        if not judged:
            raise UsageError(
                f"no judge gave a pass or a fail in run {self.log.run_id[:12]}, so there is none to validate; "
                "`evalpin labels RUN --select failed` makes a sheet for review"
            )
        if named is not None and named not in judged:
            raise UsageError(
                f"no judge gave a pass or a fail on {named!r} in this run; {suggest(named, judged)}"
            )
        return judged if named is None else [named]

    def has_output(self, row: ScoreRow) -> bool:
        whole = self._details.get((*output_of(row), None))
        crashed = whole is not None and whole.output is None and whole.message is not None
        return row.excluded is None and not crashed

    def content(self, row: ScoreRow) -> dict[str, Any]:
        """What the judge read."""
        return {name: self.detail(row, name) for name in ("input", "expected", "output")}

    def detail(self, row: ScoreRow, name: str) -> Any:
        """A field of the row's details, or else of its case's."""
        details = [self._details.get((*output_of(row), criterion)) for criterion in (row.criterion, None)]
        return next((value for one in details if (value := getattr(one, name, None)) is not None), None)

    def output_id(self, row: ScoreRow) -> str:
        """An id that ties a label to one output. It begins with a letter, so no spreadsheet reads a number."""
        return "o" + fingerprint(ordered([output_of(row), self.content(row)]))[:15]

    @cached_property
    def _details(self) -> dict[tuple[str, str, int, str | None], CaseDetail]:
        artifact = related.producer_of(self.store, self.log).artifact("details")
        details = decode_details(self.store.fetch_for(StoreReader.read, artifact.object)) if artifact else []
        return {(one.case_id, one.variant, one.replicate, one.criterion): one for one in details}
