"""A gate policy in its normal form: policy files that mean the same give one record, and so one digest."""

from typing import Literal

from evalpin.records.base import JsonValue, Model, Record
from evalpin.records.decision import State
from evalpin.records.scores import MeanMetric, QuantileMetric, RankingMetric

Operator = Literal["eq", "ne", "lt", "lte", "gt", "gte", "in"]
RuleKind = Literal["interval_threshold", "observed_count", "superiority", "non_inferiority", "equivalence"]
Replicates = Literal["mean", "all", "any"]
DifferenceMethod = Literal[
    "exact_paired_difference@1",
    "bounded_paired_difference@1",
    "conditional_exact_paired_difference@1",
    "gaffke_paired_difference@1",
]

COMPARISONS = ("superiority", "non_inferiority", "equivalence")
BLOCKING: tuple[State, ...] = ("FAIL", "INSUFFICIENT_EVIDENCE", "MANUAL_REVIEW")


class FieldRule(Model):
    """A condition on the run's own records, or on a value of its native result."""

    id: str
    field: str
    op: Operator
    value: JsonValue
    requires_manual_review: bool = False


class MetricRule(Model):
    """A condition on a metric of the run, or on its difference from the baseline."""

    id: str
    kind: RuleKind
    metric: str
    variant: str | None = None
    """The variant that the rule is about. With None, it must hold for each variant."""
    scope: str = "global"
    min: float | None = None
    max: float | None = None
    max_failures: int | None = None
    margin: float | None = None
    direction: Literal["min", "max"] = "min"
    max_missing_fraction: float | None = None
    min_observed: int | None = None
    min_support: int | None = None
    requires_manual_review: bool = False
    replicates: Replicates = "mean"
    """What a case's repeats come to: their mean, or one verdict that passes if all or any of them do."""
    baseline: str | None = None
    """The name of the baseline that this comparison uses instead of the policy's."""

    @property
    def compares(self) -> bool:
        return self.kind in COMPARISONS

    @property
    def threshold(self) -> float | None:
        return self.max if self.min is None else self.min

    @property
    def limits(self) -> tuple[float, ...]:
        """The ends of the values that the rule allows. For a comparison they are differences."""
        if not self.compares:
            return () if self.threshold is None else (self.threshold,)
        margin = self.margin or 0.0
        if self.kind == "equivalence":
            return -margin, margin
        return (margin if self.direction == "max" else -margin,)


class Family(Model):
    """Comparison rules that share one allowance of false FAILs, by Holm's correction."""

    id: str
    rules: tuple[str, ...]


class GatePolicy(Record):
    """The rules of a gate, in the order in which they were written. Without any, the default gate applies."""

    rules: tuple[FieldRule | MetricRule, ...] = ()
    families: tuple[Family, ...] = ()
    metrics: tuple[QuantileMetric | MeanMetric | RankingMetric, ...] = ()
    block_on: tuple[State, ...] = BLOCKING
    warn_on: tuple[State, ...] = ()
    confidence_level: float = 0.95
    difference_method: DifferenceMethod | None = None
    max_excluded_fraction: float | None = None
    allow_approximate_methods: bool = False
    min_clusters: int = 20
    require_validated_evaluators: bool = True
    minimum_evaluator_agreement: float | None = 0.7
    maximum_evaluator_bias: float | None = 0.35
    """This limit and the one above are None under `judge_floor: none`."""
    emit_score: str | None = None
    baseline: str | None = None
    """The name under which the baseline was promoted."""
    version: Literal[1, 2] = 1
    sequential: bool = False
    """Whether a run takes its cases in waves, and stops when the rules are settled."""
    max_replicates: int | None = None
    """Up to this many repeats, all cases run again while a rule is undecided."""

    @property
    def has_looks(self) -> bool:
        """Whether the gate may look at a run more than once."""
        return self.sequential or self.max_replicates is not None

    @property
    def baseline_names(self) -> list[str]:
        """The baselines that rules name for themselves."""
        return sorted({rule.baseline for rule in self.metric_rules if rule.baseline})

    @property
    def alpha(self) -> float:
        """The chance that an interval misses the truth. Each tail gets half."""
        return 1 - self.confidence_level

    def at_share(self, share: float) -> "GatePolicy":
        """The policy at the confidence level of a look that has this share of its risk."""
        return self if share == 1 else self.replace(confidence_level=1 - self.alpha * share)

    @property
    def metric_rules(self) -> list[MetricRule]:
        return [rule for rule in self.rules if isinstance(rule, MetricRule)]
