"""Answers requests from earlier tapes."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evalpin.sandbox.gateway.matching.ignore import Matcher, RecordedPrompts
from evalpin.sandbox.gateway.matching.prompts import VOLATILE
from evalpin.sandbox.gateway.outages import is_answered
from evalpin.sandbox.gateway.tape import Exchange, Request, json_or_none, normal_body, read_tape

_KEPT_UNANSWERED = 10


class Playback:
    """Looks up recorded answers. The index lies on disk, so a long tape needs no more memory than a short one."""

    def __init__(
        self,
        tapes: Sequence[Path],
        shard: int,
        index: Path,
        matcher: Matcher,
        *,
        with_failures: bool,
        foreign: Sequence[Path] = (),
        by_case: bool = False,
        after_change: bool = False,
    ) -> None:
        """Indexes the tapes. The `foreign` ones were recorded for another subject, so they serve only judges.

        With `by_case`, an answer goes only to the case and repeat that got it before. That is for tapes with
        the calls of cases that do not run here, whose answers would otherwise count twice.

        With `after_change`, some tapes were recorded from other inputs. A prompt may then have been edited where
        an entry of `tape.ignore` hides it, so it may differ from the recorded one only in ids and times.
        """
        self._by_case, self._after_change = by_case, after_change
        self._tapes, self._own = [*tapes, *foreign], len(tapes)
        self._matcher = matcher
        self._has_first_rule = False
        self.unanswered: list[Request] = []
        """The first requests that no tape could answer."""
        self.inexact = 0
        """How many answers were recorded for another prompt or setting, and matched through `tape.ignore`."""
        self._example = ""
        self._reordered = 0
        self._reworded = 0
        self._index = sqlite3.connect(index, check_same_thread=False)
        self._index.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -512;"
            "CREATE TABLE waiting (key, other_shard, tape, number, offset, reduced, caller, wording,"
            " PRIMARY KEY (key, other_shard, tape, number)) WITHOUT ROWID;"
            "CREATE INDEX by_reduced ON waiting (reduced, other_shard, tape, number) WHERE reduced IS NOT NULL;"
            # SQLite prefers this index to the primary key only if it holds every column.
            "CREATE INDEX by_caller ON waiting (key, caller, other_shard, tape, number, offset, reduced, wording)"
        )
        try:
            self._index.executemany(
                "INSERT OR IGNORE INTO waiting VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                self._rows(shard, with_failures),
            )
        except BaseException:
            self.close()
            raise

    def take(
        self,
        request: Request,
        by_first_rule: Callable[[], Request],
        *,
        for_judge: bool = False,
        case: str | None = None,
        replicate: int = 0,
    ) -> Exchange | None:
        """The first recorded answer to `request` that is still unused. The case's own come first, then the shard's.

        An equal request is sought before one that differs in what is ignored. `by_first_rule` gives the
        request as release 0.1.0 would have recorded it.
        """
        usable = len(self._tapes) if for_judge else self._own
        own = _caller(case, replicate)
        callers = [own] if self._by_case else [None] if case is None else [own, None]
        take = partial(self._take, usable, callers)
        if found := take("key", request.key):
            return found
        if self._has_first_rule and (found := take("key", by_first_rule().key)):
            self._reordered += _differs_in_order(found.request.body, request.body)
            return found
        if self._matcher:
            reduced = self._matcher.reduce(request)
            if found := take("reduced", reduced.key, reduced.wording if self._after_change else None):
                self._note_difference(found.request, request)
                return found
            self._reworded += any(self._first(usable, caller, "reduced", reduced.key) for caller in callers)
        if len(self.unanswered) < _KEPT_UNANSWERED:
            self.unanswered.append(request)
        return None

    def notices(self) -> Iterator[str]:
        """Names the answers that were recorded for another request, and those that were withheld for that."""
        if self._reworded:
            yield (
                f"Requests that the tape did not answer despite environment.tape.ignore: {self._reworded:,}. "
                "The inputs have changed since it was recorded, and the prompts differ in more than ids and times."
            )
        if self.inexact:
            yield (
                f"Requests that the tape answered only because of environment.tape.ignore: {self.inexact:,}. "
                f"What was recorded and what was sent differ, as in {self._example}."
            )
        if self._reordered:
            yield (
                f"Requests that a tape of release 0.1.0 answered although their schema or tool data is in "
                f"another order: {self._reordered:,}. A model may answer them differently; record the tape again."
            )

    def close(self) -> None:
        self._index.close()

    def _rows(self, shard: int, with_failures: bool) -> Iterator[tuple[str | int | bytes | None, ...]]:
        prompts = RecordedPrompts()
        for number, tape in enumerate(self._tapes):
            for recorded_by, offset, exchange in read_tape(tape):
                reduced = self._matcher.reduce(exchange.request) if self._matcher else None
                if reduced and exchange.succeeded:
                    prompts.add(reduced, shard=recorded_by, tape=number, copied=exchange.replayed)
                self._has_first_rule |= exchange.request.rule == 1
                if with_failures or (is_answered(exchange) and not _lost_its_token(exchange)):
                    key, wording = (reduced.key, reduced.wording) if reduced else (None, None)
                    place = recorded_by != shard, number, exchange.number, offset
                    caller = _caller(exchange.case, exchange.replicate)
                    yield exchange.request.key, *place, key, caller, wording

    def _note_difference(self, recorded: Request, sent: Request) -> None:
        """Counts every difference but an id or a time outside the prompt."""
        was, now = self._matcher.reduce(recorded), self._matcher.reduce(sent)
        changed = set(was.omissions) ^ set(now.omissions)
        matters = was.prompt != now.prompt or not all(VOLATILE.fullmatch(each.text) for each in changed)
        if matters and (difference := was.difference(now)):
            self.inexact += 1
            self._example = self._example or difference[1]

    def _first(
        self, usable: int, caller: str | None, column: str, key: str, wording: bytes | None = None
    ) -> Any:
        query = (
            f"SELECT * FROM waiting WHERE {column} = :key AND tape < :usable"
            f" {'AND wording = :wording' if wording else ''}"
            f" {'AND caller = :caller' if caller else ''} ORDER BY other_shard, tape, number LIMIT 1"
        )
        values = {"key": key, "usable": usable, "caller": caller, "wording": wording}
        return self._index.execute(query, values).fetchone()

    def _take(
        self, usable: int, callers: Sequence[str | None], column: str, key: str, wording: bytes | None = None
    ) -> Exchange | None:
        """Takes an answer of the first of `callers` that has one. None stands for any caller."""
        rows = (self._first(usable, caller, column, key, wording) for caller in callers)
        if (row := next(filter(None, rows), None)) is None:
            return None
        key, other_shard, tape, number, offset, *_ = row
        used = "DELETE FROM waiting WHERE (key, other_shard, tape, number) = (?, ?, ?, ?)"
        self._index.execute(used, [key, other_shard, tape, number])
        with self._tapes[tape].open("rb") as file:
            file.seek(offset)
            return Exchange.from_json(json.loads(file.readline()))


def _caller(case: str | None, replicate: int) -> str:
    return json.dumps([case, replicate])


def _lost_its_token(exchange: Exchange) -> bool:
    """Release 0.1.0 masked a token for good. No new call could be made with that, so its login is made again."""
    response = exchange.response
    return (
        exchange.request.rule == 1 and response is not None and b'"access_token": "REDACTED"' in response.body
    )


def _differs_in_order(recorded: bytes, sent: bytes) -> bool:
    value = json_or_none(sent)
    return (
        value is not None and value == json_or_none(recorded) and normal_body(recorded) != normal_body(sent)
    )
