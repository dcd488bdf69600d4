"""One case as HTML. `case_html` needs no script; the list of a one-file report draws the same nodes."""

from collections.abc import Callable, Iterator

from markupsafe import Markup

from evalpin.report.case.whole import WholeCase
from evalpin.report.html.case.body import TONES, body, note
from evalpin.report.html.case.nodes import Node, node, to_html
from evalpin.report.html.case.panes import Panes
from evalpin.report.text import visible

MAX_SERVED_TEXT = 50_000
"""The characters of any one input, output or message on a page that has only this case."""

Link = Callable[[str, int | None], str | None]
"""Gives the address of a variant and a replicate of the case, if there is one."""


def case_html(whole: WholeCase, link: Link | None = None) -> Markup:
    labels = node("p.caption", visible("  ·  ".join(whole.labels))) if whole.labels else None
    choices = _choices(whole, link) if link else ()
    parts = body(whole, Panes(MAX_SERVED_TEXT))
    return to_html(node("div.body", *choices, *parts, *map(note, whole.notes), labels))


def _choices(whole: WholeCase, link: Link) -> Iterator[Node]:
    def choice(address: str | None, is_current: bool, *words: Node) -> Node:
        current = {"aria-current": "true"} if is_current else {}
        return node("a", {"href": address, **current}, *words) if address else node("span", *words)

    if len(whole.variants) > 1:
        variants = (
            choice(link(name, None), name == whole.variant, visible(name) or "(unnamed)")
            for name in whole.variants
        )
        yield node("p.choices", node("span.caption", "Variant"), *variants)
    if len(whole.replicates) > 1:
        replicates = (
            choice(
                link(whole.variant, n),
                n == whole.replicate,
                f"{n} ",
                node(f"span.result.{TONES.get(outcome, 'soft')}", outcome),
            )
            for n, outcome in whole.replicates.items()
        )
        yield node("p.choices", node("span.caption", "Replicate"), *replicates)
