"""What a change of the suite has done to the scores of one subject, and so could hide of another."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from evalpin.engine.read.related import matrix_runs
from evalpin.engine.run_log import RunLog, gate_input_of
from evalpin.engine.store import Store
from evalpin.records.scores import ScoreRow

_Check = tuple[str, str, str, str | None]
"""A case, a criterion, a variant and the judge."""
_Result = tuple[_Check, bool | None, float | None]
"""A check with its verdict and its score."""


class SuiteChange(NamedTuple):
    """The difference between two runs of one subject, under an old suite and a new one."""

    new_cases: tuple[str, ...] = ()
    """The cases that the old suite lacked. They must stay unpaired, or a new feature's tests would offset losses."""
    no_longer_passed: frozenset[_Check] = frozenset()
    """What the subject passed before and does not now, though the judge is the same.

    The suite may be stricter. But it may also have been rewritten for new code, and then a loss there is hidden.
    """
    new_results: frozenset[_Result] = frozenset()
    """The subject's results on the new cases where a later one can lose. A renamed case is among them."""

    @property
    def of_new_features(self) -> tuple[str, ...]:
        """The new cases that stay unpaired even where the others are paired."""
        return tuple(sorted(set(self.new_cases) - _cases_of(self.new_results)))

    def differs_on_new_cases(self, store: Store, candidate: RunLog) -> bool:
        """Whether the candidate has other results than `new_results`, so that pairing them could show a loss."""
        cases = _cases_of(self.new_results)
        return self.new_results != {_result(row) for row in _rows(store, candidate) if row.case_id in cases}

    def hidden_losses(self, store: Store, candidate: RunLog) -> set[str]:
        """The cases that the candidate does not pass, and that a comparison under the new suite cannot count."""
        failed = {_check(row) for row in _rows(store, candidate) if _went_wrong(row)}
        return {case_id for case_id, *_ in failed & self.no_longer_passed}


def change_between(store: Store, before: RunLog, after: RunLog) -> SuiteChange:
    """A suite that has lost more than half of its cases counts as another, of which the old scores say nothing."""
    old, new = list(_rows(store, before)), list(_rows(store, after))
    old_cases, cases = _case_ids(old), _case_ids(new)
    if 2 * len(cases & old_cases) < len(old_cases):
        return SuiteChange()
    passed = {_check(row) for row in old if row.passed}
    wrong = {_check(row) for row in new if _went_wrong(row)}
    pairable = added = cases - old_cases
    # A subject that answers at random fails some new cases by chance. Without them it would seem the better one.
    is_steady = {_check(row) for row in old if _went_wrong(row)}.isdisjoint(
        _check(row) for row in new if row.passed
    )
    if is_steady:
        pairable = added - {case_id for case_id, *_ in wrong}
    results = frozenset(_result(row) for row in new if row.case_id in pairable)
    return SuiteChange(tuple(sorted(added)), frozenset(passed & wrong), results)


def _rows(store: Store, log: RunLog) -> Iterator[ScoreRow]:
    """The rows of a run, and of the other cells of its matrix."""
    for cell in store.fetch_for(matrix_runs, log):
        if cell.succeeded:
            yield from store.fetch_gate_input(gate_input_of(cell)).rows


def _case_ids(rows: Sequence[ScoreRow]) -> set[str]:
    return {row.case_id for row in rows}


def _check(row: ScoreRow) -> _Check:
    return row.case_id, row.criterion, row.variant, row.judge


def _result(row: ScoreRow) -> _Result:
    return _check(row), row.passed, row.score


def _cases_of(results: Iterable[_Result]) -> set[str]:
    return {check[0] for check, _, _ in results}


def _went_wrong(row: ScoreRow) -> bool:
    return row.outcome in ("failed", "missing")
