"""A run's events, read as one record of what happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from evalpin.errors import UsageError
from evalpin.records.digest import Digest
from evalpin.records.event import Event
from evalpin.records.run import (
    Acceptance,
    Completion,
    EvidenceArtifact,
    FrameworkAttempt,
    RunId,
    Verdict,
    WorkflowRun,
    counted_places,
)
from evalpin.records.scores import GateHeader


@dataclass(frozen=True)
class RunLog:
    """The events of one run, and the records that they hold."""

    run_id: RunId
    events: Sequence[Event]
    run: WorkflowRun
    attempts: Sequence[FrameworkAttempt]
    """The latest record of each attempt, sorted by place and try."""
    artifacts: Sequence[EvidenceArtifact]
    acceptances: Sequence[Acceptance]
    verdict: Verdict | None
    completion: Completion | None
    """None while the run is in flight, or was killed and is not closed yet."""

    @classmethod
    def of(cls, events: Sequence[Event]) -> Self:
        """Sorts the events of one run, which must be in a legal order, by what they record."""
        run, *records = [event.record for event in events]
        run_id = events[0].workflow_run_id
        assert isinstance(run, WorkflowRun) and run_id
        attempts = {(r.place, r.try_): r for r in records if isinstance(r, FrameworkAttempt)}
        return cls(
            run_id=run_id,
            events=events,
            run=run,
            attempts=[attempts[key] for key in sorted(attempts)],
            artifacts=[r for r in records if isinstance(r, EvidenceArtifact)],
            acceptances=[r for r in records if isinstance(r, Acceptance)],
            verdict=next((r for r in records if isinstance(r, Verdict)), None),
            completion=next((r for r in records if isinstance(r, Completion)), None),
        )

    @property
    def succeeded(self) -> bool:
        return self.completion is not None and self.completion.status == "succeeded"

    @property
    def last_attempts(self) -> list[FrameworkAttempt]:
        """The last try of each shard, in every wave and round that counts."""
        by_place = {attempt.place: attempt for attempt in self.attempts}
        return [by_place[place] for place in counted_places(by_place)]

    @property
    def met_an_outage(self) -> bool:
        """Whether some call that counts failed in transit, and got no answer later."""
        return any(each.provenance and each.provenance.failed_in_transit for each in self.last_attempts)

    @property
    def native_results(self) -> list[EvidenceArtifact]:
        """The files of the native result that count: those of the last tries, or the imported ones."""
        counted = {None, *(attempt.attempt for attempt in self.last_attempts)}
        return [artifact for artifact in self.artifacts if artifact.format and artifact.attempt in counted]

    def artifact(self, name: str, attempt: int | None = None) -> EvidenceArtifact | None:
        return next((a for a in self.artifacts if (a.name, a.attempt) == (name, attempt)), None)


def gate_input_of(log: RunLog) -> Digest:
    """The digest of a run's rows. Only a run that succeeded has them."""
    artifact = log.artifact("gate_input")
    if not artifact or not log.succeeded:
        status = log.completion.status if log.completion else "unfinished"
        raise UsageError(f"run {log.run_id[:12]} is {status}, so it has no scores")
    return artifact.object


def allowed_egress(log: RunLog, header: GateHeader | None) -> tuple[str, ...] | None:
    """The kinds of raw content that may leave the machine, by the header of a run's gate input. None allows all.

    A suite that broke, or lost its gate input, has not said what may leave, so nothing does.
    """
    if header:
        return header.outline.egress
    return () if "suite" in (log.run.runner, *(artifact.format for artifact in log.artifacts)) else None
