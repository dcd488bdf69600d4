"""A bundle is reproducible, is checked with no store, replays elsewhere, and is refused if anything is wrong."""

import gzip
import json
import random
import tarfile
from base64 import b64encode

import pytest

import evalpin
from evalpin.encoding import canonical
from evalpin.records.digest import digest_of
from store_support import contents, files_holding, flip
from sync_support import COMPARING, PRIVATE, SUITE, archive, dishonest_gate, members


def damage(file):
    return [finding for finding in evalpin.verify_file(file).findings if finding.severity == "damage"]


def assert_refused(file, receiver, text):
    assert any(text in f"{finding.place} {finding.message}" for finding in damage(file)), damage(file)
    before = receiver.open() and contents(receiver.store)
    with pytest.raises(evalpin.StoreError):
        receiver.api.pull_bundle(file)
    assert contents(receiver.store) == before


def signed_again(files, key, change):
    """Whoever forges a bundle can sign it."""
    manifest = json.loads(files["bundle.json"])
    change(manifest)
    data = canonical(manifest)
    return files | {"bundle.json": data, "bundle.sig": b64encode(key.sign(b"evalpin bundle 1\n" + data))}


@pytest.mark.slow
def test_a_run_travels_with_its_sources_and_replays(alice, bob):
    baseline = alice.execute(passed=40)
    alice.api.promote("latest", "main")
    run = alice.execute(passed=41, more=COMPARING)
    alice.imported()
    alice.text("export", run.run_id, "-o", "run.bundle", code=0)
    checked = bob.json("verify", alice.path / "run.bundle", "--trust", alice.keys_file, code=0).data
    assert not bob.store.exists()
    assert (checked["findings"], checked["checked"]["decisions"], checked["run"]["run_id"]) == (
        [],
        2,
        run.run_id,
    )
    assert bob.json("pull", alice.path / "run.bundle", code=0).data["runs"] == 2
    assert bob.run_ids() == sorted([baseline.run_id, run.run_id])
    assert bob.api.replay(run.run_id).replay.reproduced
    again = bob.api.pull_bundle(alice.path / "run.bundle")
    assert (again.runs, again.objects, bob.findings()) == (0, 0, set())


@pytest.mark.parametrize("withhold", [False, True])
def test_the_same_run_gives_the_same_bytes_whatever_happened_since(alice, withhold):
    run = alice.imported()
    first = alice.export(run.run_id, withhold=withhold)
    alice.imported(passed=4)
    alice.api.promote("latest", "main")
    assert alice.export(run.run_id, withhold=withhold).read_bytes() == first.read_bytes()


def test_withheld_content_stays_and_the_decision_is_still_checked(alice, bob):
    run = alice.execute()
    assert PRIVATE in alice.export().read_bytes()
    bundle = alice.export(withhold=True)
    assert PRIVATE not in bundle.read_bytes()
    result = evalpin.verify_file(bundle, trust=alice.keys_file, expect=run.workflow)
    assert result.deployable and {finding.kind for finding in result.findings} == {"tombstone"}
    assert alice.findings() == set()
    bob.api.pull_bundle(bundle)
    assert bob.findings() == {"tombstone"} and bob.api.gate(run.run_id).allowed
    with pytest.raises(evalpin.StoreError, match="withheld"):
        bob.api.replay(run.run_id)
    assert not damage(bob.export(run.run_id))
    bob.api.pull_bundle(alice.export())
    assert bob.api.replay(run.run_id).replay.reproduced


@pytest.mark.slow
@pytest.mark.parametrize(
    ("egress", "broken", "leaves"),
    [
        ("[]", False, []),
        ("[raw_inputs, system_config]", False, [b"private question"]),
        ("[raw_inputs, system_config]", True, []),
        (
            "[raw_inputs, raw_outputs, judge_rationales, artifacts, error_detail, system_config]",
            False,
            [b"private question", b"private answer"],
        ),
    ],
)
def test_only_what_a_suite_lists_leaves(alice, url, folder, egress, broken, leaves):
    alice.write(SUITE | {"oloproof.yaml": f"{SUITE['oloproof.yaml']}egress: {egress}\n"})
    alice.write({"app.py": "import absent\n"} if broken else {})
    run = alice.api.run(alice.path)
    assert run.log.succeeded != broken
    alice.api.tag("private-suite", run.workflow)
    alice.api.push(url)
    bundle = alice.export()
    assert not damage(bundle)
    for text in (b"private question", b"private answer"):
        assert (text in bundle.read_bytes()) == bool(files_holding(folder, text)) == (text in leaves)


def test_validations_and_tombstones_come_along(alice, bob):
    run, labels = alice.judged()
    assert run.allowed
    native = alice.api.show(run.log.run.source("evidence")).log.native_results[0].object
    alice.api.purge(native, reason="asked to")
    bundle = alice.export()
    (finding,) = evalpin.verify_file(bundle).findings
    assert (finding.kind, finding.place) == ("tombstone", native) and "purged" in finding.message
    bob.api.pull_bundle(bundle)
    assert bob.findings() == {"tombstone"} and bob.open().cas.has(labels)
    assert f"objects/{labels[7:]}" not in members(alice.export(withhold=True))


