"""`push` and `pull` move what is missing, and nothing that is damaged, withheld or purged."""

import itertools
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import evalpin
from evalpin.records.digest import digest_of
from evalpin.sync.remote.bucket.folder import Folder
from evalpin.sync.remote.name_entries import NameSteps, name_folder
from store_support import contents, files_holding, flip, flip_in
from sync_support import PRIVATE, dishonest_gate

LARGE = b"large and private " * 2**16
either_size = pytest.mark.parametrize("content", [PRIVATE, LARGE], ids=["packed", "large"])


def moved(transfer):
    assert not transfer.findings
    return transfer.runs, transfer.acts, transfer.objects, transfer.bytes


def test_all_travels_and_only_once(alice, bob, any_url):
    run = alice.execute(data={"private": PRIVATE, "large": LARGE, "empty": b""})
    alice.judged()
    alice.api.promote(run.run_id, "release/Main")
    alice.api.tag("router@1", run.log.run.parts.subject)
    sent = alice.api.push(any_url)
    assert moved(bob.api.pull(any_url)) == moved(sent) and moved(sent)[:2] == (3, 3)
    assert set(bob.open().ledger.snapshot()[0].events()) == set(alice.open().ledger.snapshot()[0].events())
    assert bob.findings() == set()
    for again in (alice.api.push, bob.api.push, alice.api.pull, bob.api.pull):
        assert moved(again(any_url)) == (0, 0, 0, 0)
    assert bob.api.replay("release/Main").replay.reproduced


def test_a_new_machine_sends_only_its_edit(machine, url):
    files = {str(n): random.Random(n).randbytes(2000).hex() for n in range(40)}
    sizes = []
    for edit in ({}, {}, {"7": "edited"}, {"7": "edited", "8": "too"}):
        sender = machine()
        sender.write(
            {"evalpin.yaml": "", **{f"data/more/{name}": text for name, text in (files | edit).items()}}
        )
        sender.execute()
        sizes.append(sender.api.push(url).bytes)
    assert sizes[0] > 160_000 and max(sizes[1:]) < 12_000
    assert machine(url).api.replay(sender.run_ids()[0]).replay.reproduced


def test_withholding_is_undone_by_a_plain_push_and_deletes_nothing(alice, bob, machine, url, folder):
    run = alice.execute()
    assert alice.api.push(url, withhold=True).withheld
    assert not files_holding(folder, PRIVATE) and moved(alice.api.push(url, withhold=True)) == (0, 0, 0, 0)
    bob.api.pull(url)
    assert bob.findings() == {"tombstone"} and bob.api.gate(run.run_id).allowed
    alice.api.pull(url)
    assert alice.findings() == set()
    alice.api.push(url)
    bob.api.push(url, withhold=True)
    for receiver in (bob, machine()):
        receiver.api.pull(url)
        assert receiver.api.replay(run.run_id).replay.reproduced


def test_an_expiry_concerns_one_store(alice, bob, url, tmp_path):
    run = alice.execute()
    alice.api.push(url)
    alice.api.gc(keep_last=0)
    alice.api.push(url)
    alice.api.pull(url)
    assert not files_holding(alice.store, PRIVATE)
    alice.api.push(other := (tmp_path / "other").as_uri())
    bob.api.pull(other)
    assert any("expired" in finding.message for finding in bob.api.verify().findings)
    bob.api.pull(url)
    assert bob.findings() == set() and bob.api.replay(run.run_id).replay.reproduced


@either_size
def test_a_purge_travels_and_the_object_never_comes_back(alice, bob, machine, url, folder, content):
    alice.execute(data={"private": content})
    alice.api.push(url)
    bob.api.pull(url)
    (folder / "packs" / "left by a killed push#1").write_bytes(content)
    alice.api.purge(digest_of(content), reason="asked to")
    alice.api.push(url)
    assert not files_holding(folder, content)
    unaware = machine()
    unaware.execute(passed=4, data={"private": content})
    for sender in (bob, unaware):
        sender.api.push(url)
        assert not files_holding(folder, content)
    for receiver in (alice, bob, unaware, machine()):
        assert not receiver.api.pull(url).findings
        assert not files_holding(receiver.store, content) and receiver.findings() == {"tombstone"}


@either_size
def test_a_purge_in_the_middle_of_a_push_wins(alice, bob, url, folder, content):
    alice.execute(data={"private": content})
    bob.execute(passed=4, data={"private": content})
    bob.api.purge(digest_of(content), reason="asked to")
    once = iter([bob])
    alice.api.push(url, progress=lambda *_: [other.api.push(url) for other in once])
    assert len(list(folder.glob("runs/*/*"))) == 2 and not files_holding(folder, content)


@either_size
def test_a_corrupt_object_is_named_and_keeps_only_its_own_run_out(alice, bob, url, folder, content):
    damaged, sound = alice.execute(data={"private": content}), alice.imported(passed=7)
    alice.api.promote(damaged.run_id, "main")
    alice.api.push(url)
    flip_in(folder, content)
    findings = bob.json("pull", url, code=5).data["findings"]
    assert [(finding["kind"], finding["place"]) for finding in findings] == [
        ("corrupt_object", digest_of(content))
    ]
    assert bob.run_ids() == [sound.run_id] and bob.findings() == set()
    assert not files_holding(bob.store, content[1:])


