"""Settles promotions that raced, where the history of their commits orders them."""

from pathlib import Path
from typing import NamedTuple

from evalpin.engine import git
from evalpin.engine.baselines.challenge import challenge
from evalpin.engine.read.promoted import NameHistory, is_deliberate
from evalpin.engine.store import Store
from evalpin.errors import MissingObjectError
from evalpin.records.acts import Promotion
from evalpin.records.event import Event
from evalpin.records.run import RunId


class _Winner(NamedTuple):
    event: Event
    why: str
    decided_again: RunId | None = None


def settle(store: Store, name: str, project: Path) -> str | None:
    """Ends the fork of a baseline, and says how. None if there is no fork, or if it is left to people."""
    while len(store.ledger.heads(Promotion, name)) > 1:
        history = NameHistory(store, name, project)
        try:
            winner = _winner(history)
        except (
            MissingObjectError
        ):  # Without a rival's rows, which a purge can remove, nothing can be decided.
            winner = None
        if not winner:
            return None
        act: Promotion = winner.event.record
        if not is_deliberate(act):  # A person's reason goes on overruling earlier promotions.
            act = act.replace(actor=git.actor(), reason=f"promotions raced, and {winner.why}", automatic=True)
        if store.ledger.act_after(act.replace(decided_again=winner.decided_again), history.heads):
            return f"promotions of {name!r} raced; it is now run {act.run_id[:12]}, since {winner.why}"
    return None


def _winner(history: NameHistory) -> _Winner | None:
    rivals = _rivals(history)
    if len(rivals) == 1:
        return _Winner(rivals[0], "only one of them moved the name")
    if not any(rival.record.commit for rival in rivals) or not (ordered := _oldest_first(history, rivals)):
        return None
    winner = _Winner(ordered[0], "")
    for rival in ordered[1:]:
        winner = _duel(history, winner.event, rival)
    return winner


def _rivals(history: NameHistory) -> list[Event]:
    """The promotions that claim the name. The note of a late run only repeats the claim before it."""
    claims = [next((e for e in history.past(head) if not e.record.late), head) for head in history.heads]
    repeated = {claim for claim in claims if claim not in history.heads}
    overruled = {
        claim
        for claim in repeated
        if any(other != claim and _follows(history, other, claim) for other in claims)
    }
    return list({claim.record.run_id: claim for claim in claims if claim not in overruled}.values())


def _follows(history: NameHistory, event: Event, earlier: Event) -> bool:
    reached = (
        other for other in history.past(event) if other == earlier or other.sequence < earlier.sequence
    )
    return next(reached, None) == earlier


def _oldest_first(history: NameHistory, rivals: list[Event]) -> list[Event] | None:
    """The rivals by their commits, or None if two of them have no order."""
    earlier_rivals = dict.fromkeys(rivals, 0)
    for at, rival in enumerate(rivals):
        for other in rivals[:at]:
            order = history.compare(history.place(rival.record).commit, history.place(other.record).commit)
            if order is None or (order == 0 and not _is_rerun(history, rival.record, other.record)):
                return None
            if order:
                earlier_rivals[rival if order > 0 else other] += 1
    # Among runs of one commit, every store must come to the same order.
    return sorted(rivals, key=lambda e: (earlier_rivals[e], is_deliberate(e.record), e.sequence, e.event_id))


def _is_rerun(history: NameHistory, one: Promotion, other: Promotion) -> bool:
    """Whether two runs of one commit measured the same. Uncommitted changes make them differ, and an import may."""
    if one.automatic or other.automatic:
        return True
    first, second = (history.store.fetch_log(act.run_id).run for act in (one, other))
    return first.runner != "import" and first.execution == second.execution


def _duel(history: NameHistory, holder: Event, later: Event) -> _Winner:
    """The later rival wins if it passes against the holder, or if a person has overruled its comparison."""
    act, log = later.record, history.store.fetch_log(later.record.run_id)
    run, other = f"run {act.run_id[:12]}", f"run {holder.record.run_id[:12]}"
    if is_deliberate(act) and any(source.role == "baseline" for source in log.run.sources):
        return _Winner(later, f"{run} is not of an older commit than {other}, and has a person's reason")
    result = challenge(history, log, holder.record.run_id, automatic=act.automatic)
    # With nothing to compare, what let the run be promoted still holds.
    if result.passed or not result.compared:
        return _Winner(later, f"{run} is not of an older commit than {other}, and passes", result.decision)
    return _Winner(holder, f"{run} does not pass against {other}{result.pointer}", result.decision)
