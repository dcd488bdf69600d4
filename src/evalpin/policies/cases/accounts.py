"""The account of cases: checks the rows that came back against the cases that the lock approves.

A run's stored rows always say what the runner reported. The rules read the rows that `account_for_cases`
makes of them, in which an approved case that did not run is missing.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from evalpin.policies.cases.lists import CaseKey, from_groups, to_groups
from evalpin.records.approved import ApprovedCases
from evalpin.records.scores import OVERALL, GateInput, ScoreRow

NOW_SKIPS = "it ran when the lock was made, and is skipped now"
NOT_RETURNED = "the lock approves this case, and the run did not return it"
"""The errors that an approved case is given if it skips, and if it does not come back at all."""
DROPPED = "this case was owed, and the run did not return it"
NOT_RUN = "the run stopped before this case, for another policy or baseline"
"""The errors that a case of a run with several looks is given, if it has no row."""

Reasons = Mapping[str, Collection[str]]
"""For each criterion, some reasons for which it excludes cases."""


class AccountedRows(NamedTuple):
    """A run and its baseline as the rules read them."""

    candidate: GateInput
    baseline: GateInput | None
    shortfall: Mapping[CaseKey, str]
    """The approved cases that the run did not deliver, each with the error that it was given."""
    perhaps_renamed: Collection[CaseKey] = ()
    """The cases that the lock has given up, and that the comparison asks for all the same."""


def account_for_cases(
    candidate: GateInput,
    baseline: GateInput | None = None,
    approved: ApprovedCases | None = None,
    variants: Mapping[str, str] = {},
) -> AccountedRows:
    """Adds a missing row for each approved case that did not run, and tells skips from other exclusions.

    `variants` maps a variant of the candidate to the baseline's, where their names differ.
    """
    known: dict[str, set[str]] = defaultdict(set)
    for reasons in (approved.not_applicable if approved else {}, _partial_exclusions(baseline)):
        for criterion, found in reasons.items():
            known[criterion].update(found)
    marked = _mark_not_applicable(candidate, known)
    candidate = _without_excluded_repeats(marked)
    if baseline:
        baseline = _without_excluded_repeats(_mark_not_applicable(baseline, known))
    if approved is None:
        return AccountedRows(candidate, baseline, {})
    ran, skipped = _count_repeats(marked.rows)
    shortfall = _shortfall(approved, ran, skipped)
    perhaps_renamed: set[CaseKey] = set()
    if baseline:
        given_up = _renamed(from_groups(approved.dropped).keys() - ran.keys() - shortfall.keys(), variants)
        perhaps_renamed = _perhaps_renamed(candidate, baseline, given_up, variants)
        baseline = _with_excused(baseline, given_up - perhaps_renamed)
        baseline = _with_owed(baseline, _renamed(shortfall, variants))
    candidate = _without_unchecked_passes(_with_missing(candidate, shortfall), shortfall)
    return AccountedRows(candidate, baseline, shortfall, perhaps_renamed)


def approve(
    run: GateInput, earlier: ApprovedCases | None, baseline: GateInput | None = None
) -> tuple[ApprovedCases, list[CaseKey]]:
    """The cases of a run as a lock approves them, and the cases that approving them gives up.

    A case is given up if it ran for the `earlier` list or in `baseline`, and did not run now.
    """
    known = _partial_exclusions(run)
    ran, skipped = _count_repeats(_mark_not_applicable(run, known).rows)
    gone = set(from_groups(earlier.dropped)) if earlier else set()
    lost = list(account_for_cases(run, approved=earlier).shortfall) if earlier else []
    if baseline:
        lost += sorted(_count_repeats(baseline.rows)[0].keys() - ran.keys() - gone - set(lost))
    cases = ApprovedCases(
        ran=to_groups(ran),
        skipped=to_groups(dict.fromkeys(skipped, 1)),
        dropped=to_groups(dict.fromkeys(gone.union(lost) - ran.keys(), 1)),
        not_applicable={criterion: tuple(sorted(reasons)) for criterion, reasons in sorted(known.items())},
    )
    return cases, lost


def is_skip(row: ScoreRow) -> bool:
    """Whether an accounted row's case did not run. A case to which the criterion does not apply did run."""
    return row.excluded is not None and not row.not_applicable


