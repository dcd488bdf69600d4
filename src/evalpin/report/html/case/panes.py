"""A value in a pane, or two values side by side with their differences marked."""

from typing import Any, NamedTuple

from evalpin.report.case import texts
from evalpin.report.html.case.nodes import Node, node
from evalpin.report.text import MAX_TEXT, visible

_LEAD = 200
"""The characters that are kept before a difference that lies far into a text."""


class Panes(NamedTuple):
    limit: int = MAX_TEXT
    """The characters of one value."""
    by_word: bool = True

    def one(self, title: str, value: Any, *, tone: str = "") -> Node:
        return _pane(title, value, [visible(texts.readable(value), self.limit)], tone)

    def both(self, title: str, before: Any, now: Any) -> Node:
        old, new = texts.readable_pair(before, now)
        start = texts.shared_start(old, new)
        # The first difference must be in view, however far in it lies.
        skipped = (
            start - _LEAD
            if start > min(self.limit // 2, 10 * _LEAD) and max(len(old), len(new)) > self.limit
            else 0
        )
        end = skipped + self.limit
        sides = []
        for text, pieces in zip(
            (old, new), texts.marked(old[skipped:end], new[skipped:end], by_word=self.by_word), strict=True
        ):
            parts = [node("mark", _shown(piece)) if differs else _shown(piece) for piece, differs in pieces]
            if skipped:
                parts.insert(0, node("span.soft", f"({skipped:,} equal characters) …"))
            if len(text) > end:
                parts.append(node("span.soft", f"… ({len(text) - end:,} more characters)"))
            sides.append(parts)
        return node(
            "div.pair",
            _pane(f"{title} in the baseline", before, sides[0], "was"),
            _pane(f"{title} in this run", now, sides[1], "is"),
        )


def _shown(piece: str) -> str:
    return visible(piece, len(piece))


def _pane(title: str, value: Any, parts: list[Node], tone: str) -> Node:
    """Null and the empty text are named in the caption, where no output can pass for them."""
    remark = " (null or none)" if value is None else " (empty)" if value == "" else ""
    return node(
        f"div.{tone}" if tone else "div", node("p.caption", visible(title) + remark), node("pre", *parts)
    )
