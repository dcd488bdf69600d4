"""Wherever `run --resume` is stopped, the next one has the rows of an undisturbed one, and gives no second chance."""

import signal
from collections import Counter

import pytest

import evalpin
from interrupted_support import check_after, outcome_of, verdicts_of, write_tree
from resume_support import PATIENCE_S, QUESTIONS, WRONG_AT_FIRST, run, write
from store_faults import restorable, some_faults, stop_at

pytestmark = pytest.mark.slow

PAID_BEFORE = 5


def kill_midway(project, meter):
    meter.stall_after = PAID_BEFORE
    process = project.start("run")
    assert meter.stalled.wait(PATIENCE_S), process.communicate()
    process.send_signal(signal.SIGKILL)
    process.communicate()
    meter.stall_after = None


@pytest.mark.parametrize("mode", ["kill", "fail"])
@pytest.mark.parametrize("name", ["suite", "command"])
def test_a_resume_that_is_stopped(project, meter, name, mode):
    """The model answers one question wrongly only once. If the killed run's work were lost, the run would pass."""
    kill_midway(write(project, meter, name), meter)
    paid = Counter(meter.paid)
    with restorable(project.store) as restore:

        def prepare():
            restore()
            meter.paid = Counter(paid)

        def resume():
            return run(project, resume=True).run_id

        store = evalpin.open_store(project.store)
        earlier = store.ledger.run_ids()
        undisturbed = resume()
        assert verdicts_of(store, undisturbed) == {one: one != WRONG_AT_FIRST for one in QUESTIONS}
        expected = outcome_of(store, undisturbed)

        for fault in some_faults(project.store, resume, mode, 3, prepare):
            store = check_after(project, fault, expected, earlier)
            assert outcome_of(store, resume()) == expected, fault
            assert all(meter.paid[question] == 1 for question in paid), fault
            assert not evalpin.verify(store).findings and not list(store.unfinished.iterdir()), fault


def test_a_run_that_is_killed_before_it_has_kept_anything_can_be_resumed(project):
    workflow = write_tree(project, {"tree/a": False})

    def start(resume=False):
        return evalpin.run(evalpin.open_store(project.store), workflow, resume=resume).run_id

    assert not stop_at(project.store, start, "kill", 1, only="/unfinished").finished
    store = evalpin.open_store(project.store)
    [killed] = store.ledger.run_ids()
    assert verdicts_of(store, resumed := start(resume=True)) == {"tree/a": False}
    assert (store.log(resumed).run.source("resumed"), evalpin.show(store, killed).status) == (
        killed,
        "cancelled",
    )
