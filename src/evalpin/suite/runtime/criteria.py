"""Evaluators bound to a dataset, and the order in which a case is excluded, missing or observed."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from evalpin.suite.application.pool import CallResult
from evalpin.suite.dataset import Dataset
from evalpin.suite.errors import ContractViolation, InvalidSetting, Missing
from evalpin.suite.evaluators.base import DirectEvaluator, Evaluator, Excluded
from evalpin.suite.evaluators.judge import Judge
from evalpin.suite.runtime.slices import Slices

Verdict = dict[str, Any]
"""How one call ended on one criterion: fields of a `ScoreRow`, and perhaps a `message`."""


class BoundCriterion:
    def __init__(self, evaluator: Evaluator, dataset: Dataset) -> None:
        """Reads each case's reference. Raises `ConfigError` for a bad row, `ValueError` for an unfit dataset."""
        self.evaluator = evaluator
        self.id = evaluator.criterion
        self.references: dict[str, Any] = {}
        self.exclusions: dict[str, str] = {}
        for case in dataset.cases:
            try:
                self.references[case.id] = evaluator.reference(case)
            except Excluded as reason:
                lacks_reference = str(reason).startswith("no_")
                if lacks_reference and (doubt := dataset.other_keys.doubt_about_reference(case.line)):
                    raise dataset.error(case.line, f"{self.id}: {doubt}") from None
                self.exclusions[case.id] = str(reason)
            except ValueError as error:
                raise dataset.error(case.line, f"{self.id}: {error}") from None
        evaluator.check_dataset(dataset.cases)
        self.kind = evaluator.kind(list(self.references.values()))
        self.bounds = evaluator.bounds()
        if self.kind != "rate" and evaluator.on_execution_error == "fail":
            raise ValueError("on_execution_error: fail is for pass/fail criteria, and this one gives scores")

    def foregone_verdict(self, case_id: str, result: CallResult) -> Verdict | None:
        """The verdict of an excluded case or a failed call, which the evaluator need not look at."""
        if case_id in self.exclusions:
            return {"excluded": self.exclusions[case_id]}
        if "failure" not in result:
            return None
        counts_as_failed = self.evaluator.on_execution_error == "fail"
        return {"passed": False} if counts_as_failed else {"error": result["failure"]}

    def observe(self, case_id: str, result: CallResult) -> Verdict:
        assert isinstance(self.evaluator, DirectEvaluator)
        try:
            value = self.evaluator.observe(self.references[case_id], result)
        except Excluded as reason:
            return {"excluded": str(reason)}
        except Missing as error:
            return missing(error)
        return self.observed(value)

    def observed(self, value: Any) -> Verdict:
        if self.kind == "rate":
            return {"passed": bool(value)}
        if self.kind == "ranking":
            return {"score": value[0], "label": value[1]}
        low, high = self.bounds
        if not low <= value <= high:
            raise ContractViolation(f"the score {value:g} lies outside its range, {low:g} to {high:g}")
        return {"score": value}

    def columns(self) -> dict[str, Any]:
        """The fields that all its rows share."""
        columns: dict[str, Any] = {}
        if self.kind == "mean":
            columns |= {"score_min": self.bounds[0], "score_max": self.bounds[1]}
        if isinstance(self.evaluator, Judge):
            columns |= {"judge": self.evaluator.name(), "judge_version": self.evaluator.version()}
        return columns


def missing(error: Missing) -> Verdict:
    return {"error": error.reason, "message": str(error)}


def bind(evaluators: Sequence[Evaluator], dataset: Dataset) -> list[BoundCriterion]:
    criteria: dict[str, BoundCriterion] = {}
    for index, evaluator in enumerate(evaluators):
        try:
            if evaluator.criterion in criteria:
                raise ValueError(f"another evaluator has the criterion {evaluator.criterion!r}")
            criteria[evaluator.criterion] = BoundCriterion(evaluator, dataset)
        except ValueError as error:
            raise InvalidSetting(("evaluators", index), str(error)) from None
    return list(criteria.values())


def outline(criteria: Sequence[BoundCriterion], options: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of an `Outline`."""
    declared = [
        {
            "id": criterion.id,
            "kind": criterion.kind,
            "on_execution_error": criterion.evaluator.on_execution_error,
            **{key: value for key, value in criterion.columns().items() if key.startswith("score_")},
        }
        for criterion in criteria
    ]
    settings = {key: options[key] for key in ("metrics", "slices", "min_slice_support", "egress")}
    return {"criteria": declared, **settings}


def undeclared_artifact(
    criteria: Sequence[BoundCriterion], slices: Slices, records: Collection[str]
) -> str | None:
    """Names the first artifact that the suite needs and the system does not declare."""
    needs = [(f"the criterion {one.id!r}", kind) for one in criteria for kind in one.evaluator.needs]
    for who, kind in [*needs, *((f"the slice {name!r}", kind) for name, kind in slices.needs.items())]:
        if kind not in records:
            return f"{who} needs the artifact {kind}; declare it in system.records or system.http.artifacts"
    return None
