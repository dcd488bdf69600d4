"""What an evaluator is.

One class is an evaluator's entry in the suite file, its class in the SDK, and its behaviour. pydantic checks
the fields by their annotations and `metadata`, outside the sandbox, so these modules need not import it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import field
from typing import Any, ClassVar, Literal

from evalpin.suite.application.keywords import Keywords
from evalpin.suite.application.pool import CallResult
from evalpin.suite.dataset import Case
from evalpin.suite.errors import Missing
from evalpin.suite.values import ABSENT, find

Kind = Literal["rate", "mean", "ranking"]


class Excluded(Exception):
    """The criterion does not apply to this case, which then counts nowhere. The argument is the reason."""


class Evaluator(Keywords, ABC):
    """Scores each case on one criterion."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "allow_inf_nan": False}

    type: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()
    """The kinds of artifact that the evaluator reads."""

    criterion: str = field(metadata={"min_length": 1})
    on_execution_error: Literal["missing", "fail"] = "missing"

    def __post_init__(self) -> None:
        vars(self)["criterion"] = self.criterion or self.default_criterion()

    def default_criterion(self) -> str:
        return self.type

    def check(self) -> None:
        """Raises `ValueError` for settings that have the right types, but cannot work."""

    def check_dataset(self, cases: Sequence[Case]) -> None:
        """Raises `ValueError` if the dataset as a whole does not suit the settings."""

    def reference(self, case: Case) -> Any:
        """What to compare the output with. Raises `Excluded` if the case lacks it, `ValueError` if it is malformed."""
        return None

    def kind(self, references: Sequence[Any]) -> Kind:
        """The kind of its metric, given the references of all cases that have one."""
        return "rate"

    def bounds(self) -> tuple[float, float]:
        """The range of the scores of a `mean`."""
        return 0.0, 1.0


class DirectEvaluator(Evaluator):
    """Scores a case at once, without a model or a thread. Every evaluator is either this or a `Judge`."""

    @abstractmethod
    def observe(self, reference: Any, result: CallResult) -> Any:
        """Whether the case passed, or its score. Raises `Excluded` or `Missing`."""


def output_at(result: CallResult, path: str | None) -> Any:
    value = find(result["output"], path)
    if value is ABSENT:
        raise Missing("absent_field", f"the output has no field {path!r}")
    return value


def expected_at(case: Case, path: str | None) -> Any:
    value = find(case.expected, path)
    if value is ABSENT and path and find(_in_lower_case(case.expected), path.lower()) is not ABSENT:
        raise ValueError(f"'expected' has the field {path!r} only in another letter case; spell both alike")
    if value is ABSENT or case.expected is None:
        raise Excluded("no_expected")
    return value


def _in_lower_case(value: Any) -> Any:
    """The same data, with the keys of all its objects in lower case."""
    if isinstance(value, dict):
        return {key.lower(): _in_lower_case(item) for key, item in value.items()}
    return list(map(_in_lower_case, value)) if isinstance(value, list) else value


def the_artifact(result: CallResult, kind: str) -> Any:
    recorded = result.get("artifacts", {}).get(kind, ())
    if len(recorded) != 1:
        message = f"the case recorded {len(recorded)} artifacts of kind {kind}, not one"
        raise Missing("absent_artifact", message)
    return recorded[0]
