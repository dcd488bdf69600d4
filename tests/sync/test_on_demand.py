"""A store with a remote fetches what a command needs, no more, and stays sound."""

import subprocess
import sys

import pytest

import evalpin
from evalpin.records.digest import digest_of
from store_support import files_holding, flip_in
from support import scores
from sync_support import COMPARING, JUDGED_POLICY, PRIVATE, UNDECIDED, WORKFLOW


@pytest.fixture
def main(alice, url):
    """A run that is promoted and pushed."""
    run = alice.execute(passed=40)
    alice.api.promote("latest", "main")
    alice.api.push(url)
    return run


def test_a_baseline_costs_its_gate_input_and_nothing_else(machine, url, main):
    ci = machine(url)
    assert ci.imported(passed=41, baseline="main").differences
    assert [a.name for a in main.log.artifacts if a.size and ci.open().cas.has(a.object)] == ["gate_input"]
    assert not ci.open().cas.has(main.workflow) and "tombstone" in ci.findings()
    ci.api.gc()
    assert ci.api.push().runs == 1
    assert evalpin.verify_file(ci.export()).checked["decisions"] == 2


@pytest.mark.slow
def test_the_workflow_file_names_the_remote_and_the_environment_overrules_it(bob, url, main):
    bob.write(
        {"evalpin.yaml": f"{WORKFLOW}{COMPARING}remote: {url}", "scores.jsonl": scores(40), "data/a": "a"}
    )
    bob.text("run", env={"EVALPIN_REMOTE": "off"}, code=3)
    assert bob.json("run", code=0).data["sources"] == [
        {"role": "baseline", "run_id": main.run_id, "name": None}
    ]
    assert bob.json("push", code=0).data["runs"] == 2


def test_a_replay_needs_no_store_and_fetches_no_other_run(alice, machine, url, main):
    other = alice.execute(data={"private": b"of another run"})
    alice.api.push(url)
    new = machine(url)
    assert new.json("replay", main.run_id[:8], code=0).data["replay"]["reproduced"]
    assert other.run_id not in new.run_ids() and not files_holding(new.store, b"of another run")
    new.findings()


@pytest.mark.slow
def test_reading_fetches_nothing_and_a_report_fetches_what_it_reads(alice, machine, url, main):
    compared = alice.execute(passed=38, more=COMPARING)
    alice.api.push(url)
    store = machine(url).open()
    for read in (
        lambda: store.find_run("main"),
        lambda: store.log(main.run_id),
        lambda: store.read(main.workflow),
    ):
        with pytest.raises(evalpin.EvalpinError):
            read()
    assert not list(store.ledger.snapshot()[0].events()) and not store.cas.find("")
    for format in ("markdown", "html", "junit"):
        fresh = machine(url).api
        fresh.events("main")  # a report names the baseline if the store knows the name
        assert fresh.render(compared, format=format) == alice.api.render(compared.run_id, format=format)
    assert "Cases: 2 removed, 38 passed" in machine(url).text("show", compared.run_id, code=0).stdout
    assert machine(url).api.changes(compared.run_id) == alice.api.changes(compared)
    assert machine(url).api.scores("main") == alice.api.scores(main) != []


def test_a_name_is_refreshed_and_a_new_machine_does_not_fork_it(machine, url, main):
    reader, promoter = machine(url), machine(url)
    assert reader.api.show("main").run_id == main.run_id
    newer = promoter.imported()
    promoter.api.promote("latest", "main")
    assert not promoter.api.push().forks
    assert reader.api.show("main").run_id == newer.run_id


def test_a_remote_that_is_gone_never_passes_for_an_empty_one(machine, url, folder, main):
    ci = machine(url)
    assert ci.execute(passed=40, more=COMPARING).allowed
    folder.rename(folder.with_name("unmounted"))
    with pytest.raises(evalpin.RemoteError, match="is gone"):
        ci.execute(passed=40, more=COMPARING)
    assert not machine(url).execute(passed=40, more=COMPARING).allowed


