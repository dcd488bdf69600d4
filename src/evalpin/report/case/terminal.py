"""One case in the terminal. Nothing is cut, since this is where a page sends its reader for the whole."""

from collections.abc import Iterator
from typing import Any

from click import style, unstyle

from evalpin.phrases import counted
from evalpin.records.scores import OVERALL
from evalpin.report.case import texts
from evalpin.report.case.whole import CaseInRun, CaseStep, CaseVerdict, StepPair, WholeCase, comparable, same
from evalpin.report.figures import number
from evalpin.report.text import as_text, cell_name, line

_COLORS = {"lost": "red", "failed": "red", "missing": "yellow", "flaky": "yellow", "gained": "green"}
_LONG = 200
"""From this length on, the place of a text's first difference is named."""


def lines(whole: WholeCase) -> Iterator[str]:
    shown = whole.now or whole.baseline
    assert shown
    before = whole.baseline if whole.now else None
    yield f"{style(whole.kinds[0], _COLORS.get(whole.kinds[0]), bold=True)}  {style(line(whole.name), bold=True)}"
    yield from (style(f"  {line(fact)}", dim=True) for fact in _facts(whole, shown, before))
    for name in ("input", "expected", "output"):
        value = getattr(shown, name)
        if before and name in whole.changed:
            yield ""
            yield from _both(name.capitalize(), getattr(before, name), value, "")
        elif value is not None or (name == "output" and shown.has_output):
            is_same = name == "output" and before and before.has_output
            yield ""
            yield from _value(texts.same_output(whole) if is_same else name.capitalize(), value, "")
        elif before and getattr(before, name) is not None:
            yield ""
            yield from _value(f"{name.capitalize()} in the baseline", getattr(before, name), "")
    yield from ("", style("Verdicts", bold=True), *_verdicts(shown, before))
    if shown.message:
        yield from ("", *_value("Message", unstyle(shown.message), ""))
    if whole.step_pairs:
        yield from ("", style("Steps", bold=True), *_steps(whole))
    if whole.notes:
        yield from ("", *(style(line(note), dim=True) for note in whole.notes))


def _facts(whole: WholeCase, shown: CaseInRun, before: CaseInRun | None) -> Iterator[str]:
    yield f"run {shown.run_id[:12]}" + (f", against the baseline {before.run_id[:12]}" if before else "")
    if whole.cell:
        yield f"in the matrix cell {cell_name(whole.cell)}"
    if len(whole.variants) > 1:
        yield f"variants (--variant): {', '.join(whole.variants)}"
    if len(whole.replicates) > 1:
        outcomes = ", ".join(f"{replicate} {outcome}" for replicate, outcome in whole.replicates.items())
        yield f"replicate {whole.replicate} is shown; replicates (--replicate): {outcomes}"
    if whole.labels:
        yield "  ".join(whole.labels)
    if spent := texts.amounts(shown):
        earlier = texts.amounts(before) if before else ""
        yield spent + (f"  (baseline: {earlier})" if earlier else "")


def _verdicts(shown: CaseInRun, before: CaseInRun | None) -> Iterator[str]:
    old = {verdict.criterion: verdict for verdict in before.verdicts} if before else {}
    for verdict in shown.verdicts:
        was = old.pop(verdict.criterion, None)
        change = f"{_result(was)} → " if was and _result(was) != _result(verdict) else ""
        name = "overall" if verdict.criterion == OVERALL else line(verdict.criterion)
        yield f"  {name}  {change}{_result(verdict)}  {line(texts.judge_words(verdict))}".rstrip()
        yield from _indented(unstyle(verdict.reason), "    ") if verdict.reason else ()
    yield from (f"  {line(name)}  {_result(verdict)} → absent" for name, verdict in old.items())


def _result(verdict: CaseVerdict) -> str:
    score = "" if verdict.score is None else f" ({number(verdict.score)})"
    return style(verdict.outcome + score, _COLORS.get(verdict.outcome))


def _steps(whole: WholeCase) -> Iterator[str]:
    old, new = (side.steps if side else () for side in (whole.baseline, whole.now))
    repeats = texts.repeated_messages(old), texts.repeated_messages(new)
    for at, pair in enumerate(whole.step_pairs):
        before = None if pair.baseline is None else old[pair.baseline]
        now = None if pair.now is None else new[pair.now]
        places = zip(repeats, (pair.baseline, pair.now), strict=True)
        repeated = min(counts[place] for counts, place in places if place is not None)
        yield from _step(at + 1, pair, before, now, repeated, is_first=at == whole.first_difference)


def _step(
    position: int,
    pair: StepPair,
    before: CaseStep | None,
    now: CaseStep | None,
    repeated: int,
    *,
    is_first: bool,
) -> Iterator[str]:
    step = now or before
    assert step
    words = texts.difference_words(pair.differences, now) if pair.differences else ""
    words = words or ("" if now else "in the baseline")
    mark = (
        style(f"  ◀ first difference: {words}", "yellow", bold=True) if is_first else words and f"  ({words})"
    )
    yield f"  {position}. {_heading(step)}{mark}"
    other = comparable(before, now) if before and now and pair.differences else None
    if other:
        yield style(f"     baseline: {unstyle(_heading(other))}", dim=True)
    if repeated:
        yield style(f"     after {counted(repeated, 'message')} of the call before", dim=True)
    old, new = _parts(other, repeated) if other else {}, _parts(step, repeated)
    for name in new | old:
        if other and not same(old.get(name), new.get(name)):
            yield from _both(name, old.get(name), new.get(name), "     ")
        else:
            yield from _value(
                name,
                as_text(new[name]) if name == "settings" else new[name],
                "     ",
                as_is=name == "settings",
            )


def _heading(step: CaseStep) -> str:
    name = line(" ".join(filter(None, [step.kind, step.name, step.agent and f"by {step.agent}"])))
    return name + (style(f"  {spent}", dim=True) if (spent := texts.amounts(step)) else "")


def _parts(step: CaseStep, repeated: int) -> dict[str, Any]:
    messages = list(enumerate(texts.messages_of(step), 1))
    parts = {f"message {at}, {turn['role']}": turn["content"] for at, turn in messages[repeated:]}
    passages = "\n".join(
        "  ".join(filter(None, [f"{one.rank}.", one.id, texts.passage_facts(one), one.text]))
        for one in step.passages
    )
    given = None if messages else step.input
    rest = {"input": given, "settings": step.settings, "passages": passages or None}
    rest |= {"output": step.output, "error": step.error}
    return parts | {name: value for name, value in rest.items() if value is not None}


def _both(title: str, before: Any, now: Any, indent: str) -> Iterator[str]:
    old, new = texts.readable_pair(before, now)
    start = texts.shared_start(old, new)
    place = f", which differs from character {start + 1:,} on" if start >= _LONG else ""
    yield from _value(f"{title} in the baseline", old, indent, as_is=True)
    yield from _value(f"{title} in this run{place}", new, indent, as_is=True)


def _value(title: str, value: Any, indent: str, *, as_is: bool = False) -> Iterator[str]:
    yield indent + style(
        line(title) + (" (null or none)" if value is None else ""), bold=not indent, dim=bool(indent)
    )
    yield from _indented(value if as_is else texts.readable(value), indent + "  ")


def _indented(text: str, indent: str) -> Iterator[str]:
    return (indent + line(part.expandtabs(4)) for part in text.replace("\r\n", "\n").split("\n"))