def test_no_damage_to_a_remote_enters_a_store(alice, machine, url, folder):
    alice.api.promote(alice.judged()[0].run_id, "main")
    alice.api.push(url)
    for file in [file for file in contents(folder) if file.parent.name != "hints" and file.name != "format"]:
        original = file.read_bytes()
        for spoil in (lambda: flip(file, len(original) // 2), lambda: file.write_bytes(b"")):  # noqa: B023
            spoil()
            receiver = machine()
            assert receiver.api.pull(url).findings, file
            receiver.findings()
            file.write_bytes(original)
    shutil.rmtree(folder / "hints")
    assert not receiver.api.pull(url).findings and receiver.api.show("main").allowed


def test_a_wrong_decision_and_a_stranger_are_refused(alice, bob, machine, url):
    good = alice.imported()
    with dishonest_gate():
        alice.imported(failed=1)
    bob.imported()
    alice.api.push(url)
    bob.api.push(url)
    receiver = machine()
    findings = receiver.api.pull(url, trust=alice.keys_file).findings
    assert {finding.kind for finding in findings} == {"wrong_decision", "untrusted_key"}
    assert receiver.run_ids() == [good.run_id]


def test_racing_promotions_are_both_kept_and_the_fork_is_reported(machine, any_url):
    rivals = [machine(), machine()]
    for rival in rivals:
        rival.api.promote(rival.imported().run_id, "main")
    with ThreadPoolExecutor() as pool:
        transfers = list(pool.map(lambda rival: rival.api.push(any_url), rivals))
    (loser,) = [rival for rival, transfer in zip(rivals, transfers, strict=True) if transfer.forks]
    reader = machine()
    (fork,) = reader.api.pull(any_url).forks
    assert sorted(rival["target"] for rival in fork["rivals"]) == reader.run_ids()
    with pytest.raises(evalpin.UsageError, match="forked"):
        machine(any_url).api.show("main")
    loser.api.promote(chosen := loser.run_ids()[0], "main")
    assert not loser.api.push(any_url).forks and not reader.api.pull(any_url).forks
    assert reader.api.show("main").run_id == chosen


def test_the_push_that_loses_a_number_takes_the_next(alice, bob, url, monkeypatch):
    for rival in (alice, bob):
        rival.api.promote(rival.imported().run_id, "main")
    extend = NameSteps.extend

    def overtaken(*arguments):
        monkeypatch.setattr(NameSteps, "extend", extend)
        bob.api.push(url)
        return extend(*arguments)

    monkeypatch.setattr(NameSteps, "extend", overtaken)
    assert len(alice.api.push(url).forks[0]["rivals"]) == 2


def test_a_push_that_forks_a_name_exits_4(alice, bob, url):
    for rival in (alice, bob):
        rival.api.promote(rival.imported().run_id, "main")
    alice.api.push(url)
    assert "forked" in bob.text("push", url, code=4).stderr


def test_a_long_history_of_a_name_is_read_from_few_entries(alice, machine, url, folder):
    runs = [alice.imported(passed=n).run_id for n in (1, 2)]
    for number in range(13):
        alice.api.promote(runs[number // 12], "main")
    alice.api.push(url)
    for entry in (folder / name_folder("baseline.promoted", "main")).iterdir():
        if int(entry.name) not in (8, 12, 13):
            entry.write_bytes(b"never read")
    reader = machine(url)
    assert reader.api.show("main").run_id == runs[1] and reader.run_ids() == runs[1:]
    reader.findings()


def test_a_push_that_fails_at_any_write_leaves_a_sound_remote_and_resumes(
    alice, machine, tmp_path, monkeypatch
):
    alice.api.promote(alice.judged()[0].run_id, "main")
    whole, sync = alice.api.push((tmp_path / "whole").as_uri()), Folder._sync
    for point in itertools.count():
        url, writes = (tmp_path / f"remote-{point}").as_uri(), itertools.count()

        def stop(bucket, key):
            if not key.startswith("hints") and next(writes) == point:  # noqa: B023
                raise KeyboardInterrupt
            sync(bucket, key)

        monkeypatch.setattr(Folder, "_sync", stop)
        try:
            alice.api.push(url)
            break
        except KeyboardInterrupt:
            reader = machine()
        assert not reader.api.pull(url).findings
        reader.findings()
        assert alice.api.push(url).bytes < whole.bytes or point == 0
        reader.api.pull(url)
        assert reader.api.show("main").allowed and reader.findings() == set()
    assert point >= 7


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("gs://bucket/x", "is not a remote"),
        ("file://relative/path", "ABSOLUTE"),
        ("s3://key:secret@bucket/x", "'s3://bucket/x' is not"),
        ("", "is not a remote"),
        (None, "no remote"),
    ],
)
def test_a_bad_url_is_named(alice, url, message):
    with pytest.raises(evalpin.UsageError, match=message):
        alice.api.push(url)


def test_a_place_that_is_no_remote_is_named(alice, url):
    with pytest.raises(evalpin.UsageError, match="nothing was ever pushed"):
        alice.api.pull(url)
    with pytest.raises(evalpin.UsageError, match="is a store"):
        alice.api.push(alice.store.as_uri())
    with pytest.raises(evalpin.RemoteError, match="Not a directory"):
        alice.api.push(f"{alice.keys_file.as_uri()}/below")
