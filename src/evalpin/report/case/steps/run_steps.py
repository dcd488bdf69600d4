"""Finds the steps of any case of one run, in all the evidence that may be shown."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from itertools import groupby
from typing import Any, TypeVar

from evalpin.engine.read.related import lent_files
from evalpin.engine.read.spans.of_run import run_spans, trace_objects
from evalpin.engine.read.spans.span import Span
from evalpin.engine.workflow import Workflow
from evalpin.errors import EvalpinError, MissingObjectError
from evalpin.phrases import counted
from evalpin.records.run import EvidenceArtifact
from evalpin.records.workflow import EnvironmentVersion
from evalpin.report.case.steps.pairing import joined
from evalpin.report.case.steps.record import NativeRecord, NativeRecords
from evalpin.report.case.steps.spans import span_steps
from evalpin.report.case.steps.tape import TapedCalls
from evalpin.report.case.whole import CaseStep, CaseVerdict
from evalpin.report.cases import Side
from evalpin.report.evidence import ReportEvidence
from evalpin.sync.egress import may_hold

T = TypeVar("T")

_NATIVE = {
    "suite": "suite",
    "promptfoo": "promptfoo",
    "inspect": "inspect",
    "deepeval": "deepeval",
    "pydantic-evals": "pydantic_evals",
    "lm-eval": "lm_eval",
}
"""For each format that records steps, its module in `frameworks/`."""
_MISSHAPEN = (EvalpinError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading raises if a file has a shape that nobody foresaw. The run's reader never looked at these parts."""


@dataclass
class FoundSteps:
    steps: list[CaseStep] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_known: bool = True
    """False if steps may be absent that another run has. Then they cannot be compared."""
    expected: Any = None
    output: Any = None

    def lacks(self, note: str) -> None:
        self.notes.append(note)
        self.is_known = False


