"""Executing a past run again from the store alone, and saying whether it came out the same."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, Unpack

from evalpin.cas import Batch
from evalpin.encoding import encode_lines
from evalpin.engine import plugins
from evalpin.engine.execute.attempts.attempt import Task, add_artifact, secrets_for
from evalpin.engine.execute.derive import read_import
from evalpin.engine.execute.run import HostOptions, execute, new_task
from evalpin.engine.execute.run_records import (
    DecisionInputs,
    RunResult,
    inherited_fields,
    new_run_id,
    start_record,
)
from evalpin.engine.execute.schedule import PreparedRun
from evalpin.engine.execute.timings import latency_metrics
from evalpin.engine.pin import secrets
from evalpin.engine.pin.resolve import current_root
from evalpin.engine.read import related
from evalpin.engine.read.provenance import Tapes, tapes_to_replay
from evalpin.engine.read.view import Run, approved_cases_of, decision_of
from evalpin.engine.run_log import RunLog, gate_input_of
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow
from evalpin.errors import MissingObjectError, UsageError
from evalpin.records.decision import GateDecision
from evalpin.records.policy import GatePolicy
from evalpin.records.run import EvidenceArtifact, Source
from evalpin.records.scores import GateInput, ScoreRow

Difference = dict[str, Any]


def replay(
    store: Store,
    run: str | Run,
    *,
    live: bool = False,
    build_toolchain: bool = False,
    **options: Unpack[HostOptions],
) -> Run:
    """Executes `run` again; the result's `replay` says what differed. Only `live` lets it reach a network.

    With `build_toolchain`, a run that had no lockfile gets its recorded packages from their registry.
    """
    with store.cas.lease():
        log = store.fetch_run(run)
        if not log.completion:
            raise UsageError(f"run {log.run_id[:12]} has not finished")
        producer, decision = related.producer_of(store, log), store.fetch_for(decision_of, log)
        related.check_artifacts(store, producer)
        workflow = store.fetch_for(Workflow.load, log.run.workflow)
        baseline = log.run.source("baseline")
        inputs = DecisionInputs(
            workflow,
            baseline=store.fetch_log(baseline) if baseline else None,
            variants=decision.facts.variants if decision else {},
            gate=decision is not None,
            validations=decision.facts.validations if decision else None,
            approved=store.fetch_for(approved_cases_of, decision),
            baselines={name: store.fetch_log(run_id) for name, run_id in log.run.rule_baselines.items()},
        )
        store.fetch(map(gate_input_of, filter(None, [inputs.baseline, *inputs.baselines.values()])))
        scores = store.fetch_gate_input(gate_input_of(log)) if log.succeeded else None
        sources = [Source(role="replayed", run_id=log.run_id)]
        opened = start_record(
            "replay",
            inputs,
            sources,
            shards=producer.run.shards,
            full=producer.run.full,
            **inherited_fields(log.run),
        )
        original = _Original(store, log, producer, workflow, scores, decision, live)
        prepared = PreparedRun(new_run_id(), opened, inputs, report=original.report_differences)
        if workflow.runner.name == "import":
            result = read_import(store, producer.native_results, workflow.gate_policy)
            notice = "this run was imported, so nothing was executed: its files were read and gated again"
            prepared = prepared._replace(result=result, notices=[notice])
        else:
            tasks = _tasks(store, prepared, producer, live, options)
            tasks = [_with_toolchain(store, task, producer, build_toolchain) for task in tasks]
            prepared = _on_the_same_course(store, prepared._replace(tasks=tasks), producer, scores)
        return execute(store, [prepared], options)[0]


def _on_the_same_course(
    store: Store, prepared: PreparedRun, producer: RunLog, scores: GateInput | None
) -> PreparedRun:
    """Lets a replay take the waves and rounds of its original. If that broke, the gate says how far to go."""
    sampling = scores.header.sampling if scores else None
    if not sampling and not any(attempt.wave or attempt.round for attempt in producer.attempts):
        return prepared
    from evalpin.engine.execute.waves.sampler import Sampler

    policy = store.fetch_record(GatePolicy, producer.run.parts.gate_policy)
    return prepared._replace(
        course=Sampler(store, prepared.run, prepared.inputs, prepared.tasks, policy, sampling)
    )


def _tasks(
    store: Store, prepared: PreparedRun, producer: RunLog, live: bool, options: HostOptions
) -> list[Task]:
    workflow, shards = prepared.inputs.workflow, producer.run.shards
    from_tape = workflow.environment.network != "off" and not live
    tapes = [
        store.fetch_for(tapes_to_replay, producer, shard) if from_tape else Tapes() for shard in range(shards)
    ]
    task = new_task(
        prepared.run_id,
        workflow,
        current_root(workflow.runner),
        options,
        shards=shards,
        offline=from_tape,
        replay=True,
    )
    tasks = [
        task._replace(shard=n, tapes=own, foreign_tapes=foreign) for n, (own, foreign) in enumerate(tapes)
    ]
    if from_tape and not any(task.tapes for task in tasks):
        raise UsageError(
            f"run {producer.run_id[:12]} could use the network and left no tape; replay it with --live, "
            "or record the next one with `network: {allow: [HOST:PORT]}`"
        )
    # An input that was purged or never pulled is named now, before a run begins.
    store.fetch([digest for tree in store.fetch_for(workflow.stored_trees) for digest in tree.files.values()])
    store.fetch([tape for task in tasks for tape in (*task.tapes, *task.foreign_tapes)])
    if not options.get("executor"):
        secrets_for(workflow, tasks[0])
    secrets.refuse_in_stored_files(store, workflow)
    return tasks


def _with_toolchain(store: Store, task: Task, producer: RunLog, build: bool) -> Task:
    """Gives a task the record of the toolchain that its shard had."""
    attempts = (attempt.attempt for attempt in producer.last_attempts if attempt.shard == task.shard)
    try:
        if artifact := producer.artifact("environment", next(attempts, None)):
            store.fetch([artifact.object])
            return task._replace(recorded_toolchain=artifact.object, build_toolchain=build)
    except MissingObjectError:
        pass  # The record was purged, and the replay can do without it.
    if build:
        raise UsageError(f"run {producer.run_id[:12]} has no record of its toolchain, so it cannot be built")
    return task


class _Original(NamedTuple):
    """The run that is replayed, and the run that produced its evidence."""

    store: Store
    log: RunLog
    producer: RunLog
    workflow: Workflow
    scores: GateInput | None
    decision: GateDecision | None
    live: bool

    def report_differences(
        self, batch: Batch, result: RunResult, scores: GateInput | None, decision: GateDecision | None
    ) -> EvidenceArtifact:
        differences: list[Difference] = [{"kind": "request", "message": miss} for miss in result.misses]
        status = self.log.completion.status if self.log.completion else None
        if status != result.status:
            differences.append({"kind": "status", "before": status, "after": result.status})
        if self.scores and scores:
            differences += _case_differences(self.scores, scores)
            if self.decision and decision:
                timings = latency_metrics(self.workflow.gate_policy, scores.header.outline)
                differences += _gate_differences(self.decision, decision, timings)
        report = {
            "of": self.log.run_id,
            "reproduced": not differences and scores is not None,
            "differences": differences,
            "responses": self._changed_responses(result) if self.live else [],
        }
        return add_artifact(batch, "replay", encode_lines([report]), "application/json")

    def _changed_responses(self, result: RunResult) -> list[Any]:
        own, foreign = self.store.fetch_for(tapes_to_replay, self.producer)
        before = [tape for tape in (*own, *foreign) if self.store.cas.has(tape)]
        if not before or not result.tapes:
            return []
        from evalpin.engine.execute.response_changes import changed_responses
        from evalpin.sandbox.gateway.matching.ignore import Matcher

        random_parts = plugins.runner_for(self.workflow.runner).random_parts
        matcher = Matcher(self.workflow.environment.tape.ignore, random_parts)
        return changed_responses(self.store, before, result.tapes, matcher)


def _case_differences(before: GateInput, after: GateInput) -> Iterator[Difference]:
    old, new = _observations(before), _observations(after)
    for key in sorted(old.keys() | new.keys()):
        if Counter(old[key]) != Counter(new[key]):
            place = dict(zip(("case_id", "criterion", "variant"), key, strict=True))
            yield {"kind": "case", **place, "before": sorted(old[key]), "after": sorted(new[key])}


def _observations(gate_input: GateInput) -> dict[tuple[str, str, str], list[str]]:
    """The observations of each case, criterion and variant. Their order means nothing, as replicates have none."""
    found = defaultdict(list)
    for row in gate_input.rows:
        found[row.case_id, row.criterion, row.variant].append(_observation(row))
    return found


def _observation(row: ScoreRow) -> str:
    """A row as text to compare. A score keeps twelve digits, since the last bits differ between processors."""
    if row.outcome in ("missing", "excluded"):
        return row.outcome
    score = "" if row.score is None else f" {row.score:.12g}"
    label = "" if row.label is None else f" (label {row.label})"
    return row.outcome + score + label


def _gate_differences(before: GateDecision, after: GateDecision, timings: set[str]) -> Iterator[Difference]:
    old, new = ({rule.id: rule.state for rule in decision.rules} for decision in (before, after))
    changed = [rule for rule in old | new if old.get(rule) != new.get(rule)]
    timed = {r.id for r in (*before.rules, *after.rules) if any(e.id in timings for e in r.evidence)}
    for rule in changed:
        if rule not in timed:
            yield {"kind": "rule", "id": rule, "before": old.get(rule), "after": new.get(rule)}
    if before.decision != after.decision and timed.isdisjoint(changed):
        yield {"kind": "decision", "before": before.decision, "after": after.decision}
