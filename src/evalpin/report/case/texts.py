"""Values as text to read, and where two of them differ. The terminal and the pages share this."""

import json
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from evalpin.phrases import counted
from evalpin.report.case.whole import CaseInRun, CaseStep, CaseVerdict, RankedPassage, WholeCase, same
from evalpin.report.figures import amount, number
from evalpin.report.text import as_text

MAX_DIFF_WORDS = 500
"""Matching words takes quadratic time. Past this many, all between the first and last difference is marked."""

_ONE_LINE = 56
"""JSON up to this length is not indented."""
_NAMED = ("model", "tool", "judge", "handoff", "request")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|\[\]|\{\}|[\[\]{}]|, ?')
_RATIONALE = re.compile(r'"(?:rationale|reason)": ?"((?:[^"\\]|\\.)*+)"')
_ESCAPE = re.compile(r"\\.")
_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)

Marked = list[tuple[str, bool]]
"""The pieces of a text, each with whether the other text lacks it."""


def readable(value: Any, *, indent: bool = False) -> str:
    """A value as text. JSON is indented, and the line breaks in its strings are line breaks.

    A string that holds JSON is laid out without being parsed into values, which would round its numbers.
    """
    text = as_text(value)
    if not (indent or len(text) > _ONE_LINE or "\\n" in text) or not _is_flat_json(text):
        return text
    depth = 0

    def laid_out(match: re.Match[str]) -> str:
        nonlocal depth
        token = match[0]
        if token in ("[", "{"):
            depth += 1
            return f"{token}\n{'  ' * depth}"
        if token in ("]", "}"):
            depth -= 1
            return f"\n{'  ' * depth}{token}"
        if token[0] == ",":
            return f",\n{'  ' * depth}"
        return _ESCAPE.sub(
            lambda escape: f"\n{'  ' * (depth + 1)}" if escape[0] == "\\n" else escape[0], token
        )

    return _JSON_TOKEN.sub(laid_out, text)


def _is_flat_json(text: str) -> bool:
    if not text.startswith(("[", "{")) or "\n" in text or text.count("[") + text.count("{") > 10_000:
        return False
    try:
        json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return False
    return True


def readable_pair(before: Any, now: Any) -> tuple[str, str]:
    """Two values as texts that look different whenever the values are. So `"1"` beside 1 keeps its quotes."""
    indent = max(len(as_text(before)), len(as_text(now))) > _ONE_LINE
    old, new = (readable(value, indent=indent) for value in (before, now))
    if old.replace("\r\n", "\n") == new.replace("\r\n", "\n") and not same(before, now):
        return json.dumps(before, ensure_ascii=False), json.dumps(now, ensure_ascii=False)
    return old, new


def shared_start(before: Sequence[str], now: Sequence[str]) -> int:
    """How many characters, or words, two texts share before their first difference."""
    pairs = enumerate(zip(before, now, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(before), len(now)))


def marked(before: str, now: str, *, by_word: bool = True) -> tuple[Marked, Marked]:
    """Both texts in pieces. Without `by_word`, all between the first and the last difference is one piece."""
    old, new = _WORD.findall(before), _WORD.findall(now)
    head = shared_start(old, new)
    tail = shared_start(old[head:][::-1], new[head:][::-1])
    old_end, new_end = len(old) - tail, len(new) - tail
    blocks: list[tuple[bool, int, int, int, int]] = [(True, head, old_end, head, new_end)]
    if by_word and max(old_end, new_end) - head <= MAX_DIFF_WORDS:
        matcher = SequenceMatcher(str.isspace, old[head:old_end], new[head:new_end], autojunk=False)
        blocks = [
            (tag != "equal", head + i, head + j, head + k, head + m)
            for tag, i, j, k, m in matcher.get_opcodes()
        ]
    blocks = [(False, 0, head, 0, head), *blocks, (False, old_end, len(old), new_end, len(new))]
    return (
        [("".join(old[start:end]), differs) for differs, start, end, _, _ in blocks if start < end],
        [("".join(new[start:end]), differs) for differs, _, _, start, end in blocks if start < end],
    )


def messages_of(step: CaseStep | None) -> list[dict[str, str]]:
    """The messages that a step sent to a model, if its input is such a list."""
    given = step.input if step and step.kind in ("model", "judge") and isinstance(step.input, list) else []
    is_chat = all(isinstance(turn, dict) and turn.keys() == {"role", "content"} for turn in given)
    return given if is_chat else []


def repeated_messages(steps: tuple[CaseStep, ...]) -> list[int]:
    """For each step, how many of its messages the model's call before it had already."""
    counts = []
    earlier: list[dict[str, str]] = []
    for step in steps:
        messages = messages_of(step)
        counts.append(
            len(earlier) if len(earlier) < len(messages) and messages[: len(earlier)] == earlier else 0
        )
        if step.kind == "model":
            earlier = messages
    return counts


def amounts(spent: CaseStep | CaseInRun) -> str:
    """The tokens, cost and time that are known."""
    time = spent.duration_ms if isinstance(spent, CaseStep) else spent.latency_ms
    tokens = [
        f"{n:,} {way}"
        for n, way in ((spent.input_tokens, "in"), (spent.output_tokens, "out"))
        if n is not None
    ]
    parts = [
        f"tokens {', '.join(tokens)}" if tokens else "",
        "" if spent.cost_usd is None else f"${amount(spent.cost_usd)}",
        "" if time is None else f"{amount(time)} ms",
    ]
    return " · ".join(filter(None, parts))


def passage_facts(passage: RankedPassage) -> str:
    facts = [
        "" if passage.score is None else f"score {number(passage.score)}",
        "cited" if passage.cited else "",
        f"dropped by {passage.dropped}" if passage.dropped else "",
    ]
    return " · ".join(filter(None, facts))


def step_gist(step: CaseStep) -> str:
    """What a step came to, in one line."""
    if step.error:
        words = step.error
    elif step.passages:
        words = ", ".join(filter(None, (one.id for one in step.passages))) or counted(
            len(step.passages), "passage"
        )
    elif step.kind == "tool":
        words = " → ".join(as_text(value)[:200] for value in (step.input, step.output) if value is not None)
    elif step.kind == "judge" and (rationale := _RATIONALE.search(as_text(step.output))):
        words = rationale[1]
    else:
        words = "" if step.output is None else as_text(step.output)
    return " ".join(words[:400].split())


def difference_words(differences: tuple[str, ...], now: CaseStep | None) -> str:
    if not now or differences == ("step",):
        return "only in this run" if now else "only in the baseline"
    if "kind" in differences or "name" in differences:
        return f"another {now.kind if 'kind' not in differences and now.kind in _NAMED else 'step'}"
    *others, last = differences
    return f"changed {', '.join(others)} and {last}" if others else f"changed {last}"


def judge_words(verdict: CaseVerdict) -> str:
    return f"judged by {verdict.judge}" if verdict.judge not in (None, verdict.criterion) else ""


def same_output(whole: WholeCase) -> str:
    """The title of an output that both runs gave. The same answer to another question is not the same behaviour."""
    return (
        "Output, the same for the changed input" if "input" in whole.changed else "Output, as in the baseline"
    )