def _partial_exclusions(run: GateInput | None) -> Reasons:
    """The reasons for which a criterion left out a case that other criteria looked at, as precision does."""
    if run is None:
        return {}
    declared = {criterion.id for criterion in run.header.outline.criteria}
    skips = [row for row in run.rows if is_skip(row) and row.criterion not in declared]
    ran_repeats = _repeats_that_ran(run.rows) if skips else set()
    reasons: dict[str, set[str]] = defaultdict(set)
    for row in skips:
        if row.excluded and (row.case_id, row.variant, row.replicate) in ran_repeats:
            reasons[row.criterion].add(row.excluded)
    return reasons


def _repeats_that_ran(rows: Iterable[ScoreRow]) -> set[tuple[str, str, int]]:
    return {(row.case_id, row.variant, row.replicate) for row in rows if not is_skip(row)}


def _mark_not_applicable(run: GateInput, known: Reasons) -> GateInput:
    """Marks the exclusions that are no skips, although their rows do not say so.

    A suite that declares its criteria runs every case, so what they exclude was not skipped. Nor was a case
    that ran under another criterion, if the reason is one that the lock or the baseline knows already.
    """
    declared = {criterion.id for criterion in run.header.outline.criteria}
    if not declared and not known:
        return run
    ran_repeats = _repeats_that_ran(run.rows) if known else set()

    def does_not_apply(row: ScoreRow) -> bool:
        case_ran = (row.case_id, row.variant, row.replicate) in ran_repeats
        return row.criterion in declared or (case_ran and row.excluded in known.get(row.criterion, ()))

    rows = [
        row._replace(not_applicable=True) if row.excluded is not None and does_not_apply(row) else row
        for row in run.rows
    ]
    return run._replace(rows=rows)


def _without_excluded_repeats(run: GateInput) -> GateInput:
    """Drops the excluded repeats, so that a skip erases no failure. A wholly excluded case keeps one row."""
    excluded = [row for row in run.rows if row.excluded is not None]
    if not excluded:
        return run
    counted = [row for row in run.rows if row.excluded is None]
    counted_keys = {row.case_key for row in counted}
    kept: dict[CaseKey, ScoreRow] = {}
    for row in excluded:
        key = row.case_key
        if key not in counted_keys and (key not in kept or is_skip(kept[key])):
            kept[key] = row
    return run._replace(rows=[*counted, *kept.values()])


def _count_repeats(rows: Iterable[ScoreRow]) -> tuple[Counter[CaseKey], set[CaseKey]]:
    """How many repeats of each case ran, and the cases of which every repeat was skipped."""
    ran: Counter[CaseKey] = Counter()
    skipped: set[CaseKey] = set()
    for row in rows:
        if is_skip(row):
            skipped.add(row.case_key)
        else:
            ran[row.case_key] += 1
    return ran, skipped - ran.keys()


def _shortfall(approved: ApprovedCases, ran: Counter[CaseKey], skipped: set[CaseKey]) -> dict[CaseKey, str]:
    shortfall = {
        key: NOW_SKIPS if key in skipped else NOT_RETURNED
        for key, repeats in from_groups(approved.ran).items()
        if ran[key] < repeats
    }
    vanished = from_groups(approved.skipped).keys() - ran.keys() - skipped
    running_modules = _modules_of([*ran, *skipped]) if vanished else set()
    for case_id, criterion, variant in sorted(vanished):
        if case_id not in running_modules:
            shortfall[case_id, criterion, variant] = NOT_RETURNED
    return shortfall


