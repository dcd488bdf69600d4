"""A case's steps as a list, each beside its counterpart in the baseline."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from evalpin.phrases import counted
from evalpin.report.case import texts
from evalpin.report.case.whole import CaseStep, RankedPassage, StepPair, WholeCase, comparable, same
from evalpin.report.html.case.nodes import Node, node
from evalpin.report.html.case.panes import Panes
from evalpin.report.text import as_text, visible

MAX_STEPS = 200
"""The steps of one case in a page, and the messages or passages of one step."""

_FEW = 3
"""With no more steps than these, and nothing to compare, all are open."""
_MAX_NAME = 200


def steps(whole: WholeCase, panes: Panes) -> Iterator[Node]:
    pairs, first = whole.step_pairs, whole.first_difference
    if not pairs:
        return
    old, new = (side.steps if side else () for side in (whole.baseline, whole.now))
    repeats = texts.repeated_messages(old), texts.repeated_messages(new)
    has_two_sides = bool(old and new) or first is not None
    start = max(0, min((first or 0) - MAX_STEPS // 2, len(pairs) - MAX_STEPS))
    items = []
    for at, pair in list(enumerate(pairs))[start : start + MAX_STEPS]:
        before = None if pair.baseline is None else old[pair.baseline]
        now = None if pair.now is None else new[pair.now]
        places = zip(repeats, (pair.baseline, pair.now), strict=True)
        repeated = min(counts[place] for counts, place in places if place is not None)
        cells = (
            [_cell(before, "Baseline"), _cell(now, "This run")] if has_two_sides else [_cell(now or before)]
        )
        summary = node(
            "summary", node("span.position", str(at + 1)), *cells, _flag(pair, now, is_first=at == first)
        )
        inside = list(_inside(before if pair.differences else None, now, before, repeated, panes))
        is_open = at == first or (not has_two_sides and len(pairs) <= _FEW)
        details = node("details", {"open": ""} if is_open else None, summary, node("div.inside", *inside))
        items.append(
            node(
                "li.first"
                if at == first
                else "li.same"
                if whole.steps_compared and not pair.differences
                else "li",
                details,
            )
        )
    title = "Steps in the baseline" if not new and not has_two_sides else "Steps"
    agreed = (
        node("span.soft", " as in the baseline")
        if old and new and whole.steps_compared and first is None
        else None
    )
    yield node("h3", title, agreed)
    columns = node(
        "p.columns.caption", {"aria-hidden": "true"}, node("span", "Baseline"), node("span", "This run")
    )
    yield node(
        "div.trail.two" if has_two_sides else "div.trail",
        columns if has_two_sides else None,
        node("ol", *items),
    )
    if len(items) < len(pairs):
        shown = f"Steps {start + 1:,} to {start + len(items):,} of {len(pairs):,} are shown."
        yield node("p.omitted", f"{shown} ", node("code", "evalpin show RUN --case ID"), " prints them all.")


def _cell(step: CaseStep | None, side: str = "") -> Node:
    label = node("span.side", f"{side}: ") if side else None
    if not step:
        return node("span.cell.soft", label, "no such step")
    return node(
        "span.cell",
        label,
        node("span.badge.bad" if step.error else f"span.badge.step-{step.kind}", step.kind),
        node("code", visible(step.name, _MAX_NAME)) if step.name else None,
        node("span.soft", f"by {visible(step.agent, _MAX_NAME)}") if step.agent else None,
        node("span.spent", spent) if (spent := texts.amounts(step)) else None,
        node("span.said", visible(gist)) if (gist := texts.step_gist(step)) else None,
    )


def _flag(pair: StepPair, now: CaseStep | None, *, is_first: bool) -> Node | None:
    if not pair.differences:
        return None
    words = texts.difference_words(pair.differences, now)
    return node("span.flag", f"First difference: {words}" if is_first else words.capitalize())


def _inside(
    compared: CaseStep | None, now: CaseStep | None, before: CaseStep | None, repeated: int, panes: Panes
) -> Iterator[Node]:
    """What a step was given and gave. Where it differs from `compared`, both are shown."""
    step = now or before
    assert step
    other = comparable(compared, now) if now and compared else step

    def field(title: str, old: Any, new: Any) -> Iterator[Node]:
        if not same(old, new):
            yield panes.both(title, old, new)
        elif new is not None:
            yield panes.one(title, new)

    old_messages, new_messages = texts.messages_of(other), texts.messages_of(step)
    if repeated:
        yield node("p.caption", f"After {counted(repeated, 'message')} of the call before:")
    turns = list(zip_longest(old_messages, new_messages, fillvalue=dict[str, str]()))[repeated:]
    for old, new in turns[:MAX_STEPS]:
        roles = dict.fromkeys(turn["role"] for turn in (old, new) if turn)
        yield from field(f"Message ({' → '.join(roles)})", old.get("content"), new.get("content"))
    yield from _more(len(turns), "messages")
    names = {
        "tool": ("Arguments", "Result"),
        "retrieval": ("Query", "Result"),
        "judge": ("Input", "Rationale"),
    }
    given, gave = names.get(step.kind, ("Input", "Reply" if step.kind == "model" else "Output"))
    yield from field(given, None if old_messages else other.input, None if new_messages else step.input)
    if other is not step and (other.passages or step.passages):
        sides = (
            _passages("Passages in the baseline", other, step, panes),
            _passages("Passages in this run", step, other, panes),
        )
        yield node("div.pair", node("div.was", *sides[0]), node("div.is", *sides[1]))
    elif step.passages:
        yield node("div", *_passages("Passages", step, step, panes))
    yield from field(gave, other.output, step.output)
    yield from field("Error", other.error, step.error)
    if not same(other.settings, step.settings):
        yield panes.both("Settings", other.settings, step.settings)
    elif step.settings:
        yield node("p.caption", "Settings: ", node("code", visible(as_text(step.settings), panes.limit)))
    yield node("p.caption", f"Source: {step.source}")


def _passages(title: str, step: CaseStep, other: CaseStep, panes: Panes) -> Sequence[Node]:
    ranks = {(passage.id, passage.text): passage.rank for passage in other.passages}
    items = [
        _passage(passage, passage.rank if other is step else ranks.get((passage.id, passage.text)), panes)
        for passage in step.passages[:MAX_STEPS]
    ]
    return [node("p.caption", title), node("ol.passages", *items), *_more(len(step.passages), "passages")]


def _passage(passage: RankedPassage, other_rank: int | None, panes: Panes) -> Node:
    """A passage that the other run lacks is marked, and so is the rank of one that it has elsewhere."""
    name = node("code", visible(passage.id, _MAX_NAME)) if passage.id else "passage"
    rank, facts = str(passage.rank), node("span.soft", visible(texts.passage_facts(passage)))
    return node(
        "li.dropped" if passage.dropped else "li",
        node("span.position", rank if other_rank in (None, passage.rank) else node("mark", rank)),
        node("p", name if other_rank else node("mark", name), " ", facts),
        node("p.text", visible(passage.text, panes.limit)) if passage.text else None,
    )


def _more(count: int, things: str) -> Iterator[Node]:
    if count > MAX_STEPS:
        yield node("p.omitted", f"The last {count - MAX_STEPS:,} {things} are left out.")
