"""The records that say what happened in a run. Each is the payload of one type of event."""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, StringConstraints

from evalpin.records.base import JsonValue, Model, Record
from evalpin.records.digest import Digest
from evalpin.records.workflow import Parts

RunId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]

Status = Literal[
    "succeeded",
    "invalid_input",
    "missing_evidence",
    "unsupported",
    "timed_out",
    "cancelled",
    "resource_exhausted",
    "runner_error",
    "subject_error",
]
"""How an attempt or a run ended. `succeeded` means complete evidence, not good scores."""

Reproducibility = Literal["hermetic", "pinned_external", "recorded_external", "live"]
"""How far a run can be reproduced, from the most to the least."""

RunKind = Literal["execute", "reuse", "import", "regate", "compare", "replay"]


class Source(Model):
    """An earlier run that this one draws on. Export, push and gc keep the two together."""

    role: Literal["evidence", "baseline", "tape", "cases", "replayed", "resumed"]
    """What was taken: its whole evidence, its scores to compare with, its tape, single cases, its inputs,
    or all that it had finished."""
    run_id: RunId
    name: str | None = None
    """For a baseline that rules name for themselves, that name. The run's own baseline has none."""


class Cell(Model):
    """A run's place in a matrix."""

    values: dict[str, JsonValue]
    matrix: Digest
    runs: tuple[RunId, ...]
    """The runs of all cells that started together, this one included."""


class CiContext(Model):
    """Where a run came from, as CI or git reports it. Nothing here is verified."""

    actor: str | None = None
    commit: str | None = None
    branch: str | None = None
    job: str | None = None
    ancestors: tuple[str, ...] = ()
    """The first digits of the commit's nearest ancestors, by which a machine that lacks it can order it."""


class BaselineDistance(Model):
    """How far the run that a name stood for is from the commit that a change merges into."""

    name: str
    commit: str | None = None
    behind: int | None = None
    """By how many commits it is behind. None if it is not known to be of that commit or of an ancestor."""
    measured: bool = False
    """Whether a run of that commit's subject under the present suite served, and not a promoted run."""


class MergeTarget(Model):
    """The commit that a run's change merges into, which chose the runs that its baselines' names stood for."""

    commit: str
    baselines: tuple[BaselineDistance, ...] = ()

    def with_measured(self, names: Iterable[str]) -> "MergeTarget":
        """Marks the baselines that were measured. One that was never promoted is of the target itself."""
        baselines = {baseline.name: baseline for baseline in self.baselines}
        for name in names:
            unpromoted = BaselineDistance(name=name, commit=self.commit, behind=0)
            baselines[name] = baselines.get(name, unpromoted).replace(measured=True)
        return self.replace(baselines=tuple(baselines.values()))

    def measured_commit(self, name: str) -> str | None:
        return next((each.commit for each in self.baselines if each.name == name and each.measured), None)


class WorkflowRun(Record):
    """The payload of `workflow.validated`. It repeats the parts, so that events alone can be audited."""

    kind: RunKind
    workflow: Digest
    execution: Digest
    parts: Parts
    runner: str
    """The adapter's name."""
    name: str | None = None
    sources: tuple[Source, ...] = ()
    cell: Cell | None = None
    shards: int = 1
    projection: bool = True
    """Whether the run's rows appear in the `scores` view."""
    context: CiContext = Field(default_factory=CiContext)
    full: bool = False
    """Whether it takes every case and repeat, although its policy would let it stop."""
    locked: bool = False
    """Whether it was held to a lock. A run that resumes it is then held to the lock too."""
    measured: bool = False
    """Whether it measured the subject of `context.commit` under the suite of another checkout.

    Such a run says nothing of the project's present state, so it is never `latest` and no part of a trend.
    """
    merges_into: MergeTarget | None = None

    @property
    def cell_values(self) -> dict[str, JsonValue]:
        return self.cell.values if self.cell else {}

    def source(self, role: str) -> RunId | None:
        return next((one.run_id for one in self.sources if one.role == role and one.name is None), None)

    @property
    def rule_baselines(self) -> dict[str, RunId]:
        """The runs that stood for the baselines which rules name for themselves."""
        return {source.name: source.run_id for source in self.sources if source.name is not None}


class Declaration(Model):
    """What a workflow says of its subject beside the files: a version, an image or a config."""

    fingerprint: Digest
    """A digest of what was declared. It is not an object in the store."""
    service: bool = False
    """Whether the subject is known to live behind a host, as a suite's HTTP system does."""


