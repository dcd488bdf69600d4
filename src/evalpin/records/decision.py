"""A gate's decision, with all that is needed to compute it again. It holds no run id and no time."""

from typing import Literal

from pydantic import Field

from evalpin.records.base import JsonValue, Model, Record
from evalpin.records.digest import Digest
from evalpin.records.run import FrameworkAttempt, Reproducibility, Status
from evalpin.records.workflow import Parts

State = Literal["PASS", "FAIL", "INSUFFICIENT_EVIDENCE", "MANUAL_REVIEW"]
Action = Literal["allow", "warn", "block"]
MetricKind = Literal["rate", "mean", "quantile", "roc_auc", "average_precision"]

GATE_REVISION = 2
"""The revision of the gate that makes new decisions. It rises when the same facts would be decided otherwise.

Revision 1 knew only the rows that came back. Revision 2 also knows the approved cases, and who judged.
"""


class VerdictCounts(Model):
    """What a judge said of some labelled outputs."""

    passed: int = 0
    failed: int = 0
    missing: int = 0

    @property
    def total(self) -> int:
        return self.passed + self.failed + self.missing


class JudgeError(Model):
    """How often a judge passes outputs that people pass, and that they fail: lower bound, estimate, upper bound."""

    passes_good: tuple[float, float, float]
    passes_bad: tuple[float, float, float]
    good_labels: int
    bad_labels: int
    """The labelled cases behind each."""


class Estimate(Model):
    """A metric of one run, or its paired difference between two. An absent bound is None."""

    id: str
    variant: str = ""
    scope: str = "global"
    kind: MetricKind
    estimate: float | None = None
    lower: float | None = None
    upper: float | None = None
    observed: int = 0
    missing: int = 0
    excluded: int = 0
    failures: int | None = None
    """For a pass/fail metric of one run, the cases that failed in any replicate."""
    missing_failures: int = 0
    """The cases that count among both `failures` and `missing`: one replicate failed, another is missing."""
    flaky: int = 0
    """The cases with mixed verdicts, or that passed only on a retry."""
    gained: int | None = None
    lost: int | None = None
    """For a pass/fail difference without replicates, the pairs that only the run or only the baseline passes."""
    deviation: float | None = None
    span: tuple[float, float] | None = None
    """For a bounded mean, the standard deviation of the cases' values, and the range that they can take."""
    repeat_noise: tuple[float, ...] = ()
    """In version 2, with replicates: the part of the variance of the cases' values that comes from the luck of
    their repeats. A difference has one for the run and one for the baseline."""
    method: str | None = None
    """The interval's method and its version, such as `clopper_pearson@1`."""
    marks: tuple[str, ...] = ()
    """What limits the interval: `approximate`, `drops_missing`, `below_slice_support`,
    `unsupported_method` or `unsupported_dependence_structure`."""
    groups: int | None = None
    """For a clustered rate, the groups with an observation."""
    noise: tuple[tuple[float, float], ...] = ()
    """For a bootstrap, the range in which another random stream could have put each bound."""
    judge_bias: float | None = None
    """In a rule's evidence, the judge's established bias, which the rule took off the interval."""
    judge_error: JudgeError | None = None
    as_judged: tuple[float | None, float | None, float | None] | None = None
    """In a rule's evidence under version 2, the figures are what people would say. These are the judge's error,
    which they include, and its own lower bound, estimate and upper bound."""

    @property
    def eligible(self) -> int:
        return self.observed + self.missing

    @property
    def corrected(self) -> "Estimate":
        """The rate and its bounds with `judge_bias` taken off, as the rule weighed them."""
        if self.judge_bias is None:
            return self
        figures = {"estimate": self.estimate, "lower": self.lower, "upper": self.upper}
        shifted = {
            name: min(max(value - self.judge_bias, 0.0), 1.0)
            for name, value in figures.items()
            if value is not None
        }
        return self.replace(judge_bias=None, **shifted)


class Finding(Model):
    """How a rule ended for one variant."""

    variant: str = ""
    state: State
    reasons: tuple[str, ...]
    family_position: int | None = None
    adjusted_level: float | None = None


