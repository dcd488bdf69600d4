"""Finds the run that `--resume` finishes or whose tape `--reuse` falls back on, and what it may lend."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from evalpin.engine import plugins
from evalpin.engine.execute.resume.orders import EarlierAttempt, Resumption, is_of_use
from evalpin.engine.execute.timings import latency_metrics
from evalpin.engine.pin import diff
from evalpin.engine.read.provenance import declaration_in, declaration_of, drawn_on, is_stated
from evalpin.engine.read.related import Values, counterparts, producer_of
from evalpin.engine.read.view import Run
from evalpin.engine.run_log import RunLog, gate_input_of
from evalpin.engine.store import Store, StoreReader
from evalpin.engine.workflow import Workflow
from evalpin.errors import MissingObjectError, UsageError
from evalpin.phrases import some
from evalpin.records.run import Source
from evalpin.records.workflow import AllowList

_RECENT_RUNS = 200
"""How far back the previous run of a changed workflow is looked for."""
_PROSE = re.compile(r"(.*/)?(README|CHANGELOG|CONTRIBUTING|LICEN[CS]E)(\.(md|rst|txt))?", re.IGNORECASE)
"""Files that are written for people. Any other text may be a prompt."""


class Lent(NamedTuple):
    """What an earlier run gives to a new one."""

    resumption: Resumption | None = None
    sources: Sequence[Source] = ()
    notices: Sequence[str] = ()


def runs_to_resume(
    store: Store, reference: str | Run | bool, name: str | None, cells: Sequence[tuple[Values, Workflow]]
) -> list[RunLog | None]:
    """For each cell, the run that it finishes. Raises `UsageError` if there is none at all, or an unfit one."""
    if isinstance(reference, bool) or reference == "latest":
        logs = [_newest(store, name, values, workflow) for values, workflow in cells]
    elif not reference:  # An unset variable in a script must not turn a resume into a new run.
        raise UsageError("--resume cannot be empty")
    else:
        named = store.fetch_for(producer_of, store.fetch_run(reference))
        if named.run.kind != "execute" or named.run.runner != cells[0][1].runner.name:
            raise UsageError(
                f"run {named.run_id[:12]} did not execute this workflow, so it cannot be resumed"
            )
        logs = store.fetch_for(counterparts, named, [values for values, _ in cells])
    if not any(logs):
        raise UsageError("there is nothing to resume: this store has no run of this workflow")
    return [log and _ended(store, log) for log in logs]


def _ended(store: Store, log: RunLog) -> RunLog:
    """A run that was killed before it kept any work stays open until the next write, so it is closed here."""
    if not log.completion and not store.ledger.is_running(log.run_id):
        store.ledger.close_abandoned()
        log = store.log(log.run_id)
    if not log.completion:
        raise UsageError(f"run {log.run_id[:12]} is still running")
    return log


def resuming(
    store: Store, log: RunLog, workflow: Workflow, shards: int, *, retry_errors: bool, in_waves: bool
) -> Lent:
    """What `log` and the runs that it went on from lend to a run that finishes it."""
    name = f"run {log.run_id[:12]}"
    attempts = store.fetch_for(_lending_attempts, log, workflow)
    if not retry_errors and any(
        one.same_execution and one.attempt.status == "subject_error" for one in attempts
    ):
        raise UsageError(
            f"the subject itself broke in {name}. --retry-errors gives it a second chance, which the decision shows"
        )
    resumption = Resumption(tuple(attempts), retry_errors)
    store.fetch(resumption.objects)
    if log.run.execution != workflow.parts.execution.digest():
        has_tape = any(one.named("tape") for one in attempts)
        taken = "Only its tape answers" if has_tape else "No tape of it can answer either"
        notice = f"No case was taken from {name}, since {_since(store, log, workflow)}. {taken}."
        return Lent(resumption, [Source(role="tape", run_id=log.run_id)], [notice])
    if log.run.shards != shards:
        raise UsageError(f"{name} had `shards: {log.run.shards}`; resume it with as many")
    if in_waves and _had_waves(log) and log.run.parts.gate_policy != workflow.parts.gate_policy:
        raise UsageError(
            f"{name} ran in the waves of another policy; resume it with that one, or with --full"
        )
    notices = []
    if workflow.environment.network == "on" and not plugins.runner_for(workflow.runner).journal:
        notices.append(f"`network: on` leaves no tape, so the calls of {name} are made again.")
    # The tapes of the cases that it reused are needed to replay the new run.
    donors = [source for source in log.run.sources if source.role == "cases"]
    return Lent(resumption, [Source(role="resumed", run_id=log.run_id), *donors], notices)


def in_place_of_reuse(
    store: Store, name: str | None, values: Values, workflow: Workflow, *, has_tape: bool
) -> Lent:
    """Says why nothing can be reused. If only a timeout or prose changed, the previous run's tape answers."""
    if not (log := _newest(store, name, values, workflow)) or not log.completion:
        return Lent(notices=["Nothing was reused: this store has no earlier run of this workflow."])
    previous = f"run {log.run_id[:12]}"
    if log.run.execution == workflow.parts.execution.digest():
        why = "had another toolchain or isolation, or was not live" if log.succeeded else "did not finish"
        advice = "" if log.succeeded else " --resume finishes it."
        return Lent(notices=[f"Nothing was reused: {previous} {why}.{advice}"])
    notice = f"Nothing was reused from {previous}, since {_since(store, log, workflow)}."
    changes = store.fetch_for(_changes, log, workflow)
    if (
        not has_tape
        and changes
        and all(map(_is_harmless, changes))
        and not _reads_latency(store, log, workflow)
    ):
        attempts = store.fetch_for(_lending_attempts, log, workflow)
        tapes = [one._replace(same_execution=False) for one in attempts if one.named("tape")]
        if tapes and all(map(store.cas.has, (resumption := Resumption(tuple(tapes))).objects)):
            source = Source(role="tape", run_id=log.run_id)
            return Lent(resumption, [source], [f"{notice} Its tape answers the calls that it holds."])
    return Lent(notices=[notice])