def test_a_remote_that_cannot_be_used_loses_no_run(machine):
    ci = machine("not a URL")
    assert ci.execute(more=UNDECIDED).gate.cause == "undecided"
    assert ci.judged()[0].allowed


def test_events_alone_answer_audit_queries_and_the_rest_can_follow(machine, url, main):
    auditor = machine()
    auditor.api.pull(url, events_only=True)
    assert not auditor.open().cas.find("")
    assert auditor.api.run_query("SELECT run_id, status FROM runs").rows == [(main.run_id, "succeeded")]
    auditor.findings()
    auditor.remote = url
    assert b"".join(auditor.api.cat(digest_of(PRIVATE))) == PRIVATE
    auditor.api.pull()
    assert auditor.findings() == set()


def test_a_store_of_events_alone_does_not_fill_another_remote(bob, url, tmp_path, main):
    bob.api.pull(url, events_only=True)
    transfer = bob.api.push((tmp_path / "other").as_uri())
    assert (transfer.runs, transfer.acts, len(transfer.notices)) == (0, 0, 2)


def test_tags_and_digests_are_fetched(alice, machine, url, main):
    alice.api.tag("router@1", main.log.run.parts.subject)
    alice.api.push(url)
    by_tag, by_digest = machine(url), machine(url)
    by_tag.write({"evalpin.yaml": WORKFLOW.replace("[data/]", "router@1"), "scores.jsonl": scores(40)})
    for run in (by_tag.api.run(by_tag.path), by_digest.api.run(main.workflow)):
        assert run.allowed and run.workflow == main.workflow
    assert by_tag.findings() == by_digest.findings() == set()


def test_validations_and_sign_offs_are_fetched(alice, machine, url):
    judged, _ = alice.judged()
    undecided = alice.api.signoff(alice.execute(more=UNDECIDED).run_id, reason="enough")
    alice.api.push(url)
    ci, reader = machine(url), machine(url)
    ci.write({"policy.yaml": JUDGED_POLICY})
    assert ci.api.import_results(
        [alice.path / "judged.jsonl"], format="scores", policy=ci.path / "policy.yaml"
    ).allowed
    assert reader.api.show(judged.run_id).allowed and reader.api.show(undecided.run_id).signed_off
    ci.findings()
    reader.findings()


def test_a_corrupt_or_purged_object_is_not_fetched(alice, machine, url, folder, main):
    flip_in(folder, PRIVATE)
    with pytest.raises(evalpin.StoreError, match=digest_of(PRIVATE)):
        machine(url).api.replay("main")
    alice.api.purge(digest_of(PRIVATE), reason="asked to")
    alice.api.push(url)
    with pytest.raises(evalpin.StoreError, match="purged"):
        machine(url).api.replay("main")


def test_without_the_extra_a_folder_works_and_s3_says_what_to_install(alice, url):
    alice.execute()
    script = f"""
import sys; sys.modules["botocore"] = None
import evalpin
assert evalpin.run(evalpin.open_store()).allowed
print([name for name in sys.modules if name.startswith("evalpin.sync.")])
assert evalpin.push(evalpin.open_store(), {url!r}).runs == 2
evalpin.push(evalpin.open_store(), "s3://bucket/prefix")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=alice.path, capture_output=True, text=True)
    assert (
        done.stdout == "['evalpin.sync.remote', 'evalpin.sync.remote.on_demand']\n"
        and "pip install 'evalpin[s3]'" in done.stderr
    )


@pytest.mark.parametrize("collected", [False, True])
def test_a_decision_that_was_pushed_without_its_inputs_replays_with_those_of_its_source(
    machine, url, collected
):
    maker, decider = machine(url), machine(url)
    maker.execute(data={"old": b"It expires."})
    run = maker.execute()
    maker.api.push()
    if collected:
        maker.api.gc_remote(keep_last=1, grace_days=0)
    again = decider.api.gate(run.run_id)
    decider.api.push()
    assert machine(url).api.replay(again.run_id).replay.reproduced
