"""Runs one attempt, from digests to stored evidence. That needs only a CAS, so another machine can do it."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from evalpin.cas import Batch
from evalpin.encoding import storable
from evalpin.engine import plugins
from evalpin.engine.execute.attempts.toolchain import ToolchainChooser
from evalpin.engine.execute.attempts.warm_up import build_closing_models
from evalpin.engine.execute.resume.orders import Resumption
from evalpin.engine.execute.resume.unfinished import kept_folder
from evalpin.engine.execute.scratch import attempt_folder, swept_if_killed
from evalpin.engine.execute.timings import without_timings
from evalpin.engine.execute.workspace.provide import workspace_for
from evalpin.engine.pin import secrets, snapshot
from evalpin.engine.read.provenance import declaration_in
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow
from evalpin.errors import UsageError
from evalpin.ledger.keys import key_file
from evalpin.policies.rules.fields import native_values
from evalpin.records.digest import PREFIX, Digest
from evalpin.records.run import EvidenceArtifact, FrameworkAttempt, Place, Provenance, RunId, Status, Usage
from evalpin.records.workflow import AllowList, EnvironmentVersion
from evalpin.runners.attempt import AttemptOptions, AttemptOutput, run_attempt
from evalpin.runners.evidence import JSON_LINES
from evalpin.runners.protocol import AttemptError, Job, Results, Reused, Runner, Toolchain
from evalpin.sandbox.project.packages import ProjectCode
from evalpin.sandbox.redact.secrets import secret_values

if TYPE_CHECKING:
    from evalpin.sandbox.gateway.billing.budget import Budget

Isolation = Literal["required", "best-effort"]

MAX_LISTING_REQUESTS = 50


class Task(NamedTuple):
    """The order to make one attempt: all that the attempt needs beyond the CAS. A task holds no secret."""

    run_id: RunId
    workflow: Digest
    isolation: Isolation
    project: Path
    python: str | None = None
    attempt: int = 1
    shard: int = 0
    shards: int = 1
    try_: int = 1
    tapes: tuple[Digest, ...] = ()
    foreign_tapes: tuple[Digest, ...] = ()
    """Tapes that were recorded for another subject. Only judges are answered from them."""
    tapes_after_change: bool = False
    """Whether those tapes were recorded from other inputs."""
    offline: bool = False
    replay: bool = False
    """Whether this is a replay. One that has no network runs even if its secrets are not set."""
    journals: tuple[Digest, ...] = ()
    reuse: bool = False
    recorded_toolchain: Digest | None = None
    """In a replay, the artifact `environment` of the run that is replayed."""
    build_toolchain: bool = False
    listing: bool = False
    wave: int = 0
    round: int = 0
    selection: Mapping[str, str] | None = None
    """In a wave, the key and the id of each of its cases."""
    resumption: Resumption | None = None
    """The earlier attempts whose work it finishes, or whose tapes it may use."""

    @property
    def place(self) -> Place:
        return self.started.place

    @property
    def objects(self) -> tuple[Digest, ...]:
        """The objects that the attempt needs beside those of the workflow."""
        earlier = self.resumption.objects if self.resumption else ()
        return (
            *self.tapes,
            *self.foreign_tapes,
            *self.journals,
            *earlier,
            *filter(None, [self.recorded_toolchain]),
        )

    @property
    def started(self) -> FrameworkAttempt:
        """The record that says that this attempt began."""
        fields = {"attempt": self.attempt, "shard": self.shard, "try": self.try_}
        fields |= {"listing": self.listing, "wave": self.wave, "round": self.round}
        return FrameworkAttempt.model_validate(fields)


class AttemptResult(NamedTuple):
    """A finished attempt, with its files stored in the CAS. An executor hands this to the scheduler."""

    task: Task
    attempt: FrameworkAttempt
    artifacts: Sequence[EvidenceArtifact] = ()
    results: Results | None = None
    """The rows that were read. Their `native` holds only the values that the policy reads."""
    notices: Sequence[str] = ()
    misses: Sequence[str] = ()
    """Requests that were not on the tape."""
    lost: bool = False
    """Whether the worker vanished. That is not the workflow's fault, so it is retried whatever `retries` is."""

    @classmethod
    def broken(cls, task: Task, status: Status, message: str, *, lost: bool = False) -> "AttemptResult":
        attempt = task.started.replace(status=status, message=storable(message), reproducibility="live")
        return cls(task, attempt, lost=lost)


