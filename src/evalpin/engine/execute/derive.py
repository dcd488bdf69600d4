"""Runs that execute nothing: importing results, deciding stored ones again, and comparing two."""

import mimetypes
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from evalpin.encoding import encode_lines, storable
from evalpin.engine import git, plugins
from evalpin.engine.execute import earlier_runs
from evalpin.engine.execute.attempts.attempt import add_artifact
from evalpin.engine.execute.merge import merge_results
from evalpin.engine.execute.run_records import (
    DecisionInputs,
    RunResult,
    inherited_fields,
    new_run_id,
    start_record,
)
from evalpin.engine.execute.schedule import PreparedRun, run_to_completion
from evalpin.engine.pin.resolve import read_policy
from evalpin.engine.read import related
from evalpin.engine.read.latest import run_to_decide_on
from evalpin.engine.read.view import Run, approved_cases_of, decision_of, fetch_view, gravity
from evalpin.engine.run_log import RunLog, gate_input_of
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow, load_as
from evalpin.errors import ConfigError, NotFoundError, UsageError, suggest
from evalpin.policies.rules.fields import native_values
from evalpin.policies.rules.fit import check_evidence
from evalpin.records.policy import GatePolicy
from evalpin.records.run import EvidenceArtifact, RunId, RunKind, Source
from evalpin.records.scores import GateInput
from evalpin.records.workflow import (
    EnvironmentVersion,
    FrameworkDefinition,
    ResultFile,
    RunnerVersion,
    SubjectVersion,
    Tree,
)
from evalpin.runners.evidence import JSON_LINES
from evalpin.runners.protocol import AttemptError
from evalpin.runners.readers.size_limits import most_bytes

PolicySource = str | os.PathLike[str] | GatePolicy | None
"""A policy file, the digest or tag of a stored policy, or a parsed one."""


def import_results(
    store: Store,
    files: Sequence[str | os.PathLike[str]],
    *,
    format: str,
    policy: PolicySource = None,
    baseline: str | Run | None = None,
    name: str | None = None,
) -> Run:
    """Makes a run from result files that were produced elsewhere. Their making is unknown, so the run is `live`."""
    plugins.reader(format)
    # A link keeps its own name, whose ending may tell the reader what it holds.
    paths = list({os.path.realpath(file): Path(file) for file in files}.values())
    for path in paths:
        if not path.is_file() or not os.access(path, os.R_OK):
            raise UsageError(f"{path.absolute()} is not a readable file")
        if path.stat().st_size > (limit := most_bytes(format, path)):  # before it is copied into the store
            raise UsageError(f"{path.absolute()} is larger than the limit of {limit >> 20} MB")
    if not paths:
        raise UsageError("there is no file to import")
    gate_policy, notices = _policy(store, policy, GatePolicy())
    [(base, more_notices)] = earlier_runs.baselines_for(store, baseline, gate_policy)
    named, named_notices = earlier_runs.rule_baselines(store, gate_policy, {})
    notices += more_notices + named_notices
    with store.cas.lease():
        with store.cas.batch() as batch:
            empty = batch.add(Tree().encode())
            native = [_native(n, path, format, *batch.add_file(path)) for n, path in enumerate(paths)]
        workflow = Workflow(
            runner=RunnerVersion(contract="import/1", result=ResultFile(path="*", format=format)),
            framework_definition=FrameworkDefinition(tree=empty),
            subject=SubjectVersion(tree=empty),
            environment=EnvironmentVersion(),
            gate_policy=gate_policy,
        )
        called = earlier_runs.baseline_name(baseline, gate_policy)
        inputs = DecisionInputs(workflow, base, baselines=named, baseline_name=called)
        result = read_import(store, native, gate_policy, is_new=True)
        run = start_record("import", inputs, name=name and storable(name), context=git.context(Path.cwd()))
        prepared = PreparedRun(new_run_id(), run, inputs, result=result, notices=notices)
        return _record(store, [prepared])[0]


def read_import(
    store: Store, native: Sequence[EvidenceArtifact], policy: GatePolicy, *, is_new: bool = False
) -> RunResult:
    """Reads imported files from the store, so that the scores are those of the bytes that were kept."""
    result = _read_files(store, native, policy, is_new)
    if not result.gate_input:
        return result
    with store.cas.batch() as batch:
        digest, size = batch.add_stream(result.gate_input.chunks())
    # The gate needs the rows as they were stored. The reader's own are let go first, which halves the memory.
    result = result._replace(gate_input=None)
    stored = EvidenceArtifact(name="gate_input", object=digest, size=size, media_type=JSON_LINES)
    return result._replace(gate_input=store.fetch_gate_input(digest), stored_rows=stored)