class Usage(Model):
    """The model calls of one attempt, in sum. None stands for an amount that is not known in full."""

    requests: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


class Provenance(Model):
    """Where an attempt's answers came from. Calls are counted only behind an allow-list."""

    declaration: Declaration | None = None
    live_calls: int = 0
    """Calls that a server answered, except those of the built-in suite's judges."""
    taped_calls: int = 0
    live_judge_calls: int = 0
    taped_judge_calls: int = 0
    inexact_calls: int = 0
    """The taped calls whose answer was recorded for another prompt or setting, as `tape.ignore` allows."""
    executions: int = 0
    """This count and the next two are kept only by a runner that can reuse single cases."""
    reused_executions: int = 0
    reused_judgments: int = 0
    failed_in_transit: int = 0
    """The distinct requests that failed in transit, and were not answered later in the attempt."""
    retried_errors: int = 0
    """The subject's own errors and timeouts that got a second chance, in this attempt or those that it resumed."""
    shortened_timings: bool = False
    """Whether a tape made some case faster than it would have been."""
    usage: Usage | None = None
    """What its cases took, whether a server or a tape answered. It is None where nothing counted them."""


class Place(NamedTuple):
    """The part of a run that an attempt is a try of. Places sort in the order in which they are started."""

    runs_cases: bool
    round: int
    runs_all: bool
    wave: int
    shard: int


class FrameworkAttempt(Record):
    """The payload of `framework.attempted`: without a status at the start, with one at the end."""

    attempt: int
    """Its number in the run, from 1."""
    shard: int = 0
    try_: int = Field(default=1, alias="try")
    status: Status | None = None
    message: str | None = None
    """Why it did not succeed."""
    exit_code: int | None = None
    reproducibility: Reproducibility | None = None
    not_enforced: tuple[str, ...] = ()
    """What the environment asks for and this host could not enforce."""
    toolchain: Digest | None = None
    """A fingerprint of the probed toolchain. It is not an object in the store."""
    provenance: Provenance | None = None
    """Where its answers came from. It is None if the runner never started, and in runs of release 0.1.0."""
    listing: bool = False
    """Whether it only lists the cases, from which waves are then drawn."""
    wave: int = 0
    """The wave whose cases it runs, from 1. With 0 it runs them all."""
    round: int = 0
    """How often the cases had run before, in a run with further rounds of repeats."""

    @property
    def place(self) -> Place:
        return Place(not self.listing, self.round, not self.wave, self.wave, self.shard)


def counted_places(places: Iterable[Place]) -> list[Place]:
    """The places whose results make up a run, in order. Waves do not count if the suite then ran in full."""
    with_cases = sorted(place for place in places if place.runs_cases)
    ran_in_full = any(place.runs_all and not place.round for place in with_cases)
    return [place for place in with_cases if place.runs_all or not ran_in_full]


class EvidenceArtifact(Record):
    """The payload of `artifact.committed`. `docs/store-format.md` lists the names."""

    name: str
    object: Digest
    size: int
    media_type: str
    attempt: int | None = None
    """The attempt that made it, or None if it belongs to the run as a whole."""
    path: str | None = None
    """Its place in `$EVALPIN_OUT`, or an imported file's name."""
    format: str | None = None
    """The reader that understands it. Only the files of the native result have one."""
    redactions: int = 0
    """How many occurrences of secrets were replaced in it."""


class Acceptance(Record):
    """The payload of `framework.result.accepted`."""

    gate_input: Digest
    attempt: int | None = None
    """The attempt whose result was accepted, or None in a run that executed nothing."""


class RuleSummary(Model):
    id: str
    state: str
    reasons: tuple[str, ...]


class Verdict(Record):
    """The payload of `gate.decided`: where the `GateDecision` is, and enough of it for an audit."""

    gate_decision: Digest
    decision: Literal["pass", "warn", "block"]
    rules: tuple[RuleSummary, ...] = ()
    emit_score: str | None = None
    """The criterion under which the decision appears in the `scores` view."""


class Saving(Model):
    """What a run saved by stopping early."""

    cases: int
    """The cases that did not have to run."""
    of_cases: int
    cost_usd: float | None = None
    """What they would have cost, at the mean cost of those that ran. None if that is not known."""


class Completion(Record):
    """The payload of `workflow.completed`."""

    status: Status
    reproducibility: Reproducibility = "live"
    message: str | None = None
    notices: tuple[str, ...] = ()
    """What a reader of the result should know, such as what was reused."""
    saving: Saving | None = None
