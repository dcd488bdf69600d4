"""The cases that differ between a run and its baseline."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from evalpin.policies.cases.accounts import account_for_cases
from evalpin.policies.measurements import Evidence
from evalpin.policies.metrics import Metric
from evalpin.policies.samples import CaseValues, RunSamples
from evalpin.records.policy import GatePolicy
from evalpin.records.scores import GateInput


class CaseRef(NamedTuple):
    """Names one criterion of one case, for one variant."""

    case_id: str
    criterion: str
    variant: str


class CaseChanges(NamedTuple):
    """The cases that differ, in sorted lists. A variant goes by the name that the candidate gives it."""

    gained: list[CaseRef]
    lost: list[CaseRef]
    """Pass/fail cases that pass more often, or less often, than in the baseline."""
    added: list[CaseRef]
    removed: list[CaseRef]
    """Cases that are gone, or that ran in the baseline and are skipped now."""
    flaky: list[CaseRef]
    """Cases with mixed verdicts, or that passed only on a retry, in either run."""


def changed_cases(baseline: GateInput, candidate: GateInput, variants: Mapping[str, str] = {}) -> CaseChanges:
    """Compares two runs case by case. `variants` maps a candidate's variant to the baseline's, if they differ."""
    if candidate.header.sampling:
        from evalpin.policies.sequential.evidence import without_cases_not_run

        baseline = without_cases_not_run(Evidence(candidate, baseline)).baseline or baseline
    accounted = account_for_cases(candidate, baseline)
    old = RunSamples(GatePolicy(), accounted.baseline or baseline)
    new = RunSamples(GatePolicy(), accounted.candidate)
    changes = CaseChanges([], [], [], [], [])
    counterparts = {variant: variants.get(variant, variant) for variant in new.variants}
    dropped = {variant: variant for variant in old.variants if variant not in counterparts.values()}
    counterparts = dropped | counterparts
    compared_with = defaultdict(list)
    for variant, counterpart in counterparts.items():
        compared_with[counterpart].append(variant)
    old_metrics, new_metrics = _by_criterion(old), _by_criterion(new)
    for criterion in old_metrics.keys() | new_metrics.keys():
        was, now = old_metrics.get(criterion), new_metrics.get(criterion)
        has_verdicts = bool(was and now and was.kind == now.kind == "rate")
        having = set(new.variants_with(now) if now else ())
        for counterpart in old.variants_with(was) if was else ():
            having.update(compared_with[counterpart])
        for variant in having:
            before = old.sample(was, counterparts[variant]).cases if was else {}
            after = new.sample(now, variant).cases if now else {}
            for refs, names in zip(changes, _changed(before, after, has_verdicts), strict=True):
                refs.extend(CaseRef(name, criterion, variant) for name in names)
    return CaseChanges(*map(sorted, changes))


def _by_criterion(evidence: RunSamples) -> dict[str, Metric]:
    return {metric.source: metric for metric in evidence.metrics.values() if not metric.is_measured}


def _changed(before: CaseValues, after: CaseValues, has_verdicts: bool) -> list[Iterable[str]]:
    """The case ids for each list of `CaseChanges`, in its order."""
    gained, lost, removed = [], [], []
    for name, old in before.items():
        new = after.get(name)
        if new is None or (new.skipped and not old.excluded):
            removed.append(name)
        elif has_verdicts and new.value is not None and old.value is not None:
            if new.value > old.value:
                gained.append(name)
            elif new.value < old.value:
                lost.append(name)
    flaky = {name for side in (before, after) for name, case in side.items() if case.flaky}
    return [gained, lost, after.keys() - before.keys(), removed, flaky]
