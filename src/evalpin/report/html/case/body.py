"""The layout of one case: its input, its outputs, its verdicts and its steps."""

from collections.abc import Iterator

from click import unstyle

from evalpin.records.scores import OVERALL
from evalpin.report.case import texts
from evalpin.report.case.whole import CaseInRun, CaseVerdict, WholeCase
from evalpin.report.figures import number
from evalpin.report.html.case.nodes import Node, node
from evalpin.report.html.case.panes import Panes
from evalpin.report.html.case.steps import steps
from evalpin.report.text import visible

TONES = {
    "lost": "bad",
    "failed": "bad",
    "gained": "good",
    "passed": "good",
    "missing": "unsure",
    "flaky": "unsure",
}

_MAX_RESULT = 200


def body(whole: WholeCase, panes: Panes) -> list[Node]:
    shown = whole.now or whole.baseline
    assert shown
    before = whole.baseline if whole.now else None
    parts = [*_given(whole, shown, before, panes), *_outputs(whole, shown, before, panes)]
    parts.append(_verdicts(whole, shown, before, panes))
    if shown.message:
        parts.append(panes.one("Message", unstyle(shown.message)))
    parts += steps(whole, panes)
    if spent := texts.amounts(shown):
        earlier = texts.amounts(before) if before else ""
        parts.append(node("p.caption", f"The case took: {spent}", earlier and f"  (baseline: {earlier})"))
    return parts


def note(sentence: str) -> Node:
    """A note, with what stands between backticks as code."""
    pieces = enumerate(visible(sentence).split("`"))
    return node("p.omitted", *(node("code", piece) if at % 2 else piece for at, piece in pieces))


def _given(whole: WholeCase, shown: CaseInRun, before: CaseInRun | None, panes: Panes) -> Iterator[Node]:
    unchanged = []
    for name, title in (("input", "Input"), ("expected", "Expected")):
        if before and name in whole.changed:
            yield panes.both(title, getattr(before, name), getattr(shown, name))
        elif (value := getattr(shown, name)) is not None:
            unchanged.append(panes.one(title, value))
    if unchanged:
        yield node("div.pair", *unchanged)


def _outputs(whole: WholeCase, shown: CaseInRun, before: CaseInRun | None, panes: Panes) -> Iterator[Node]:
    if before and "output" in whole.changed:
        yield panes.both("Output", before.output, shown.output)
    elif before and before.has_output and shown.has_output:
        yield panes.one(texts.same_output(whole), shown.output)
    elif whole.now and shown.has_output:
        yield panes.one("Output", shown.output)
    elif whole.baseline and whole.baseline.has_output:
        yield panes.one("Output in the baseline", whole.baseline.output)


def _verdicts(whole: WholeCase, shown: CaseInRun, before: CaseInRun | None, panes: Panes) -> Node:
    new = {verdict.criterion: verdict for verdict in shown.verdicts} if whole.now else {}
    old = {verdict.criterion: verdict for verdict in whole.baseline.verdicts} if whole.baseline else {}
    is_repeated = len(whole.replicates) > 1
    items = []
    for name in new | old:
        was, now = old.get(name), new.get(name)
        results = [_result(verdict, is_repeated=is_repeated) for verdict in (was, now)]
        heading = node(
            "p",
            node("code", "overall" if name == OVERALL else visible(name)),
            " ",
            *([results[0], " → "] if was and results[0] != results[1] else []),
            results[1],
            node("span.soft", " ", visible(texts.judge_words(now), _MAX_RESULT))
            if now and now.judge
            else None,
        )
        reason = now.reason if now and now.reason and now.reason not in now.summary else None
        items.append(node("li", heading, reason and node("pre", visible(unstyle(reason), panes.limit))))
    return node("ul.criteria", *items)


def _result(verdict: CaseVerdict | None, *, is_repeated: bool) -> Node:
    if not verdict:
        return node("span.result", "absent")
    words = verdict.summary
    if is_repeated:
        own = number(verdict.score) if verdict.outcome == "scored" else verdict.outcome
        words = f"{own} ({'mean ' if verdict.outcome == 'scored' else ''}{words})"
    tone = TONES.get(verdict.outcome)
    return node(f"span.result.{tone}" if tone else "span.result", visible(words, _MAX_RESULT))