def _modules_of(keys: Iterable[CaseKey]) -> set[str]:
    """The modules that these tests lie in. A module that skips whole is one case; elsewhere its tests stand for it."""
    modules = set()
    for owner in {case_id.partition("::")[0] for case_id, _, _ in keys if "::" in case_id}:
        steps = owner.split(".")
        modules |= {".".join(steps[:length]) for length in range(1, len(steps) + 1)}
    return modules


def _with_missing(run: GateInput, shortfall: Mapping[CaseKey, str]) -> GateInput:
    """Gives each of these cases a repeat that is missing. Its other repeats stay, so a failure does too."""
    if not shortfall:
        return run
    rows = []
    last_rows: dict[CaseKey, ScoreRow] = {}
    for row in run.rows:
        if row.case_key in shortfall:
            last_rows[row.case_key] = row
            if row.excluded is not None:
                continue
        rows.append(row)
    for key, error in shortfall.items():
        missing = ScoreRow(*key, error=error)
        if last := last_rows.get(key):
            missing = missing._replace(
                replicate=last.replicate if last.excluded is not None else last.replicate + 1,
                group_id=last.group_id,
                metadata=last.metadata,
                slices=last.slices,
            )
        rows.append(missing)
    return run._replace(rows=rows)


def _without_unchecked_passes(run: GateInput, shortfall: Mapping[CaseKey, str]) -> GateInput:
    """Makes an overall pass missing where an approved check was not made: it claims that every check held."""
    unchecked = {(case_id, variant) for case_id, criterion, variant in shortfall if criterion != OVERALL}
    if not unchecked:
        return run
    rows = [
        row._replace(passed=None, error="a criterion that the lock approves was not checked")
        if row.criterion == OVERALL and row.passed and (row.case_id, row.variant) in unchecked
        else row
        for row in run.rows
    ]
    return run._replace(rows=rows)


def _perhaps_renamed(
    candidate: GateInput, baseline: GateInput, given_up: set[CaseKey], variants: Mapping[str, str]
) -> set[CaseKey]:
    """The given-up cases that passed in the baseline, and may be failing now under another name.

    Nothing says which new case was which old one. So there is one for each new case that went wrong, beyond
    the number of given-up cases that went wrong before.
    """
    if not given_up:
        return set()
    new_failures = _renamed(_failures(candidate), variants) - {row.case_key for row in baseline.rows}
    old_failures = _failures(baseline) & given_up
    unexplained = Counter(key[1:] for key in new_failures) - Counter(key[1:] for key in old_failures)
    passed = {row.case_key for row in baseline.rows if row.outcome == "passed"} & given_up
    found = set()
    for key in sorted(passed - old_failures):
        if unexplained[key[1:]] > 0:
            unexplained[key[1:]] -= 1
            found.add(key)
    return found


def _failures(run: GateInput) -> set[CaseKey]:
    return {row.case_key for row in run.rows if row.outcome in ("failed", "missing")}


def _with_excused(baseline: GateInput, given_up: Collection[CaseKey]) -> GateInput:
    """Excludes these cases from the baseline, so that a comparison does not ask them of the candidate."""
    if not given_up:
        return baseline
    rows = [row._replace(excluded="given up") if row.case_key in given_up else row for row in baseline.rows]
    return baseline._replace(rows=rows)


def _with_owed(baseline: GateInput, owed: set[CaseKey]) -> GateInput:
    """Adds the approved cases that the baseline lacks, so that a comparison counts them as missing too."""
    if not owed:
        return baseline
    criteria = {row.criterion for row in baseline.rows}
    lacking = owed - {row.case_key for row in baseline.rows if row.excluded is None}
    comparable = [(case, criterion, variant) for case, criterion, variant in lacking if criterion in criteria]
    return _with_missing(baseline, dict.fromkeys(sorted(comparable), NOT_RETURNED))


def _renamed(keys: Iterable[CaseKey], variants: Mapping[str, str]) -> set[CaseKey]:
    return {(case_id, criterion, variants.get(variant, variant)) for case_id, criterion, variant in keys}