def test_only_a_trusted_purge_removes_bytes_and_they_never_come_back(alice, bob):
    alice.execute()
    old = alice.export()
    bob.api.pull_bundle(old)
    alice.api.purge(digest_of(PRIVATE), reason="asked to")
    assert "--trust" in bob.api.pull_bundle(alice.export()).notices[0]
    assert files_holding(bob.store, PRIVATE)
    bob.api.pull_bundle(alice.export(), trust=alice.keys_file)
    bob.api.pull_bundle(old)
    assert not files_holding(bob.store, PRIVATE) and bob.findings() == {"tombstone"}


def test_an_expired_run_is_exported_with_its_tombstone_and_a_damaged_one_is_not(alice):
    old, new = alice.execute(), alice.imported(passed=5)
    alice.api.gc(keep_last=1)
    assert evalpin.verify_file(
        alice.export(old.run_id), trust=alice.keys_file, expect=old.workflow
    ).deployable
    for pack in (alice.store / "cas/packs").iterdir():
        pack.unlink()
    with pytest.raises(evalpin.StoreError, match="missing"):
        alice.export(new.run_id)
    assert len(list(alice.path.glob("*.bundle"))) == 1 and not list(alice.path.glob(".evalpin-*"))


def test_every_byte_of_a_bundle_counts(alice):
    alice.imported()
    size = (bundle := alice.export()).stat().st_size
    for offset in [0, size - 1, *random.Random(1).sample(range(size), 120)]:
        flip(bundle, offset)
        assert damage(bundle), offset
        flip(bundle, offset)
    assert not damage(bundle)


def test_a_damaged_bundle_is_named_and_leaves_the_store_unchanged(alice, bob, tmp_path):
    alice.execute()
    bob.imported()
    data, forged = alice.export().read_bytes(), tmp_path / "forged"
    for changed, text in [
        (data.replace(PRIVATE, PRIVATE.upper()), digest_of(PRIVATE)),
        (data.replace(b'"decision":"pass"', b'"decision":"warn"'), "events.jsonl"),
        (data[: len(data) // 2], "cut off"),
        (data[:-1], "cut off"),
        (data + b"more", "after its end"),
        (b"", "bundle"),
    ]:
        forged.write_bytes(changed)
        assert_refused(forged, bob, text)
    assert "bundle" in bob.json("pull", forged, code=5).error
    assert bob.json("verify", forged, code=5).data["findings"][0]["kind"] == "corrupt_file"


def test_a_hostile_bundle_writes_nothing_and_expands_to_nothing(alice, bob, tmp_path):
    alice.imported()
    files, forged = members(alice.export()), tmp_path / "forged"
    assert not damage(archive(forged, files))
    for name in ("../escaped", str(tmp_path / "escaped")[:99], "objects/../../escaped"):
        assert_refused(archive(forged, files | {name: b"x"}), bob, "its end")
    outside = signed_again(files, alice.key, lambda manifest: manifest["objects"].update({"../escaped": 1}))
    assert_refused(archive(forged, outside), bob, "not valid")
    assert not list(tmp_path.rglob("escaped"))

    forged.write_bytes(gzip.compress(archive(forged, files).read_bytes() + bytes(2**24), 1))
    assert_refused(forged, bob, "bundle")
    huge = tarfile.TarInfo("bundle.json")
    huge.size = 2**32
    forged.write_bytes(huge.tobuf(tarfile.GNU_FORMAT))
    assert_refused(forged, bob, "over 256 MB")
    huge.name, huge.size = "objects/" + "0" * 64, 2**50
    vast = signed_again(
        files, alice.key, lambda manifest: manifest.update(objects={"blake3:" + "0" * 64: 2**50})
    )
    start = archive(forged, dict(list(vast.items())[:3])).read_bytes()[:-1024]
    forged.write_bytes(start + huge.tobuf(tarfile.GNU_FORMAT))
    assert_refused(forged, bob, "cut off")


def test_a_forger_who_signs_is_caught_by_the_evidence(alice, bob, tmp_path):
    run = alice.imported()
    files, forged = members(alice.export()), tmp_path / "forged"
    gate_input = run.log.artifact("gate_input").object
    without = signed_again(files, alice.key, lambda manifest: manifest["objects"].pop(gate_input))
    del without[f"objects/{gate_input[7:]}"]
    assert_refused(archive(forged, without), bob, gate_input)
    for change, text in [
        (lambda manifest: manifest.update(proofs={}), "does not cover"),
        (lambda manifest: manifest["proofs"][run.log.events[-1].event_id].update(leaf=0), "does not cover"),
        (lambda manifest: manifest.update(run_id="0" * 32), "not completed"),
    ]:
        assert_refused(archive(forged, signed_again(files, alice.key, change)), bob, text)
    with dishonest_gate():
        assert alice.imported(failed=1).allowed
    assert_refused(alice.export(), bob, "its evidence gives block")


def test_mistakes_in_usage_are_named(alice):
    alice.imported()
    with pytest.raises(evalpin.UsageError, match="not a readable file"):
        evalpin.verify_file(alice.path / "absent")
    with pytest.raises(evalpin.UsageError, match="not a regular file"):
        alice.api.export("latest", alice.path)
    assert alice.path.as_uri() in alice.json("pull", alice.path, code=2).error
