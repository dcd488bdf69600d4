"""A run as callers see it: its events and its decision, put together."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from evalpin.encoding import parse_stored
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store, StoreReader
from evalpin.errors import MissingObjectError, RemoteError, StoreError
from evalpin.policies.changes import CaseChanges, changed_cases
from evalpin.policies.gate import measure
from evalpin.records.acts import SignOff
from evalpin.records.approved import ApprovedCases
from evalpin.records.base import Model
from evalpin.records.decision import Estimate, GateDecision
from evalpin.records.digest import Digest
from evalpin.records.event import Event
from evalpin.records.policy import GatePolicy
from evalpin.records.run import EvidenceArtifact, Reproducibility, RunId
from evalpin.records.scores import GateInput, ScoreRow

T = TypeVar("T")

_CAUSES = ("broken", "failed", "review", "undecided", None)
"""The causes of a block, the gravest first."""


class RunSummary(TypedDict):
    """What the events alone say of a run. `runs --json` prints a list of these."""

    run_id: RunId
    kind: str
    name: str | None
    runner: str
    workflow: Digest
    execution: Digest
    cell: Mapping[str, Any] | None
    started_at: str
    completed_at: str | None
    status: str
    reproducibility: Reproducibility | None
    decision: str | None
    measured_commit: str | None
    """The commit whose subject it ran under the suite of another checkout, if it is such a run."""


@dataclass(frozen=True)
class ReplayResult:
    """How a replay compares with the run that it repeats."""

    of: RunId
    reproduced: bool
    differences: Sequence[Mapping[str, Any]]
    """Each has a `kind`: `case`, `rule`, `decision`, `status`, or `request` for one that was not on the tape."""
    responses: Sequence[Mapping[str, Any]]
    """In a live replay, the responses that changed. By themselves they are no difference."""


@dataclass(frozen=True)
class Run:
    """A run as the ledger and its decision tell it. `to_json` gives what `show --json` prints."""

    _public = (
        *("run_id", "workflow", "status", "reproducibility", "allowed"),
        *("gate", "signed_off", "metrics", "differences", "replay", "to_json"),
    )

    log: RunLog
    gate: GateDecision | None
    """None without a gate, and while the run is unfinished."""
    signed_off: SignOff | None
    metrics: Sequence[Estimate]
    replay: ReplayResult | None

    def __repr__(self) -> str:
        return f"Run(run_id={self.run_id!r}, status={self.status!r}, allowed={self.allowed})"

    @property
    def run_id(self) -> RunId:
        return self.log.run_id

    @property
    def workflow(self) -> Digest:
        return self.log.run.workflow

    @property
    def status(self) -> str:
        """An attempt's status, or `running`."""
        return self.log.completion.status if self.log.completion else "running"

    @property
    def reproducibility(self) -> Reproducibility:
        return self.log.completion.reproducibility if self.log.completion else "live"

    @property
    def differences(self) -> Sequence[Estimate]:
        """Each metric's paired difference from the baseline."""
        return self.gate.differences if self.gate else ()

    @property
    def allowed(self) -> bool:
        """Whether the evidence is complete and the gate, or a sign-off, lets it through."""
        opened = self.gate is not None and (self.gate.decision != "block" or self.signed_off is not None)
        return opened and self.log.succeeded

    def to_json(self) -> dict[str, Any]:
        log, opening = self.log, _whole(self.log.run)
        document: dict[str, Any] = {
            **summary(log),
            **{key: value for key, value in opening.items() if key in ("parts", "sources", "context")},
            "message": log.completion.message if log.completion else None,
            "notices": list(log.completion.notices) if log.completion else [],
            "attempts": [{**_whole(one), "artifacts": _artifacts(log, one.attempt)} for one in log.attempts],
            "artifacts": _artifacts(log, None),
            "metrics": list(map(_whole, self.metrics)),
            "gate": self._gate_json(),
        }
        del document["decision"]
        if not log.run.context.ancestors:
            del document["context"]["ancestors"]
        if log.run.source("baseline"):
            document["differences"] = list(map(_whole, self.differences))
        if log.run.merges_into:
            document["merges_into"] = opening["merges_into"]
        if log.completion and log.completion.saving:
            document["saving"] = _whole(log.completion.saving)
        if self.replay:
            document["replay"] = vars(self.replay)
        return document

    def _gate_json(self) -> dict[str, Any] | None:
        if not self.gate or not self.log.verdict:
            return None
        gate = self.gate.model_dump(mode="json", include={"decision", "cause", "reasons", "rules"})
        gate["digest"] = self.log.verdict.gate_decision
        if self.gate.looks:
            gate |= self.gate.model_dump(mode="json", include={"looks", "not_run"})
        if self.signed_off:
            gate["signed_off"] = _whole(self.signed_off)
        return gate