def _read_files(
    store: Store, native: Sequence[EvidenceArtifact], policy: GatePolicy, is_new: bool
) -> RunResult:
    digests = [artifact.object for artifact in native]
    result = RunResult("missing_evidence", "live", native_results=digests, artifacts=native)
    try:
        results = store.fetch_for(related.read_again, native, is_new=is_new)
    except AttemptError as error:
        return result._replace(status=error.status, message=str(error))
    with store.cas.batch() as batch:
        extracts = {name: encode_lines(lines) for name, lines in results.extracts.items() if lines}
        artifacts = [*native, *(add_artifact(batch, name, data) for name, data in extracts.items())]
    results = replace(results, native=native_values(policy, results.native))
    return merge_results(result._replace(artifacts=artifacts, notices=results.notices), [results])


def gate(
    store: Store, run: str | Run, *, policy: PolicySource = None, baseline: str | Run | None = None
) -> Run:
    """Decides a run's stored evidence again, by default under its own policy and against its own baseline.

    Where `latest` or a promoted name means a matrix, every cell is decided, and the gravest is returned.
    """
    return min(decide_again(store, "regate", run, policy, baseline, None), key=gravity)


def compare(
    store: Store,
    *,
    baseline: str | Run,
    candidate: str | Run,
    policy: PolicySource = None,
    variants: Mapping[str, str] | None = None,
) -> Run:
    """Pairs two runs case by case. `variants` maps a candidate's variant to the baseline's.

    A matrix is treated as by `gate`.
    """
    return min(decide_again(store, "compare", candidate, policy, baseline, variants or {}), key=gravity)


def decide_again(
    store: Store,
    kind: RunKind,
    reference: str | Run,
    policy: PolicySource,
    baseline: str | Run | None,
    variants: Mapping[str, str] | None,
) -> list[Run]:
    """Decides stored evidence again, in one new run for each cell. An id means one cell, a name its whole matrix."""
    with store.cas.lease():
        named = run_to_decide_on(store, reference)
        logs = [named] if _is_id(store, reference) else store.fetch_for(related.matrix_runs, named)
        prepared_runs = [_prepare_again(store, kind, log, policy, baseline, variants) for log in logs]
        if named.run.cell and (count := len(named.run.cell.runs)) > 1:
            if len(prepared_runs) == 1:
                notice = f"this decides one of the {count} cells of a matrix; `evalpin runs` lists the others"
                prepared_runs = [prepared_runs[0]._replace(notices=[*prepared_runs[0].notices, notice])]
            else:
                prepared_runs = _as_one_matrix(prepared_runs)
        return _record(store, prepared_runs)


def decide_against(
    store: Store,
    log: RunLog,
    baseline: RunId | None,
    named: Mapping[str, RunId],
    notices: Sequence[str] = (),
    unpaired: Mapping[str, tuple[str, ...]] = {},
) -> list[Run]:
    """Decides a run's whole matrix again, with another own `baseline`, or other runs for some rules' baselines.

    `unpaired` replaces the cases that the earlier decision left out of a comparison.
    """
    with store.cas.lease():
        prepared_runs = []
        for cell in store.fetch_for(related.matrix_runs, log):
            own = None
            if baseline:
                other = store.fetch_log(baseline)
                [counterpart] = store.fetch_for(related.counterparts, other, [cell.run.cell_values])
                own = fetch_view(store, counterpart) if counterpart else None
            prepared = _prepare_again(store, "regate", cell, None, own, None, named)
            inputs = replace(prepared.inputs, unpaired=unpaired)
            prepared_runs.append(prepared._replace(inputs=inputs, notices=[*notices, *prepared.notices]))
        return _record(store, _as_one_matrix(prepared_runs) if log.run.cell else prepared_runs)