def _newest(store: Store, name: str | None, values: Values, workflow: Workflow) -> RunLog | None:
    """This store's newest execution of these very inputs, or else of a workflow with this name and runner."""
    for events in filter(
        None, map(store.ledger.events, store.ledger.runs_of(workflow.parts.execution.digest()))
    ):
        if (log := RunLog.of(events)).run.kind == "execute":
            return log
    for log in map(store.log, islice(store.ledger.own_runs(), _RECENT_RUNS)):
        run = log.run
        if (run.kind, run.name, run.runner, run.cell_values) == (
            "execute",
            name,
            workflow.runner.name,
            values,
        ):
            return log
    return None


def _lending_attempts(store: StoreReader, log: RunLog, workflow: Workflow) -> list[EarlierAttempt]:
    """The attempts that hold finished work, oldest first. One that succeeded holds all of those before it."""
    cases_file = plugins.runner_for(workflow.runner).finished_cases_file(workflow.runner)
    found, finished = [], set()
    for one in drawn_on(store.log, log, ["resumed", "tape"]):
        same = one.run.kind == "execute" and one.run.execution == workflow.parts.execution.digest()
        lends_tape = same or _tape_can_answer(store, one, workflow)
        for attempt in sorted(one.attempts, key=lambda attempt: attempt.attempt, reverse=True):
            place = one.run.execution, one.run.shards, attempt.place
            if place in finished or attempt.listing or not lends_tape:
                continue
            artifacts = tuple(
                artifact
                for artifact in one.artifacts
                if artifact.attempt == attempt.attempt
                and (is_of_use(artifact, cases_file) if same else artifact.name == "tape")
            )
            found.append(EarlierAttempt(attempt, one.run.shards, artifacts, same))
            if attempt.status == "succeeded":
                finished.add(place)
        if one.succeeded and not _had_waves(one):  # It may have stopped before a wave that an older run had.
            break
    return found[::-1]


def _had_waves(log: RunLog) -> bool:
    return any(attempt.wave for attempt in log.attempts)


def _tape_can_answer(store: StoreReader, log: RunLog, workflow: Workflow) -> bool:
    """Whether the tape of another execution holds answers of this very subject."""
    if not isinstance(workflow.environment.network, AllowList) or not is_stated(log):
        return False
    declared = declaration_in(store, workflow.parts)
    if declaration_of(store.read, log) != declared:
        return False
    if not (declared and declared.service) or log.run.parts.subject == workflow.parts.subject:
        return True
    # The files of a service never run in the sandbox, so no request shows that they changed.
    changes = [change for change in _changes(store, log, workflow) if change.part == "subject"]
    return bool(changes) and all(map(_is_harmless, changes))


def _changes(store: StoreReader, log: RunLog, workflow: Workflow) -> list[diff.WorkflowChange]:
    """How an execution differs from that of `log`. It is empty if the records of `log` have expired."""
    try:
        changes = diff.between(store, log.run.workflow, workflow)
    except MissingObjectError:
        return []
    return [change for change in changes if change.part != "gate_policy"]


def _since(store: Store, log: RunLog, workflow: Workflow) -> str:
    """Names what changed, without any value: a notice is an event, which leaves even where settings may not."""
    paths = dict.fromkeys(change.path for change in store.fetch_for(_changes, log, workflow))
    return f"{some(paths) or 'the workflow'} changed"


def _is_harmless(change: diff.WorkflowChange) -> bool:
    return bool(_PROSE.fullmatch(change.path)) if change.is_file else change.path == "limits.timeout_s"


def _reads_latency(store: Store, log: RunLog, workflow: Workflow) -> bool:
    """Whether some metric needs live timings, which a tape cannot give."""
    outline = None
    if log.succeeded and store.cas.has(digest := gate_input_of(log)):
        outline = store.fetch_gate_input(digest).header.outline
    return bool(latency_metrics(workflow.gate_policy, outline))
