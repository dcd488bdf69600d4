"""What there is to tell of one case. The terminal, the pages and `--json` all show these values."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from evalpin.encoding import portable

StepKind = Literal["model", "tool", "retrieval", "judge", "handoff", "message", "request", "other"]


@dataclass(frozen=True, slots=True)
class RankedPassage:
    """A passage that a retriever found."""

    rank: int
    """Its place, from 1."""
    id: str | None = None
    text: str | None = None
    score: float | None = None
    dropped: str | None = None
    """Why the generator was not given it."""
    cited: bool = False


@dataclass(frozen=True, slots=True)
class CaseStep:
    """One thing that happened while a case ran. An amount that nobody recorded is None."""

    kind: StepKind
    name: str
    """The model, the tool or the criterion."""
    source: str
    """What recorded it: `tape`, `spans`, `verdict`, or the format of the native result."""
    input: Any = None
    """For a model or a judge, its messages, each with a `role` and a `content`. For a tool, its arguments."""
    output: Any = None
    error: str | None = None
    settings: dict[str, Any] | None = None
    """What else a model was sent, such as its temperature and its tools."""
    passages: tuple[RankedPassage, ...] = ()
    agent: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    duration_ms: float | None = None
    has_output: bool = True
    """False if the step gave an output that nothing recorded. Such an output is not compared."""


@dataclass(frozen=True, slots=True)
class CaseVerdict:
    """What one criterion came to in one replicate."""

    criterion: str
    outcome: str
    """`passed`, `failed`, `scored`, `missing` or `excluded`."""
    score: float | None
    reason: str | None
    judge: str | None
    summary: str
    """The result over all replicates, in words."""


@dataclass(frozen=True, slots=True)
class CaseInRun:
    """One replicate of a case in one run."""

    run_id: str
    variant: str
    replicate: int
    input: Any
    expected: Any
    output: Any
    has_output: bool
    """Whether `output` says something. If it does, None stands for an output that was null or never came."""
    message: str | None
    verdicts: tuple[CaseVerdict, ...]
    steps: tuple[CaseStep, ...]
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    latency_ms: float | None


@dataclass(frozen=True, slots=True)
class StepPair:
    """A step beside its counterpart. Each is a position in that side's `steps`, or None if the side lacks it."""

    baseline: int | None
    now: int | None
    differences: tuple[str, ...] = ()
    """The fields that differ, or `step` if only one side took it. Tokens, cost and time never count."""


@dataclass(frozen=True, slots=True)
class WholeCase:
    """A case in a run, beside the same case in the baseline."""

    case_id: str
    variant: str
    replicate: int
    name: str
    """What a report calls it."""
    question: str | None
    """Its input in one line, if its id is only a digest."""
    kinds: tuple[str, ...]
    labels: tuple[str, ...]
    cell: dict[str, Any]
    """The run's values in its matrix. Without a matrix there are none."""
    variants: tuple[str, ...]
    replicates: dict[int, str]
    """The outcome of each replicate."""
    now: CaseInRun | None
    """None if only the baseline has the case."""
    baseline: CaseInRun | None
    changed: tuple[str, ...]
    """Those of `input`, `expected` and `output` that both runs recorded, and that differ."""
    step_pairs: tuple[StepPair, ...]
    steps_compared: bool
    """Whether the steps of both runs are known. If not, no pair is marked as different."""
    first_difference: int | None
    """The position in `step_pairs` at which the two runs part."""
    notes: tuple[str, ...]
    """What is not shown, and why."""

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = portable(asdict(self))
        document["replicates"] = [{"replicate": n, "outcome": found} for n, found in self.replicates.items()]
        return document


def comparable(before: CaseStep, now: CaseStep) -> CaseStep:
    """The baseline's step as it is set beside this run's. An output that either lacks makes no difference."""
    return before if before.has_output and now.has_output else replace(before, output=now.output)


def same(one: Any, other: Any) -> bool:
    """Whether two values are the same JSON. Python alone would take 1, 1.0 and true for equal."""
    if isinstance(one, str) or isinstance(other, str):
        return bool(one == other)
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
