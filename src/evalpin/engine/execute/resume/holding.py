"""Keeps a resumed run from giving a case a second chance.

Most frameworks can only run again as a whole. The tape gives their cases the same answers, but a case may also
depend on chance. So each case that did not pass before keeps its earlier rows, unless an outage explains it.
A case that an outage only may explain is missing, since it is unknown which of its two results is the true one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from evalpin.phrases import counted, some
from evalpin.records.scores import CaseDetail, RowKey, ScoreRow
from evalpin.runners.protocol import Results
from evalpin.sandbox.gateway.outages import is_transit_status
from evalpin.sandbox.gateway.salvage import Outage, together

Trial = tuple[str, str, int]
"""One go at a case: its id, its variant and its replicate."""

_STATUS = re.compile(
    r"(?:error code|error|status code|status|HTTP(?:/1\.1)?)[ :=']{1,3}(\d{3})\b(?! *[=!<>])"
    r"|\b(\d{3}) (?:Client Error|Server Error|Too Many Requests|Service Unavailable|Bad Gateway)",
    re.IGNORECASE,
)
"""A status as HTTP clients name it in their errors. A number in a comparison is a wrong answer, and no status."""
_STATUSES_OF_ERRORS = {
    "AuthenticationError": [401],
    "PermissionDeniedError": [403],
    "RateLimitError": [429],
    "InternalServerError": range(500, 600),
    "ServiceUnavailableError": [503],
    "OverloadedError": [529],
}
"""The exceptions of the providers' Python clients. Inspect's message gives only such a name, and no status."""
_NO_CONNECTION = re.compile(
    r"ConnectionError|ConnectError|Connection (?:refused|reset)|ECONN(?:REFUSED|RESET)"
)
_GATEWAY_REFUSED = "evalpin_gateway"
IN_DOUBT = "it came out otherwise when it was resumed, and nothing ties the outage to this case"


class Observed(NamedTuple):
    """What one earlier attempt saw."""

    results: Results
    outage: Outage | None
    """None where it could call out and left no tape, so that only the cases' messages tell of an outage."""
    held: Sequence[ScoreRow] = ()
    """The rows that it had kept of still earlier attempts. They replace its own, and no outage explains them."""


class Held(NamedTuple):
    results: Results
    rows: Sequence[ScoreRow] = ()
    """The earlier rows that took the place of new ones."""
    retried: frozenset[Trial] = frozenset()
    """The errors that ran again on request."""

    def notices(self) -> Iterator[str]:
        standing = [row for row in self.rows if row.error != IN_DOUBT]
        if cases := sorted({row.case_id for row in standing}):
            has_errors = any(row.outcome == "missing" for row in standing)
            yield (
                f"{counted(len(cases), 'case')} came out otherwise than before, and no outage explains it, so the "
                f"earlier result stands: {some(cases)}."
                + (" --retry-errors runs errors again." if has_errors else "")
            )
        if cases := sorted({row.case_id for row in self.rows if row.error == IN_DOUBT}):
            yield (
                f"{counted(len(cases), 'case')} came out otherwise than before, which counts as missing: "
                f"{some(cases)}. As many requests had failed in transit, but the tape does not say whose they "
                "were. `--resume --retry-errors` takes the new result as a second chance, and pays for no call again."
            )


def hold(results: Results, earlier: Sequence[Observed], *, retry_errors: bool, is_whole: bool) -> Held:
    """Holds `results` against earlier attempts, of which the oldest comes first and prevails.

    With `is_whole`, the results should have every case, so one that has vanished keeps its rows too.
    """
    rows = {row.key: row for row in results.rows}
    details, retried = results.details, set[Trial]()
    kept: dict[RowKey, ScoreRow] = {}
    for observed in reversed(earlier):
        standing = []
        for row in _unexplained(observed, {**rows, **kept}):
            if retry_errors and row.outcome == "missing":
                retried.add(_trial(row))
            elif row.key in rows or is_whole:
                standing.append(row)
        changed = [row for row in standing if _differ(row, kept.get(row.key) or rows.get(row.key))]
        kept |= {row.key: row for row in changed}
        trials = set(map(_trial, changed))
        details = [detail for detail in details if _trial(detail) not in trials]
        details += [detail for detail in observed.results.details if _trial(detail) in trials]
    for key, row in rows.items():
        if row.passed and _trial(row) in retried:
            rows[key] = row._replace(flaky=True)
    whole = replace(results, rows=list((rows | kept).values()), details=details)
    return Held(whole, list(kept.values()), frozenset(retried))


