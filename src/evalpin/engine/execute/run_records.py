"""Builds the records that start and end every kind of run, and applies the gate on the way."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from evalpin.cas import Batch
from evalpin.encoding import storable
from evalpin.engine import git
from evalpin.engine.execute.attempts.attempt import add_artifact
from evalpin.engine.execute.notices import decision_notices, slow_falls
from evalpin.engine.run_log import RunLog, gate_input_of
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow
from evalpin.errors import RemoteError
from evalpin.policies.decisions import same_decision
from evalpin.policies.gate import decide
from evalpin.policies.judges.trust import relevant_validations
from evalpin.records.approved import ApprovedCases
from evalpin.records.base import Record
from evalpin.records.decision import GATE_REVISION, GateDecision, GateFacts, JudgeValidation
from evalpin.records.digest import Digest
from evalpin.records.run import (
    Acceptance,
    Completion,
    EvidenceArtifact,
    FrameworkAttempt,
    Reproducibility,
    RuleSummary,
    RunId,
    RunKind,
    Saving,
    Source,
    Status,
    Verdict,
    WorkflowRun,
)
from evalpin.records.scores import CaseDetail, GateInput, encode_details


@dataclass(frozen=True)
class DecisionInputs:
    """All that the gate needs to decide a run, apart from the run's own result."""

    workflow: Workflow
    baseline: RunLog | None = None
    variants: Mapping[str, str] = field(default_factory=dict)
    gate: bool = True
    earlier: GateDecision | None = None
    """An earlier decision. It is kept if the new one differs only by rounding, so that its sign-off still holds."""
    validations: Sequence[JudgeValidation] | None = None
    """The validations of judges to use. With None, the latest ones in the ledger are used."""
    approved: ApprovedCases | None = None
    """The cases that the run owes, if it is held to a lock that lists some."""
    baselines: Mapping[str, RunLog] = field(default_factory=dict)
    """The baselines that rules name for themselves, as far as they exist."""
    baseline_name: str | None = None
    """What `baseline` was called. If that is a promoted name, its earlier runs can show a slow fall."""
    unpaired: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """As in `GateFacts`. Those of `earlier` hold too, for each baseline that is still the same."""


class RunResult(NamedTuple):
    """A run's result before the gate, whether it was executed, imported or taken from an earlier run."""

    status: Status
    reproducibility: Reproducibility
    gate_input: GateInput | None = None
    """The rows. They are None unless the status is `succeeded`."""
    message: str | None = None
    attempts: Sequence[FrameworkAttempt] = ()
    accepted: Sequence[int | None] = (None,)
    """The attempts of this very run whose results count."""
    native_results: Sequence[Digest] = ()
    details: Sequence[CaseDetail] = ()
    artifacts: Sequence[EvidenceArtifact] = ()
    """Files that are in the CAS already, and that no event names yet."""
    tapes: Sequence[Digest] = ()
    misses: Sequence[str] = ()
    notices: Sequence[str] = ()
    saving: Saving | None = None
    stored_rows: EvidenceArtifact | None = None
    """Set if `gate_input` was read from this artifact, which is in the CAS already."""


ResultReporter = Callable[[Batch, RunResult, GateInput | None, GateDecision | None], EvidenceArtifact]
"""Makes one more artifact from a run's result and decision. A replay reports its differences this way."""


def new_run_id() -> RunId:
    return os.urandom(16).hex()


def start_record(
    kind: RunKind, inputs: DecisionInputs, sources: Sequence[Source] = (), **fields: Any
) -> WorkflowRun:
    """The first record of a run. `fields` are further fields of `WorkflowRun`."""
    workflow = inputs.workflow
    baseline = [Source(role="baseline", run_id=inputs.baseline.run_id)] if inputs.baseline else []
    baseline += [
        Source(role="baseline", run_id=log.run_id, name=name) for name, log in inputs.baselines.items()
    ]
    return WorkflowRun(
        kind=kind,
        workflow=workflow.digest,
        execution=workflow.parts.execution.digest(),
        parts=workflow.parts,
        runner=workflow.runner.name,
        sources=(*sources, *baseline),
        **fields,
    )


def inherited_fields(run: WorkflowRun) -> dict[str, Any]:
    """The fields for `start_record` of a run that replays `run`, or decides it again."""
    measured = run.context  # The commit is that of the evidence, whatever is checked out now.
    context = git.context(Path.cwd())
    return {
        "name": run.name,
        "cell": run.cell,
        "projection": run.projection,
        "context": measured.replace(actor=context.actor, job=context.job),
    }


