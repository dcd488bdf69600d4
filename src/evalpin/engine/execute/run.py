"""The main job: check a workflow against its pin, execute it, and gate the result."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack

from evalpin.engine import git, plugins
from evalpin.engine.execute import earlier_runs
from evalpin.engine.execute.attempts.attempt import Isolation, Task, secrets_for, toolchain_for
from evalpin.engine.execute.attempts.executor import Executor, LocalExecutor
from evalpin.engine.execute.earlier_runs import MeasuredBaseline
from evalpin.engine.execute.resume.tidying import tidy
from evalpin.engine.execute.run_records import DecisionInputs, new_run_id, start_record
from evalpin.engine.execute.schedule import Observer, PreparedRun, run_to_completion
from evalpin.engine.pin import secrets
from evalpin.engine.pin.lock.check import check_expected, check_lock, unlisted_cases
from evalpin.engine.pin.lock.file import LockFile
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.pin.resolve import Target, resolve
from evalpin.engine.read import related
from evalpin.engine.read.provenance import declaration_in, tapes_for
from evalpin.engine.read.view import Run, fetch_view
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow
from evalpin.errors import UsageError
from evalpin.records.digest import Digest
from evalpin.records.policy import GatePolicy
from evalpin.records.run import Cell, CiContext, RunId, Source
from evalpin.records.workflow import AllowList
from evalpin.runners.attempt import describe_gpu
from evalpin.runners.protocol import AttemptError
from evalpin.sandbox import bubblewrap
from evalpin.sandbox.toolchain.host import describe, fingerprint


class HostOptions(TypedDict, total=False):
    """The options that say how to execute. None of them is part of a digest."""

    isolation: Isolation | None
    """By default `required` where `$CI` is set, else `best-effort`."""
    python: str | None
    jobs: int
    """How many cells and shards run side by side on this machine."""
    executor: Executor | None
    observer: Observer | None


class RunOptions(HostOptions, total=False):
    locked: bool
    """Refuse a workflow that is not the one in `evalpin.lock`, and hold the run to the cases that it approves."""
    lock_from: str | None
    """Like `locked`, but with the lock file of this git ref."""
    expect: str | None
    """Refuse a workflow with any other digest."""
    gate: bool
    baseline: str | Run | None
    merges_into: str | None
    """A git ref. Each promoted name then means the run of that commit, else of its newest promoted ancestor."""
    reuse: bool
    secrets: Sequence[str]
    tape: str | Run | None
    """A run whose tape answers the requests that it holds."""
    offline: bool
    """Fail a request that is not on `tape`, rather than call out."""
    full: bool
    """Run every case and repeat, even where the policy would stop early. A baseline needs that."""
    resume: bool | str | Run | None
    """Finish an interrupted or incomplete run: this one, or with True the newest of this workflow."""
    retry_errors: bool
    """With `resume`: also run again the cases that ended in the subject's own error or timeout."""


def run(store: Store, target: Target = None, **options: Unpack[RunOptions]) -> Run:
    """Runs a workflow file, or a stored workflow by digest or tag.

    A broken attempt or a blocking gate is a result, not an exception: see `Run.allowed`.
    """
    with store.cas.lease():
        resolution = resolve(store, target, secrets=options.get("secrets", ()))
        if resolution.matrix:
            raise UsageError("this workflow has a matrix; call `run_matrix`")
        return _run(store, resolution, options)[0]


def run_matrix(store: Store, target: Target = None, **options: Unpack[RunOptions]) -> list[Run]:
    """Like `run`, but returns one run for each cell of a matrix. A workflow without a matrix gives one run."""
    bubblewrap.probe_ahead()
    with store.cas.lease():
        return _run(store, resolve(store, target, secrets=options.get("secrets", ())), options)


def execute(store: Store, prepared_runs: Sequence[PreparedRun], options: HostOptions) -> list[Run]:
    observer = options.get("observer") or Observer()
    executor = options.get("executor") or LocalExecutor(store, options.get("jobs", 1), observer.output)
    run_to_completion(store, prepared_runs, executor, observer)
    return [fetch_view(store, store.fetch_log(prepared.run_id)) for prepared in prepared_runs]


def new_task(run_id: RunId, workflow: Workflow, project: Path, options: HostOptions, **fields: Any) -> Task:
    """A task under the host's options. `fields` are further fields of `Task`."""
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    isolation = options.get("isolation") or ("required" if in_ci else "best-effort")
    return Task(run_id, workflow.digest, isolation, project, options.get("python"), **fields)


def toolchain_fingerprint(store: Store, workflow: Workflow, task: Task) -> Digest | None:
    """What an attempt of `task` would record as its toolchain."""
    try:
        with ExitStack() as stack:
            toolchain, _ = toolchain_for(store, workflow, task, stack)
            programs = plugins.runner_for(workflow.runner).probe(toolchain, workflow.runner)
        return fingerprint(describe(toolchain, programs) | describe_gpu(workflow.environment))
    except (UsageError, AttemptError):
        return None  # the attempt meets the same fault, and records it


