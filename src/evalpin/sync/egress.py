"""Which objects may leave the machine. One that may hold a kind of raw content that is not allowed stays."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from evalpin.cas import CasReader
from evalpin.engine.reach import ReachableObjects, RunObjects, reachable_from
from evalpin.engine.read.spans.span import CONTENT_OF_TRACES
from evalpin.engine.run_log import RunLog, allowed_egress
from evalpin.errors import MissingObjectError
from evalpin.records.base import kind_of
from evalpin.records.decision import JudgeValidation
from evalpin.records.digest import Digest, digest_of
from evalpin.records.run import EvidenceArtifact
from evalpin.records.scores import GateHeader
from evalpin.records.workflow import Tree

BY_EGRESS = "the suite's `egress` list does not let it leave"
BY_REQUEST = "left out with --withhold"

_ANYTHING = set(CONTENT_OF_TRACES) - {"span_names"}
_RESULTS = _ANYTHING - {"system_config"}
_FILES = {"raw_inputs", "system_config"}
_LABELS = {"raw_inputs", "raw_outputs", "label_notes"}
_EMPTY = {digest_of(b""), Tree().digest()}

Allowed = Collection[str] | None
"""The kinds of raw content that may leave. None is all."""


class Outgoing(NamedTuple):
    """The objects of a run or an act, as a receiver will come to look for them. Some may be absent here."""

    reach: ReachableObjects
    withheld: dict[str, set[Digest]]
    """The objects that stay behind, by reason. A tree stands for its files too."""
    trees: set[Digest]

    @property
    def objects(self) -> set[Digest]:
        return self.reach.objects.difference(*self.withheld.values())


class Egress:
    def __init__(self, cas: CasReader, purged: Collection[Digest], *, withhold: bool) -> None:
        self._cas, self._purged, self._withhold = cas, purged, withhold
        self._header = lru_cache(256)(self._read_header)

    def of_run(self, log: RunLog) -> Outgoing:
        allowed, roots = self._allowed(log), RunObjects.of(log)
        outgoing = self._outgoing(lambda reach: reach.add_run(roots), allowed)
        for artifact in log.artifacts:
            if artifact.object in roots.raw:
                self._hold_back(outgoing, {artifact.object}, may_hold(artifact), allowed)
        return outgoing

    def of_validation(self, validation: JudgeValidation) -> Outgoing:
        outgoing = Outgoing(ReachableObjects(self._cas.read), {}, set())
        outgoing.reach.gate.add(validation.gate_input)
        outgoing.reach.raw.add(validation.labels)
        header = self._header(validation.gate_input)
        allowed = header.outline.egress if header else ()
        self._hold_back(outgoing, {validation.labels}, _LABELS, allowed)
        return outgoing

    def of_tag(self, target: Digest, guarded: Collection[Digest]) -> Outgoing:
        """The objects of a tag's target. `guarded` is all that the egress lists of the store's runs hold back."""
        outgoing = self._outgoing(lambda reach: reach.add_object(target, self._cas), None, guarded)
        self._hold_back(outgoing, outgoing.reach.raw, _ANYTHING, None)
        outgoing.withheld[BY_EGRESS] = outgoing.reach.objects.intersection(guarded)
        return outgoing

    def guarded(self, log: RunLog) -> set[Digest]:
        """What a run's egress list holds back, with the files of its trees."""
        if self._allowed(log) is None:
            return set()
        return reachable_from(self._cas, self.of_run(log).withheld.get(BY_EGRESS, ())).objects

    def _outgoing(
        self, walk: Callable[[ReachableObjects], object], allowed: Allowed, guarded: Collection[Digest] = ()
    ) -> Outgoing:
        closed = self._why_not(_FILES, allowed)

        def read(digest: Digest) -> bytes:
            data = self._cas.read(digest)
            if kind_of(data) == Tree.__name__:
                outgoing.trees.add(digest)
            if digest in self._purged or digest in guarded or (closed and digest in outgoing.trees):
                raise MissingObjectError(digest)  # the receiver will not see what it names
            return data

        outgoing = Outgoing(ReachableObjects(read), {}, set())
        walk(outgoing.reach)
        for error in outgoing.reach.unreadable.values():
            if not isinstance(error, MissingObjectError):
                raise error
        self._hold_back(outgoing, outgoing.reach.files, _FILES, allowed)
        return outgoing

    def _hold_back(self, outgoing: Outgoing, digests: set[Digest], kinds: set[str], allowed: Allowed) -> None:
        if (reason := self._why_not(kinds, allowed)) and (digests := digests - _EMPTY):
            outgoing.withheld.setdefault(reason, set()).update(digests)

    def _why_not(self, kinds: set[str], allowed: Allowed) -> str | None:
        if allowed is not None and not kinds.issubset(allowed):
            return BY_EGRESS
        return BY_REQUEST if kinds and self._withhold else None

    def _allowed(self, log: RunLog) -> Allowed:
        gate_input = log.artifact("gate_input")
        return allowed_egress(log, self._header(gate_input.object) if gate_input else None)

    def _read_header(self, gate_input: Digest) -> GateHeader | None:
        with suppress(MissingObjectError):
            return GateHeader.decode(self._cas.read(gate_input).partition(b"\n")[0])
        return None


def may_hold(artifact: EvidenceArtifact) -> set[str]:
    """The kinds of raw content that an artifact can hold."""
    if artifact.name in ("environment", "usage"):
        return set()
    if artifact.format == "suite" or artifact.name == "details":
        return _RESULTS
    return set(CONTENT_OF_TRACES) if artifact.name == "traces" else _ANYTHING
