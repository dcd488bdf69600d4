"""`gc --remote` expires what `gc` would, deletes it a grace period later, and keeps all else usable."""

import shutil
from datetime import UTC, datetime, timedelta
from functools import partial
from unittest import mock

import pytest

import evalpin
from collect_support import SHARED, age, check_pull, large_file, own_file, requests_of, size_of
from evalpin.cluster.transit import Transit
from evalpin.records.digest import digest_of
from evalpin.records.event import Event
from evalpin.sync.remote.bucket import Bucket
from store_support import contents, files_holding
from sync_support import COMPARING, UNDECIDED, Machine

OLD, NEW, LARGE = own_file("old"), own_file("new"), large_file("large")


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    """Two runs that share a file. It lies in the older run's pack, which the newer one's entry names."""
    root = tmp_path_factory.mktemp("pushed")
    sender, runs = Machine(root / "sender"), []
    for data in ({"own": OLD, "large": LARGE}, {"own": NEW, "large": b""}):
        runs.append(sender.execute(data={"shared": SHARED, **data}))
        sender.api.push((root / "remote").as_uri())
    return root, runs


@pytest.fixture
def runs(pushed, folder, alice):
    """The old run and the new one, at `url` and in Alice's store."""
    root, runs = pushed
    shutil.copytree(root / "remote", folder)
    shutil.copytree(root / "sender", alice.path, dirs_exist_ok=True)
    return runs


def stdout_of(run):
    return next(artifact.object for artifact in run.log.artifacts if artifact.name == "stdout")


def pack_holding(folder, content):
    (pack,) = files_holding(folder / "packs", content)
    return pack


@pytest.mark.slow
def test_it_expires_what_gc_would_and_all_else_stays_usable(alice, bob, machine, any_url):
    def pushed_run(name, **options):
        run = alice.execute(
            passed=40, data={"shared": SHARED, "own": own_file(name), "large": large_file(name)}, **options
        )
        alice.api.push(any_url)
        return run

    former = pushed_run("former")
    alice.api.promote(former, "main")
    source = pushed_run("source")
    alice.api.promote(source, "main")
    baseline = pushed_run("baseline", more=COMPARING)
    alice.api.promote(baseline, "main")
    tagged = pushed_run("tagged")
    alice.api.tag("subject@1", tagged.log.run.parts.subject)
    signed = alice.api.signoff(alice.execute(data={"own": OLD}, more=UNDECIDED), reason="enough")
    judged, labels = alice.judged()
    newest = pushed_run("newest")

    local, dry = (
        alice.api.gc(keep_last=1, dry_run=True),
        bob.api.gc_remote(any_url, keep_last=1, grace_days=0, dry_run=True),
    )
    real = bob.api.gc_remote(any_url, keep_last=1, grace_days=0)
    assert (real.expired_runs, real.expired) == (local.expired_runs, local.expired)
    assert real.to_json() == dry.to_json() | {"dry_run": False}
    assert real.deleted_bytes - real.written_bytes > 2**21 and not real.waiting_bytes

    check_pull(reader := machine(), any_url, [source, baseline, newest])
    assert reader.run_ids() == alice.run_ids() and reader.findings() == {"tombstone"}
    assert reader.api.verify().checked["decisions"] == alice.api.verify().checked["decisions"]
    assert not any(map(reader.open().cas.has, real.expired))
    assert reader.open().cas.has(labels) and reader.open().cas.has(digest_of(large_file("tagged")))
    assert reader.api.pull(any_url).objects == 0 and machine(any_url).api.replay("main").replay.reproduced
    auditor = machine(any_url)
    assert not auditor.api.pull(events_only=True).findings and auditor.findings()
    assert auditor.api.show(signed.run_id).signed_off and auditor.api.show(judged.run_id).allowed
    assert auditor.imported(passed=40, baseline=former.run_id).differences
    assert not auditor.api.pull().findings and auditor.findings()
    again = bob.api.gc_remote(any_url, keep_last=1, grace_days=0)
    assert (again.bytes, again.deleted_bytes, again.written_bytes) == (0, 0, 0)


