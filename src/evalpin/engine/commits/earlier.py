"""Finds runs, in the store or at the remote, that have already measured a commit under the present suite."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property

from evalpin.engine.commits.restore import PinnedCommit
from evalpin.engine.execute.earlier_runs import ran_all_that_is_asked
from evalpin.engine.execute.run import HostOptions, new_task, toolchain_fingerprint
from evalpin.engine.execute.run_records import new_run_id
from evalpin.engine.read.provenance import declaration_in, drawn_on, may_hold_taped_answers
from evalpin.engine.read.related import counterparts
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store, StoreReader
from evalpin.engine.workflow import Workflow
from evalpin.errors import StoreError
from evalpin.records.digest import Digest
from evalpin.records.run import RunId


class EarlierRuns:
    """The runs that can stand for a new run of one commit."""

    def __init__(self, store: Store, pinned: PinnedCommit, options: HostOptions) -> None:
        self._store, self._pinned = store, pinned
        self._cells = pinned.resolution.cells
        self._workflow = self._cells[0][1]
        self._task = new_task(new_run_id(), self._workflow, pinned.resolution.project, options)

    def find(self, exclude: Collection[RunId] = ()) -> Iterator[list[RunLog]]:
        """Yields the runs of all cells, for each time that they ran. The remote is asked once the store has no more."""
        execution, seen = self._workflow.parts.execution.digest(), set(exclude)
        for asks_remote in (False, True):
            if asks_remote:
                self._store.remote.fetch_executions(execution)
            for run_id in self._store.ledger.runs_with(execution):
                logs = [] if run_id in seen else self._whole(run_id)
                if logs and seen.isdisjoint(log.run_id for log in logs):
                    yield logs
                seen.add(run_id)

    def _whole(self, run_id: RunId) -> list[RunLog]:
        """A run and the other cells of its matrix, or nothing unless all are fit."""
        with suppress(StoreError):  # Its scores have expired, or a cell was never pushed.
            log, values = self._store.log(run_id), [values for values, _ in self._cells]
            logs = list(filter(None, self._store.fetch_for(counterparts, log, values)))
            if len(logs) == len(self._cells) and all(
                self._is_alike(each, workflow) and self._store.fetch_for(_is_evidence, each, workflow)
                for each, (_, workflow) in zip(logs, self._cells, strict=True)
            ):
                return logs
        return []

    def _is_alike(self, log: RunLog, workflow: Workflow) -> bool:
        """Whether the run had this execution, and also those inputs of the commit that no digest covers."""
        run, pinned, attempts = log.run, self._pinned, log.last_attempts
        if run.kind != "execute" or not log.succeeded or run.execution != workflow.parts.execution.digest():
            return False
        if self._task.isolation == "required" and any(attempt.not_enforced for attempt in attempts):
            return False
        toolchains = {attempt.toolchain for attempt in attempts}
        if run.context.commit == pinned.commit and not run.measured:
            # With the very packages that are installed here, it cannot have had the commit's other ones.
            return not pinned.has_other_dependencies or self._toolchain not in toolchains
        if pinned.obstacles or (run.context.commit != pinned.commit and self._has_unpinned_inputs):
            return False
        return self._brings_its_packages or toolchains == {self._toolchain}

    @cached_property
    def _toolchain(self) -> Digest | None:
        return toolchain_fingerprint(self._store, self._workflow, self._task)

    @property
    def _has_unpinned_inputs(self) -> bool:
        declared = self._store.fetch_for(declaration_in, self._workflow.parts)
        return bool(self._workflow.environment.mounts or (declared and declared.service))

    @property
    def _brings_its_packages(self) -> bool:
        return bool(self._workflow.runner.lockfile or self._workflow.runner.container)


def _is_evidence(store: StoreReader, log: RunLog, workflow: Workflow) -> bool:
    """Whether a run is whole, and its answers are its own, so that no answer counts in two runs."""
    is_copied = any(
        each.run.source("cases") or (each.run.source("tape") and may_hold_taped_answers(store, each))
        for each in drawn_on(store.log, log, ["resumed"])
    )
    return not is_copied and ran_all_that_is_asked(store, log, workflow.gate_policy)
