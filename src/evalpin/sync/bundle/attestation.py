"""A run's decision as an in-toto statement in a DSSE envelope, for tools that know those."""

import json
import re
from base64 import b64decode, b64encode
from hashlib import sha256
from typing import Any

from evalpin.encoding import canonical
from evalpin.engine.read.latest import run_to_decide_on
from evalpin.engine.read.related import producer_of
from evalpin.engine.read.view import Run, fetch_view
from evalpin.engine.store import Store
from evalpin.errors import StoreError, UnsupportedError, UsageError
from evalpin.ledger.keys import is_signed, parse_public_key
from evalpin.records.acts import SignOff, Tombstone
from evalpin.records.decision import JudgeValidation
from evalpin.records.digest import PREFIX
from evalpin.records.workflow import SubjectVersion
from evalpin.sync.checks import (
    check_runs,
    fetch_objects_of,
    is_execution,
    logs_with_sources,
    refuse_damage,
    signers_of,
)

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:evalpin:gate-decision:v1"
MAX_ENVELOPE_BYTES = 2**20


def attest(store: Store, run: Run | str) -> dict[str, Any]:
    """A run's decision as a signed envelope. It is computed again first; a blocking one is attested as such."""
    found = fetch_view(store, run_to_decide_on(store, run))
    log, gate = found.log, found.gate
    if not (gate and log.verdict and log.completion):
        raise UsageError(f"run {log.run_id[:12]} was not gated, so there is no decision to attest")
    logs = logs_with_sources(store, [log.run_id])
    fetch_objects_of(store, logs, raw=False)
    validations = [e for e in store.ledger.acts(JudgeValidation) if e.record in gate.facts.validations]
    findings, recomputed = check_runs(store.cas, logs, [*validations, *store.ledger.acts(Tombstone)])
    refuse_damage(findings)
    if log.run_id not in recomputed:
        why = "; ".join(finding.message for finding in findings if finding.place == f"run {log.run_id}")
        raise StoreError(f"the decision of run {log.run_id[:12]} cannot be computed again: {why}")
    sign_offs = [event for event in store.ledger.acts(SignOff) if event.record == found.signed_off]
    key, sign_off = store.ledger.key, found.signed_off
    statement = {
        "_type": STATEMENT_TYPE,
        "subject": _subjects(store.load(SubjectVersion, log.run.parts.subject)),
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "run_id": log.run_id,
            "kind": log.run.kind,
            "workflow": log.run.workflow,
            "parts": log.run.parts.to_json(),
            "executed": is_execution(producer_of(store, log)),
            "status": found.status,
            "reproducibility": found.reproducibility,
            "decision": gate.decision,
            "cases_not_run": gate.not_run,
            "gate_decision": log.verdict.gate_decision,
            "rules": [rule.to_json() for rule in log.verdict.rules],
            "signed_off": {"actor": sign_off.actor, "reason": sign_off.reason} if sign_off else None,
            "allowed": found.allowed,
            "completed_at": log.events[-1].timestamp,
            "last_event": log.events[-1].event_id,
            "attester": key.public,
            "signers": sorted(signers_of([*(one.events[-1] for one in logs), *validations, *sign_offs])),
        },
    }
    payload = canonical(statement)
    signature = {"keyid": _key_id(key.public), "sig": b64encode(key.sign(_encoding(payload))).decode()}
    return {"payloadType": PAYLOAD_TYPE, "payload": b64encode(payload).decode(), "signatures": [signature]}


def read_attestation(data: bytes) -> dict[str, Any]:
    """Returns the statement in an envelope. Raises StoreError unless its attester signed it."""
    try:
        envelope = json.loads(data)
        payload = b64decode(envelope["payload"], validate=True)
        statement: dict[str, Any] = json.loads(payload)
        predicate = statement["predicate"]
        signatures = [b64decode(signature["sig"], validate=True) for signature in envelope["signatures"][:16]]
        signed = any(
            is_signed(_encoding(payload), signature, predicate["attester"]) for signature in signatures
        )
        if not signed or envelope["payloadType"] != PAYLOAD_TYPE:
            raise StoreError("the attestation does not match its signature")
        if (statement["_type"], statement["predicateType"]) != (STATEMENT_TYPE, PREDICATE_TYPE):
            raise UnsupportedError("this release cannot read this kind of attestation; upgrade Evalpin")
        for key in predicate["signers"]:
            parse_public_key(key)
        if not all(isinstance(predicate[name], str) for name in ("run_id", "kind", "workflow", "decision")):
            raise TypeError
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise StoreError("it is neither a bundle nor an attestation, or it is damaged") from None
    return statement


def _subjects(subject: SubjectVersion) -> list[dict[str, Any]]:
    """The subject's record, and the image that it declares: a deploy tool looks a statement up by that."""
    name = subject.name or "subject"
    digests = {
        "blake3": subject.digest().removeprefix(PREFIX),
        "sha256": sha256(subject.encode()).hexdigest(),
    }
    subjects: list[dict[str, Any]] = [{"name": name, "digest": digests}]
    if image := re.fullmatch(r"(?:(.+)@)?(\w+):([0-9a-f]{32,})", subject.image or ""):
        subjects.append({"name": image[1] or f"{name} image", "digest": {image[2]: image[3]}})
    return subjects


def _encoding(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding, which is what is signed."""
    return b"DSSEv1 %d %s %d %s" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def _key_id(public_key: str) -> str:
    """A key's id as in-toto's own tools derive it, since they skip a signature with any other."""
    raw = parse_public_key(public_key).public_bytes_raw().hex()
    described = {"keytype": "ed25519", "scheme": "ed25519", "keyval": {"public": raw}}
    return sha256(canonical(described)).hexdigest()
