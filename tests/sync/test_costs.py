"""What a job, a history and a pull read from a remote that has been used. Reads of a folder stand for requests."""

import shutil
from collections import Counter

import pytest

import evalpin
from evalpin.engine.read.view import rows_of
from evalpin.engine.store import StoreReader
from evalpin.ledger.audit import LedgerAudit
from evalpin.records.acts import Promotion
from evalpin.records.digest import digest_of
from evalpin.sync.remote.bucket.folder import Folder
from sync_support import COMPARING, PRIVATE, Machine

JOBS = 6


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """Each job has an empty store, adds a file that later ones need too, and becomes the baseline."""
    scratch = tmp_path_factory.mktemp("used")
    ci = Machine(scratch / "ci", (scratch / "remote").as_uri())
    for number in range(JOBS):
        shutil.rmtree(ci.store, ignore_errors=True)
        data = {"private": PRIVATE, f"{number}": bytes([number]) * 2**14}
        ci.execute(passed=40 + number, data=data, more=COMPARING if number else "")
        ci.api.promote("latest", "main")
        ci.api.push()
    return scratch / "remote"


@pytest.fixture(autouse=True)
def reads(used, folder, monkeypatch):
    """How often each key was read or each folder listed, by this test's own copy of the remote."""
    shutil.copytree(used, folder)
    counts = Counter()

    def count(name):
        method = getattr(Folder, name)
        monkeypatch.setattr(
            Folder, name, lambda self, key, *rest: counts.update([key]) or method(self, key, *rest)
        )

    for name in ("entries", "read", "read_range"):
        count(name)
    return counts


def below(reads, folder):
    return [count for key, count in reads.items() if key.startswith(f"{folder}/")]


@pytest.mark.slow
def test_a_job_reads_an_entry_and_one_pack_for_each_baseline(machine, url, reads):
    ci = machine(url)
    assert ci.execute(passed=40 + JOBS, more=COMPARING).allowed
    assert below(reads, "runs") == below(reads, "packs") == [1] * JOBS
    reads.clear()
    assert ci.api.push().runs == 1
    assert sum(below(reads, "runs")) <= 4
    ci.findings()


@pytest.mark.parametrize("reader", ["history", "one by one"])
def test_a_reader_of_all_runs_reads_each_pack_once(alice, machine, url, reads, reader):
    def read(machine):
        if reader == "history":
            return machine.api.render("main", format="markdown", history=True)
        digests = [machine.open().log(run_id).artifact("gate_input").object for run_id in machine.run_ids()]
        return machine.open().fetch_for(lambda store: [store.read(digest) for digest in digests])

    alice.api.pull(url)
    auditor = machine(url)
    auditor.api.pull(events_only=True)
    expected = read(alice)
    reads.clear()
    assert read(auditor) == expected
    assert below(reads, "packs") == [1] * JOBS and reads["purges"] == 1
    assert sum(below(reads, "runs")) <= 1
    auditor.findings()


def test_a_pull_takes_no_run_again_that_came_as_the_baseline_of_another(machine, url, reads, monkeypatch):
    monkeypatch.setattr("evalpin.sync.remote.pull.RUNS_PER_BATCH", 1)
    auditor = machine(url)
    assert not auditor.api.pull().findings
    assert set(below(reads, "runs")) == {1} and len(auditor.run_ids()) == JOBS
    auditor.findings()


@pytest.mark.parametrize("notes", ["gone", "garbage", "wrong"])
def test_notes_only_save_requests(machine, url, notes):
    auditor = machine(url)
    auditor.api.pull(events_only=True)
    for file in auditor.store.glob("cache/remotes/*/*"):
        lines = [line.split() for line in file.read_text().splitlines()]
        wrong = "".join(" ".join([words[0], "0" * 64 + "-1", *words[2:]]) + "\n" for words in lines)
        file.write_bytes(
            {"gone": b"", "garbage": b"\xff . .\n" + wrong.encode()[:99], "wrong": wrong.encode()}[notes]
        )
    assert len(auditor.api.scores("main")) == 40 + JOBS - 1
    auditor.api.pull()
    assert auditor.findings() == set()


def test_a_purge_after_a_first_fetch_is_no_damage(alice, machine, url, monkeypatch):
    monkeypatch.setattr("evalpin.sync.remote.objects._READ_AHEAD", 0)
    store = machine(url).open()
    store.fetch_for(rows_of, store.fetch_run("main"))
    alice.api.pull(url)
    alice.api.purge(digest_of(PRIVATE), reason="asked to")
    alice.api.push(url)
    with pytest.raises(evalpin.StoreError, match="purged"):
        evalpin.replay(store, "main")


def test_a_fetch_reads_only_the_purges_that_concern_it(alice, machine, url, reads):
    alice.api.pull(url)
    alice.api.purge(digest_of(PRIVATE), reason="asked to")
    alice.api.push(url)
    reads.clear()
    assert machine(url).api.scores("main") and not below(reads, "purges")


def test_a_job_does_not_send_a_baselines_name_to_a_remote_that_was_emptied(machine, url, folder):
    ci = machine(url)
    ci.api.show("main")
    shutil.rmtree(folder)
    transfer = ci.api.push()
    assert not transfer.acts and "was not sent: pull all of it first" in transfer.notices[0]


@pytest.mark.parametrize("events_only", [False, True])
def test_a_pull_reads_no_run_that_an_earlier_one_settled(alice, machine, url, monkeypatch, events_only):
    alice.api.pull(url, events_only=events_only)
    other = machine(url)
    other.imported()
    other.api.push()
    with monkeypatch.context() as patch:
        patch.delattr(LedgerAudit, "runs")
        patch.delattr(StoreReader, "logs")
        assert [alice.api.pull(url, events_only=events_only).runs for _ in range(2)] == [1, 0]


def test_a_pull_brings_back_objects_that_were_lost_after_an_earlier_one(alice, url):
    alice.api.pull(url)
    shutil.rmtree(alice.store / "cas")
    assert alice.api.pull(url).objects and alice.findings() == set()


def test_a_pull_reads_only_the_end_of_a_name_whose_history_it_has(alice, machine, url, reads):
    def promote(times):
        for _ in range(times):
            promoter.api.promote(run, "long")
        promoter.api.push()

    promoter, job = machine(url), machine(url)
    run = promoter.imported().run_id
    promote(8)
    alice.api.pull(url, events_only=True)
    promote(2)
    job.api.show("long")
    reads.clear()
    assert alice.api.pull(url, events_only=True).acts == 2
    assert not [key for key in reads if key.endswith("0000000008")]
    job.api.pull(events_only=True)
    assert len(job.open().acts(Promotion)) == len(alice.open().acts(Promotion)) == JOBS + 10
