"""The deploy check says yes in one case only. An attestation says the same to other tools."""

import json
from base64 import b64decode, b64encode

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

import evalpin
from evalpin.ledger.keys import public_pem
from evalpin.records.acts import SignOff
from support import scores
from sync_support import COMPARING, UNDECIDED, WORKFLOW, dishonest_gate


def objections(bundle, expect, *trusted):
    """The kinds of all that stands against deploying."""
    keys = bundle.with_suffix(".keys")
    keys.write_text("\n".join(machine.key.public for machine in trusted))
    result = evalpin.verify_file(bundle, trust=keys, expect=expect)
    kinds = {f.kind for f in result.findings if f.severity == "damage"} | {o.kind for o in result.objections}
    assert result.deployable == (not kinds)
    return kinds


@pytest.mark.slow
def test_exit_codes(alice, bob):
    good, bad = alice.execute(), alice.execute(failed=1)
    bundle, trust = alice.export(good.run_id), ["--trust", alice.keys_file]
    assert (
        "Deploy check passed" in bob.text("verify", bundle, "--expect", good.workflow, *trust, code=0).stdout
    )
    bob.text("verify", alice.export(bad.run_id), "--expect", bad.workflow, *trust, code=1)
    assert not bob.json("verify", bundle, "--expect", bad.workflow, *trust, code=2).data["deploy"]["allowed"]
    bob.text("verify", bundle, "--expect", good.workflow, "--trust", bob.keys_file, code=5)
    assert "bundle" in alice.json("verify", "--expect", good.workflow, *trust, code=2).error


def test_a_check_that_is_not_fully_stated_is_refused(alice):
    run = alice.execute()
    bundle, statement = alice.export(), alice.path / "statement.json"
    statement.write_text(json.dumps(alice.api.attest("latest")))
    assert not evalpin.verify_file(bundle, trust=alice.keys_file).deployable
    for file, trust, expect in [
        (bundle, None, run.workflow),
        (bundle, "", run.workflow),
        (bundle, alice.keys_file, ""),
        (bundle, alice.keys_file, run.workflow[:20]),
        (statement, alice.keys_file, run.workflow),
    ]:
        with pytest.raises(evalpin.UsageError):
            evalpin.verify_file(file, trust=trust, expect=expect)


def test_whatever_leads_back_to_an_execution_passes(alice):
    run = alice.execute()
    for later in (alice.api.gate("latest"), alice.api.replay("latest"), alice.execute(reuse=True)):
        assert objections(alice.export(later.run_id), run.workflow, alice) == set()


def test_an_import_stays_an_import(alice):
    run = alice.imported()
    for later in (run, alice.api.replay("latest"), alice.api.gate("latest"), alice.api.replay("latest")):
        assert later.allowed and objections(alice.export(later.run_id), run.workflow, alice) == {
            "not_executed"
        }


def test_a_weaker_policy_is_another_workflow(alice):
    blocked = alice.execute(failed=1)
    alice.write({"weak.yaml": "rules: [{id: few, metric: passed, max_failures: 5}]"})
    assert alice.api.gate("latest", policy=alice.path / "weak.yaml").allowed
    assert objections(alice.export(), blocked.workflow, alice) == {"other_workflow"}


def test_a_decision_must_exist_and_be_computed_again(alice):
    run = alice.execute(gate=False)
    assert objections(alice.export(), run.workflow, alice) == {"not_allowed"}
    with dishonest_gate():
        lying = alice.execute(failed=1)
    assert objections(alice.export(), lying.workflow, alice) == {"wrong_decision"}
    run = alice.execute()
    alice.api.purge(run.log.artifact("gate_input").object, reason="gone")
    assert objections(alice.export(), run.workflow, alice) == {"not_checked"}


def test_a_lost_decision_counts_against_a_run_that_took_its_evidence_but_not_one_that_compares(alice):
    source = alice.execute(passed=40)
    alice.api.promote(source.run_id, "main")
    alice.write({"other.yaml": "rules: [{id: few, metric: passed, max_failures: 5}]"})
    regated = alice.api.gate(source.run_id, policy=alice.path / "other.yaml")
    compared = alice.execute(passed=40, more=COMPARING)
    alice.api.purge(source.log.verdict.gate_decision, reason="gone")
    assert objections(alice.export(regated.run_id), regated.workflow, alice) == {"not_checked"}
    assert objections(alice.export(compared.run_id), compared.workflow, alice) == set()


def test_the_sign_off_of_a_source_does_not_count(alice):
    source = alice.execute(more=UNDECIDED)
    alice.api.signoff(source.run_id, reason="three cases will do")
    alice.write({"other.yaml": "rules: [{id: floor, metric: passed, min: 0.95}]"})
    regated = alice.api.gate(source.run_id, policy=alice.path / "other.yaml")
    assert objections(alice.export(regated.run_id), regated.workflow, alice) == {"not_allowed"}


def test_every_source_needs_a_trusted_signer(alice, bob):
    run = bob.execute(passed=40)
    alice.api.pull_bundle(bob.export())
    alice.api.promote(run.run_id, "main")
    for later in (run, alice.api.gate(run.run_id), alice.execute(passed=40, more=COMPARING)):
        assert objections(alice.export(later.run_id), later.workflow, alice) == {"untrusted_key"}
        assert objections(alice.export(later.run_id), later.workflow, alice, bob) == set()


