"""What `compare` would decide of two runs, worked out without making a run."""

from dataclasses import replace

from evalpin.engine.execute import earlier_runs
from evalpin.engine.execute.notices import decision_notices
from evalpin.engine.execute.run_records import DecisionInputs, decide_on
from evalpin.engine.read.baselines import check_fit_as_baseline
from evalpin.engine.read.related import producer_of
from evalpin.engine.read.view import Run, approved_cases_of, decision_of
from evalpin.engine.run_log import RunLog, gate_input_of
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow
from evalpin.policies.rules.fit import check_evidence
from evalpin.records.run import Source


def preview_comparison(store: Store, baseline: RunLog, candidate: RunLog) -> Run:
    """Returns the candidate as if it had had this baseline, decided under its own policy. Nothing is written.

    The result has the candidate's id and events, so whoever shows it must say that it is not on record.
    """
    digest, baseline_digest = gate_input_of(candidate), gate_input_of(baseline)
    store.fetch([digest, baseline_digest])
    check_fit_as_baseline(store, baseline)
    workflow = store.fetch_for(Workflow.load, candidate.run.workflow)
    policy = workflow.gate_policy
    result = earlier_runs.evidence_of(store, candidate, policy)
    named = {name: store.fetch_log(run_id) for name, run_id in candidate.run.rule_baselines.items()}
    approved = store.fetch_for(approved_cases_of, store.fetch_for(decision_of, candidate))
    assert result.gate_input and candidate.completion  # It has a gate input, so it succeeded.
    named_rows = {name: store.fetch_gate_input(gate_input_of(log)) for name, log in named.items()}
    check_evidence(policy, result.gate_input, store.fetch_gate_input(baseline_digest), {}, named_rows)
    inputs = DecisionInputs(workflow, baseline, approved=approved, baselines=named)
    decision = decide_on(store, inputs, result, result.gate_input, digest)

    others = [source for source in candidate.run.sources if source.role != "baseline" or source.name]
    sources = (*others, Source(role="baseline", run_id=baseline.run_id))
    # The notices of the run, and the rest of its matrix, speak of the baseline that it really had.
    cell = candidate.run.cell and candidate.run.cell.replace(runs=())
    record = candidate.run.replace(sources=sources, cell=cell, merges_into=None)
    evidence = Source(role="evidence", run_id=producer_of(store, candidate).run_id)
    as_compared = record.replace(sources=(evidence, *sources))
    notices = (
        *earlier_runs.own_baseline(store, candidate, baseline),
        *decision_notices(store, as_compared, decision, result.gate_input, approved, result.details),
    )
    log = replace(candidate, run=record, completion=candidate.completion.replace(notices=notices))
    return Run(log=log, gate=decision, signed_off=None, metrics=decision.metrics, replay=None)