def end_records(
    store: Store,
    run: WorkflowRun,
    inputs: DecisionInputs,
    result: RunResult,
    report: ResultReporter | None = None,
) -> list[Record]:
    """Decides, stores what the decision rests on, and returns the records that end the run."""
    definition = inputs.workflow.framework_definition.encode()
    accepted: list[Record] = []
    verdict: list[Record] = []
    gate_input = digest = decision = None
    with store.cas.batch() as batch:
        artifacts = [*result.artifacts, add_artifact(batch, "definition", definition, "application/json")]
        if result.details:
            artifacts.append(add_artifact(batch, "details", encode_details(result.details)))
        if result.gate_input:
            # The gate reads what was stored, as everyone will who checks it later.
            if result.stored_rows:
                artifacts.append(result.stored_rows)
                gate_input = result.gate_input
            else:
                stored = result.gate_input.encode()
                artifacts.append(add_artifact(batch, "gate_input", stored))
                gate_input = store.gate_inputs.decode(stored)
            digest = artifacts[-1].object
            accepted = [Acceptance(gate_input=digest, attempt=attempt) for attempt in result.accepted]
        if inputs.gate:
            if inputs.approved:
                batch.add(inputs.approved.encode())
            decision = decide_on(store, inputs, result, gate_input, digest)
            verdict = [_verdict(batch.add(decision.encode()), decision, inputs)]
        if report:
            artifacts.append(report(batch, result, gate_input, decision))
    notices = list(result.notices)
    if gate_input and decision:
        notices += decision_notices(store, run, decision, gate_input, inputs.approved, result.details)
        if decision.decision != "block" and inputs.baseline and inputs.baseline_name:
            notices += slow_falls(store, run, decision, gate_input, inputs.baseline, inputs.baseline_name)
    completion = Completion(
        status=result.status,
        reproducibility=result.reproducibility,
        message=result.message and storable(result.message),
        notices=tuple(dict.fromkeys(map(storable, notices))),
        saving=result.saving,
    )
    return [*artifacts, *accepted, *verdict, completion]


def decide_on(
    store: Store,
    inputs: DecisionInputs,
    result: RunResult,
    candidate: GateInput | None,
    digest: Digest | None,
) -> GateDecision:
    baseline_digest = gate_input_of(inputs.baseline) if inputs.baseline else None
    baseline = store.fetch_gate_input(baseline_digest) if baseline_digest else None
    named_digests = {name: gate_input_of(log) for name, log in inputs.baselines.items()}
    named = {name: store.fetch_gate_input(rows) for name, rows in named_digests.items()}
    if (validations := inputs.validations) is None:
        validations = _validations(store, candidate, baseline, *named.values())
    facts = GateFacts(
        parts=inputs.workflow.parts,
        status=result.status,
        reproducibility=result.reproducibility,
        attempts=tuple(result.attempts),
        native_results=tuple(result.native_results),
        gate_input=digest,
        baseline=baseline_digest,
        variants=dict(inputs.variants),
        validations=tuple(validations),
        approved_cases=inputs.approved.digest() if inputs.approved else None,
        revision=GATE_REVISION,
        baselines=named_digests,
        unpaired=_still_unpaired(inputs.earlier, {"": baseline_digest, **named_digests})
        | dict(inputs.unpaired),
    )
    decision = decide(inputs.workflow.gate_policy, facts, candidate, baseline, inputs.approved, named)
    if earlier := inputs.earlier:
        # An earlier revision's decision stands, with its sign-off, where today's gate comes to the same one.
        restated = earlier.replace(facts=earlier.facts.replace(revision=GATE_REVISION))
        if same_decision(restated, decision):
            return earlier
    return decision


def _still_unpaired(
    earlier: GateDecision | None, baselines: Mapping[str, Digest | None]
) -> dict[str, tuple[str, ...]]:
    if not earlier:
        return {}
    had = {"": earlier.facts.baseline, **earlier.facts.baselines}
    return {name: ids for name, ids in earlier.facts.unpaired.items() if had.get(name) == baselines.get(name)}


def _validations(store: Store, *scores: GateInput | None) -> Sequence[JudgeValidation]:
    if not any(row.judge for gate_input in scores if gate_input for row in gate_input.rows):
        return ()
    with suppress(RemoteError):  # a judge then stays unvalidated, and the run is kept
        store.remote.fetch_validations()
    return relevant_validations(store.acts(JudgeValidation), *scores)


def _verdict(digest: Digest, decision: GateDecision, inputs: DecisionInputs) -> Verdict:
    rules = tuple(RuleSummary(id=rule.id, state=rule.state, reasons=rule.reasons) for rule in decision.rules)
    emit_score = inputs.workflow.gate_policy.emit_score
    return Verdict(gate_decision=digest, decision=decision.decision, rules=rules, emit_score=emit_score)