def test_an_expired_run_says_who_expired_it_and_why(runs, bob, machine, url, monkeypatch):
    old, new = runs
    early, auditor, puller = machine(url), machine(url), machine(url)
    early.open().fetch([early.api.show(old.run_id).workflow])
    monkeypatch.setenv("EVALPIN_ACTOR", "night shift")
    bob.api.gc_remote(url, keep_last=1, grace_days=0)
    auditor.api.pull(events_only=True)
    puller.api.pull()
    assert all("expired by night shift" in finding.message for finding in puller.api.verify().findings)
    for reader in (machine(url), early, auditor, puller):
        with pytest.raises(evalpin.StoreError, match="expired by night shift: gc --remote --keep-last 1"):
            reader.api.replay(old.run_id)
        assert "tombstone" in reader.findings() and reader.api.show(old.run_id).allowed
    assert auditor.api.replay(new.run_id).replay.reproduced and not bob.run_ids()


def test_nothing_is_deleted_before_the_grace_period_ends(runs, bob, machine, url, folder):
    before = contents(folder)
    dry = bob.api.gc_remote(url, keep_last=1, dry_run=True)
    assert contents(folder) == before and digest_of(OLD) in dry.expired and "would give" in dry.notices[0]
    first = bob.api.gc_remote(url, keep_last=1)
    assert first.to_json() == dry.to_json() | {"dry_run": False} and first.waiting_bytes > len(LARGE)
    age(folder, 6.9)
    assert bob.api.gc_remote(url, keep_last=1).deleted_bytes == 0
    check_pull(machine(), url, runs)
    age(folder, 0.2)
    last = bob.api.gc_remote(url)  # it needs no limits to finish
    assert (last.deleted_bytes, last.waiting_bytes, last.notices) == (first.waiting_bytes, 0, [])
    assert not files_holding(folder, OLD) and size_of(folder) < len(LARGE) / 10
    check_pull(machine(), url, runs[1:])


@pytest.mark.parametrize("rescue", ["promotion", "wider limits"])
def test_a_run_can_be_rescued_during_the_grace_period(runs, bob, machine, url, folder, rescue):
    bob.api.gc_remote(url, keep_last=1)
    if rescue == "promotion":
        person = machine(url)
        person.api.promote(runs[0].run_id, "main")
        person.api.push()
    else:
        bob.api.gc_remote(url, keep_last=2)
    age(folder, 8)
    result = bob.api.gc_remote(url)
    assert result.deleted_bytes > len(LARGE) and not result.expired_runs
    check_pull(reader := machine(), url, runs)
    assert reader.findings() == set()


def test_only_a_promotion_makes_an_old_store_send_an_expired_run_again(
    runs, alice, bob, machine, url, folder
):
    bob.api.gc_remote(url, keep_last=1, grace_days=0)
    assert alice.api.push(url).bytes == 0
    alice.api.promote(runs[0], "main")
    assert alice.api.push(url).bytes > len(LARGE) and alice.api.push(url).bytes == 0
    check_pull(machine(), url, runs)
    person = machine(url)
    person.api.promote(runs[1].run_id, "main")
    person.api.push()
    bob.api.gc_remote(url, keep_last=1, grace_days=0)
    assert alice.api.push(url).bytes == 0 and not files_holding(folder, OLD)


@pytest.mark.parametrize("grace_days", [0, 7])
def test_a_new_run_brings_an_expired_object_again_and_its_loss_is_found(
    runs, alice, bob, machine, url, folder, grace_days
):
    hints = contents(folder / "hints")
    bob.api.gc_remote(url, keep_last=1, grace_days=grace_days)
    for file, stale in hints.items():
        file.write_bytes(stale)
    again = alice.execute(passed=5, data={"own": OLD, "large": LARGE})
    assert alice.api.push(url).bytes > len(LARGE)
    age(folder, 8)
    assert bob.api.gc_remote(url).written_bytes < len(LARGE)
    check_pull(machine(), url, [runs[1], again])
    stdout = stdout_of(again)
    assert stdout == stdout_of(runs[0])
    next(folder.glob(f"large/{stdout.removeprefix('blake3:')}.*")).unlink()
    findings = (reader := machine()).api.pull(url).findings
    assert [finding.place for finding in findings] == [stdout]
    assert reader.run_ids() == sorted(run.run_id for run in runs)