def view(store: StoreReader, log: RunLog) -> Run:
    decision = decision_of(store, log)
    undecided = log.verdict if decision and decision.cause in ("review", "undecided") else None
    metrics: Sequence[Estimate] = decision.metrics if decision else ()
    if not decision and (gate_input := _gate_input(store, log)):
        metrics = measure(store.load(GatePolicy, log.run.parts.gate_policy), gate_input)
    report = _content(store, log.artifact("replay"))
    return Run(
        log=log,
        gate=decision,
        signed_off=store.sign_off(undecided.gate_decision) if undecided else None,
        metrics=metrics,
        replay=ReplayResult(**parse_stored(report, "replay report")) if report else None,
    )


def views(store: StoreReader, logs: Sequence[RunLog]) -> list[Run]:
    store.require(log.verdict.gate_decision for log in logs if log.verdict)  # so one fetch brings them all
    return [view(store, log) for log in logs]


def gravity(run: Run) -> tuple[bool, bool, int]:
    """A sort key that puts first the cell that speaks for a matrix: a broken, else a failed, else a blocked one."""
    return run.log.succeeded, run.allowed, _CAUSES.index(run.gate.cause if run.gate else None)


def decision_of(store: StoreReader, log: RunLog) -> GateDecision | None:
    return store.load(GateDecision, log.verdict.gate_decision) if log.verdict else None


def approved_cases_of(store: StoreReader, decision: GateDecision | None) -> ApprovedCases | None:
    """The cases that a decision held its run to."""
    digest = decision.facts.approved_cases if decision else None
    return store.load(ApprovedCases, digest) if digest else None


def summary(log: RunLog) -> RunSummary:
    return {
        "run_id": log.run_id,
        "kind": log.run.kind,
        "name": log.run.name,
        "runner": log.run.runner,
        "workflow": log.run.workflow,
        "execution": log.run.execution,
        "cell": log.run.cell.values if log.run.cell else None,
        "started_at": log.events[0].timestamp,
        "completed_at": log.events[-1].timestamp if log.completion else None,
        "status": log.completion.status if log.completion else "running",
        "reproducibility": log.completion.reproducibility if log.completion else None,
        "decision": log.verdict.decision if log.verdict else None,
        "measured_commit": log.run.context.commit if log.run.measured else None,
    }


def runs(store: StoreReader, limit: int | None = None) -> list[RunSummary]:
    """A summary of each run, the newest first."""
    return [summary(store.log(run_id)) for run_id in store.ledger.run_ids(limit=limit)]


def show(store: Store, run: Run | str) -> Run:
    """Looks a run up by its id, a unique prefix, a promoted name or `latest`."""
    return fetch_view(store, store.fetch_run(run))


def events(store: Store, run: Run | str) -> Sequence[Event]:
    """A run's events, in order."""
    return store.fetch_run(run).events


def scores(store: Store, run: Run | str) -> list[ScoreRow]:
    """A run's rows. There are none if it broke, or if its evidence has expired."""
    return _fetch_if_reachable(store, rows_of, store.fetch_run(run))


def changes(store: Store, run: Run | str) -> CaseChanges | None:
    """The cases that were gained, lost, added, removed and flaky. None without a baseline."""
    return _fetch_if_reachable(store, _changes, store.fetch_run(run))


def fetch_view(store: Store, log: RunLog) -> Run:
    return _fetch_if_reachable(store, view, log)


def rows_of(store: StoreReader, log: RunLog) -> list[ScoreRow]:
    return list(gate_input.rows) if (gate_input := _gate_input(store, log)) else []


def _fetch_if_reachable(store: Store, read: Callable[[StoreReader, RunLog], T], log: RunLog) -> T:
    """A remote that is out of reach is an error only if `read` cannot do without it."""
    try:
        return store.fetch_for(read, log)
    except RemoteError:
        with suppress(StoreError):
            return read(store, log)
        raise


def _changes(store: StoreReader, log: RunLog) -> CaseChanges | None:
    baseline_id = log.run.source("baseline")
    baseline = _gate_input(store, store.log(baseline_id)) if baseline_id else None
    if not baseline or not (candidate := _gate_input(store, log)):
        return None
    decision = decision_of(store, log)
    return changed_cases(baseline, candidate, decision.facts.variants if decision else {})


def _gate_input(store: StoreReader, log: RunLog) -> GateInput | None:
    """A run's rows, or None if it broke, or if they were withheld or have expired."""
    artifact = log.artifact("gate_input") if log.succeeded else None
    try:
        return store.gate_input(artifact.object) if artifact else None
    except MissingObjectError:
        return None


def _content(store: StoreReader, artifact: EvidenceArtifact | None) -> bytes | None:
    """An artifact's bytes, or None if they were withheld or have expired: a run can be shown without them."""
    try:
        return store.read(artifact.object) if artifact else None
    except MissingObjectError:
        return None


def _artifacts(log: RunLog, attempt: int | None) -> dict[str, Digest]:
    return {artifact.name: artifact.object for artifact in log.artifacts if artifact.attempt == attempt}


def _whole(model: Model) -> dict[str, Any]:
    """A record as JSON with every field. Its stored form leaves defaults out."""
    return model.model_dump(mode="json")
