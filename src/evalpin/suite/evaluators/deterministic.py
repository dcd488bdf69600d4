"""Evaluators that compare an output with a reference, a pattern or a schema."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

from evalpin.suite.application.pool import CallResult
from evalpin.suite.dataset import Case
from evalpin.suite.errors import Missing
from evalpin.suite.evaluators.base import DirectEvaluator, expected_at, output_at


class _Comparison(DirectEvaluator):
    """Reads the output at `field`, and a reference."""

    field: str | None = None
    expected_field: str | None = None

    def reference(self, case: Case) -> Any:
        default_field = self.field if isinstance(case.expected, dict) else None
        return expected_at(case, self.expected_field or default_field)


class ExactMatch(_Comparison):
    """Passes when the output equals the reference."""

    type = "exact_match"
    strip: bool = True
    casefold: bool = False

    def observe(self, reference: Any, result: CallResult) -> bool:
        return bool(self._normal(output_at(result, self.field)) == self._normal(reference))

    def _normal(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = value.strip() if self.strip else value
        return text.casefold() if self.casefold else text


class Contains(_Comparison):
    """Passes when the expected text occurs in the output."""

    type = "contains"

    def reference(self, case: Case) -> str:
        value = super().reference(case)
        if isinstance(value, (dict, list)):
            raise ValueError("the reference is an object or a list, not text; set expected_field")
        return "" if value is None else str(value)

    def observe(self, reference: str, result: CallResult) -> bool:
        if not reference.strip():
            raise Missing("empty_reference", "the expected text is blank, so finding it would show nothing")
        output = output_at(result, self.field)
        if isinstance(output, str):
            return reference in output
        return any(reference in text for text in _texts(output))


class Regex(DirectEvaluator):
    """Passes when a regular expression is found in the output, or when it is not."""

    type = "regex"
    pattern: str
    field: str | None = None
    pass_if: Literal["match", "no_match"] = "match"

    def check(self) -> None:
        if not self.pattern:
            raise ValueError("the pattern is empty, so it is found in every text; write ^ if you mean that")
        try:
            re.compile(self.pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"the pattern is not a regular expression: {error}") from None

    def observe(self, reference: None, result: CallResult) -> bool:
        value = output_at(result, self.field)
        if self.pass_if == "match":
            return any(re.search(self.pattern, text) for text in _texts(value))
        if result["output"] is None:
            raise Missing("no_output", "the output is null, so there is no text to search")
        return not any(re.search(self.pattern, text) for text in _texts(value, with_keys=True))


class JsonSchema(DirectEvaluator):
    """Passes when the output is valid under a JSON Schema of Draft 2020-12."""

    type = "json_schema"
    schema: dict[str, Any] | str
    field: str | None = None

    def check(self) -> None:
        from jsonschema import Draft202012Validator, SchemaError

        try:
            Draft202012Validator.check_schema(self._validator.schema)
        except SchemaError as error:
            raise ValueError(f"the schema is not valid at {error.json_path}: {error.message}") from None

    def observe(self, reference: None, result: CallResult) -> bool:
        from referencing.exceptions import Unresolvable

        try:
            return bool(self._validator.is_valid(output_at(result, self.field)))
        except (Unresolvable, RecursionError) as error:
            raise Missing("evaluator_error", f"a $ref of the schema cannot be resolved: {error}") from None

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator
        from referencing import Registry

        assert isinstance(self.schema, dict), "a schema's file is read when the suite is loaded"
        # An empty registry: by default a remote $ref would be downloaded, and so not be pinned.
        return Draft202012Validator(self.schema, registry=Registry())


def _texts(value: Any, with_keys: bool = False) -> Iterator[str]:
    """Each string, number and boolean in a value. Keys count only when searching for what is forbidden."""
    if isinstance(value, dict):
        value = [*value, *value.values()] if with_keys else list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _texts(item, with_keys)
    elif isinstance(value, bool):
        yield from (str(value), str(value).lower())
    elif value is not None:
        yield str(value)