def _run(store: Store, resolution: Resolution, options: RunOptions) -> list[Run]:
    return execute(store, prepare(store, resolution, options), options)


def prepare(
    store: Store, resolution: Resolution, options: RunOptions, measured: Mapping[str, MeasuredBaseline] = {}
) -> list[PreparedRun]:
    """Prepares one run for each cell. All that can be refused is refused here.

    With the option `merges_into`, the `measured` runs stand for the baselines of those names.
    """
    lock = check_pin(store, resolution, options)
    if options.get("offline") and not options.get("tape"):
        raise UsageError("--offline needs --tape RUN")
    resumes = options.get("resume") not in (None, False)
    if resumes and (options.get("tape") or options.get("reuse")):
        raise UsageError("--resume cannot stand beside --tape or --reuse: it takes what its own run had")
    if options.get("retry_errors") and not resumes:
        raise UsageError("--retry-errors needs --resume")
    tidy(store)
    resumed = _resumed_runs(store, resolution, options)
    if not lock and options.get("gate", True) and any(log and log.run.locked for log in resumed):
        store.notify("the run that is resumed was held to evalpin.lock, so this one is too")
        lock = check_lock(store, resolution, None)
    return _RunPreparer(store, resolution, options, lock, resumed).prepare_all(measured)


def _resumed_runs(store: Store, resolution: Resolution, options: RunOptions) -> list[RunLog | None]:
    if (reference := options.get("resume")) is None or reference is False:
        return [None for _ in resolution.cells]
    from evalpin.engine.execute.resume.choosing import runs_to_resume

    return runs_to_resume(store, reference, resolution.name, resolution.cells)


def check_pin(store: Store, resolution: Resolution, options: RunOptions) -> LockFile | None:
    """Checks the workflow against its lock and its expected digest. Returns the lock, if one is in force."""
    expect, lock_from = options.get("expect"), options.get("lock_from")
    # An unset variable in a CI script gives an empty option, which must not turn the check off.
    if "" in (expect, lock_from, options.get("tape")):
        raise UsageError("--expect, --lock-from and --tape cannot be empty")
    locked = options.get("locked") or lock_from
    if (locked or expect) and not options.get("gate", True):
        raise UsageError(
            "--no-gate cannot stand beside --locked, --expect or --lock-from: the pin covers the gate"
        )
    lock = check_lock(store, resolution, lock_from) if locked else None
    if expect:
        check_expected(store, resolution, expect)
    return lock