class RuleResult(Model):
    """How one rule of a policy ended, and on what evidence."""

    id: str
    state: State
    reasons: tuple[str, ...]
    action: Action
    evidence: tuple[Estimate, ...] = ()
    """What the rule was decided on: one entry for each variant."""
    findings: tuple[Finding, ...] = ()
    """With several variants, one for each. The rule takes the gravest state and action among them."""
    value: JsonValue = None
    """What a field rule found. For a metric or variant that the evidence lacks, the names that it has."""
    scope: str | None = None
    """For a count rule, `observed_suite:DIGEST`: the result describes these cases, and no wider population."""
    family: str | None = None
    family_position: int | None = None
    """Its place, from 1, among the members that failed at the policy's own level."""
    adjusted_level: float | None = None
    """The confidence level at which it was then decided again."""
    look: int | None = None
    level: float | None = None
    """Under a policy with several looks, the one that gave this result, from 1, and its confidence level."""


class RuleAtLook(Model):
    """How a metric rule stood at one look."""

    id: str
    state: State
    evidence: tuple[Estimate, ...] = ()
    """The interval of each variant, from the cases and repeats of that look. One that settles a pass/fail
    comparison may have a milder level than the look, which the rule's result then gives."""


class LookResult(Model):
    """One look of the gate at a run."""

    cases: int
    repeats: int = 1
    level: float
    """The confidence level of its intervals. It is above the policy's, since the looks share the risk."""
    rules: tuple[RuleAtLook, ...] = ()


class JudgeValidation(Record):
    """The payload of `evaluator.validated`: how one version of a judge compares with a user's labels."""

    criterion: str
    judge: str
    judge_version: str | None = None
    labels: Digest
    gate_input: Digest
    """The verdicts that the labels were compared with."""
    agreement: Estimate
    bias: Estimate
    actor: str
    on_good: VerdictCounts | None = None
    on_bad: VerdictCounts | None = None
    """Its verdicts on the outputs that people passed, and failed. Absent if the labels cannot measure its error."""


class GateFacts(Model):
    """All inputs of a decision. The policy is `parts.gate_policy`."""

    parts: Parts
    status: Status
    reproducibility: Reproducibility
    attempts: tuple[FrameworkAttempt, ...] = ()
    native_results: tuple[Digest, ...] = ()
    """The result files. No rule reads them, but they tie a sign-off to the outputs that a person reviewed."""
    gate_input: Digest | None = None
    """The run's rows, or None if the run broke."""
    baseline: Digest | None = None
    """The baseline's gate input."""
    variants: dict[str, str] = Field(default={})
    """For a variant of this run, the baseline's variant that it is compared with, if not its namesake."""
    validations: tuple[JudgeValidation, ...] = ()
    approved_cases: Digest | None = None
    """The `ApprovedCases` of the lock that the run was held to."""
    revision: int = Field(default=1, ge=1)
    """The revision of the gate that decided. `verify` decides again under the same one."""
    baselines: dict[str, Digest] = Field(default={})
    """The gate input of each baseline that a rule names for itself."""
    unpaired: dict[str, tuple[str, ...]] = Field(default={})
    """The cases of a baseline that no comparison uses, by its name. The run's own baseline has the empty name."""


class GateDecision(Record):
    """What the gate decided for a run, with each rule's result."""

    facts: GateFacts
    decision: Literal["pass", "warn", "block"]
    cause: Literal["broken", "failed", "review", "undecided"] | None = None
    """The gravest reason to block."""
    reasons: tuple[str, ...] = ()
    """Reasons that belong to the gate as a whole, such as `missing_evidence`."""
    rules: tuple[RuleResult, ...] = ()
    metrics: tuple[Estimate, ...] = ()
    differences: tuple[Estimate, ...] = ()
    looks: tuple[LookResult, ...] = ()
    not_run: int = 0
    """The cases that were owed, and whose turn had not come at the last look."""
    goes_on: bool = False
    """Whether the run must take its next look. Until it has, the gate blocks."""
