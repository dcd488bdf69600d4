"""A dataset's keys that have no meaning of their own, such as a spreadsheet's column of notes.

They are kept as metadata. But one that may be meant as a known key is refused: a case whose reference went
into its metadata would be left out of the score without a word.
"""

from __future__ import annotations

from typing import Any

from evalpin.suite.rows import normal_name

KEYS = ("id", "input", "expected", "metadata", "group_id")
_NOT_SUPPORTED = ("time_order", "initial_state")
_UNLESS_METADATA = "If it is other data, put it under 'metadata'"


class OtherKeys:
    """Sorts out the rows of one dataset, and remembers which other keys it met."""

    def __init__(self) -> None:
        self.names: dict[str, None] = {}
        """The other keys, in the order in which they first stood."""
        self._perhaps_references: dict[int, str] = {}
        self._resemblances: dict[str, list[str]] = {}

    def sort_out(self, row: dict[str, Any], line: int) -> dict[str, Any]:
        """The row with only known keys. Raises `ValueError` where that would need a guess."""
        known: dict[str, Any] = {}
        others: dict[str, Any] = {}
        for key, value in row.items():
            name = normal_name(str(key))
            if name in _NOT_SUPPORTED:
                raise ValueError(f"the key {key!r} is not supported")
            if name in known:
                raise ValueError(f"the key {name!r} is given twice")
            if name in KEYS:
                known[name] = value
            else:
                others[key] = value
        metadata = known.get("metadata")
        if metadata is not None and not isinstance(metadata, dict):
            return known  # the caller refuses such metadata
        for key in others:
            if meant := next((name for name in self._resembled(key) if name not in known), None):
                raise ValueError(f"unknown key {key!r}; did you mean {meant!r}? {_UNLESS_METADATA}")
            if key in (metadata or {}):
                raise ValueError(f"the key {key!r} is given twice, once under 'metadata'")
            self.names[key] = None
        has_expected = known.get("expected") is not None
        if doubtful := [key for key in others if not has_expected or "expected" in self._resembled(key)]:
            self._perhaps_references[line] = doubtful[0]
        return {**known, "metadata": {**(metadata or {}), **others}}

    def doubt_about_reference(self, line: int) -> str | None:
        """What to tell the user if an evaluator finds no reference in this row, and another key may hold it."""
        if (key := self._perhaps_references.get(line)) is not None:
            return (
                f"the row has no reference, but it has {key!r:.60}. If that is the reference, put it under "
                f"'expected'. {_UNLESS_METADATA}"
            )
        return None

    def _resembled(self, key: str) -> list[str]:
        """The known keys that `key` is a misspelling of, or begins like: `expceted`, `expected_output`, `group`."""
        if key not in self._resemblances:
            import difflib

            name = normal_name(str(key).partition(".")[0])
            alike = [
                known
                for known in ("input", "expected", "group_id")
                if _first_word(known) == _first_word(name)
            ]
            self._resemblances[key] = alike or difflib.get_close_matches(name, KEYS, cutoff=0.8)
        return self._resemblances[key]


def _first_word(name: str) -> str:
    return name.partition("_")[0]