def _unexplained(observed: Observed, now: Mapping[RowKey, ScoreRow]) -> list[ScoreRow]:
    """The earlier rows that did not pass, without those that an outage explains.

    A change that only the count of untied requests could explain comes back as a missing row, unless it is a failure.
    """
    held = {row.key for row in observed.held}
    by_trial = defaultdict(list)
    for row in observed.results.rows:
        if row.outcome in ("failed", "missing", "scored") and row.key not in held:
            by_trial[_trial(row)].append(row)
    unexplained = list(observed.held)
    if observed.outage is None:
        explained = _blaming_an_outage(observed.results, lambda case_id: None) & by_trial.keys()
        # Without a tape the answer itself is new, so a verdict that was reached beside the error stands.
        for rows in (by_trial[trial] for trial in explained):
            if any(row.outcome == "missing" for row in rows):
                unexplained += [row for row in rows if row.outcome != "missing"]
    else:
        case_ids = {row.case_id for row in (*observed.results.rows, *now.values())}
        own, untied = _shares(observed.outage, case_ids)
        blaming = by_trial.keys() & _blaming_an_outage(
            observed.results, lambda case_id: own.get(case_id, Outage()).statuses | untied.statuses
        )
        changed = {
            trial
            for trial, rows in by_trial.items()
            if any(row.key in now and _differ(row, now[row.key]) for row in rows)
        }
        # An application may swallow an error, so each unanswered request explains one change: in the case
        # that made it, or in any case if the tape does not say which that was.
        claims = Counter(trial[0] for trial in blaming | changed)
        beyond_own = claims - Counter({case_id: share.unanswered for case_id, share in own.items()})
        explained = blaming | {trial for trial in changed if trial[0] not in beyond_own}
        if beyond_own.total() <= untied.unanswered:
            for trial in changed - explained:
                unexplained += _in_doubt(by_trial[trial], now)
            explained |= changed
    unexplained += [row for trial, rows in by_trial.items() if trial not in explained for row in rows]
    return unexplained


def _in_doubt(before: Iterable[ScoreRow], now: Mapping[RowKey, ScoreRow]) -> Iterator[ScoreRow]:
    for row in before:
        if not (new := now.get(row.key)):
            yield row
        elif _differ(row, new) and new.outcome != "failed":
            yield row._replace(passed=None, score=None, error=IN_DOUBT)


def _shares(outage: Outage, case_ids: Collection[str]) -> tuple[dict[str, Outage], Outage]:
    """What each of these cases met of the outage, and the rest, which any of them may have met."""
    shares = outage.by_case or {None: outage}
    own = {case_id: share for case_id, share in shares.items() if case_id and case_id in case_ids}
    return own, together(share for case_id, share in shares.items() if case_id not in own)


def _blaming_an_outage(results: Results, statuses_of: Callable[[str], Collection[int] | None]) -> set[Trial]:
    said = [(row, row.error) for row in results.rows]
    told = [(detail, detail.message) for detail in results.details]
    texts: Iterable[tuple[ScoreRow | CaseDetail, str | None]] = [*said, *told]
    return {
        _trial(owner)
        for owner, text in texts
        if text and _tells_of_an_outage(text, statuses_of(owner.case_id))
    }


def _tells_of_an_outage(text: str, statuses: Collection[int] | None) -> bool:
    named = {int(first or second) for first, second in _STATUS.findall(text)}
    named.update(status for error, meant in _STATUSES_OF_ERRORS.items() if error in text for status in meant)
    if statuses is None:
        return any(map(is_transit_status, named)) or _NO_CONNECTION.search(text) is not None
    return not named.isdisjoint(statuses) or _GATEWAY_REFUSED in text


def _differ(before: ScoreRow, now: ScoreRow | None) -> bool:
    return now is None or (before.outcome, before.score) != (now.outcome, now.score)


def _trial(owner: ScoreRow | CaseDetail) -> Trial:
    return owner.case_id, owner.variant, owner.replicate
