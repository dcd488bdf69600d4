"""What a run needs: the objects that it refers to, by group, and the runs that it draws on."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

from evalpin.cas import CasReader
from evalpin.engine.run_log import RunLog
from evalpin.errors import EvalpinError, StoreError, UnsupportedError
from evalpin.records.base import Record, kind_of
from evalpin.records.decision import GateDecision
from evalpin.records.digest import Digest
from evalpin.records.run import RunId, Source
from evalpin.records.workflow import (
    EnvironmentVersion,
    Execution,
    FrameworkDefinition,
    Matrix,
    RunnerVersion,
    SubjectVersion,
    Tree,
    WorkflowVersion,
)

_PARTS = (RunnerVersion, FrameworkDefinition, SubjectVersion, EnvironmentVersion)
_WORKFLOW_RECORDS = (Matrix, WorkflowVersion, Execution, *_PARTS)
_LINKING: dict[str | None, type[Record]] = {k.__name__: k for k in (*_WORKFLOW_RECORDS, Tree, GateDecision)}
"""The kinds of record that name other objects."""


class RunObjects(NamedTuple):
    """The digests that a run's events name directly. It is small, so those of all runs fit in memory."""

    workflow: Digest
    definition: Digest | None
    """The workflow's record names it too, but that record may be absent."""
    matrix: Digest | None
    decision: Digest | None
    gate_input: Digest | None
    raw: tuple[Digest, ...]

    @classmethod
    def of(cls, log: RunLog) -> Self:
        gate_input, definition = log.artifact("gate_input"), log.run.parts.framework_definition
        return cls(
            workflow=log.run.workflow,
            definition=definition if log.artifact("definition") else None,
            matrix=log.run.cell.matrix if log.run.cell else None,
            decision=log.verdict.gate_decision if log.verdict else None,
            gate_input=gate_input.object if gate_input else None,
            raw=tuple(a.object for a in log.artifacts if a is not gate_input and a.object != definition),
        )


class ReachableObjects:
    """Gathers all objects that some runs need, in four groups that may overlap. Each record is read once."""

    def __init__(self, read: Callable[[Digest], bytes], *, open_trees: bool = True) -> None:
        """Without `open_trees`, `files` holds only the trees, and none of them is read."""
        self.records: set[Digest] = set()
        """The records that say what ran and under which policy: the workflow, its parts, its matrix."""
        self.files: set[Digest] = set()
        """The trees and their files. With `records`, all that a replay executes."""
        self.gate: set[Digest] = set()
        """Decisions and gate inputs, the baseline's too. With `records`, all that checks a decision."""
        self.raw: set[Digest] = set()
        """All other evidence: native results, logs, tapes. It may hold prompts and outputs."""
        self.unreadable: dict[Digest, EvalpinError] = {}
        """Records whose links could not be followed, and why."""
        self._read, self._open_trees = read, open_trees
        self._followed: dict[Digest, type[Record]] = {}
        self._new: list[Digest] = []

    @property
    def objects(self) -> set[Digest]:
        return self.records | self.files | self.gate | self.raw

    def add_run(self, roots: RunObjects) -> list[Digest]:
        """Adds all that a run needs, and returns the objects that no earlier call had added."""
        self._new = []
        self._follow(roots.workflow, WorkflowVersion)
        if roots.definition:
            self._follow(roots.definition, FrameworkDefinition)
        if roots.decision:
            self._follow(roots.decision, GateDecision)
        self._add(self.records, [roots.matrix])  # its other cells are other runs' business
        self._add(self.gate, [roots.gate_input])
        self._add(self.raw, roots.raw)
        return self._new

    def add_object(self, digest: Digest, cas: CasReader) -> list[Digest]:
        """As `add_run`, for an object of any kind, such as the target of a tag."""
        self._new = []
        try:
            kind = _LINKING.get(kind_of(next(cas.stream(digest))))
        except StoreError as error:
            kind, self.unreadable[digest] = None, error
        if kind:
            self._follow(digest, kind)
        else:
            self._add(self.raw, [digest])
        return self._new

    def retry_unreadable(self) -> None:
        """Reads the unreadable records again: a later run with the same inputs may have stored one anew."""
        for digest in [digest for digest in self.unreadable if digest in self._followed]:
            del self.unreadable[digest]
            self._follow(digest, self._followed.pop(digest))

    def _add(self, to: set[Digest], digests: Iterable[Digest | None]) -> None:
        for digest in digests:
            if digest and digest not in to:
                to.add(digest)
                self._new.append(digest)

    def _follow(self, digest: Digest, kind: type[Record]) -> None:
        groups: dict[type[Record], set[Digest]] = {Tree: self.files, GateDecision: self.gate}
        self._add(groups.get(kind, self.records), [digest])
        if digest in self._followed or (kind is Tree and not self._open_trees):
            return
        self._followed[digest] = kind
        try:
            record = kind.decode(self._read(digest))
        except (StoreError, UnsupportedError) as error:
            self.unreadable[digest] = error
        else:
            self._follow_links(record)

    def _follow_links(self, record: Record) -> None:
        match record:
            case Matrix():
                for cell in record.cells:
                    self._follow(cell.workflow, WorkflowVersion)
            case WorkflowVersion():
                self._follow(record.execution, Execution)
                self._add(self.records, [record.gate_policy])
            case Execution():
                self._follow(record.runner, RunnerVersion)
                self._follow(record.framework_definition, FrameworkDefinition)
                self._follow(record.subject, SubjectVersion)
                self._follow(record.environment, EnvironmentVersion)
            case EnvironmentVersion():
                for container in filter(None, (service.container for service in record.services)):
                    self._follow(container.tree, Tree)
            case RunnerVersion():
                if record.lockfile:
                    self._follow(record.lockfile.tree, Tree)
                if record.container:
                    self._follow(record.container.tree, Tree)
            case FrameworkDefinition() | SubjectVersion():
                self._follow(record.tree, Tree)
            case Tree():
                self._add(self.files, record.files.values())
            case GateDecision():
                facts = record.facts
                self._add(self.gate, [facts.gate_input, facts.baseline, facts.approved_cases])
                self._add(self.gate, facts.baselines.values())


def reachable_from_runs(cas: CasReader, logs: Iterable[RunLog]) -> ReachableObjects:
    reach = ReachableObjects(cas.read)
    for log in logs:
        reach.add_run(RunObjects.of(log))
    return reach


def reachable_from(cas: CasReader, digests: Iterable[Digest]) -> ReachableObjects:
    reach = ReachableObjects(cas.read)
    for digest in digests:
        reach.add_object(digest, cas)
    return reach


def with_sources(run_ids: Iterable[RunId], sources_of: Callable[[RunId], Sequence[Source]]) -> list[RunId]:
    """These runs, then all that they draw on.

    A baseline's own baseline is left out. Nothing reads it but for its gate input, which the baseline's
    decision names; and where each run is compared with the one before, it would bring in all of history.
    """
    found = dict.fromkeys(run_ids)
    baselines = dict[RunId, None]()
    for stage in (found, baselines):
        pending = list(stage)
        while pending:
            for source in sources_of(pending.pop()):
                if source.role == "baseline" and stage is found:
                    baselines[source.run_id] = None
                elif source.role != "baseline" and source.run_id not in stage:
                    stage[source.run_id] = None
                    pending.append(source.run_id)
    return list(found | baselines)
