"""Wherever the making or updating of a kept workspace is stopped, no run sees a file that it did not pin."""

import itertools

import pytest

import evalpin
from evalpin.engine.execute.workspace import lease, provide
from evalpin.files.cache import entries
from evalpin.files.removal import remove
from interrupted_support import verdicts_of, write_tree
from store_faults import some_faults

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]

SOUND = {f"tree/{folder}/{n}": True for folder in ("same", "edited", "gone") for n in range(2)}
BROKEN = {path: passes and "edited" not in path for path, passes in SOUND.items() if "gone" not in path}
BROKEN |= {"tree/gone": False, "tree/new/0": False}
"""It has edited files of the same size, a new folder, and a file where a folder was."""
KEPT_TREES = rf"/kept\b|/cache/{entries.WORKSPACES}/"


@pytest.mark.parametrize("mode", ["kill", "fail"])
@pytest.mark.parametrize("work", ["making", "updating"])
def test_a_workspace_that_is_left_half_done(project, monkeypatch, work, mode):
    monkeypatch.setattr(provide, "MIN_KEPT_FILES", 1)
    store = evalpin.open_store(project.store)
    if not lease.can_keep_trees(store):
        pytest.skip("trees are not kept on the file system of the tests' folder")
    kept = store.cache / entries.WORKSPACES

    def run(verdicts):
        return evalpin.run(evalpin.open_store(project.store), write_tree(project, verdicts)).run_id

    def check(run_id, verdicts, fault=None):
        reopened = evalpin.open_store(project.store)
        assert verdicts_of(reopened, run_id) == verdicts, fault
        assert evalpin.show(reopened, run_id).allowed == all(verdicts.values()), fault

    def prepare():
        """A copy of the store would not do, since the seal of a kept tree knows each file's inode."""
        remove(kept)
        if work == "updating":
            check(run(SOUND), SOUND)
            assert list(kept.iterdir())

    check(run(BROKEN), BROKEN)
    faults = some_faults(project.store, lambda: run(BROKEN), mode, 8, prepare, only=KEPT_TREES)
    # Only the very next run meets what the fault left, so the two subjects take turns.
    for fault, following in zip(faults, itertools.cycle([BROKEN, SOUND])):
        if fault.finished and (ended := evalpin.show(evalpin.open_store(project.store), fault.result)).gate:
            assert not ended.allowed, fault
            if ended.status == "succeeded":
                check(fault.result, BROKEN, fault)
        check(run(following), following, fault)
    assert evalpin.verify(evalpin.open_store(project.store)).sound
