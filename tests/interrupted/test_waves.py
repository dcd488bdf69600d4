"""Wherever a run in waves is stopped, its resume takes the same looks at the same rows as an undisturbed run."""

import pytest

import evalpin
from evalpin.files.removal import remove
from interrupted_support import check_after, outcome_of, verdicts_of, write_waves
from store_faults import some_faults

pytestmark = pytest.mark.slow

SUBJECTS = {
    "sound": {f"c{n}": True for n in range(40)},
    "broken": {f"c{n}": n % 3 > 0 for n in range(40)},
}
"""The sound one passes at the first look. The broken one is close enough to the floor to need every wave."""


@pytest.mark.parametrize("mode", ["kill", "fail"])
@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_run_in_waves_that_is_stopped(project, subject, mode):
    workflow = write_waves(project, SUBJECTS[subject])

    def run(resume=False):
        return evalpin.run(evalpin.open_store(project.store), workflow, resume=resume).run_id

    store = evalpin.open_store(project.store)
    undisturbed = evalpin.show(store, run())
    seen, expected = verdicts_of(store, undisturbed), outcome_of(store, undisturbed)
    assert seen.items() <= SUBJECTS[subject].items()
    assert (undisturbed.allowed, len(seen)) == ((True, 20) if subject == "sound" else (False, 40))

    for fault in some_faults(project.store, run, mode, 3, prepare=lambda: remove(project.store)):
        store = check_after(project, fault, expected)
        assert outcome_of(store, run(resume=bool(store.ledger.run_ids()))) == expected, fault
        assert not evalpin.verify(store).findings, fault
