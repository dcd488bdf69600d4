"""Which metric a search follows, and how a run's rows become one value for each case."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evalpin.errors import UsageError, suggest
from evalpin.policies.bisection.evidence import Values
from evalpin.policies.estimates import estimate
from evalpin.policies.samples import GLOBAL, RunSamples, Sample
from evalpin.records.policy import GatePolicy, MetricRule
from evalpin.records.scores import OVERALL, GateInput

_RANKINGS = ("roc_auc", "average_precision")


class Followed(NamedTuple):
    """A metric, and the direction in which it gets worse."""

    id: str
    variant: str
    scope: str
    lower_is_better: bool
    rule: MetricRule | None = None


class Gauge:
    """Reads one metric from runs. The first runs of the good and the bad commit settle which cases count."""

    def __init__(self, policy: GatePolicy, followed: Followed, good: RunSamples, bad: RunSamples) -> None:
        self.policy, self.followed, self.metric = policy, followed, good.metrics[followed.id]
        self._sign = -1 if followed.lower_is_better else 1
        self._ends = self._sample(good), self._sample(bad)
        known = {
            name: case
            for end in self._ends[::-1]
            for name, case in end.cases.items()
            if case.value is not None
        }
        self._usual = {name: case.value or 0.0 for name, case in sorted(known.items())}
        # The cases of a group vary together, so they are one observation.
        groups = [
            f"group {known[name].group}" if known[name].group else f"case {name}" for name in self._usual
        ]
        self._groups = np.unique(groups, return_inverse=True)[1]
        self._good_quantile = self._estimate(self._ends[0]) if self.metric.kind == "quantile" else None
        self.good, self.bad = map(self._values, self._ends)

    def read(self, rows: GateInput) -> tuple[Values, float] | None:
        """A run's values for the search, and its metric. None if it lacks half of the cases, as a broken one does."""
        sample = self._sample(RunSamples(self.policy, rows))
        if (values := self._values(sample)) is None:
            return None
        is_mean = self.metric.kind in ("rate", "mean")
        return values, self._sign * float(values.mean()) + 0.0 if is_mean else self._estimate(sample) or 0.0

    @property
    def tolerance(self) -> float:
        """How much a commit may lose and still be good: the rule's margin, or nothing if no case used to fail."""
        rule, good = self.followed.rule, self._ends[0]
        if rule and rule.margin is not None and self.metric.kind != "quantile":
            return rule.margin
        is_spotless = self.metric.kind == "rate" and not any(case.failed for case in good.cases.values())
        return 0.0 if is_spotless and self._sign == 1 else math.inf

    def urgency(self) -> tuple[bool, float]:
        """Orders metrics: first those whose rule the fall breaks, and then by how clearly they fell."""
        assert self.good is not None and self.bad is not None
        falls = self.good - self.bad
        clarity = float(falls.sum() / (np.linalg.norm(falls) or 1))
        return clarity > 0 and self._breaks_rule(), clarity

    def _breaks_rule(self) -> bool:
        rule, (good, bad) = self.followed.rule, map(self._estimate, self._ends)
        if not rule or good is None or bad is None:
            return self.followed.id == OVERALL
        if rule.max_failures is not None:
            return sum(case.failed for case in self._ends[1].cases.values()) > rule.max_failures
        limit = rule.max if self.followed.lower_is_better else rule.min
        return self._sign * ((good if limit is None else limit) - bad) > (rule.margin or 0)

    def _sample(self, run: RunSamples) -> Sample:
        return run.sample(self.metric, self.followed.variant, self.followed.scope)

    def _estimate(self, sample: Sample) -> float | None:
        return estimate(sample, self.policy.alpha).estimate

    def _values(self, sample: Sample) -> Values | None:
        if 2 * len(sample.values) <= len(self._usual):
            return None
        if (
            self.metric.kind in _RANKINGS
        ):  # A ranking is no mean of cases, so the whole run is one observation.
            return None if (whole := self._estimate(sample)) is None else np.array([self._sign * whole])
        values = np.array([self._value(sample, name) for name in self._usual])
        if self._good_quantile is not None:  # A quantile rises just as more cases lie above where it was.
            values = (values > self._good_quantile) + (values == self._good_quantile) / 2
        sums = np.bincount(self._groups, self._sign * values)
        return sums.astype(np.float64) * (len(sums) / len(values))

    def _value(self, sample: Sample, name: str) -> float:
        """A case that errs, is skipped or is absent has the worst value, where there is one."""
        case = sample.cases.get(name)
        if case and case.value is not None:
            return case.value
        does_not_apply = case and case.excluded and not case.skipped
        if does_not_apply or not self.metric.span:
            return self._usual[name]
        return self.metric.span[self.followed.lower_is_better]


def choose_gauge(
    policy: GatePolicy, ends: Sequence[tuple[GateInput, GateInput]], metric: str | None, lower_is_better: bool
) -> tuple[int, Gauge]:
    """The cell and the metric that fell the most. `ends` has the good and the bad commit's rows of each cell."""
    gauges: list[tuple[int, Gauge]] = []
    known: set[str] = set()
    for cell, pair in enumerate(ends):
        good, bad = (RunSamples(policy, rows) for rows in pair)
        known |= good.metrics.keys()
        for followed in _candidates(policy, good, metric, lower_is_better):
            gauges.append((cell, Gauge(policy, followed, good, bad)))
    if metric is not None and metric not in known:
        raise UsageError(f"the good commit has no metric {metric!r}; {suggest(metric, known)}")
    if not gauges:
        raise UsageError(
            f"no rule says which metric to follow; give --metric, one of: {', '.join(sorted(known))}"
        )
    if not (usable := [(cell, it) for cell, it in gauges if it.good is not None and it.bad is not None]):
        raise UsageError(
            "half of the cases or more gave no result at the good or the bad commit; choose other ends"
        )
    return max(usable, key=lambda entry: entry[1].urgency())


def _candidates(policy: GatePolicy, run: RunSamples, metric: str | None, lower: bool) -> Iterator[Followed]:
    rules = [
        rule for rule in policy.metric_rules if rule.metric in run.metrics and metric in (None, rule.metric)
    ]
    for rule in rules:
        for variant in run.variants if rule.variant is None else [rule.variant]:
            for is_lower in [True] if lower else _directions(rule):
                yield Followed(rule.metric, variant, rule.scope, is_lower, rule)
    for found in () if rules else run.metrics.values():
        if found.id == metric or (metric is None and not found.is_measured):
            yield from (Followed(found.id, each, GLOBAL, lower or found.is_measured) for each in run.variants)


def _directions(rule: MetricRule) -> list[bool]:
    """For each way in which the rule can break, whether lower is better."""
    if rule.kind == "equivalence":
        return [False, True]
    return [rule.direction == "max" or (rule.max is not None and rule.min is None)]