def test_an_earlier_loss_gets_no_tombstone(runs, bob, machine, url, folder):
    stdout = stdout_of(runs[0])
    (folder / "large" / stdout.removeprefix("blake3:")).unlink()
    bob.api.gc_remote(url, keep_last=1, grace_days=0)
    assert [finding.place for finding in machine().api.pull(url).findings] == [stdout]


def test_a_run_that_has_lost_its_records_can_still_expire(runs, bob, url, folder):
    pack_holding(folder, NEW).unlink()
    result = bob.api.gc_remote(url, keep_last=0, grace_days=0)
    assert "had lost 2 records" in result.notices[0] and not files_holding(folder, OLD)


def test_a_cluster_does_not_count_on_a_retired_pack(runs, alice, bob, url):
    def route():
        store = alice.open()
        return Transit(url, "session").send_inputs(store, runs[0].workflow, [digest_of(OLD)])

    assert route().kept
    bob.api.gc_remote(url, keep_last=1)
    assert not route().kept and route().passing


def test_a_tombstone_counts_only_for_its_own_run_and_signer(runs, alice, bob, machine, url, folder):
    bob.api.gc_remote(url, keep_last=1, grace_days=0)
    findings = machine().api.pull(url, trust=alice.keys_file).findings
    assert "untrusted_key" in {finding.kind for finding in findings}
    (stone,) = folder.glob("expired/*/*/*")
    (other := folder / "expired" / runs[1].run_id[:2] / runs[1].run_id).mkdir(parents=True)
    shutil.copy(stone, other)
    with pytest.raises(evalpin.StoreError, match="holds another event"):
        bob.api.gc_remote(url)


@pytest.mark.parametrize("damage", ["index", "length", "record", "pack", "entry", "object to move"])
def test_nothing_is_removed_from_a_damaged_remote(runs, bob, url, folder, damage):
    pack = pack_holding(folder, NEW)
    match damage:
        case "index":
            pack.write_bytes(b"x" + pack.read_bytes()[1:])
        case "length":
            pack.write_bytes(pack.read_bytes()[:-1])
        case "record":
            pack.write_bytes(pack.read_bytes().replace(b'"Tree"', b'"Free"'))
        case "pack":
            pack.unlink()
        case "entry":
            next(folder.glob(f"runs/*/{runs[1].run_id}")).write_bytes(b"packs\n")
        case "object to move":
            old = pack_holding(folder, OLD)
            old.write_bytes(old.read_bytes().replace(SHARED, SHARED.upper()))
    with pytest.raises(evalpin.StoreError, match="removes nothing"):
        bob.api.gc_remote(url, keep_last=1, grace_days=0)
    assert files_holding(folder, OLD) and not list(folder.glob("retired/packs/*"))


def test_what_a_killed_push_left_goes_once_no_push_can_need_it(runs, bob, machine, url, folder):
    next(folder.glob(f"runs/*/{runs[0].run_id}")).unlink()
    (folder / "transit" / "session").mkdir(parents=True)
    (folder / "transit" / "session" / "pack").write_bytes(b"of a cluster at work")
    young = bob.api.gc_remote(url)
    assert not young.bytes and (folder / "format").read_text() == "evalpin remote 1\n"
    age(folder, 8)
    assert {digest_of(OLD), digest_of(LARGE)} <= bob.api.gc_remote(url).unreferenced.keys()
    age(folder, 8)
    bob.api.gc_remote(url)
    assert not files_holding(folder, OLD) and files_holding(folder, b"of a cluster at work")
    check_pull(machine(), url, runs[1:])


def test_a_purge_reaches_moved_and_retired_copies(runs, alice, bob, machine, url, folder):
    bob.api.gc_remote(url, keep_last=1)
    again = alice.execute(passed=5, data={"own": OLD, "large": LARGE})
    alice.api.push(url)
    assert len(list(folder.glob(f"large/{digest_of(LARGE).removeprefix('blake3:')}*"))) == 2
    for content in (SHARED, LARGE):
        alice.api.purge(digest_of(content), reason="asked to")
    for stdout in set(map(stdout_of, [*runs, again])):
        alice.api.purge(stdout, reason="it repeats them")
    alice.api.push(url)
    for _ in range(2):
        assert not files_holding(folder, SHARED) and not files_holding(folder, LARGE)
        assert not machine().api.pull(url).findings
        bob.api.gc_remote(url, grace_days=0)


