"""Joins the accounts that several sources give of one case, and sets a case's steps beside the baseline's."""

from collections.abc import Sequence
from dataclasses import fields, replace
from difflib import SequenceMatcher
from itertools import chain, takewhile, zip_longest

from evalpin.report.case.whole import CaseStep, StepPair, comparable, same

MAX_ALIGNED_STEPS = 500
"""Aligning takes quadratic time, so longer lists of steps are paired by position."""

_COMPARED = ("kind", "name", "agent", "input", "settings", "output", "error")
_CALLS = ("model", "judge")


def joined(known: Sequence[CaseStep], further: Sequence[CaseStep]) -> list[CaseStep]:
    """Adds another source's steps. One that both tell of appears once, with what either knows of it.

    A step that only `further` has goes before the next one that they share. With none to come, a retrieval
    goes first, and any other step after all but the judges.
    """
    places = [[step] for step in known]
    unmatched = list(range(len(known)))
    waiting: list[CaseStep] = []
    for step in further:
        at = next((at for at in unmatched[:MAX_ALIGNED_STEPS] if _is_one_call(known[at], step)), None)
        if at is None:
            waiting.append(step)
        else:
            unmatched.remove(at)
            places[at], waiting = [*waiting, _completed(known[at], step)], []
    shares_none = len(unmatched) == len(known)
    leading = list(takewhile(lambda step: step.kind == "retrieval", waiting)) if shares_none else []
    steps = [*leading, *chain.from_iterable(places), *waiting[len(leading) :]]
    return sorted(steps, key=lambda step: step.kind == "judge")


def _is_one_call(one: CaseStep, other: CaseStep) -> bool:
    if one.kind not in _CALLS or other.kind not in _CALLS:
        return one.kind == other.kind and (one.name == other.name or one.kind == "retrieval")
    if one.output is not None and same(one.output, other.output):
        return True
    tokens = [(step.input_tokens, step.output_tokens) for step in (one, other)]
    if None not in (*tokens[0], *tokens[1]):
        return tokens[0] == tokens[1]
    return one.kind == other.kind and bool(one.error) == bool(other.error)


def _completed(step: CaseStep, other: CaseStep) -> CaseStep:
    absent = [field.name for field in fields(step) if getattr(step, field.name) in (None, ())]
    step = replace(step, has_output=step.has_output or other.output is not None)
    return replace(step, **{name: getattr(other, name) for name in absent})


def paired(before: Sequence[CaseStep], now: Sequence[CaseStep], *, mark: bool) -> tuple[StepPair, ...]:
    """Aligns two lists of steps. Without `mark` no pair differs, since one side's steps are not known."""
    if not before and not now:
        return ()
    blocks = [(0, len(before), 0, len(now))]
    if max(len(before), len(now)) <= MAX_ALIGNED_STEPS:
        matcher = SequenceMatcher(None, list(map(_role, before)), list(map(_role, now)), autojunk=False)
        blocks = [opcode[1:] for opcode in matcher.get_opcodes()]
    pairs = []
    for old_start, old_end, new_start, new_end in blocks:
        for old, new in zip_longest(range(old_start, old_end), range(new_start, new_end)):
            found = ("step",) if old is None or new is None else _differences(before[old], now[new])
            pairs.append(StepPair(old, new, found if mark else ()))
    return tuple(pairs)


def _role(step: CaseStep) -> tuple[str, str]:
    """What makes two steps counterparts. A call to another model still answers the same purpose."""
    return step.kind, "" if step.kind == "model" else step.name


def _differences(before: CaseStep, now: CaseStep) -> tuple[str, ...]:
    before = comparable(before, now)
    found = [name for name in _COMPARED if not same(getattr(before, name), getattr(now, name))]
    # Scores of the same ranking vary in their last digits from run to run, and citing comes after retrieving.
    old, new = (
        [replace(passage, score=None, cited=False) for passage in step.passages] for step in (before, now)
    )
    return (*found, "passages") if old != new else tuple(found)
