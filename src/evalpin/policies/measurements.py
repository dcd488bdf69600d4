"""A run and its baseline under one policy."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

from evalpin.policies.cases.accounts import AccountedRows, account_for_cases
from evalpin.policies.estimates import estimate
from evalpin.policies.metrics import Metric
from evalpin.policies.samples import GLOBAL, RunSamples, Sample, as_one_verdict, pair
from evalpin.records.approved import ApprovedCases
from evalpin.records.decision import GATE_REVISION, Estimate, GateFacts
from evalpin.records.policy import GatePolicy, MetricRule, Replicates
from evalpin.records.scores import GateHeader, GateInput


class Evidence(NamedTuple):
    """All the results and lists that the gate reads."""

    candidate: GateInput | None
    baseline: GateInput | None = None
    approved: ApprovedCases | None = None
    baselines: Mapping[str, GateInput] = {}
    """The baselines that rules name for themselves."""


class Measurements:
    """Every sample and estimate that a decision can draw on. `variants` is as for `account_for_cases`.

    At a look that has only a `share` of the risk, `self.policy` is the policy at that look's confidence level.
    """

    def __init__(
        self,
        policy: GatePolicy,
        candidate: GateInput | None,
        baseline: GateInput | None = None,
        variants: Mapping[str, str] = {},
        approved: ApprovedCases | None = None,
        revision: int = GATE_REVISION,
        baselines: Mapping[str, GateInput] = {},
        share: float = 1.0,
    ) -> None:
        self.policy, self.share = policy.at_share(share), share
        self.has_run = candidate is not None
        self.header = candidate.header if candidate else GateHeader()
        self._baselines = baselines
        self._against: Callable[[GateInput | None], Measurements] = lambda other: Measurements(
            policy, candidate, other, variants, approved, revision, share=share
        )
        self._by_baseline: dict[str, Measurements] = {}
        self.accounts_for_cases = revision >= 2
        """False only when a decision of the first release is computed again."""
        accounted = AccountedRows(candidate or GateInput(GateHeader(), []), baseline, {})
        if self.accounts_for_cases and candidate:
            accounted = account_for_cases(candidate, baseline, approved, variants)
        self.candidate = RunSamples(policy, accounted.candidate)
        self.baseline = None if accounted.baseline is None else RunSamples(policy, accounted.baseline)
        self.shortfall = accounted.shortfall
        self._judged_alike: dict[str, bool] = {}
        self._variants = variants
        self._measured: dict[tuple[str, str, str, bool, Replicates], tuple[Sample, Estimate]] = {}

    @classmethod
    def of(cls, policy: GatePolicy, facts: GateFacts, evidence: Evidence, share: float = 1.0) -> Self:
        candidate, baseline, approved, baselines = evidence
        return cls(policy, candidate, baseline, facts.variants, approved, facts.revision, baselines, share)

    def for_rule(self, rule: MetricRule) -> "Measurements":
        """The measurements against the baseline that this rule uses."""
        if rule.baseline is None:
            return self
        if rule.baseline not in self._by_baseline:
            self._by_baseline[rule.baseline] = self._against(self._baselines.get(rule.baseline))
        return self._by_baseline[rule.baseline]

    def variants_of(self, rule: MetricRule) -> list[str]:
        return self.candidate.variants if rule.variant is None else [rule.variant]

    def counterpart(self, variant: str) -> str:
        return self._variants.get(variant, variant)

    def comparable(self, metric: Metric) -> bool:
        return self.baseline is not None and self.baseline.metrics.get(metric.id) == metric

    def judged_alike(self, metric: Metric) -> bool:
        """Whether each case that both runs observed had the same judges, in the same versions, in both."""
        if metric.id not in self._judged_alike:
            variants = {*self._variants_with(metric, paired=False), *self._variants_with(metric, paired=True)}
            self._judged_alike[metric.id] = not self.accounts_for_cases or all(
                self._judges_agree(metric, variant) for variant in variants
            )
        return self._judged_alike[metric.id]

    def measure(
        self, metric: Metric, variant: str, scope: str, paired: bool, replicates: Replicates = "mean"
    ) -> tuple[Sample, Estimate]:
        key = metric.id, variant, scope, paired, replicates
        if key not in self._measured:
            sample = self._sample(metric, variant, scope, paired, replicates)
            self._measured[key] = sample, self.estimate(sample, self.policy.alpha)
        return self._measured[key]

    def estimate(self, sample: Sample, alpha: float) -> Estimate:
        return estimate(sample, alpha, self.policy.difference_method, self.policy.version)

    @cached_property
    def metrics(self) -> tuple[Estimate, ...]:
        return tuple(self._listing(list(self.candidate.metrics.values()), paired=False))

    def differences(self) -> tuple[Estimate, ...]:
        metrics = [m for m in self.candidate.metrics.values() if self.comparable(m) and self.judged_alike(m)]
        return tuple(self._listing(metrics, paired=True))

    def _judges_agree(self, metric: Metric, variant: str) -> bool:
        if self.baseline is None or metric.is_measured:
            return True
        new, old, counterpart = self.candidate, self.baseline, self.counterpart(variant)
        behind = new.criteria_behind(metric.source, variant) | old.criteria_behind(metric.source, counterpart)
        if not (behind or new.sample(metric, variant).judges or old.sample(metric, counterpart).judges):
            return True
        for criterion in {metric.source, *behind}:
            now, before = new.judges_by_case(criterion, variant), old.judges_by_case(criterion, counterpart)
            if any(now[case_id] != before[case_id] for case_id in now.keys() & before.keys()):
                return False
        return True

    def _sample(
        self, metric: Metric, variant: str, scope: str, paired: bool, replicates: Replicates
    ) -> Sample:
        def folded(sample: Sample) -> Sample:
            if replicates == "mean" or metric.kind != "rate":
                return sample
            return as_one_verdict(sample, replicates, self.fixed_repeats(metric, variant, paired))

        if not paired or self.baseline is None:
            return folded(self.candidate.sample(metric, variant, scope))
        # The baseline says which cases are in a slice, so that a change cannot move its failures out.
        old = folded(self.baseline.sample(metric, self.counterpart(variant), scope))
        support = 0 if scope == GLOBAL else max(old.support, self.candidate.outline.min_slice_support or 0)
        new = folded(self.candidate.sample(metric, variant))
        return pair(new, replace(old, support=support), skips_are_missing=self.accounts_for_cases)

    def fixed_repeats(self, metric: Metric, variant: str, paired: bool) -> int:
        """How many repeats a case needs under `all` or `any`: the most that any has, or that the run could take.

        A baseline's surplus cannot be left out instead: repeats without numbers are ordered by their results.
        """
        sampling, cases = self.header.sampling, [*self.candidate.sample(metric, variant).cases.values()]
        if paired and self.baseline:
            cases += self.baseline.sample(metric, self.counterpart(variant)).cases.values()
        per_round, planned = (sampling.repeats, sampling.looks[-1].repeats) if sampling else (1, 1)
        allowed = (self.policy.max_replicates or 1) // per_round * per_round
        return max(planned, allowed, *(len(case.repeats) for case in cases))

    def _listing(self, metrics: list[Metric], paired: bool) -> Iterator[Estimate]:
        """Each metric and variant as a whole, then in the slices that are declared or that a rule names."""
        by_variant: dict[str, list[Metric]] = defaultdict(list)
        wanted = []
        # Only the pairs that have cases are measured, since all pairs can be far more than the rows.
        for metric in metrics:
            for variant in self._variants_with(metric, paired):
                wanted.append((metric, variant, GLOBAL))
                by_variant[variant].append(metric)
        named = defaultdict(list)
        for rule in self.policy.metric_rules:
            named[rule.metric].append(rule.scope)
        for variant in sorted(by_variant):
            declared = self.candidate.scopes(variant)
            if paired and self.baseline is not None:
                declared = self.baseline.scopes(self.counterpart(variant))
            for metric in by_variant[variant]:
                wanted += [(metric, variant, scope) for scope in (*declared, *named[metric.id])]
        for metric, variant, scope in dict.fromkeys(wanted):
            sample, found = self.measure(metric, variant, scope, paired)
            if sample.cases:
                yield found

    def _variants_with(self, metric: Metric, paired: bool) -> Sequence[str]:
        """The candidate's variants whose sample has cases. A paired sample has those of the baseline."""
        if not paired or self.baseline is None:
            return self.candidate.variants_with(metric)
        theirs = self.baseline.variants_with(metric)
        return sorted(variant for counterpart in theirs for variant in self._compared_with[counterpart])

    @cached_property
    def _compared_with(self) -> dict[str, list[str]]:
        """For each variant of the baseline, those of the candidate that are compared with it."""
        found = defaultdict(list)
        for variant in self.candidate.variants:
            found[self.counterpart(variant)].append(variant)
        return found
