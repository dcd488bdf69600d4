"""Judge validation: the comparison of people's labels with a judge's verdicts."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from evalpin.engine import git
from evalpin.engine.acts.labels.label_file import LabelFile
from evalpin.engine.acts.labels.outputs import RunOutputs, output_of
from evalpin.engine.acts.labels.selection import NO_VALIDATION, LabelledCases
from evalpin.engine.read.view import Run
from evalpin.engine.run_log import gate_input_of
from evalpin.engine.store import Store
from evalpin.errors import ConfigError, MissingObjectError, UsageError
from evalpin.policies.judges.error import count_verdicts
from evalpin.policies.judges.trust import Labels, meets_bars, validate_judge, verdicts_of
from evalpin.records.decision import JudgeValidation
from evalpin.records.policy import GatePolicy
from evalpin.records.scores import ScoreRow


@dataclass(frozen=True)
class Disagreement:
    """An output on which at least one label differs from the judge's verdict."""

    case_id: str
    variant: str
    replicate: int
    judge_passed: bool
    labels: tuple[bool, ...]
    rationale: str | None


@dataclass(frozen=True)
class Validation:
    """A judge's agreement with people's labels, and the policy that it is held to."""

    record: JudgeValidation
    policy: GatePolicy
    """The policy of the run, whose bars `state` is about."""
    disagreements: tuple[Disagreement, ...] = ()
    """The outputs that the judge let pass come first, since those are what makes a run falsely green."""

    @property
    def state(self) -> Literal["PASS", "FAIL", "INSUFFICIENT_EVIDENCE"]:
        """Whether the judge meets the policy's bars. It is `FAIL` only if more labels could not reach them."""
        if meets_bars(self.policy, self.record):
            lacks_error = self.policy.version >= 2 and self.record.on_bad is None
            return "INSUFFICIENT_EVIDENCE" if lacks_error else "PASS"
        agreement, bias = self.record.agreement, self.record.bias
        least, most = self.policy.minimum_evaluator_agreement, self.policy.maximum_evaluator_bias
        disagrees = least is not None and agreement.upper is not None and agreement.upper < least
        leans = most is not None and max(bias.lower or 0, -(bias.upper or 0)) > most
        return "FAIL" if disagrees or leans else "INSUFFICIENT_EVIDENCE"


def validate(store: Store, run: Run | str, *, criterion: str, labels: str | os.PathLike[str]) -> Validation:
    """Compares a judge's verdicts in `run` with a file of labels, and records the figures, good or bad."""
    judged = RunOutputs(store, run)
    rows = judged.rows[judged.criteria(criterion)[0]]
    judges = {(row.judge, row.judge_version) for row in rows}
    if len(judges) > 1:
        raise UsageError(
            f"{len(judges)} versions of a judge scored {criterion!r} in this run; one at a time is validated"
        )
    file = LabelFile(judged, rows, os.fspath(labels))
    given = file.read()
    cases = LabelledCases(judged, criterion, {output[0] for output in given}, file.from_blind_sheet)
    if cases.are_selected():
        raise ConfigError(f"{os.fspath(labels)} holds cases that are selected for review; {NO_VALIDATION}")
    counts = count_verdicts(verdicts_of(judged.gate_input, criterion), given)
    on_good, on_bad = (None, None) if cases.follow_verdicts() else counts
    policy = store.fetch_record(GatePolicy, judged.log.run.parts.gate_policy)
    agreement, bias = validate_judge(judged.gate_input, criterion, given, policy.confidence_level)
    with store.cas.lease():
        with store.cas.batch() as batch:
            digest, _ = batch.add_file(os.fspath(labels))
        record = JudgeValidation(
            criterion=criterion,
            judge=rows[0].judge or "",
            judge_version=rows[0].judge_version,
            labels=digest,
            gate_input=gate_input_of(judged.log),
            agreement=agreement,
            bias=bias,
            actor=git.actor(),
            on_good=on_good,
            on_bad=on_bad,
        )
        store.ledger.act(record)
    disagreements = sorted(_disagreements(judged, rows, given), key=lambda one: not one.judge_passed)
    return Validation(record, policy, tuple(disagreements))


def _disagreements(judged: RunOutputs, rows: Sequence[ScoreRow], labels: Labels) -> Iterator[Disagreement]:
    for row in rows:
        given, passed = labels.get(output_of(row), ()), row.outcome == "passed"
        if row.outcome in ("passed", "failed") and any(label != passed for label in given):
            try:
                rationale = judged.detail(row, "message")
            except MissingObjectError:  # The details were withheld or have expired.
                rationale = None
            yield Disagreement(*output_of(row), passed, tuple(given), rationale)
