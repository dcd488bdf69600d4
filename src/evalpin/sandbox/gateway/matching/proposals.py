"""Proposes entries for `tape.ignore`, where a miss differs from a recorded request only in UUIDs and times."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from evalpin.records.workflow import IgnoredPart
from evalpin.sandbox.gateway.matching import prompts
from evalpin.sandbox.gateway.matching.ignore import (
    Matcher,
    RecordedPrompts,
    RefusedEntryError,
    spelled,
    split_url,
    value_of,
)
from evalpin.sandbox.gateway.matching.prompts import VOLATILE, JsonPath
from evalpin.sandbox.gateway.tape import Request, read_tape

_CONTEXT = re.compile(r"(?:[A-Za-z_]+[^\w\n]{0,3}){1,2}\Z")
"""The last two words before a value. They keep a pattern away from other values of the same shape."""
_MAX_CONTEXT = 24


def propose(pairs: Iterable[tuple[Request, Request]], matcher: Matcher, tapes: Sequence[Path]) -> str | None:
    """The line under `environment` with which recorded requests answer the misses that they are paired with.

    Nothing is proposed that these tapes would refuse.
    """
    entries: dict[IgnoredPart, None] = {}
    try:
        for recorded, miss in pairs:
            if matcher.key(recorded) == matcher.key(miss):
                continue  # The entries suffice. That call had failed, or its answer was used up.
            needed = _entries(recorded, miss)
            trial = Matcher([*matcher.entries, *needed], matcher.random_parts)
            if needed and trial.reduce(recorded).key == trial.reduce(miss).key:
                entries |= dict.fromkeys(entry for entry in needed if entry not in matcher.entries)
        if not entries:
            return None
        trial = Matcher([*matcher.entries, *entries], matcher.random_parts)
        seen = RecordedPrompts()
        for number, tape in enumerate(tapes):
            for shard, _, exchange in read_tape(tape):
                reduced = trial.reduce(exchange.request)
                if exchange.succeeded:
                    seen.add(reduced, shard=shard, tape=number, copied=exchange.replayed)
    except (RefusedEntryError, RecursionError):
        return None
    return f"tape: {{ignore: [{', '.join(map(spelled, trial.entries))}]}}"


def _entries(recorded: Request, miss: Request) -> list[IgnoredPart]:
    old, new = (dict(prompts.leaves(value_of(request.body))) for request in (recorded, miss))
    entries = _patterns(split_url(recorded.url)[1], split_url(miss.url)[1])
    for path, was in old.items():
        if was != (now := new.get(path, was)):
            entries += _entries_at(path, was, now)
    return entries


def _entries_at(path: JsonPath, was: Any, now: Any) -> list[IgnoredPart]:
    if VOLATILE.fullmatch(str(was)) and VOLATILE.fullmatch(str(now)):
        pointer = "".join("/" + name.replace("~", "~0").replace("/", "~1") for name in path)
        return [IgnoredPart(field=pointer)]
    return _patterns(was, now) if isinstance(was, str) and isinstance(now, str) else []


def _patterns(was: str, now: str) -> list[IgnoredPart]:
    old, new = VOLATILE.split(was), VOLATILE.split(now)
    entries = []
    for before, old_value, new_value in zip(old[::2], old[1::2], new[1::2], strict=False):
        if old_value != new_value:
            shape = next(shape for shape in prompts.VOLATILE_PATTERNS if re.fullmatch(shape, old_value))
            context = _CONTEXT.search(before[-_MAX_CONTEXT:])
            words = re.escape(context[0]).replace("\\ ", " ") if context else ""
            entries.append(IgnoredPart(pattern=words + shape))
    return entries
