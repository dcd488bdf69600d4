"""What counts at one look: the cases whose turn has come, in the run, its baselines and its lock."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

from evalpin.policies.cases.accounts import DROPPED, NOT_RUN
from evalpin.policies.cases.lists import from_groups, to_groups
from evalpin.policies.measurements import Evidence
from evalpin.policies.sequential.schedule import cases_in_order, place_of, plan_looks
from evalpin.records.decision import GateFacts
from evalpin.records.policy import GatePolicy
from evalpin.records.sampling import Look, Sampling
from evalpin.records.scores import GateInput, ScoreRow

REPEAT_DROPPED = "a round of repeats did not return this case"


class Stage(NamedTuple):
    """One look, and where it stands among those of the run."""

    look: Look
    evidence: Evidence
    cases_to_come: int = 0
    repeats_to_come: int = 0
    variants_to_come: bool = False
    """Whether the lock or a baseline knows a variant of which no case has had its turn."""


def stages_of(policy: GatePolicy, facts: GateFacts, evidence: Evidence) -> Iterator[Stage]:
    """The looks that the run took. Evidence that was not gathered for this decision gets a single one."""
    run = evidence.candidate
    sampling = run.header.sampling if run else None
    if run is None or sampling is None:
        rows = run.rows if run else []
        cases, repeats = (
            len({row.case_id for row in rows}),
            max((row.replicate for row in rows), default=0) + 1,
        )
        yield Stage(Look(cases=cases, repeats=repeats, share=plan_looks(policy, cases)[-1].share), evidence)
        return
    order = cases_in_order(sampling)
    looks = plan_looks(policy, len(order), split=sampling.split, repeats=sampling.repeats)
    if sampling.looks != looks or not _was_made_for(sampling, policy, facts):
        yield _single_stage(sampling, order, evidence, looks[-1].share)
        return
    variants, place = _known_variants(evidence), cache(partial(place_of, sampling.seed))
    for look in looks[: sampling.taken]:
        seen = evidence
        if look.repeats < sampling.last_look.repeats:
            rows = [row for row in run.rows if row.replicate < look.repeats]
            seen = seen._replace(candidate=run._replace(rows=rows))
        if look.cases < len(order):
            seen = _up_to(seen, order[look.cases - 1], place)
        seen = _with_what_is_owed(seen, sampling, look, dict.fromkeys(order[: look.cases], DROPPED))
        to_come = len(order) - look.cases, looks[-1].repeats - look.repeats
        yield Stage(look, seen, *to_come, variants_to_come=_known_variants(seen) != variants)


def without_cases_not_run(evidence: Evidence) -> Evidence:
    """The baselines and the lock on only those cases whose turn had come when the run stopped."""
    sampling = evidence.candidate.header.sampling if evidence.candidate else None
    if sampling is None or not sampling.stopped_early:
        return evidence
    last = cases_in_order(sampling)[sampling.last_look.cases - 1]
    return _up_to(evidence, last, cache(partial(place_of, sampling.seed)))


def _known_variants(evidence: Evidence) -> set[str]:
    runs = filter(None, (evidence.baseline, *evidence.baselines.values()))
    approved = evidence.approved.ran if evidence.approved else ()
    return {row.variant for run in runs for row in run.rows}.union(*(group.variants for group in approved))


def _was_made_for(sampling: Sampling, policy: GatePolicy, facts: GateFacts) -> bool:
    baselines = {facts.baseline, *facts.baselines.values()} - {None}
    return sampling.policy == policy.digest() and set(sampling.baselines) == baselines


def _single_stage(sampling: Sampling, order: list[str], evidence: Evidence, share: float) -> Stage:
    """A full run, or one that stopped for another decision's sake, in which the cases not run are missing.

    A missing case counts as the worst, so it cannot matter why the run stopped among its cases. But results
    also chose its number of rounds, so the risk is split among the numbers that they could have chosen.
    """
    last = sampling.last_look
    owed = dict.fromkeys(order[: last.cases], DROPPED) | dict.fromkeys(order[last.cases :], NOT_RUN)
    choices = len({look.repeats for look in sampling.looks})
    look = Look(cases=len(order), repeats=last.repeats, share=share / choices)
    return Stage(look, _with_what_is_owed(evidence, sampling, look, owed))


def _up_to(evidence: Evidence, last: str, place: Callable[[str], str]) -> Evidence:
    """Keeps the cases up to `last` in the order. One that the run did not plan for has its turn too."""
    end = place(last)

    def cut(run: GateInput) -> GateInput:
        return run._replace(rows=[row for row in run.rows if place(row.case_id) <= end])

    candidate, baseline, approved, baselines = evidence
    if approved:
        ran, skipped = (
            to_groups({key: count for key, count in from_groups(groups).items() if place(key[0]) <= end})
            for groups in (approved.ran, approved.skipped)
        )
        approved = approved.replace(ran=ran, skipped=skipped)
    named = {name: cut(run) for name, run in baselines.items()}
    return Evidence(candidate and cut(candidate), baseline and cut(baseline), approved, named)


def _with_what_is_owed(
    evidence: Evidence, sampling: Sampling, look: Look, owed: Mapping[str, str]
) -> Evidence:
    """Adds a missing row, with the error in `owed`, for each case and each round that did not come back."""
    run, approved = evidence.candidate, evidence.approved
    if run is None:
        return evidence
    accounted, rounds = {row.case_id for row in run.rows}, look.repeats // sampling.repeats
    if approved:
        # The lock's own account knows the criteria of its cases, and which of them may be absent.
        lists = (*approved.ran, *approved.skipped, *approved.dropped)
        accounted |= {case_id for case_id, _, _ in from_groups(lists)}
        if rounds > 1:  # A lock lists the repeats of one round, and each round owes them.
            ran = [group.replace(repeats=group.repeats * rounds) for group in approved.ran]
            approved = approved.replace(ran=tuple(ran))
    columns = sorted({(row.criterion, row.variant) for row in run.rows})
    absent = [case_id for case_id in owed if case_id not in accounted]
    added = [ScoreRow(case_id, *column, error=owed[case_id]) for case_id in absent for column in columns]
    added += _dropped_repeats(run.rows, sampling.repeats, rounds)
    return evidence._replace(candidate=run._replace(rows=[*run.rows, *added]), approved=approved)


def _dropped_repeats(rows: list[ScoreRow], per_round: int, rounds: int) -> list[ScoreRow]:
    """A missing row for each repeat that a case had in one round, and lacks in another."""
    if rounds == 1:
        return []
    ran = {(row.case_key, row.replicate % per_round): row for row in rows if row.excluded is None}
    returned = {row.key for row in rows}
    return [
        ScoreRow(
            *key,
            number,
            error=REPEAT_DROPPED,
            group_id=row.group_id,
            metadata=row.metadata,
            slices=row.slices,
        )
        for (key, first), row in ran.items()
        for number in range(first, rounds * per_round, per_round)
        if (*key, number) not in returned
    ]