class RunSteps:
    def __init__(self, evidence: ReportEvidence) -> None:
        self._evidence = evidence
        self._gaps = FoundSteps()
        """What holds for every case: evidence that is withheld, gone or unreadable."""

    def of(
        self, side: Side, replicate: int, verdicts: Sequence[CaseVerdict], amounts: Mapping[str, Any]
    ) -> FoundSteps:
        """`amounts` are the tokens and cost of the whole case."""
        if self._evidence.egress == ():
            return FoundSteps(is_known=False)
        records, calls = self._records.get(side.key, ()), self._calls
        spans = [*self._spans.get(side.key, ()), *self._spans.get((side.key[0], None), ())]
        found = FoundSteps(notes=list(self._gaps.notes), is_known=self._gaps.is_known)
        numbers = list(side.replicates)
        record = NativeRecord()
        try:
            if len(records) == len(numbers):
                record = records[numbers.index(replicate)]()
            elif records:
                found.lacks("The result file's records of this case do not match its replicates.")
            taped = self._taped(calls, side, replicate, found)
            traced = list(span_steps(_of_replicate(spans, replicate, found), is_taped=bool(taped)))
            own = [] if traced and record.is_summary else record.steps
            found.steps = [calls.priced(calls.answered(step)) for step in joined(joined(taped, own), traced)]
        except _MISSHAPEN as error:
            found.lacks(f"The steps of this case cannot be read: {error}")
        found.expected, found.output = record.expected, record.output
        if not all(step.has_output for step in found.steps):
            found.notes.append(
                "The model's own reply was not recorded. What a transform made of it may differ because of either."
            )
        if record.was_reused and not any(
            step.source == "tape" and step.kind == "model" for step in found.steps
        ):
            found.lacks("The answer was reused from an earlier run, which has any model calls behind it.")
        found.steps = _with_rationales(_with_cost(found.steps, amounts), verdicts)
        return found

    def _taped(self, calls: TapedCalls, side: Side, replicate: int, found: FoundSteps) -> list[CaseStep]:
        if calls.unnamed:
            found.notes.append(
                f"{counted(calls.unnamed, 'model call')} on the tape named no case. Such calls are steps only "
                "where the framework's own record or a span has them."
            )
        case_id, numbers = side.key[0], list(side.replicates)
        if not (names := calls.names(case_id)):
            return []
        if self._evidence.producer.run.runner == "suite":
            return calls.steps([name for name in names if name.replicate == replicate])
        # Other runners give all repeats in one round the same name, and name no variant.
        rounds = self._rounds
        if len(numbers) != len(rounds) or len(self._variants) > 1:
            found.lacks(
                "This case's repeats share one name on the tape, so their calls cannot be told apart."
            )
            return []
        return calls.steps([name for name in names if name.round == rounds[numbers.index(replicate)]])

    @cached_property
    def _rounds(self) -> list[int]:
        return sorted(
            {attempt.round for attempt in self._evidence.producer.last_attempts if not attempt.listing}
        )

    @cached_property
    def _variants(self) -> set[str]:
        return {row.variant for row in self._evidence.rows}

    @cached_property
    def _records(self) -> NativeRecords:
        """The records of all attempts. A later round's follow an earlier one's, as its replicates do."""
        records: dict[tuple[str, str], list[Callable[[], NativeRecord]]] = defaultdict(list)
        log = self._evidence.producer
        order = {None: 0} | {one.attempt: at for at, one in enumerate(log.last_attempts) if not one.listing}
        native = [one for one in log.native_results if one.format in _NATIVE and one.attempt in order]
        native.sort(key=lambda artifact: order[artifact.attempt])
        for _, group in groupby(native, lambda artifact: artifact.attempt):
            for key, found in (self._from(list(group), self._read_native) or {}).items():
                records[key] += found
        return records

    def _read_native(self, artifacts: Sequence[EvidenceArtifact]) -> NativeRecords:
        module = import_module(f"{__package__}.frameworks.{_NATIVE[artifacts[0].format or '']}")
        with lent_files(self._evidence.store, artifacts) as files:
            records: NativeRecords = module.records(files)
        return records

    @cached_property
    def _calls(self) -> TapedCalls:
        log = self._evidence.producer
        tapes = [
            (one.round, tape) for one in log.last_attempts if (tape := log.artifact("tape", one.attempt))
        ]

        def read(_: object) -> TapedCalls:
            store, cases = self._evidence.store, {row.case_id for row in self._evidence.rows}
            environment = Workflow.load(store, log.run.workflow).environment
            return TapedCalls(
                ((round_, store.read(tape.object)) for round_, tape in tapes), cases, environment
            )

        return self._from([tape for _, tape in tapes], read) or TapedCalls((), (), EnvironmentVersion())

    @cached_property
    def _spans(self) -> dict[tuple[str | None, str | None], list[Span]]:
        """The collected spans by case and variant. A framework's own are read with the rest of its record."""
        evidence, by_case = self._evidence, defaultdict(list)
        if evidence.egress is None or "span_names" in evidence.egress:
            with self._noting_gaps("traces"):
                evidence.require(trace_objects(evidence.store, evidence.log))
                for span in run_spans(evidence.store, evidence.log, egress=evidence.egress):
                    if span.source == "otlp":
                        by_case[span.case_id, span.variant].append(span)
        return by_case

    def _from(
        self, artifacts: Sequence[EvidenceArtifact], read: Callable[[Sequence[EvidenceArtifact]], T]
    ) -> T | None:
        """Reads some artifacts, unless they are withheld or gone. They are held to the rule for a push."""
        egress = self._evidence.egress
        if not artifacts:
            return None
        if egress is not None and not all(may_hold(artifact).issubset(egress) for artifact in artifacts):
            self._gaps.is_known = False
            return None
        with self._noting_gaps(artifacts[0].name):
            self._evidence.require([artifact.object for artifact in artifacts])
            return read(artifacts)
        return None

    @contextmanager
    def _noting_gaps(self, name: str) -> Iterator[None]:
        """Turns evidence that is gone or unreadable into a note on every case."""
        try:
            yield
        except MissingObjectError as error:
            self._gaps.lacks(f"Steps are left out: {error}")
        except _MISSHAPEN as error:
            self._gaps.lacks(f"The steps in {name} cannot be read: {error}")


def _of_replicate(spans: Sequence[Span], replicate: int, found: FoundSteps) -> list[Span]:
    certain = [span for span in spans if span.variant is not None and span.replicate is not None]
    if unsure := len(spans) - len(certain):
        found.lacks(
            f"Left out: {counted(unsure, 'span')} of this case whose variant or replicate is not known."
        )
    return [span for span in certain if span.replicate == replicate]


def _with_cost(steps: list[CaseStep], amounts: Mapping[str, Any]) -> list[CaseStep]:
    """A case's only model call has the case's cost, if it also has all of its tokens."""
    tokens = amounts["input_tokens"], amounts["output_tokens"]
    calls = [at for at, step in enumerate(steps) if step.kind == "model"]
    if len(calls) == 1 and None not in tokens:
        call = steps[calls[0]]
        if call.cost_usd is None and (call.input_tokens, call.output_tokens) == tokens:
            steps[calls[0]] = replace(call, cost_usd=amounts["cost_usd"])
    return steps


def _with_rationales(steps: list[CaseStep], verdicts: Iterable[CaseVerdict]) -> list[CaseStep]:
    """Adds each judge's rationale as a step, unless a judge's call is there already."""
    if any(step.kind == "judge" for step in steps):
        return steps
    judged = (verdict for verdict in verdicts if verdict.judge and verdict.reason)
    return steps + [
        CaseStep("judge", verdict.criterion, "verdict", output=verdict.reason)
        for verdict in judged
        if verdict.outcome not in ("missing", "excluded")
    ]