def test_a_sign_off_counts_if_it_is_trusted_and_possible(alice, bob):
    run = alice.execute(more=UNDECIDED)
    assert objections(alice.export(), run.workflow, alice) == {"not_allowed"}
    bob.api.pull_bundle(alice.export())
    bob.api.signoff(run.run_id, reason="three cases will do")
    alice.api.pull_bundle(bob.export())
    assert objections(alice.export(), run.workflow, alice) == {"untrusted_key"}
    assert objections(alice.export(), run.workflow, alice, bob) == set()
    failed = alice.execute(failed=1)
    act = SignOff(gate_decision=failed.log.verdict.gate_decision, run_id=failed.run_id, actor="a", reason="r")
    alice.open().ledger.act(act)
    assert objections(alice.export(), failed.workflow, alice) == {"not_allowed"}


@pytest.mark.parametrize(
    ("values", "expected"), [("[good]", set()), ("[good, fine]", set()), ("[good, bad]", {"not_allowed"})]
)
def test_a_matrix_needs_all_its_cells(alice, values, expected):
    workflow = WORKFLOW.replace("cp scores.jsonl", "cp data/$CELL/scores.jsonl").replace("cat data/*; ", "")
    files = {f"data/{name}/scores.jsonl": scores(3, name == "bad") for name in ("good", "fine", "bad")}
    alice.write(
        {"evalpin.yaml": f"{workflow}matrix: {{env: {{CELL: {values}}}}}", "scores.jsonl": "", **files}
    )
    good = next(run for run in alice.api.run_matrix(alice.path) if run.allowed)
    assert objections(alice.export(good.run_id), good.log.run.cell.matrix, alice) == expected
    assert objections(alice.export(good.run_id), good.workflow, alice) == set()


def test_a_matrix_that_cannot_be_read_is_no_yes(alice):
    workflow = f"{WORKFLOW}matrix: {{env: {{CELL: [a, b]}}}}"
    alice.write({"evalpin.yaml": workflow, "scores.jsonl": scores(3), "data/a": "a"})
    run = alice.api.run_matrix(alice.path)[0]
    alice.api.purge(matrix := run.log.run.cell.matrix, reason="it names a customer")
    assert objections(alice.export(run.run_id), matrix, alice) == {"not_checked"}


def test_securesystemslib_accepts_the_attestation(alice, bob):
    image = "sha256:" + "ab" * 32
    workflow = WORKFLOW.replace("[data/]", f"{{name: router, files: [data/], image: '{image}'}}")
    alice.write({"evalpin.yaml": workflow, "scores.jsonl": scores(3), "data/a": "a"})
    run = alice.api.run(alice.path)
    envelope = Envelope.from_dict(json.loads(alice.text("attest", "latest", code=0).stdout))
    ours, other = (
        SSlibKey.from_crypto(load_pem_public_key(public_pem(m.key.public).encode())) for m in (alice, bob)
    )
    assert envelope.verify([ours], 1)
    statement = json.loads(envelope.payload)
    assert (envelope.payload_type, statement["_type"]) == (
        "application/vnd.in-toto+json",
        "https://in-toto.io/Statement/v1",
    )
    record, declared = (subject["digest"] for subject in statement["subject"])
    assert alice.open().find_object(f"sha256:{record['sha256']}") == run.log.run.parts.subject
    assert declared == {"sha256": "ab" * 32}
    facts = [statement["predicate"][key] for key in ("workflow", "decision", "allowed", "executed")]
    assert facts == [run.workflow, "pass", True, True]
    with pytest.raises(VerificationError):
        envelope.verify([other], 1)


def test_an_attestation_is_verified_with_no_store(alice, bob):
    run, file = bob.imported(failed=1), alice.path / "statement.json"
    alice.api.pull_bundle(bob.export())
    file.write_text(
        json.dumps(envelope := alice.api.attest(run.run_id), indent=2), "utf-8-sig", newline="\r\n"
    )
    result = evalpin.verify_file(file)
    assert result.sound and (result.run["decision"], result.run["executed"]) == ("block", False)
    assert not evalpin.verify_file(file, trust=alice.keys_file).sound
    assert not evalpin.verify_file(file, trust=bob.keys_file).sound
    alice.keys_file.write_text(f"{alice.key.public}\n{bob.key.public}\n")
    assert evalpin.verify_file(file, trust=alice.keys_file).sound
    payload = b64encode(b64decode(envelope["payload"]).replace(b'"block"', b'"pass"')).decode()
    for forged in (
        envelope | {"payload": payload},
        envelope | {"signatures": []},
        envelope | {"payloadType": "x"},
        [],
    ):
        file.write_text(json.dumps(forged))
        assert not evalpin.verify_file(file).sound


def test_nothing_is_attested_without_a_decision_that_holds(alice):
    with pytest.raises(evalpin.UsageError, match="not gated"):
        alice.api.attest(alice.execute(gate=False).run_id)
    with dishonest_gate():
        alice.imported(failed=1)
    with pytest.raises(evalpin.StoreError, match="gives block"):
        alice.api.attest("latest")
    alice.api.purge(alice.imported().log.artifact("gate_input").object, reason="gone")
    with pytest.raises(evalpin.StoreError, match="computed again"):
        alice.api.attest("latest")
