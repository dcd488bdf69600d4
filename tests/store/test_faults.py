"""Whatever step fails or is killed, the store opens, verifies, and holds every run that was reported finished."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import evalpin
from evalpin.cas.pack import MAX_PACKED_BYTES
from evalpin.ledger import segments
from evalpin.records.digest import digest_of
from store_faults import MODES, each_fault, trace
from store_support import files_holding
from support import SCORES_WORKFLOW, scores

LARGE = b"large and private " * (MAX_PACKED_BYTES // 16)
SMALL = b"small and private"
every_mode = pytest.mark.parametrize("mode", MODES)


def assert_sound(project, finished, fault=None):
    store = evalpin.open_store(project.store)
    damage = [finding for finding in evalpin.verify(store).findings if finding.severity == "damage"]
    assert not damage, fault
    assert all(evalpin.show(store, run_id).allowed for run_id in finished), fault
    return store


def reopened(project):
    return evalpin.open_store(project.store)


def check_each(project, operation, mode, check):
    points = 0
    for fault in each_fault(project.store, operation, mode):
        check(fault)
        points += 1
    print(f"{points} fault points")


@pytest.mark.slow
@every_mode
@pytest.mark.parametrize("earlier", ["no store", "a used store"])
def test_run(project, imported, monkeypatch, mode, earlier):
    """In the used store the run also closes a killed run, drops a torn line, seals a segment and merges packs."""
    finished = []
    if earlier == "no store":
        shutil.rmtree(project.store)
    else:
        monkeypatch.setattr(segments, "SEGMENT_BYTES", 3000)
        finished.append(imported().run_id)
        leave_a_killed_run(project)
        while len(reopened(project).cas.packs.refresh()) < 7:
            with reopened(project).cas.batch() as batch:
                batch.add(b"%d" % len(reopened(project).cas.find("")))
    workflow = SCORES_WORKFLOW.replace("[scores.jsonl]", "[scores.jsonl, large]")
    project.write({"evalpin.yaml": workflow, "scores.jsonl": scores(4), "large": LARGE})

    def run():
        return evalpin.run(reopened(project), project.path / "evalpin.yaml").run_id

    def check(fault):
        reported = list(finished)
        if fault.finished:
            ended = evalpin.show(reopened(project), fault.result)
            if ended.status == "runner_error":  # A run stops rather than do work that it cannot keep.
                assert fault.steps[-1][1].startswith("unfinished") and not ended.allowed, fault
            else:
                reported.append(fault.result)
        assert_sound(project, reported, fault)
        assert evalpin.show(reopened(project), run()).allowed
        assert not evalpin.verify(reopened(project)).findings, fault

    check_each(project, run, mode, check)


def leave_a_killed_run(project):
    def import_again():
        evalpin.import_results(reopened(project), [project.path / "imported.jsonl"], format="scores")

    for fault in each_fault(project.store, import_again, "kill"):
        if fault.steps[-1][0] == "write" and fault.steps[-1][1].endswith(".jsonl"):
            kinds = {finding.kind for finding in evalpin.verify(reopened(project)).findings}
            if {"torn_line", "unfinished_run"} <= kinds:
                return
    pytest.fail("no kill left an open run and a torn line")


@pytest.mark.slow
@every_mode
def test_gc(project, store, execute, mode):
    old, new = execute({"small": SMALL, "large": LARGE}), execute(passed=4)
    with store.cas.batch() as batch:
        batch.add(b"nothing refers to this")

    def check(fault):
        store = assert_sound(project, [old.run_id, new.run_id], fault)
        assert all(store.cas.has(artifact.object) for artifact in new.log.artifacts)
        if not fault.finished:
            evalpin.gc(store, keep_last=1)
        assert not files_holding(project.store, b"and private"), fault
        assert_sound(project, [evalpin.replay(store, new.run_id).run_id], fault)

    check_each(project, lambda: evalpin.gc(reopened(project), keep_last=1).bytes, mode, check)


@pytest.mark.slow
@every_mode
@pytest.mark.parametrize(
    "content", [SMALL, pytest.param(LARGE, marks=pytest.mark.slow)], ids=["packed", "loose"]
)
def test_purge(project, store, execute, mode, content):
    run = execute({"private": content})
    project.write({".evalpin/cache/query/copy": content})

    def purge():
        return evalpin.purge(reopened(project), digest_of(content), reason="asked to").reason

    def check(fault):
        assert_sound(project, [run.run_id], fault)
        if not fault.finished:
            purge()
        assert not files_holding(project.store, b"and private"), fault

    check_each(project, purge, mode, check)


def test_all_is_synced_before_anything_refers_to_it(project, store, execute):
    """A kill cannot show this, since the page cache outlives a process. A power cut would."""
    steps = trace(project.store, lambda: execute({"large": LARGE}).run_id)
    unsynced = set()
    for what, path, *renamed in steps:
        if path.startswith(
            ("cache", "cas/leases", "ledger/begun", "unfinished")
        ):  # No event refers to these.
            continue
        if what == "sync":
            unsynced.discard(path)
        elif what == "write":
            assert not path.endswith(".jsonl") or not unsynced, steps
            assert path != "ledger/draft" or unsynced <= {"ledger"}, steps
            unsynced.add(path)
        elif what == "rename":
            assert path not in unsynced, steps
            unsynced.add(str(Path(renamed[0]).parent))
        elif what == "mkdir" or (what == "create" and "draft" not in path):
            unsynced.add(str(Path(path).parent))
    assert unsynced == {"ledger"}  # the newest checkpoint's name; the one before it holds too
    assert sum(what == "rename" for what, *_ in steps) >= 4


ON_A_FULL_DISK = """
import os, sys, evalpin
from pathlib import Path

disk, workflow = map(Path, sys.argv[1:])
store, finished, failures = evalpin.open_store(disk / "store"), [], 0

def run():
    with open(workflow.with_name("scores.jsonl"), "a") as file:
        print('{"case_id": "%s", "criterion": "passed", "passed": true}' % os.urandom(8).hex(), file=file)
    finished.append(evalpin.run(store, workflow, isolation="best-effort"))

def purge():
    evalpin.purge(store, finished[-1].log.native_results[0].object, reason="no room")

run()
for pages in range(10):
    for operation in (run, purge, lambda: evalpin.gc(store, keep_last=1)):
        free = os.statvfs(disk)
        (disk / "ballast").write_bytes(bytes((free.f_bavail - pages) * free.f_frsize))
        try:
            operation()
        except OSError as error:
            assert error.strerror == "No space left on device", error
            failures += 1
        assert evalpin.verify(store).sound
        (disk / "ballast").unlink()
run()
assert evalpin.verify(store).sound and all(evalpin.show(store, one.run_id).allowed for one in finished)
print(failures)
"""


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_disk_that_is_really_full(project, tmp_path):
    project.write({"evalpin.yaml": SCORES_WORKFLOW, "scores.jsonl": scores(3)})
    (disk := tmp_path / "disk").mkdir()
    mount = ["bwrap", "--dev-bind", "/", "/", "--size", str(2**21), "--tmpfs", disk]
    script = [sys.executable, "-c", ON_A_FULL_DISK, disk, project.path / "evalpin.yaml"]
    done = subprocess.run([*mount, *script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(f"{done.stdout.strip()} of 30 operations met a full disk")
    assert 3 <= int(done.stdout) < 30