# The attributes that users may rely on. They are set here, since in the class mypy would take them for fields.
Task._public = ("run_id", "workflow", "attempt", "shard", "shards", "try_")  # type: ignore[attr-defined]
AttemptResult._public = ()  # type: ignore[attr-defined]


def perform(
    store: Store,
    task: Task,
    on_line: Callable[[str], None] | None = None,
    cancel: threading.Event | None = None,
    budget: "Callable[[], Budget] | None" = None,
) -> AttemptResult:
    """Checks the workflow out, runs it, and stores what it leaves. Only a damaged store raises.

    `budget` gives what the run's attempts share. It is asked for only behind an allow-list.
    """
    workflow = store.fetch_for(Workflow.load, task.workflow)
    trees = store.fetch_for(workflow.trees)
    with ExitStack() as afterwards, attempt_folder() as folder, ExitStack() as stack:
        try:
            values = secrets_for(workflow, task)
            toolchain, code = toolchain_for(store, workflow, task, stack)
        except (UsageError, AttemptError) as error:
            status: Status = error.status if isinstance(error, AttemptError) else "unsupported"
            return AttemptResult.broken(task, status, str(error))
        if values:
            afterwards.enter_context(swept_if_killed(folder, store.root))
        workspace = snapshot.overlay(trees["framework_definition"], trees["subject"])
        job = Job(
            runner=workflow.runner,
            environment=_for_listing(workflow.environment) if task.listing else workflow.environment,
            subject=workflow.subject,
            definition_tree=trees["framework_definition"],
            subject_tree=trees["subject"],
            workspace=stack.enter_context(workspace_for(store, workflow, workspace, folder)),
            toolchain=toolchain,
            project=task.project,
            shard=task.shard,
            shards=task.shards,
            journals=fetch_files(store, task.journals, folder),
            reuse=task.reuse,
            selection=task.selection,
            listing=task.listing,
            round=task.round,
        )
        options = AttemptOptions(
            isolation=task.isolation,
            secrets=values,
            hidden=[store.root, key_file().parent],
            tapes=fetch_files(store, task.tapes, folder),
            foreign_tapes=fetch_files(store, task.foreign_tapes, folder),
            tapes_after_change=task.tapes_after_change,
            offline=task.offline,
            on_line=on_line,
            cancel=cancel,
            code=code,
            on_start=build_closing_models,
        )
        if budget and isinstance(workflow.environment.network, AllowList):
            from evalpin.sandbox.gateway.billing.budget import Share

            options = replace(options, share=Share(budget(), is_retry=task.try_ > 1))
        (folder / "attempt").mkdir()
        runner = plugins.runner_for(workflow.runner)
        if _has_work_to_keep(task, workflow, runner):
            options = replace(
                options, keep_in=stack.enter_context(kept_folder(store, task.run_id, task.attempt))
            )
        if task.resumption and not task.listing:
            from evalpin.engine.execute.resume.taking import Taker

            taker = Taker(store, task.resumption, task.started, runner, job, folder)
            output = run_attempt(runner, *taker.prepare(options), folder / "attempt", plugins.reader)
            taker.settle(output)
        else:
            output = run_attempt(runner, job, options, folder / "attempt", plugins.reader)
        notices = list(code.notices)
        if not task.replay and _has_trouble(output):
            from evalpin.engine.execute.attempts.unpinned import unpinned_files

            notices += unpinned_files(task.project, workflow.runner.workdir, workspace, output)
        return _store_output(store, task, workflow, output, notices)


def _has_trouble(output: AttemptOutput) -> bool:
    rows = output.results.rows if output.results else []
    return output.status != "succeeded" or any(row.error is not None or row.passed is False for row in rows)


