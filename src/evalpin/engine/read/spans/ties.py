"""Decides which case each span belongs to. Where the evidence disagrees, it belongs to none."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import structs

from evalpin.engine.read.spans.span import Span
from evalpin.engine.read.spans.values import count, text

Key = tuple[str | None, str]
"""The ids of a span's trace, and of the span."""


class Tie(NamedTuple):
    case_id: str | None = None
    variant: str | None = None
    replicate: int | None = None


_NO_CASE = Tie()


class Ties:
    """What the lines of an artifact say of cases.

    A span's own attribute counts first, then a score on it, then the note of the case that started it, then the
    same of its parent. A span that is left gets the case that scored its trace, or else its session.
    """

    def __init__(self) -> None:
        self._notes: dict[Key, Tie] = {}
        self._scored: dict[tuple[str, str | None], set[Tie]] = defaultdict(set)

    def add(self, line: Mapping[str, Any]) -> None:
        variant = line.get("variant")
        tie = Tie(
            text(line["case_id"]), variant if isinstance(variant, str) else None, count(line.get("replicate"))
        )
        targets = {
            key: target for key in ("trace_id", "span_id", "session_id") if (target := text(line.get(key)))
        }
        if "trace_id" in targets and "span_id" in targets:
            self._notes[targets["trace_id"], targets["span_id"]] = tie if tie.case_id else _NO_CASE
        elif tie.case_id:
            for kind, target in targets.items():
                self._scored[kind, target].add(tie)

    def applied_to(self, spans: Mapping[Key, Span]) -> Iterator[Span]:
        """The spans with their cases and their depth, and with their trace's session if it has just one."""
        placed = self._from_ancestors(spans)
        sessions: dict[str | None, set[str]] = defaultdict(set)
        for span in spans.values():
            if span.session_id and span.trace_id:
                sessions[span.trace_id].add(span.session_id)
        session_of = {trace: min(found) for trace, found in sessions.items() if len(found) == 1}
        ties = {key: tie or _NO_CASE for key, (tie, _) in placed.items()}
        session_ids = {key: span.session_id or session_of.get(span.trace_id) for key, span in spans.items()}
        self._tie_groups("trace_id", {key: key[0] for key in spans}, ties)
        self._tie_groups("session_id", session_ids, ties)
        for key, span in spans.items():
            yield structs.replace(
                span, **ties[key]._asdict(), depth=placed[key][1], session_id=session_ids[key]
            )

    def _from_ancestors(self, spans: Mapping[Key, Span]) -> dict[Key, tuple[Tie | None, int]]:
        """For each span, the nearest tie on the way to its root, and its depth. Parents may form a circle."""
        placed: dict[Key, tuple[Tie | None, int]] = {}
        for key in spans:
            path: dict[Key, None] = {}
            while key in spans and key not in placed and key not in path:
                path[key] = None
                key = key[0], spans[key].parent_span_id or ""
            # A parent that was never exported, as when its case timed out, may still have its note.
            tie, depth = placed.get(key) or (self._noted(key), -1)
            for below in reversed(path):
                tie, depth = placed[below] = self._own(spans[below]) or tie, depth + 1
        return placed

    def _own(self, span: Span) -> Tie | None:
        if span.case_id is not None:
            return Tie(span.case_id, span.variant, span.replicate)
        return self._noted((span.trace_id, span.span_id))

    def _noted(self, key: Key) -> Tie | None:
        return _agreed(self._scored.get(("span_id", key[1]), ())) or self._notes.get(key)

    def _tie_groups(self, kind: str, groups: Mapping[Key, str | None], ties: dict[Key, Tie]) -> None:
        """Gives the rest of each trace or session to the case that scored it, unless other cases have a part in it."""
        claims = {target: set(found) for (of, target), found in self._scored.items() if of == kind}
        for key, group in groups.items():
            if group in claims and ties[key].case_id:
                claims[group].add(ties[key])
        agreed = {group: _agreed(found) for group, found in claims.items()}
        for key, group in groups.items():
            if not ties[key].case_id:
                ties[key] = agreed.get(group) or _NO_CASE


def _agreed(ties: Collection[Tie]) -> Tie | None:
    """What the ties have in common, if they all name one case."""
    if len(cases := {tie.case_id for tie in ties}) != 1:
        return None
    variants = {tie.variant for tie in ties if tie.variant is not None}
    replicates = {tie.replicate for tie in ties if tie.replicate is not None}
    return Tie(
        cases.pop(),
        variants.pop() if len(variants) == 1 else None,
        replicates.pop() if len(replicates) == 1 else None,
    )