class _RunPreparer(NamedTuple):
    """Finds each run's baseline, tapes and reusable results, so that any refusal comes before a run begins."""

    store: Store
    resolution: Resolution
    options: RunOptions
    lock: LockFile | None
    resumed: Sequence[RunLog | None]
    """For each cell, the run that it finishes."""

    def prepare_all(self, measured: Mapping[str, MeasuredBaseline]) -> list[PreparedRun]:
        """Prepares one run for each cell. What the cells share is looked up once."""
        resolution, options, lock = self.resolution, self.options, self.lock
        cells, workflows = zip(*resolution.cells, strict=True)
        run_ids = tuple(new_run_id() for _ in cells)
        matrix = resolution.digest if resolution.matrix else None
        context = git.context(resolution.project)
        shared = {"name": resolution.name, "projection": resolution.projection, "context": context}
        if resolution.commit:
            other = CiContext(actor=context.actor, commit=resolution.commit, job=context.job)
            shared |= {"context": other, "measured": True}
        for (
            notice
        ) in resolution.notices:  # They name what the run lacks, which is worth knowing before it starts.
            self.store.notify(notice)
        shared_notices = [*resolution.notices, *(unlisted_cases(resolution, lock) if lock else ())]
        # A run of another commit is compared with nothing, so it needs none of the policy's baselines.
        policy = GatePolicy() if resolution.commit else workflows[0].gate_policy
        target, kept = earlier_runs.for_merge_target(
            self.store, resolution.project, options.get("merges_into"), options.get("baseline"), policy
        )
        if target and measured:
            target = target.with_measured(measured)
            kept |= {name: each.run_id for name, each in measured.items()}
        own_name = earlier_runs.baseline_name(options.get("baseline"), policy)
        baselines = earlier_runs.baselines_for(self.store, options.get("baseline"), policy, cells, kept)
        prepared_runs = []
        for run_id, values, workflow, (baseline, notices), taped, resumed in zip(
            run_ids, cells, workflows, baselines, self._taped_runs(cells), self.resumed, strict=True
        ):
            approved = lock.cases_of(resolution.file.name, values) if lock and resolution.file else None
            named, more_notices = earlier_runs.rule_baselines(self.store, policy, values, kept)
            inputs = DecisionInputs(
                workflow,
                baseline,
                gate=options.get("gate", True),
                approved=approved,
                baselines=named,
                baseline_name=own_name,
                unpaired=earlier_runs.unpaired_cases(measured, own_name, policy),
            )
            cell = Cell(values=dict(values), matrix=matrix, runs=run_ids) if matrix else None
            prepared_runs.append(
                self._prepare(
                    run_id,
                    inputs,
                    taped,
                    resumed,
                    shared_notices + notices + more_notices,
                    cell=cell,
                    merges_into=target,
                    locked=lock is not None,
                    **shared,
                )
            )
        return prepared_runs

    def _prepare(
        self,
        run_id: RunId,
        inputs: DecisionInputs,
        taped: RunLog | None,
        resumed: RunLog | None,
        notices: list[str],
        **facts: Any,
    ) -> PreparedRun:
        store, resolution, options, workflow = self.store, self.resolution, self.options, inputs.workflow
        task = new_task(run_id, workflow, resolution.project, options, shards=resolution.shards)
        task = task._replace(offline=options.get("offline", False), reuse=options.get("reuse", False))
        journal = plugins.runner_for(workflow.runner).journal
        toolchain = toolchain_fingerprint(store, workflow, task) if task.reuse else None
        enforced = task.isolation == "required"
        if (
            toolchain
            and not journal
            and (earlier := earlier_runs.reusable_run(store, workflow, toolchain, enforced))
        ):
            run = start_record("reuse", inputs, [Source(role="evidence", run_id=earlier.run_id)], **facts)
            notices.append(f"reused the evidence of run {earlier.run_id[:12]}; nothing was executed")
            notices += earlier_runs.own_baseline(store, earlier, inputs.baseline)
            result = earlier_runs.evidence_of(store, earlier, workflow.gate_policy)
            return PreparedRun(run_id, run, inputs, result=result, notices=notices)

        task, sources = self._with_tapes(task, workflow, taped, notices)
        if toolchain and journal:
            journals = earlier_runs.journals_for(store, workflow, journal, toolchain, enforced)
            task = task._replace(journals=tuple(chain.from_iterable(journals.values())))
            sources += [Source(role="cases", run_id=donor) for donor in journals]
        policy = workflow.gate_policy
        full = policy.has_looks and (options.get("full", False) or bool(resumed and resumed.run.full))
        if resumed or (toolchain and not task.journals):
            from evalpin.engine.execute.resume import choosing

            if resumed:
                retry_errors = options.get("retry_errors", False)
                in_waves = policy.sequential and inputs.gate and not full
                lent = choosing.resuming(
                    store, resumed, workflow, task.shards, retry_errors=retry_errors, in_waves=in_waves
                )
            else:
                values = facts["cell"].values if facts["cell"] else {}
                lent = choosing.in_place_of_reuse(
                    store, resolution.name, values, workflow, has_tape=bool(taped)
                )
            task = task._replace(resumption=lent.resumption)
            sources += lent.sources
            notices += lent.notices
        if not options.get("executor"):  # workers have secrets of their own
            secrets_for(workflow, task)
        secrets.refuse_in_settings(workflow)
        secrets.refuse_in_stored_files(store, workflow)
        run = start_record("execute", inputs, sources, shards=task.shards, full=full, **facts)
        tasks = [task._replace(shard=shard) for shard in range(task.shards)]
        prepared = PreparedRun(run_id, run, inputs, tasks, notices=notices)
        if policy.max_replicates if full else policy.has_looks and inputs.gate:
            from evalpin.engine.execute.waves.sampler import Sampler

            return prepared._replace(course=Sampler(store, run, inputs, tasks, policy))
        return prepared

    def _taped_runs(self, cells: Sequence[related.Values]) -> list[RunLog | None]:
        if not (reference := self.options.get("tape")):
            return [None for _ in cells]
        named = self.store.fetch_run(reference)
        return [log or named for log in self.store.fetch_for(related.counterparts, named, cells)]

    def _with_tapes(
        self, task: Task, workflow: Workflow, taped: RunLog | None, notices: list[str]
    ) -> tuple[Task, list[Source]]:
        if not taped:
            return task, []
        if not isinstance(workflow.environment.network, AllowList):
            raise UsageError("--tape needs `network: {allow: [HOST:PORT]}` in the workflow's environment")
        producer = related.producer_of(self.store, taped)
        name = f"run {producer.run_id[:12]}"
        declared = self.store.fetch_for(declaration_in, workflow.parts)
        own, foreign = self.store.fetch_for(tapes_for, declared, producer)
        if not own and not foreign:
            raise UsageError(f"{name} left no tape")
        has_judges_apart = workflow.runner.name == "suite"
        if not own:
            other = f"the tape of {name} is of a subject with another version, image or config"
            if task.offline and (not has_judges_apart or (declared and declared.service)):
                raise UsageError(f"{other}, so it cannot answer for this one; run without --offline")
            notices.append(f"{other}, so it answers {'only the judges' if has_judges_apart else 'nothing'}")
        foreign = foreign if has_judges_apart else ()
        self.store.fetch([*own, *foreign])
        after_change = producer.run.execution != workflow.parts.execution.digest()
        task = task._replace(tapes=own, foreign_tapes=foreign, tapes_after_change=after_change)
        return task, [Source(role="tape", run_id=producer.run_id)]
