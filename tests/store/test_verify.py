"""`verify` names each kind of damage, and tells it from what is harmless."""

import json
import os
import shutil

import pytest

import evalpin
from evalpin.cas.pack import MAX_PACKED_BYTES
from evalpin.cas.sweep import sweeping
from evalpin.errors import ConfigError, NotFoundError, StoreError
from evalpin.ledger import Ledger, chain
from evalpin.ledger.keys import SigningKey
from evalpin.records.acts import Promotion, SignOff, Tag, Tombstone
from evalpin.records.decision import Estimate, JudgeValidation
from evalpin.records.digest import digest_of
from evalpin.records.event import Event
from evalpin.records.run import Acceptance, Completion, EvidenceArtifact, Source, Verdict, WorkflowRun
from store_support import DIGEST, contents, edit_lines, flip_in, forge, new_id, write_run

SEGMENT = "ledger/00000001.jsonl"


def damage(store, **options):
    result = evalpin.verify(evalpin.open_store(store.root), **options)
    found = {(finding.kind, finding.place) for finding in result.findings if finding.severity == "damage"}
    assert result.sound == (not found)
    return found


def kinds(store, **options):
    return [finding.kind for finding in evalpin.verify(store, **options).findings]


def lose(store, digest):
    with sweeping(store.cas) as sweep:
        sweep.remove([digest])


def assert_found(result, forgeries, kinds):
    """Each forged run has a finding with its reason, and no honest run has any."""
    found = [finding for finding in result.findings if finding.kind in kinds]
    for reason, run_id in forgeries.items():
        assert any(finding.place == f"run {run_id}" and reason in finding.message for finding in found), (
            reason
        )
    assert {finding.place for finding in found} == {f"run {run_id}" for run_id in forgeries.values()}


def decided(store, decision):
    with store.cas.batch() as batch:
        return {"gate_decision": batch.add(decision.encode())}


def test_every_kind_of_honest_run_verifies_and_verify_writes_nothing(project, store, execute, imported):
    first, blocked = execute(), execute(failed=1)
    evalpin.promote(store, first.run_id, "main")
    evalpin.tag(store, "v1", first.log.run.workflow)
    project.write({"policy.yaml": "rules: [{id: native, field: native.x, op: eq, value: 1}]"})
    reused = execute(failed=1, reuse=True, baseline="main")
    evalpin.replay(store, evalpin.gate(store, reused.run_id, policy=project.path / "policy.yaml").run_id)
    evalpin.compare(store, baseline="main", candidate=blocked.run_id)
    evalpin.replay(store, imported().run_id)
    evalpin.gate(store, execute(passed=0).run_id)
    evalpin.gate(store, execute(gate=False).run_id)
    before, stages = contents(store.root), []
    result = evalpin.verify(store, progress=lambda *stage: stages.append(stage))
    assert not result.findings
    assert (result.checked["runs"], result.checked["decisions"]) == (12, 11)
    assert {stage for stage, done, total in stages if done == total} == {"objects", "events"}
    assert contents(store.root) == before


def swap(lines):
    lines[1], lines[2] = lines[2], lines[1]


@pytest.mark.parametrize(
    ("change", "kind", "line"),
    [
        (lambda lines: lines.insert(2, lines.pop(2).replace(b'"size":', b'"size":1')), "corrupt_event", 3),
        (
            lambda lines: lines.insert(2, json.dumps(json.loads(lines.pop(2))).encode() + b"\n"),
            "corrupt_event",
            3,
        ),
        (lambda lines: lines.pop(2), "broken_chain", 3),
        (swap, "broken_chain", 2),
        (lambda lines: lines.insert(2, lines[1]), "broken_chain", 3),
        (lambda lines: lines.insert(2, b"\n"), "corrupt_event", 3),
        (lambda lines: lines.append(lines[0]), "illegal_order", 15),
        (lambda lines: lines.__delitem__(slice(0, 7)), "truncated_ledger", 7),
        (lambda lines: lines.__delitem__(slice(7, 14)), "truncated_ledger", 7),
        (lambda lines: lines.append(lines.pop()[:100]), "truncated_ledger", 13),
    ],
    ids=[
        "edited",
        "respelt",
        "deleted",
        "reordered",
        "inserted",
        "blank",
        "repeated",
        "first-run-gone",
        "last-run-gone",
        "cut",
    ],
)
def test_a_changed_ledger_is_damage_with_its_line(store, imported, change, kind, line):
    assert len(imported().log.events) == len(imported(4).log.events) == 7
    edit_lines(store.root / SEGMENT, change)
    assert (kind, f"{SEGMENT}:{line}") in damage(store)


