"""What a run takes from earlier ones: evidence, a baseline, tapes, and single cases."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from evalpin.engine.execute.run_records import RunResult
from evalpin.engine.execute.timings import latency_metrics
from evalpin.engine.read.baselines import check_fit_as_baseline, sampling_of
from evalpin.engine.read.provenance import drawn_on, is_stated, may_hold_taped_answers
from evalpin.engine.read.related import Values, check_artifacts, counterparts, producer_of, read_again
from evalpin.engine.read.view import Run
from evalpin.engine.run_log import RunLog, gate_input_of
from evalpin.engine.store import MIN_ID_DIGITS, Store, StoreReader
from evalpin.engine.workflow import Workflow
from evalpin.errors import ConfigError, MissingObjectError, NotFoundError, UsageError
from evalpin.policies.rules.fields import native_fields, native_values
from evalpin.records.digest import Digest
from evalpin.records.policy import GatePolicy
from evalpin.records.run import BaselineDistance, MergeTarget, RunId

_JOURNALS = 4
"""How many earlier runs offer their cases. A run's journal holds what it reused too, so a few are enough."""


class MeasuredBaseline(NamedTuple):
    """A run of an old subject under the present suite, which stands for a baseline's name."""

    run_id: RunId
    new_cases: tuple[str, ...] = ()
    """The cases that the old suite lacked. They stay unpaired."""


def evidence_of(store: Store, log: RunLog, policy: GatePolicy) -> RunResult:
    """A finished run's evidence, ready to be decided under `policy`. Damage to any of it raises."""
    if not log.completion:
        raise UsageError(f"run {log.run_id[:12]} has not finished")
    producer = producer_of(store, log)
    check_artifacts(store, producer)
    result = RunResult(
        status=log.completion.status,
        reproducibility=log.completion.reproducibility,
        message=log.completion.message,
        attempts=producer.attempts,
        native_results=[artifact.object for artifact in producer.native_results],
    )
    if not log.succeeded:
        return result
    gate_input = store.fetch_gate_input(gate_input_of(log))
    known = native_fields(store.fetch_record(GatePolicy, log.run.parts.gate_policy))
    is_in_one_piece = len(producer.last_attempts) <= 1 and not any(a.wave for a in producer.last_attempts)
    if set(native_fields(policy)) - set(known) and is_in_one_piece and producer.native_results:
        try:
            native = native_values(policy, store.fetch_for(read_again, producer.native_results).native)
            gate_input = gate_input._replace(header=gate_input.header.replace(native=native))
        except MissingObjectError as error:
            notice = f"the native result cannot be read for new fields: {error}"
            result = result._replace(notices=[notice])
    return result._replace(gate_input=gate_input)


def own_baseline(store: Store, log: RunLog, baseline: RunLog | None) -> Iterator[str]:
    """A notice if a run is compared with itself."""
    if baseline and producer_of(store, baseline).run_id == producer_of(store, log).run_id:
        yield "the run is compared with itself: the baseline is this run's own evidence"


def baselines_for(
    store: Store,
    reference: str | Run | None,
    policy: GatePolicy,
    cells: Sequence[Values] = ({},),
    kept: Mapping[str, RunId] = {},
) -> list[tuple[RunLog | None, list[str]]]:
    """Finds each cell's baseline run, with notices. The baseline that a policy names need not exist yet.

    The names in `kept` mean those runs.
    """
    if reference == "":  # an unset variable in a CI script must not turn the comparison off
        raise UsageError("--baseline cannot be empty")
    name = reference.run_id if isinstance(reference, Run) else reference
    name = name or policy.baseline
    if not name:
        return [(None, []) for _ in cells]
    run_id = kept.get(name) or (
        store.fetch_run(name).run_id if reference else _baseline_of_policy(store, name)
    )
    return _cells_of_baseline(store, name, run_id, cells)


def for_merge_target(
    store: Store, project: Path, commit: str | None, reference: str | Run | None, policy: GatePolicy
) -> tuple[MergeTarget | None, dict[str, RunId]]:
    """Finds the run that each promoted name means for the commit that a change merges into, if one is given."""
    if commit is None:
        return None, {}
    if not commit:  # an unset variable in a CI script
        raise UsageError("--merges-into cannot be empty")
    from evalpin.engine.read.commits import CommitOrder
    from evalpin.engine.read.promoted import promoted_for

    commit = CommitOrder(project).resolve(commit)
    names = dict.fromkeys(filter(None, (baseline_name(reference, policy), *policy.baseline_names)))
    found = list(filter(None, (promoted_for(store, name, project, commit) for name in names)))
    distances = tuple(BaselineDistance(name=one.name, commit=one.commit, behind=one.behind) for one in found)
    return MergeTarget(commit=commit, baselines=distances), {one.name: one.run_id for one in found}