def _for_listing(environment: EnvironmentVersion) -> EnvironmentVersion:
    """Stops a suite that asks for all its answers as it loads, since listing it would cost a whole run."""
    limits = environment.limits
    is_tighter = limits.max_requests is not None and limits.max_requests < MAX_LISTING_REQUESTS
    if is_tighter or not isinstance(environment.network, AllowList):
        return environment
    return environment.replace(limits=limits.replace(max_requests=MAX_LISTING_REQUESTS))


def _has_work_to_keep(task: Task, workflow: Workflow, runner: Runner) -> bool:
    may_pay = isinstance(workflow.environment.network, AllowList) and not task.offline
    has_cases = runner.finished_cases_file(workflow.runner) is not None and not task.replay
    return (may_pay or has_cases) and not task.listing


def secrets_for(workflow: Workflow, task: Task) -> Mapping[str, str]:
    """The values of the attempt's secrets. Raises `ConfigError` if this machine lacks one that is needed."""
    if task.offline or (task.replay and workflow.environment.network == "off"):
        return secrets.at_hand(workflow.environment)
    return secret_values(workflow.environment, os.environ)


def toolchain_for(
    store: Store, workflow: Workflow, task: Task, stack: ExitStack
) -> tuple[Toolchain, ProjectCode]:
    return ToolchainChooser(
        store, workflow, task.project, task.python, task.recorded_toolchain, task.build_toolchain
    ).choose(stack)


def fetch_files(store: Store, digests: Sequence[Digest], folder: Path) -> tuple[Path, ...]:
    store.fetch(digests)
    files = {digest: folder / digest.removeprefix(PREFIX) for digest in digests}
    for digest, file in files.items():
        store.cas.copy_to(digest, file)
    return tuple(files.values())


def add_artifact(batch: Batch, name: str, data: bytes, media_type: str = JSON_LINES) -> EvidenceArtifact:
    return EvidenceArtifact(name=name, object=batch.add(data), size=len(data), media_type=media_type)


def _provenance(store: Store, workflow: Workflow, output: AttemptOutput, usage: Usage | None) -> Provenance:
    reused = output.results.reused if output.results and output.results.reused else Reused()
    return Provenance(
        declaration=store.fetch_for(declaration_in, workflow.parts),
        executions=reused.of_executions,
        reused_executions=len(reused.executions),
        reused_judgments=reused.judgments,
        usage=usage,
        retried_errors=output.retried_errors,
        shortened_timings=output.shortened_timings or output.reused_timings_are_short,
        **{"failed_in_transit": reused.failed_in_transit, **output.calls},
    )


def _store_output(
    store: Store, task: Task, workflow: Workflow, output: AttemptOutput, hints: Sequence[str]
) -> AttemptResult:
    artifacts, results = [], output.results
    with store.cas.batch() as batch:
        for file in output.files:
            fields = file._asdict()
            digest, size = batch.add_file(fields.pop("file"))
            artifacts.append(EvidenceArtifact(**fields, object=digest, size=size, attempt=task.attempt))
    usage, calls = None, output.case_usage
    if results and (calls or "usage" in results.extracts):
        from evalpin.engine.execute.attempts.usage import total_usage, untied_calls, with_case_usage

        usage = total_usage(results, calls, is_resumed=bool(task.resumption))
        if calls:
            results = with_case_usage(results, calls)
            hints = [*hints, *untied_calls(results, calls, workflow.gate_policy)]
    if results:
        results = replace(results, native=native_values(workflow.gate_policy, results.native), extracts={})
    if results and (output.shortened_timings or output.reused_timings_are_short):
        results, untimed = without_timings(
            results, workflow.gate_policy, of_reused=output.reused_timings_are_short
        )
        hints = [*hints, *untimed]
    attempt = task.started.replace(
        status=output.status,
        message=output.message and storable(output.message),
        exit_code=output.exit_code,
        reproducibility=output.reproducibility,
        not_enforced=tuple(output.not_enforced),
        toolchain=output.toolchain,
        provenance=_provenance(store, workflow, output, usage),
    )
    return AttemptResult(task, attempt, artifacts, results, [*output.notices, *hints], output.misses)