def test_whole_runs_that_changed_places_are_seen_by_the_tree(store, imported):
    imported(), imported(4)
    edit_lines(store.root / SEGMENT, lambda lines: lines.extend([lines.pop(0) for _ in range(7)]))
    assert damage(store) == {("rewritten_ledger", "ledger/checkpoint")}


def test_a_stray_file_that_a_query_could_take_for_events_is_damage(store, imported):
    imported()
    shutil.copy(store.root / SEGMENT, store.root / "ledger/copy.jsonl")
    assert damage(store) == {("corrupt_event", "ledger/copy.jsonl")}


@pytest.mark.parametrize("repeats", [1, MAX_PACKED_BYTES // 8], ids=["packed", "loose"])
def test_a_flipped_bit_is_corrupt_and_not_missing(store, execute, repeats):
    execute({"data": (content := b"pinned data " * repeats)})
    path = flip_in(store.root, b"pinned data")
    (finding,) = evalpin.verify(store).findings
    assert finding[:2] == ("corrupt_object", str(path.relative_to(store.root)))
    assert finding.objects == (digest_of(content),)


def test_an_edited_score_is_never_a_pass(store, imported):
    run = imported()
    flip_in(store.root, store.read(run.gate.facts.gate_input))
    with pytest.raises(StoreError, match="damaged"):
        evalpin.gate(store, run.run_id)
    assert kinds(store) == ["corrupt_object", "decision_not_checked"]


def test_each_object_of_a_run_is_missed(store, execute, tmp_path):
    execute({"data": "pinned data"})
    digests = store.cas.find("")
    assert len(digests) > 12
    for number, digest in enumerate(digests):
        copy = evalpin.open_store(shutil.copytree(store.root, tmp_path / str(number)))
        lose(copy, digest)
        assert damage(copy) == {("missing_object", digest)}


def test_a_loss_can_be_put_on_record(store, imported):
    lose(store, digest := imported().log.native_results[0].object)
    with pytest.raises(NotFoundError):
        evalpin.purge(store, DIGEST, reason="mistyped")
    evalpin.purge(store, digest, reason="the disk failed")
    assert kinds(store) == ["tombstone"]


def test_an_expiry_does_not_excuse_the_loss_of_what_was_stored_again(store, imported):
    digest = imported().log.native_results[0].object
    evalpin.gc(store, keep_last=0)
    assert kinds(store) == ["tombstone"]
    imported()
    lose(store, digest)
    assert damage(store) == {("missing_object", digest)}
    store.ledger.act(Tombstone(how="withheld", objects=(digest,), actor="me", reason="private"))
    assert not damage(store)


def test_a_decision_that_its_evidence_does_not_support(store, imported):
    good, bad = imported(3), imported(2, 1)
    passing = {key: getattr(good.log.verdict, key) for key in ("decision", "rules")}
    rate = Estimate(id="passed", kind="rate")
    validation = JudgeValidation(
        criterion="c", judge="j", labels=DIGEST, gate_input=DIGEST, agreement=rate, bias=rate, actor="me"
    )

    def with_facts(**facts):
        return decided(store, good.gate.replace(facts=good.gate.facts.replace(**facts)))

    forgeries = {
        "its evidence gives block": (bad, passing | decided(store, good.gate.replace(facts=bad.gate.facts))),
        "differ in: result": (bad, passing),
        "differ in: gate input": (bad, passing | decided(store, good.gate)),
        "rules or figures": (good, decided(store, good.gate.replace(metrics=()))),
        "differ in: workflow": (good, with_facts(parts=good.gate.facts.parts.replace(subject=DIGEST))),
        "status or reproducibility": (good, with_facts(reproducibility="hermetic")),
        "differ in: baseline": (good, with_facts(baseline=bad.gate.facts.gate_input)),
        "other evidence": (good, with_facts(native_results=())),
        "no event records": (good, with_facts(validations=(validation,))),
        "cannot be computed": (good, {"gate_decision": good.log.native_results[0].object}),
    }
    runs = {reason: forge(store, run, {Verdict: verdict}) for reason, (run, verdict) in forgeries.items()}
    result = evalpin.verify(store)
    assert_found(result, runs, {"wrong_decision"})
    assert result.checked["decisions"] == 2


def test_a_run_is_held_against_its_sources(store, imported, execute):
    good, bad, executed = imported(3), imported(2, 1), execute()
    again = evalpin.gate(store, good.run_id)
    compared = evalpin.compare(store, baseline=bad.run_id, candidate=good.run_id)
    replayed = evalpin.replay(store, executed.run_id)
    borrowed = decided(
        store,
        again.gate.replace(facts=again.gate.facts.replace(native_results=bad.gate.facts.native_results)),
    )

    def sources(**roles):
        return {WorkflowRun: {"sources": tuple(Source(role=role, run_id=run) for role, run in roles.items())}}

    forgeries = {
        "its scores are not those": forge(store, again, sources(evidence=bad.run_id) | {Verdict: borrowed}),
        "executed another workflow": forge(store, again, sources(evidence=executed.run_id)),
        "does not end as": forge(store, again, sources(evidence=imported(0).run_id)),
        "baseline is not run": forge(store, compared, sources(evidence=good.run_id, baseline=good.run_id)),
        "is not here": forge(store, again, sources(evidence=new_id())),
        "do not fit": forge(store, again, sources()),
        "does not derive": forge(store, good, {WorkflowRun: {"workflow": executed.log.run.workflow}}),
        "does not have the runner": forge(store, good, {WorkflowRun: {"runner": "pytest"}}),
        "were not hermetic": forge(store, good, {Completion: {"reproducibility": "hermetic"}}),
        "does not have 1 bytes": forge(store, good, {EvidenceArtifact: {"size": 1}}),
        "no evidence of its own": forge(store, again, {EvidenceArtifact: {"format": "scores"}}),
    }
    unexecuted = [e.record for e in replayed.log.events if not getattr(e.record, "attempt", None)]
    unexecuted.insert(-2, Acceptance(gate_input=replayed.gate.facts.gate_input))
    forgeries["executed nothing"] = write_run(store.ledger, unexecuted)
    opening, *rest = [event.record for event in again.log.events]
    looped = opening.replace(**sources(evidence="a" * 32)[WorkflowRun])
    forgeries["from itself"] = write_run(store.ledger, [looped, *rest], "a" * 32)
    assert_found(evalpin.verify(store), forgeries, {"wrong_decision", "bad_reference", "missing_run"})


@pytest.mark.parametrize(
    ("act", "kind"),
    [
        (lambda run_id: Tag(name="v1", target=DIGEST, actor="me"), "missing_object"),
        (lambda run_id: Promotion(name="main", run_id=new_id(), actor="me"), "missing_run"),
        (
            lambda run_id: SignOff(gate_decision=DIGEST, run_id=run_id, actor="me", reason="-"),
            "bad_reference",
        ),
    ],
)
def test_an_act_is_held_against_what_it_names(store, imported, act, kind):
    store.ledger.act(act(imported().run_id))
    assert kinds(store) == [kind]


def test_a_repeated_act_is_damage(store, imported):
    evalpin.promote(store, imported().run_id, "main")
    edit_lines(store.root / SEGMENT, lambda lines: lines.append(lines[-1]))
    assert ("broken_chain", f"{SEGMENT}:9") in damage(store)


def test_only_an_act_that_assigns_a_name_may_cite_another(store, imported):
    imported()
    stone = Tombstone(how="withheld", objects=(DIGEST,), actor="me", reason="private")
    first = store.ledger.act(stone)
    second = chain.sign(Event.create(stone, None, first), store.ledger.key)
    with pytest.raises(chain.ChainError, match="cites no event"):
        chain.check_act(second, {first.event_id: first})


def test_an_object_of_the_wrong_kind_is_damage_and_one_of_a_later_format_is_not(store, imported):
    run = imported()
    with store.cas.batch() as batch:
        wrong, later = (
            batch.add(b"no record"),
            batch.add(run.gate.encode().replace(b'"$version":1', b'"$version":2')),
        )
    for digest in (wrong, later):
        forge(store, run, {Verdict: {"gate_decision": digest}})
    found = {finding.place: finding.kind for finding in evalpin.verify(store).findings}
    assert (found[wrong], found[later]) == ("bad_reference", "later_format")


def test_scores_that_cannot_be_held_against_their_source_are_listed_as_not_checked(store, imported):
    source = imported()
    log = evalpin.gate(store, source.run_id).log
    absent = [log.artifact("gate_input").replace(object=DIGEST), Acceptance(gate_input=DIGEST)]
    run_id = write_run(store.ledger, [log.run, *absent, log.completion])
    assert ("decision_not_checked", f"run {run_id}") in [f[:2] for f in evalpin.verify(store).findings]


def test_a_machine_need_not_hold_a_baseline_that_was_overruled(store, imported):
    store.ledger.act(Promotion(name="main", run_id=new_id(), actor="me"))
    evalpin.promote(store, imported().run_id, "main")
    assert kinds(store) == ["baseline_not_held"]


def test_a_forked_name_is_a_notice(store, imported, tmp_path):
    run = imported()
    evalpin.promote(store, run.run_id, "main")
    store.ledger.merge(
        [Ledger(tmp_path / "other").act(Promotion(name="main", run_id=run.run_id, actor="you"))]
    )
    assert kinds(store) == ["forked_name"] and not damage(store)


@pytest.fixture
def kept(tmp_path):
    def kept(text, name="kept.txt"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return kept


def test_only_since_sees_an_older_copy(store, imported, kept, tmp_path):
    imported()
    older, first = (
        evalpin.open_store(shutil.copytree(store.root, tmp_path / "older")),
        evalpin.checkpoint(store),
    )
    imported(4)
    assert not kinds(store, since=kept(first))
    assert not damage(older)
    assert damage(older, since=kept(evalpin.checkpoint(store))) == {("truncated_ledger", f"{SEGMENT}:7")}


@pytest.mark.parametrize("unchanged", [0, 1])
def test_only_since_sees_a_history_rewritten_with_the_true_key(store, imported, kept, unchanged):
    runs = [imported(), imported(2, 1)]
    earlier = kept(evalpin.checkpoint(store))
    shutil.rmtree(store.root / "ledger")
    store.ledger.merge(event for run in runs[:unchanged] for event in run.log.events)
    for _ in range(3):
        forge(store, runs[0], {})
    assert not kinds(store)
    assert damage(store, since=earlier) == {("rewritten_ledger", "--since")}


def test_trust_accepts_only_the_listed_keys(project, store, imported, kept, monkeypatch):
    imported()
    own, other = store.ledger.key.public, SigningKey()
    monkeypatch.setenv("EVALPIN_SIGNING_KEY", other.encode())
    evalpin.gate(evalpin.open_store(store.root), "latest")
    assert evalpin.verify(store).signers == {own: 1, other.public: 2}
    assert not kinds(store, trust=kept(f"\ufeff# the team\r\n{own} laptop\r\n\r\n  {other.public}\r\n"))
    assert damage(store, trust=kept(other.public)) == {("untrusted_key", f"{SEGMENT}:7")}
    assert damage(store, trust=kept(own)) == {("untrusted_key", "ledger/checkpoint")}


def test_the_signature_of_since_is_checked(store, imported, kept):
    imported()
    note, trust = evalpin.checkpoint(store), kept(store.ledger.key.public, "keys")
    assert not kinds(store, since=kept("\ufeff" + note.replace("\n", " \r\n") + "\r\n"), trust=trust)
    assert not kinds(store, since=kept(note + "— witness.example AAAAAAAA\n"))
    assert kinds(store, since=kept(note[:-20] + "A" * 10 + note[-10:])) == ["bad_signature"]
    stranger = kept(note.replace("— evalpin", "— stranger"))
    assert kinds(store, since=stranger) == ["unknown_signer"]
    assert kinds(store, since=stranger, trust=trust) == ["untrusted_key"]


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("trust", "# nobody\n", "lists no key"),
        ("trust", "\nevalpin+00000000+AAAA\n", "kept.txt:2: expected a public key"),
        ("trust", "key".encode("utf-16"), "not UTF-8"),
        ("trust", SigningKey().encode(), "kept.txt:1: expected a public key, as `evalpin key` prints it$"),
        ("since", "", "not a checkpoint"),
        ("since", "{}", "not a checkpoint"),
    ],
    ids=range(6),
)
def test_a_wrong_file_is_refused_and_never_turns_a_check_off(store, kept, option, text, message):
    with pytest.raises(ConfigError, match=message):
        evalpin.verify(store, **{option: kept(text)})
    with pytest.raises(ConfigError, match="cannot read"):
        evalpin.verify(store, **{option: ""})


@pytest.mark.slow
def test_the_commands(project, store, imported):
    imported()
    project.write({"keys": project.text("key").stdout, "head": project.text("checkpoint", code=0).stdout})
    assert "No damage" in project.text("verify", "--trust", "keys", "--since", "head", code=0).stdout
    os.truncate(store.root / SEGMENT, (store.root / SEGMENT).stat().st_size - 50)
    finding = project.json("verify", code=5).data["findings"][0]
    assert (finding["severity"], finding["kind"], finding["place"]) == (
        "damage",
        "truncated_ledger",
        f"{SEGMENT}:6",
    )