def unpaired_cases(
    measured: Mapping[str, MeasuredBaseline], own_name: str | None, policy: GatePolicy
) -> dict[str, tuple[str, ...]]:
    """The new cases of each measured baseline that the policy uses, under the name that a decision gives it."""
    names = {"": own_name, **{name: name for name in policy.baseline_names}}
    found = {key: measured[name].new_cases for key, name in names.items() if name and name in measured}
    return {key: case_ids for key, case_ids in found.items() if case_ids}


def baseline_name(reference: str | Run | None, policy: GatePolicy) -> str | None:
    """What the run's own baseline is called, unless it was given as a `Run`."""
    return None if isinstance(reference, Run) else reference or policy.baseline


def rule_baselines(
    store: Store, policy: GatePolicy, cell: Values, kept: Mapping[str, RunId] = {}
) -> tuple[dict[str, RunLog], list[str]]:
    """Finds the baselines that rules name for themselves, with notices. Names move, so those in `kept` stay."""
    found: dict[str, RunLog] = {}
    notices = []
    for name in policy.baseline_names:
        run_id = kept.get(name) or _baseline_of_policy(store, name)
        [(log, more)] = _cells_of_baseline(store, name, run_id, [cell])
        found |= {name: log} if log else {}
        notices += more
    return found, notices


def _cells_of_baseline(
    store: Store, name: str, run_id: RunId | None, cells: Sequence[Values]
) -> list[tuple[RunLog | None, list[str]]]:
    if not run_id:
        notice = f"there is no baseline {name!r} yet; `evalpin promote RUN --as {name}` names one"
        return [(None, [notice]) for _ in cells]
    logs = store.fetch_for(counterparts, store.fetch_log(run_id), cells)
    store.fetch([gate_input_of(log) for log in logs if log])
    for log in filter(None, logs):
        check_fit_as_baseline(store, log)
    no_cell = f"the baseline {name!r} has no matrix cell with these values"
    return [(log, [] if log else [no_cell]) for log in logs]


def _baseline_of_policy(store: Store, name: str) -> RunId | None:
    """Finds the run that a policy names. `latest` and short prefixes such as `b` could match by accident."""
    if name == "latest":
        raise ConfigError("a policy's baseline cannot be `latest`, or a regression would pass when run twice")
    try:
        run_id = store.fetch_run(name).run_id
    except NotFoundError:
        return None
    return run_id if len(name) >= MIN_ID_DIGITS or store.promoted(name) else None


def reusable_run(store: Store, workflow: Workflow, toolchain: Digest, enforced: bool) -> RunLog | None:
    """The newest run whose whole evidence can stand in for executing `workflow` again."""
    for log in _executed_alike(store, workflow.parts.execution.digest(), toolchain, enforced):
        # Under a tape its timings are unknown, and release 0.1.0 may have played it another subject's answers.
        needs_live = latency_metrics(workflow.gate_policy, None) or not is_stated(log)
        if needs_live and may_hold_taped_answers(store, log):
            continue
        is_held = log.succeeded and all(store.cas.has(artifact.object) for artifact in log.artifacts)
        if is_held and ran_all_that_is_asked(store, log, workflow.gate_policy):
            return log
    return None


def ran_all_that_is_asked(store: StoreReader, log: RunLog, policy: GatePolicy) -> bool:
    """Whether a run has every case and repeat that `policy` could ask for, and no others."""
    if (sampling := sampling_of(store, log)) is None:
        return policy.max_replicates is None
    has_rounds = policy.max_replicates or sampling.last_look.repeats > sampling.repeats
    return sampling.is_complete and (not has_rounds or log.run.parts.gate_policy == policy.digest())


def journals_for(
    store: Store, workflow: Workflow, journal: str, toolchain: Digest, enforced: bool
) -> dict[str, list[Digest]]:
    """The journals of recent live runs with the same subject, environment and toolchain, by run."""
    found = (
        (log.run_id, [a.object for a in log.artifacts if a.path == journal and store.cas.has(a.object)])
        for log in _executed_alike(store, workflow.parts.subject, toolchain, enforced)
        if (log.run.parts.environment, log.run.runner) == (workflow.parts.environment, workflow.runner.name)
        and not any(may_hold_taped_answers(store, one) for one in drawn_on(store.log, log, ["resumed"]))
    )
    return dict(islice((pair for pair in found if pair[1]), _JOURNALS))


def _executed_alike(store: Store, digest: Digest, toolchain: Digest, enforced: bool) -> Iterator[RunLog]:
    """Yields the runs that this store executed with `digest` and `toolchain`; if `enforced`, only in a sandbox."""
    for events in filter(None, map(store.ledger.events, store.ledger.runs_of(digest))):
        log = RunLog.of(events)
        attempts = log.last_attempts
        alike = all(a.toolchain == toolchain and not (enforced and a.not_enforced) for a in attempts)
        if log.run.kind == "execute" and log.completion and attempts and alike:
            yield log
