"""Two machines and a remote, in any order of run, kill, resume, gc, purge, push and pull."""

import itertools
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import collect_support
from collect_support import WRITES, interrupt
from evalpin.engine.execute.workspace import provide
from evalpin.engine.reach import reachable_from_runs
from evalpin.records.digest import digest_of
from interrupted_support import verdicts_of, write_tree, write_waves
from store_faults import Pull, stop_at
from store_support import files_holding
from sync_support import Machine

machines = st.sampled_from([0, 1])
kills = st.none() | st.integers(1, 30)
"""The write, sync, rename or removal in the store at which the command is killed."""
late_kills = st.none() | st.integers(15, 60)
edits = st.dictionaries(
    st.sampled_from(["tree/0", "tree/1", "tree/in/0"]), st.none() | st.booleans(), min_size=1
)
"""For some files, whether they now pass. None removes the file."""


class Stores(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.remote = Path(self.scratch.name, "remote")
        self.machines = [Machine(Path(self.scratch.name, name)) for name in "ab"]
        self.machines[0].api.push(self.remote.as_uri())
        # What each machine, and the remote, was told that it has: runs with their data, and purged data.
        self.runs, self.purged = [{}, {}], [set(), set()]
        self.shared_runs, self.shared_purges = {}, set()
        self.count = 0

    def teardown(self):
        self.scratch.cleanup()

    def attempt(self, who, kill, command):
        """The command's result, or None if it was killed before it gave one."""
        return stop_at(self.machines[who].store, command, "kill", kill).result if kill else command()

    @rule(who=machines, kill=kills)
    def run(self, who, kill):
        self.count += 1
        data = b"private data %d." % self.count
        if run_id := self.attempt(who, kill, lambda: self.machines[who].execute(data={"d": data}).run_id):
            self.runs[who][run_id] = data

    @rule(who=machines, kill=kills, keep=st.sampled_from([None, 0, 1]))
    def gc(self, who, kill, keep):
        self.attempt(who, kill, lambda: self.machines[who].api.gc(keep_last=keep).bytes)

    @precondition(lambda self: any(self.runs))
    @rule(who=machines, kill=kills, pick=st.integers(0, 9))
    def purge(self, who, kill, pick):
        machine = self.machines[who]
        if held := [data for data in self.runs[who].values() if machine.open().cas.has(digest_of(data))]:
            data = held[pick % len(held)]
            if self.attempt(who, kill, lambda: machine.api.purge(digest_of(data), reason="asked to").reason):
                self.purged[who].add(data)

    @rule(who=machines)
    def push(self, who):
        assert not self.machines[who].api.push(self.remote.as_uri()).notices
        self.shared_runs |= self.runs[who]
        self.shared_purges |= self.purged[who]

    @rule(who=machines, kill=kills)
    def pull(self, who, kill):
        machine = self.machines[who]
        findings = self.attempt(who, kill, Pull(machine.store, machine.key.encode(), self.remote.as_uri()))
        assert not findings
        if findings is not None:
            self.runs[who] |= self.shared_runs
            self.purged[who] |= self.shared_purges

    @invariant()
    def each_store_verifies_and_holds_its_runs(self):
        for machine, runs in zip(self.machines, self.runs, strict=True):
            machine.findings()
            assert all(machine.api.show(run_id).allowed for run_id in runs)

    @invariant()
    def what_was_purged_is_gone(self):
        folders = [*(machine.store for machine in self.machines), self.remote]
        for folder, purged in zip(folders, [*self.purged, self.shared_purges], strict=True):
            assert not any(files_holding(folder, data) for data in purged)


class Evaluations(Stores):
    """Adds edits, resumes, waves and `gc --remote`. The model is a subject's verdicts, from which its rows follow."""

    def __init__(self):
        super().__init__()
        self.trees = [{"tree/always": True}, {"tree/always": True}]
        self.reader_count = itertools.count()

    @initialize()
    def begin_with_a_shared_run_and_a_kept_tree(self):
        self.run(0, kill=None)
        self.push(0)
        self.edit_and_run(0, kill=None, edits={"tree/0": False})

    def evaluate(self, who, kill, workflow, verdicts):
        """Runs a workflow. After a kill it is resumed, unless the killed run had not begun."""
        machine = self.machines[who]
        before = set(machine.run_ids())
        run_id = self.attempt(who, kill, lambda: machine.api.run(workflow).run_id)
        if not run_id:
            killed = set(machine.run_ids()) - before
            run_id = machine.api.run(workflow, resume=bool(killed)).run_id
            assert {machine.open().log(run_id).run.source("resumed")} - {None} == killed
        run, found = machine.api.show(run_id), verdicts_of(machine.open(), run_id)
        assert run.status == "succeeded" and found.items() <= verdicts.items()
        assert run.allowed == all(verdicts.values())
        return run, found

    @rule(who=machines, kill=late_kills, edits=edits)
    def edit_and_run(self, who, kill, edits):
        tree = self.trees[who] = {
            path: passes for path, passes in (self.trees[who] | edits).items() if passes is not None
        }
        workflow = write_tree(self.machines[who], tree)
        assert self.evaluate(who, kill, workflow, tree)[1] == tree

    @rule(who=machines, kill=late_kills, every=st.sampled_from([None, 2]))
    def run_in_waves(self, who, kill, every):
        """Either all cases pass, or every second one fails."""
        verdicts = {f"c{n}": not every or n % every > 0 for n in range(40)}
        run, found = self.evaluate(who, kill, write_waves(self.machines[who], verdicts), verdicts)
        assert len(found) == run.gate.looks[-1].cases == 40 - run.gate.not_run
        assert len(found) == 20 or not run.allowed

    @rule(who=machines, keep=st.sampled_from([None, 0, 1]), kill=st.none() | st.integers(0, 12))
    def push_collect_and_pull(self, who, keep, kill):
        """Of the runs that were whole at the remote, only those past the retention may lose an object."""
        self.push(who)
        runs, whole = self.at_the_remote()
        kept = set(runs[:keep])
        collect = partial(
            self.machines[who].api.gc_remote, self.remote.as_uri(), keep_last=keep, grace_days=0
        )
        if kill is None:
            collect()
        else:
            interrupt(collect, kill, collect_support.kill, lambda method, key: method in WRITES)
        runs_after, whole_after = self.at_the_remote()
        assert runs_after == runs and whole & kept <= whole_after
        self.pull(1 - who, kill=None)

    def at_the_remote(self):
        """As a new machine finds them: all runs, the newest first, and those that have all their objects."""
        reader = Machine(Path(self.scratch.name, f"reader-{next(self.reader_count)}"))
        assert not reader.api.pull(self.remote.as_uri()).findings
        reader.findings()
        store = reader.open()
        logs = sorted(
            store.logs(store.ledger.run_ids()), key=lambda log: log.events[0].timestamp, reverse=True
        )
        whole = {log.run_id for log in logs if is_whole(store, log)}
        assert self.shared_runs.keys() <= set(store.ledger.run_ids())
        return [log.run_id for log in logs], whole


def is_whole(store, log):
    return all(map(store.cas.has, reachable_from_runs(store.cas, [log]).objects))


@pytest.mark.slow
@pytest.mark.parametrize("examples", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_no_order_of_commands_damages_a_store_or_loses_a_run(examples):
    run_state_machine_as_test(Stores, settings=settings(max_examples=examples, stateful_step_count=20))


@pytest.fixture
def small_trees_are_kept(monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.setattr(provide, "MIN_KEPT_FILES", 1)


@pytest.mark.slow
@pytest.mark.sandbox
def test_no_order_of_commands_gives_other_rows_than_the_subjects(small_trees_are_kept):
    """`LIFECYCLES=N` tries N orders. Each takes seconds, so no shorter one is sought when one fails."""
    examples = int(os.environ.get("LIFECYCLES", 4))
    few = settings(max_examples=examples, stateful_step_count=12, phases=[Phase.generate])
    run_state_machine_as_test(seed(0)(Evaluations), settings=few)


@pytest.mark.slow
@pytest.mark.sandbox
def test_the_rules_reach_a_resume_and_an_expiry_at_the_remote(small_trees_are_kept):
    """A few random orders may miss these."""
    model = Evaluations()
    model.begin_with_a_shared_run_and_a_kept_tree()
    model.edit_and_run(0, kill=25, edits={"tree/0": True})
    model.run_in_waves(1, kill=50, every=2)
    model.push_collect_and_pull(1, keep=1, kill=4)
    model.push_collect_and_pull(0, keep=1, kill=None)
    model.each_store_verifies_and_holds_its_runs()
    runs, whole = model.at_the_remote()
    assert sum(log.run.source("resumed") is not None for log in model.machines[1].open().logs(runs)) == 2
    assert runs[0] in whole and runs[-1] not in whole
    model.teardown()
