"""What the store still holds of one run, read once and only when a report asks for it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from io import BytesIO
from typing import Any, TypeVar

from evalpin.encoding import decode_lines, parse_stored
from evalpin.engine.read.content import Content, allowed_detail
from evalpin.engine.read.related import producer_of
from evalpin.engine.read.view import Run, view
from evalpin.engine.run_log import RunLog, allowed_egress, gate_input_of
from evalpin.engine.store import StoreReader
from evalpin.errors import MissingObjectError
from evalpin.policies.cases.accounts import account_for_cases
from evalpin.policies.measurements import Evidence
from evalpin.records.approved import ApprovedCases
from evalpin.records.digest import Digest
from evalpin.records.scores import CaseDetail, GateInput, ScoreRow, decode_details
from evalpin.report.wording import PREDICTIVE

T = TypeVar("T")


class ReportEvidence:
    """A run's rows, details and usage. What is withheld, expired or purged is empty, and `gaps` says why."""

    def __init__(self, store: StoreReader, log: RunLog, content: Content = "all") -> None:
        self.store, self.log, self.content = store, log, content
        self.gaps: list[str] = []
        self._in_use: set[Digest] = set()

    @property
    def is_current(self) -> bool:
        """Whether the store still holds all that was read. Whoever keeps this object must drop it otherwise."""
        return all(map(self.store.cas.has, self._in_use))

    def require(self, digests: Collection[Digest]) -> None:
        """Raises `MissingObjectError` unless these objects are here, and counts them among what was read."""
        self.store.require(digests)
        self._in_use.update(digests)

    @cached_property
    def run(self) -> Run:
        return view(self.store, self.log)

    @cached_property
    def producer(self) -> RunLog:
        return producer_of(self.store, self.log)

    @cached_property
    def gate_input(self) -> GateInput | None:
        if not self.log.succeeded:
            return None
        return self._load("scores", gate_input_of(self.log), self.store.gate_input)

    @cached_property
    def approved(self) -> ApprovedCases | None:
        digest = self.run.gate.facts.approved_cases if self.run.gate else None
        data = self._read("approved cases", digest) if digest and self.gate_input else None
        return ApprovedCases.decode(data) if data else None

    @cached_property
    def lacking_rows(self) -> list[ScoreRow]:
        """A missing row for each case that the lock approves and that did not run."""
        if not (approved := self.approved) or not self.gate_input:
            return []
        if self.run.gate and self.run.gate.not_run:  # A case whose turn had not come is not lacking.
            from evalpin.policies.sequential.evidence import without_cases_not_run

            approved = without_cases_not_run(Evidence(self.gate_input, approved=approved)).approved
        settled = account_for_cases(self.gate_input, approved=approved)
        lacking = settled.shortfall
        return [row for row in settled.candidate.rows if row.error and row.error == lacking.get(row.case_key)]

    @cached_property
    def rows(self) -> list[ScoreRow]:
        """The rows that came back, and a missing row for each approved case that did not."""
        return [*self.gate_input.rows, *self.lacking_rows] if self.gate_input else []

    @cached_property
    def egress(self) -> tuple[str, ...] | None:
        """The kinds of raw content that may be shown. None sets no limit."""
        if self.content != "egress":
            return None if self.content == "all" else ()
        return allowed_egress(self.producer, self.gate_input.header if self.gate_input else None)

    @cached_property
    def details(self) -> dict[tuple[str, str], list[CaseDetail]]:
        """The inputs, outputs and messages that may be shown, by case and variant."""
        return self._by_case(self._stored_details)

    @cached_property
    def explanations(self) -> dict[tuple[str, str], list[CaseDetail]]:
        """Like `details`, but it may leave out those without a message. On a large run it is much quicker."""
        lines = BytesIO(self._stored_details)
        return self._by_case(b"".join(line for line in lines if b'"message"' in line))

    @cached_property
    def _stored_details(self) -> bytes:
        artifact = self.producer.artifact("details") if self.egress != () else None
        return (self._read("inputs, outputs and messages", artifact.object) if artifact else None) or b""

    def _by_case(self, data: bytes) -> dict[tuple[str, str], list[CaseDetail]]:
        errors = {row.key for row in self.rows if row.error is not None} if self.egress else set()
        found = defaultdict(list)
        for detail in decode_details(data):
            shown = detail if self.egress is None else allowed_detail(detail, self.egress, errors)
            found[detail.case_id, detail.variant].append(shown)
        return found

    @cached_property
    def has_outputs(self) -> bool:
        return any(one.output is not None for found in self.details.values() for one in found)

    @cached_property
    def has_content(self) -> bool:
        """Whether any case shows an input, an expected value or an output."""
        details = (one for found in self.details.values() for one in found)
        return self.has_outputs or any(one.input is not None or one.expected is not None for one in details)

    @cached_property
    def usage(self) -> list[dict[str, Any]]:
        """Requests, tokens and cost by model. Tries that broke cost money too, so they count."""
        totals: dict[str, dict[str, Any]] = {}
        for artifact in self.producer.artifacts:
            data = self._read("usage figures", artifact.object) if artifact.name == "usage" else None
            for spent in decode_lines(data) if data else ():
                total = totals.setdefault(spent["model"], {"model": spent["model"]})
                for key in ("requests", "input_tokens", "output_tokens", "cost_usd"):
                    amounts = total.get(key, 0), spent.get(key)
                    total[key] = None if None in amounts else sum(amounts)
        return list(totals.values())

    def predictive(self) -> Iterator[dict[str, Any]]:
        """Yields the built-in suite's report on a classifier, for each shard."""
        for attempt in self.producer.last_attempts if self.producer.run.runner == "suite" else ():
            artifact = self.producer.artifact(PREDICTIVE, attempt.attempt)
            if self.gate_input and artifact and (data := self._read("classifier's counts", artifact.object)):
                yield parse_stored(data, "classifier report")

    def _read(self, what: str, digest: Digest) -> bytes | None:
        return self._load(what, digest, self.store.read)

    def _load(self, what: str, digest: Digest, load: Callable[[Digest], T]) -> T | None:
        try:
            self.require([digest])
            return load(digest)
        except MissingObjectError as error:
            self.gaps.append(f"The {what} of run {self.log.run_id[:12]} are left out: {error}")
            return None