def _prepare_again(
    store: Store,
    kind: RunKind,
    log: RunLog,
    policy: PolicySource,
    baseline: str | Run | None,
    variants: Mapping[str, str] | None,
    moved: Mapping[str, RunId] = {},
) -> PreparedRun:
    workflow, earlier = store.fetch_for(Workflow.load, log.run.workflow), store.fetch_for(decision_of, log)
    gate_policy, notices = _policy(store, policy, workflow.gate_policy)
    base, more_notices = _baseline(store, log, baseline, gate_policy, workflow.gate_policy)
    notices += earlier_runs.own_baseline(store, log, base)
    result = earlier_runs.evidence_of(store, log, gate_policy)
    if variants is None:
        variants = earlier.facts.variants if earlier else {}
    workflow = replace(workflow, gate_policy=gate_policy)
    named, named_notices = earlier_runs.rule_baselines(
        store, gate_policy, log.run.cell_values, {**log.run.rule_baselines, **moved}
    )
    notices += named_notices
    inputs = DecisionInputs(
        workflow,
        base,
        variants,
        earlier=earlier,
        approved=store.fetch_for(approved_cases_of, earlier),
        baselines=named,
        baseline_name=earlier_runs.baseline_name(baseline, gate_policy),
    )
    run = start_record(
        kind, inputs, [Source(role="evidence", run_id=log.run_id)], **inherited_fields(log.run)
    )
    return PreparedRun(new_run_id(), run, inputs, result=result, notices=notices + more_notices)


def _as_one_matrix(prepared_runs: Sequence[PreparedRun]) -> list[PreparedRun]:
    """Makes the new runs each other's cells, so that `promote` and `report` take the new decisions together."""
    run_ids = tuple(prepared.run_id for prepared in prepared_runs)
    return [
        prepared._replace(run=prepared.run.replace(cell=prepared.run.cell.replace(runs=run_ids)))
        for prepared in prepared_runs
        if prepared.run.cell
    ]


def _is_id(store: Store, reference: str | Run) -> bool:
    """Whether `reference` means one very run, as an id does. A name stands for a whole matrix."""
    if isinstance(reference, Run):
        return True
    return reference != "latest" and store.find_run(reference).startswith(reference)


def _baseline(
    store: Store, log: RunLog, reference: str | Run | None, policy: GatePolicy, own_policy: GatePolicy
) -> tuple[RunLog | None, list[str]]:
    # A policy's baseline is a name that moves; the run's own baseline is the one that it meant.
    if reference is None and policy.baseline in (None, own_policy.baseline):
        reference = log.run.source("baseline")
        if not reference:
            notice = f"this run had no baseline; `--baseline {policy.baseline}` gives it one"
            return None, [notice] if policy.baseline else []
    # A name stands for a whole matrix. An id is that very cell, so that two cells can be compared.
    is_id = reference and _is_id(store, reference)
    values = log.run.cell.values if log.run.cell and not is_id else {}
    return earlier_runs.baselines_for(store, reference, policy, [values])[0]


def _record(store: Store, prepared_runs: Sequence[PreparedRun]) -> list[Run]:
    """Records runs whose results are at hand. A policy that cannot fit them is refused before any run begins."""
    for prepared in prepared_runs:
        inputs = prepared.inputs
        if prepared.result and (candidate := prepared.result.gate_input):
            baseline = store.fetch_gate_input(gate_input_of(inputs.baseline)) if inputs.baseline else None
            if baseline and inputs.variants:
                _check_variants("candidate", inputs.variants.keys(), candidate)
                _check_variants("baseline", inputs.variants.values(), baseline)
            named = {
                name: store.fetch_gate_input(gate_input_of(log)) for name, log in inputs.baselines.items()
            }
            check_evidence(inputs.workflow.gate_policy, candidate, baseline, inputs.variants, named)
    with store.cas.batch() as batch:
        for prepared in prepared_runs:
            for record in prepared.inputs.workflow.records:
                batch.add(record.encode())
    run_to_completion(store, prepared_runs)
    return [fetch_view(store, store.fetch_log(prepared.run_id)) for prepared in prepared_runs]


def _policy(store: Store, source: PolicySource, default: GatePolicy) -> tuple[GatePolicy, list[str]]:
    if source is None or isinstance(source, GatePolicy):
        return source or default, []
    if os.path.exists(source):
        return read_policy(Path(source))
    try:
        return store.fetch_for(load_as, GatePolicy, store.fetch_object(str(source))), []
    except NotFoundError:
        raise ConfigError(f"{source}: no such file, and no stored policy has this digest or tag") from None


def _check_variants(side: str, names: Iterable[str], gate_input: GateInput) -> None:
    known = {row.variant for row in gate_input.rows}
    if unknown := sorted(set(names) - known):
        raise UsageError(f"the {side} has no variant {unknown[0]!r}; {suggest(unknown[0], known)}")


def _native(index: int, path: Path, format: str, digest: str, size: int) -> EvidenceArtifact:
    name = storable(path.name)
    return EvidenceArtifact(
        name=f"native_result/{index}/{name}" if index else "native_result",
        object=digest,
        size=size,
        media_type=mimetypes.MimeTypes().guess_type(name)[0] or "application/octet-stream",
        path=name,
        format=format,
    )
