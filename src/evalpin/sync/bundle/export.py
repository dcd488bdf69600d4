"""Writes one run, with all that it rests on, into a bundle."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from evalpin.engine.exchange import sign_withheld
from evalpin.engine.read.latest import run_to_decide_on
from evalpin.engine.read.view import Run
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store
from evalpin.errors import MissingObjectError, UsageError
from evalpin.files import disk
from evalpin.findings import Progress, no_progress
from evalpin.records.acts import SignOff, Tombstone
from evalpin.records.decision import GateDecision, JudgeValidation
from evalpin.records.digest import Digest, digest_of
from evalpin.records.event import Event
from evalpin.sync.bundle.archive import Manifest, Proof, write_bundle
from evalpin.sync.checks import encode_events, fetch_objects_of, logs_with_sources, matrix_run_ids
from evalpin.sync.egress import Egress
from evalpin.sync.tombstones import Tombstones
from evalpin.sync.transfer import Transfer, note_withheld


def export(
    store: Store,
    run: Run | str,
    file: str | os.PathLike[str],
    *,
    withhold: bool = False,
    progress: Progress = no_progress,
) -> Transfer:
    """Writes a run as a bundle. The same store, key and actor give the same bytes, until an act bears on the run."""
    log = run_to_decide_on(store, run)
    logs = logs_with_sources(store, matrix_run_ids(log))
    if unfinished := next((one for one in logs if not one.completion), None):
        raise UsageError(f"run {unfinished.run_id[:12]} has not finished")
    fetch_objects_of(store, logs)
    acts = _acts_on(store, logs)
    validations = [event.record for event in acts if isinstance(event.record, JudgeValidation)]
    named = [digest for validation in validations for digest in (validation.labels, validation.gate_input)]
    store.remote.fetch_objects([digest for digest in named if not store.cas.has(digest)])
    with store.cas.hold():
        tombstones = Tombstones(store.ledger.acts(Tombstone))
        egress = Egress(store.cas, tombstones.purged, withhold=withhold)
        outgoings = [*map(egress.of_run, logs), *map(egress.of_validation, validations)]
        needed = {digest for outgoing in outgoings for digest in outgoing.objects}
        objects = {d: store.cas.size(d) for d in sorted(needed - tombstones.purged) if store.cas.has(d)}
        transfer = Transfer(
            os.fspath(file), runs=len(logs), objects=len(objects), bytes=sum(objects.values())
        )
        note_withheld(transfer, outgoings, objects)
        acts += _explanations(tombstones, needed - objects.keys(), transfer.withheld)
        recorded = [*(event for one in logs for event in one.events), *acts]
        checkpoint, inclusions = store.ledger.prove([event.event_id for event in recorded if event.signature])
        proofs = {
            event_id: Proof(leaf=leaf, path=tuple(node.hex() for node in path))
            for event_id, (leaf, path) in inclusions.items()
        }
        events = [*recorded, *_withholdings(store, transfer.withheld, log)]
        manifest = Manifest(
            run_id=log.run_id,
            key=store.ledger.key.public,
            checkpoint=checkpoint.note,
            proofs=proofs,
            events=digest_of(encode_events(events)),
            objects=objects,
        )
        with replacing(Path(file)) as output:
            write_bundle(output, manifest, events, store.cas, store.ledger.key, progress)
    transfer.acts = sum(not event.workflow_run_id for event in events)
    return transfer


def _acts_on(store: Store, logs: Sequence[RunLog]) -> list[Event]:
    """The sign-offs of these runs' decisions, and the judge validations that those relied on."""
    verdicts = {log.verdict.gate_decision: log.verdict for log in logs if log.verdict}
    used: set[Digest] = set()
    for digest, verdict in verdicts.items():
        if verdict.decision == "block":
            store.remote.fetch_sign_offs(digest)
        if store.cas.has(digest):
            facts = store.load(GateDecision, digest).facts
            used.update(validation.digest() for validation in facts.validations)
    return [
        *(event for event in store.ledger.acts(JudgeValidation) if event.record.digest() in used),
        *(event for event in store.ledger.acts(SignOff) if event.record.gate_decision in verdicts),
    ]


def _explanations(tombstones: Tombstones, absent: set[Digest], kept_back: Iterable[Digest]) -> list[Event]:
    if lost := sorted(digest for digest in absent if digest not in tombstones):
        raise MissingObjectError(lost[0], "is missing from the store; run `evalpin verify`")
    explained = absent | tombstones.purged.intersection(kept_back)
    events = {event for digest in explained for event in tombstones.of(digest)}
    return sorted(events, key=lambda event: (event.timestamp, event.event_id))


def _withholdings(store: Store, reasons: Mapping[Digest, str], log: RunLog) -> Iterator[Event]:
    """Tombstones for what stays behind. They bear the time of the run's end, so that every export is the same."""
    time = datetime.fromisoformat(log.events[-1].timestamp)
    for reason in sorted(set(reasons.values())):
        yield from sign_withheld(
            store, (digest for digest in reasons if reasons[digest] == reason), reason, time
        )


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Gives a file to write, which takes the place of `path` only once it is whole."""
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not a regular file")
    draft = path.with_name(f".evalpin-{os.urandom(8).hex()}")
    try:
        disk.make_folder(path.absolute().parent)
        file = draft.open("xb")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
            file.flush()
            disk.sync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