def test_a_partial_run_expires_and_can_still_be_completed(alice, bob, machine, url, folder):
    run = alice.execute(data={"own": OLD})
    alice.api.push(url, withhold=True)
    assert bob.api.gc_remote(url, keep_last=0, grace_days=0).expired_runs == [run.run_id]
    check_pull(machine(), url, [])
    alice.api.push(url)
    for hint in folder.glob("hints/" + "?" * 64):
        hint.unlink()
    check_pull(machine(), url, [run])
    bob.api.gc_remote(url, keep_last=0, grace_days=0)
    check_pull(machine(), url, [])
    assert not files_holding(folder, OLD)


def clock_off_by(module, days):
    class Skewed(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(UTC) + timedelta(days=days)

    return mock.patch(f"{module}.datetime", Skewed)


def test_a_job_whose_clock_is_ahead_does_not_outlive_later_runs(alice, bob, machine, url, folder):
    with clock_off_by(Event.__module__, 400):
        ahead = alice.imported(passed=1)
    alice.api.push(url)
    age(folder, 1)
    later = alice.imported(passed=2)
    alice.api.push(url)
    assert bob.api.gc_remote(url, keep_last=1, grace_days=0).expired_runs == [ahead.run_id]
    check_pull(machine(), url, [later])


def test_the_clock_of_the_collecting_machine_does_not_count(runs, bob, url):
    bob.api.gc_remote(url, keep_last=1)
    with clock_off_by("evalpin.sync.collect.gc", 400):
        result = bob.api.gc_remote(url, keep_days=30, grace_days=7)
    assert (result.expired_runs, result.deleted_bytes) == ([], 0)


def test_it_downloads_only_records_and_what_it_moves(alice, bob, url):
    alice.execute(data={"own": own_file("old", 200_000), "large": large_file("old"), "kept": LARGE})
    alice.api.push(url)
    alice.execute(data={"own": own_file("new", 200_000), "large": large_file("new")})
    alice.api.push(url)
    sizes, read_range = [], Bucket.read_range

    def measured(*arguments):
        sizes.append(len(data := read_range(*arguments)))
        return data

    with mock.patch.object(Bucket, "read_range", measured), mock.patch.object(Bucket, "stream", None):
        assert bob.api.gc_remote(url, keep_last=1, grace_days=0).deleted_bytes > 2**21
    assert sum(sizes) < 50_000


@pytest.mark.slow
def test_a_job_makes_no_more_requests_after_many_collections(bob, machine, url):
    counts = []
    for number in range(7):
        job, data = machine(url), {"shared": SHARED, "own": own_file(str(number), 100)}
        requests = requests_of(partial(job.execute, passed=40, data=data, more=COMPARING if number else ""))
        if not number:
            job.api.promote("latest", "main")
        requests += requests_of(job.api.push)
        assert ("entries", "packs") not in requests
        counts.append(len(requests))
        bob.api.gc_remote(url, keep_last=1, grace_days=0)
    assert max(counts[4:]) <= max(counts[1:4])


def test_the_command(runs, bob, machine, url):
    assert "Would retire" in bob.text("gc", "--remote", url, "--keep-last", "1", "--dry-run", code=0).stdout
    done = machine(url).json("gc", "--remote", "--keep-last", "1", "--grace-days", "0", code=0)
    assert done.data["expired_runs"] == [runs[0].run_id] and done.data["deleted_bytes"] > len(LARGE)
    assert "needs --remote" in bob.text("gc", "--grace-days", "1", code=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing was ever pushed"),
        ({"grace_days": float("nan")}, "0 or more"),
        ({"keep_days": -1}, "0 or more"),
    ],
)
def test_bad_use_is_named(bob, url, folder, options, message):
    with pytest.raises(evalpin.UsageError, match=message):
        bob.api.gc_remote(url, **options)
    assert not folder.exists()
