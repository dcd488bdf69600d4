"""The policy file: its keys, the checks on them, and its conversion to the `GatePolicy` that is stored."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from evalpin.encoding import canonical
from evalpin.errors import ConfigError, suggest
from evalpin.files.document import Document, Location
from evalpin.policies.rules.fields import USAGE_FIELDS, json_type
from evalpin.records.base import Model
from evalpin.records.decision import State
from evalpin.records.policy import (
    BLOCKING,
    COMPARISONS,
    DifferenceMethod,
    Family,
    FieldRule,
    GatePolicy,
    MetricRule,
    Operator,
    Replicates,
    RuleKind,
)
from evalpin.records.run import Reproducibility, Status
from evalpin.records.scores import MeanMetric, QuantileMetric, RankingMetric
from evalpin.records.workflow import Parts

MAX_RULES = 1000
MAX_POLICY_REPLICATES = 100

Name = Annotated[str, Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Bar = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Fault = Callable[[str, str], ConfigError]
"""Makes the error for a key of one rule, from a message."""

_REFUSED = {
    "require_approval": "there are no two-person approvals; use requires_manual_review and `evalpin signoff`",
    "require_suite_role": "suites have no roles; pin the release suite with `evalpin lock`",
    "proofs": "rules cannot be decided by formal proofs",
    "review_rule": "no work skips review; set requires_manual_review on the rules that need it",
    "minimum_simulated_user_realism": "there are no simulated users",
    "judge_bias_bar": "a judge's bias is not tested for each side; see maximum_evaluator_bias",
}
_OUTER_FIELDS: dict[str, tuple[str, ...]] = {
    "framework_attempt.status": get_args(Status),
    "run.reproducibility": get_args(Reproducibility),
    **{f"workflow.{part}": () for part in Parts.model_fields},
}
"""The fields outside the native result, with their values where those are few."""

_EVERY_RULE = {"id", "requires_manual_review"}
_METRIC_RULE = _EVERY_RULE | {"kind", "metric", "variant", "scope", "min_observed", "direction", "replicates"}
_COMPARISON = _METRIC_RULE | {"max_missing_fraction", "min_support", "baseline"}
_KEYS = {
    "field": _EVERY_RULE | {"field", "op", "value", "threshold"},
    "observed_count": _METRIC_RULE | {"max_failures"},
    "interval_threshold": _METRIC_RULE | {"min", "max", "max_missing_fraction"},
    "superiority": _COMPARISON,
    "non_inferiority": _COMPARISON | {"margin"},
    "equivalence": _COMPARISON | {"margin"},
}


class RuleEntry(Model):
    """A rule of any kind. `_KEYS` says which keys go together."""

    id: Name
    kind: RuleKind | None = None
    metric: Name | None = None
    variant: str | None = None
    scope: str = "global"
    min: float | None = None
    max: float | None = None
    max_failures: Annotated[int, Field(ge=0)] | None = None
    margin: Annotated[float, Field(gt=0)] | None = None
    direction: Literal["min", "max"] = "min"
    max_missing_fraction: Share | None = None
    min_observed: Count | None = None
    min_support: Count | None = None
    requires_manual_review: bool = False
    replicates: Replicates = "mean"
    baseline: Name | None = None
    field: Name | None = None
    op: Operator | None = None
    value: Any = None
    threshold: Any = None


class FamilyEntry(Model):
    id: Name
    correction: Literal["holm"] = "holm"
    rules: list[Name] = Field(min_length=1)


class PolicyFile(Model):
    """A gate policy, as users write it."""

    version: Literal[1, 2] = 1
    rules: list[RuleEntry] = Field(min_length=1, max_length=MAX_RULES)
    families: list[FamilyEntry] = Field(default=[])
    metrics: list[Annotated[QuantileMetric | MeanMetric | RankingMetric, Field(discriminator="type")]] = (
        Field(default=[])
    )
    block_on: list[State] | None = None
    warn_on: list[State] = Field(default=[])
    confidence_level: float = Field(default=0.95, gt=0, lt=1)
    difference_method: DifferenceMethod | None = None
    max_excluded_fraction: Share | None = None
    allow_approximate_methods: bool = False
    min_clusters: int = Field(default=20, ge=10)
    require_validated_evaluators: bool = True
    minimum_evaluator_agreement: Bar | None = None
    maximum_evaluator_bias: Bar | None = None
    judge_floor: Literal["default", "none"] = "default"
    emit_score: Name | None = None
    baseline: Name | None = None
    sequential: bool = False
    max_replicates: Annotated[int, Field(ge=1, le=MAX_POLICY_REPLICATES)] | None = None
    block_on_partial_run: bool = True
    early_stopping: bool = False
    early_stopping_seed: Annotated[int, Field(ge=0)] | None = None
    early_stopping_batch_size: Count = 25


def parse_policy(document: Document, data: Any, at: Location = ()) -> tuple[GatePolicy, list[str]]:
    """The policy that `data` spells `at` this place of the document, and notices for the user."""
    written = document.validate(PolicyFile, data, at, _REFUSED)
    _refuse_newer_keys(document, at, written)
    for key in ("rules", "families", "metrics"):
        _refuse_repeats(document, (*at, key), [entry.id for entry in getattr(written, key)])
    rules = [_rule(entry, document, (*at, "rules", index)) for index, entry in enumerate(written.rules)]
    _check_families(document, at, written.families, rules)
    block_on = set(BLOCKING) - set(written.warn_on) if written.block_on is None else set(written.block_on)
    if both := sorted(block_on.intersection(written.warn_on)):
        raise document.error(
            (*at, "warn_on"), f"{both[0]} is in block_on too; a state either blocks or warns"
        )
    if "PASS" in block_on:
        raise document.error((*at, "block_on"), "PASS cannot block; use requires_manual_review on a rule")
    settings = {key: value for key, value in written if key in GatePolicy.model_fields and value is not None}
    if written.judge_floor == "none":
        settings = {"minimum_evaluator_agreement": None, "maximum_evaluator_bias": None, **settings}
    families = [Family(id=entry.id, rules=tuple(sorted(entry.rules))) for entry in written.families]
    settings |= {
        "rules": rules,
        "max_replicates": None if written.max_replicates == 1 else written.max_replicates,
        "families": sorted(families, key=lambda family: family.id),
        "metrics": sorted(written.metrics, key=lambda metric: metric.id),
        "block_on": sorted(block_on),
        "warn_on": sorted(set(written.warn_on)),
    }
    return GatePolicy(**settings), _notices(document, written)


def _notices(document: Document, written: PolicyFile) -> list[str]:
    notices = []
    if not written.block_on_partial_run:
        notices.append("block_on_partial_run: false has no effect: an unfinished run always blocks")
    early_stopping_settings = {"early_stopping_seed", "early_stopping_batch_size"} & written.model_fields_set
    if written.early_stopping or early_stopping_settings:
        notices.append("early_stopping has no effect: all cases run; use sequential: true, with version: 2")
    return [f"{document.name}: {notice}" for notice in notices]


def _refuse_newer_keys(document: Document, at: Location, written: PolicyFile) -> None:
    if written.version > 1:
        return
    places: list[Location] = [
        (key,) for key in sorted(written.model_fields_set & {"sequential", "max_replicates"})
    ]
    for index, entry in enumerate(written.rules):
        places += [
            ("rules", index, key) for key in sorted(entry.model_fields_set & {"replicates", "baseline"})
        ]
    if places:
        raise document.error((*at, *places[0]), "needs `version: 2` at the top of the policy")


def _refuse_repeats(document: Document, at: Location, ids: Sequence[str]) -> None:
    first: dict[str, int] = {}
    for index, name in enumerate(ids):
        if first.setdefault(name, index) != index:
            line = document.lines.get((*at, first[name]), 1)
            raise document.error((*at, index, "id"), f"the id {name!r} is already used on line {line}")


def _rule(entry: RuleEntry, document: Document, at: Location) -> FieldRule | MetricRule:
    def fault(key: str, message: str) -> ConfigError:
        return document.error((*at, key) if key in entry.model_fields_set else at, message)

    given = {key: value for key, value in entry if key in entry.model_fields_set and value is not None}
    kind = _kind(entry, fault)
    if stray := sorted(given.keys() - _KEYS[kind]):
        raise fault(stray[0], f"does not apply to a rule of the kind {kind}")
    if kind == "field":
        return _field_rule(entry, fault)
    if entry.metric is None:
        raise fault("metric", "the key 'metric' is required")
    rule = MetricRule.model_validate(given | {"kind": kind})
    if "margin" in _KEYS[kind] and rule.margin is None:
        raise fault("margin", f"the key 'margin' is required for {kind}")
    if rule.direction == "max" and kind != "non_inferiority":
        raise fault("direction", "only a non_inferiority rule takes the direction max")
    name, equals, _ = rule.scope.partition("=")
    if rule.scope != "global" and not (equals and name.startswith("slice/") and name != "slice/"):
        raise fault("scope", f"should be global or slice/metadata.KEY=VALUE, got {rule.scope!r}")
    return rule


def _kind(entry: RuleEntry, fault: Fault) -> str:
    if entry.field is not None:
        return "field"
    if entry.kind is not None and entry.kind in COMPARISONS:
        return entry.kind
    limits = [key for key in ("min", "max", "max_failures") if getattr(entry, key) is not None]
    if len(limits) > 1:
        raise fault(limits[1], f"a rule takes only one of {' and '.join(limits)}; write two rules")
    if not limits:
        kinds = ", ".join(COMPARISONS)
        raise fault("", f"a rule needs min, max, max_failures or field, or a kind out of {kinds}")
    kind = "observed_count" if limits == ["max_failures"] else "interval_threshold"
    if entry.kind not in (None, kind):
        raise fault("kind", f"a rule with {limits[0]} is of the kind {kind}")
    return kind


def _field_rule(entry: RuleEntry, fault: Fault) -> FieldRule:
    field = entry.field or ""
    known = [*_OUTER_FIELDS, *USAGE_FIELDS]
    if field not in known and not (field.startswith("native.") and all(field.split("."))):
        raise fault("field", f"unknown field {field!r}; {suggest(field, [*known, 'native.PATH'])}")
    if entry.op is None:
        raise fault("op", "the key 'op' is required")
    keys = sorted(entry.model_fields_set & {"value", "threshold"})
    if len(keys) != 1:
        raise fault("threshold", "give exactly one of value and its other spelling, threshold")
    key, value = keys[0], getattr(entry, keys[0])
    if entry.op == "in":
        if not isinstance(value, list) or not value:
            raise fault(key, "`in` needs a list of one or more values")
        value = [item for _, item in sorted({canonical(item): item for item in value}.items())]
    elif entry.op not in ("eq", "ne") and (json_type(value) is not float or field in _OUTER_FIELDS):
        raise fault(
            key, f"`{entry.op}` compares a number of the native result with a number, or one of the usage"
        )
    choices = _OUTER_FIELDS.get(field)
    for item in value if entry.op == "in" else [value]:
        if field in USAGE_FIELDS and json_type(item) is not float:
            raise fault(key, f"{field} is a number, and never {item!r}")
        if choices and item not in choices:
            raise fault(key, f"{field} is never {item!r}; {suggest(str(item), choices)}")
    needs_review = entry.requires_manual_review
    return FieldRule(id=entry.id, field=field, op=entry.op, value=value, requires_manual_review=needs_review)


def _check_families(
    document: Document, at: Location, families: list[FamilyEntry], rules: list[FieldRule | MetricRule]
) -> None:
    comparisons = {rule.id: rule for rule in rules if isinstance(rule, MetricRule) and rule.compares}
    owners: dict[str, str] = {}
    for index, family in enumerate(families):
        for place, member in enumerate(family.rules):
            here = (*at, "families", index, "rules", place)
            if member not in comparisons:
                advice = suggest(member, comparisons)
                raise document.error(here, f"{member!r} is not a comparison rule; {advice}")
            if member in owners:
                raise document.error(here, f"{member!r} is already in the family {owners[member]!r}")
            owners[member] = family.id
    for rule in comparisons.values():
        if rule.scope != "global" and (rule.min_support is None or rule.id not in owners):
            raise document.error(
                (*at, "rules", rules.index(rule), "scope"),
                "a comparison on a slice needs min_support and a place in one of the families, "
                "because many small slices make false alarms likely",
            )
