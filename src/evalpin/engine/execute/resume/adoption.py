"""Makes evidence of what a killed attempt kept in the store."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from evalpin.engine.execute.resume.unfinished import folder_of
from evalpin.engine.execute.scratch import IN_STORE, remove_abandoned
from evalpin.engine.read.provenance import declaration_in
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store
from evalpin.errors import EvalpinError
from evalpin.files import disk
from evalpin.files.removal import remove
from evalpin.records.base import Record
from evalpin.records.run import EvidenceArtifact, FrameworkAttempt, Provenance, RunId
from evalpin.records.workflow import Parts
from evalpin.runners.evidence import JSON_LINES
from evalpin.runners.keeper import CASES, FACTS, TAPE, TRACES


def adopt_unfinished(store: Store) -> None:
    """Closes each run whose process is gone as `cancelled`, with the calls and cases that it kept.

    It stops no command. What cannot be adopted now, as in a store that is read-only, stays for the next.
    """
    for run_id in disk.names_in(store.unfinished):
        if not store.ledger.is_running(run_id):
            with suppress(OSError, EvalpinError):
                _adopt_run(store, run_id)


def _adopt_run(store: Store, run_id: RunId) -> None:
    folder = store.unfinished / run_id
    with ExitStack() as stack:
        stack.enter_context(disk.locked(folder))
        for number in disk.names_in(folder):  # A worker that outlived the engine may still be writing.
            stack.enter_context(disk.locked(folder / number, wait=False))
        events = store.ledger.events(run_id)
        if events and not (log := RunLog.of(events)).completion:
            with store.cas.lease():
                store.ledger.close_abandoned(run_id, list(_endings(store, log)))
            for parent in (Path(tempfile.gettempdir()), store.root / IN_STORE):
                remove_abandoned(parent)
        remove(folder)


def _endings(store: Store, log: RunLog) -> Iterator[Record]:
    for started in (attempt for attempt in log.attempts if attempt.status is None):
        ended = started.replace(status="cancelled", message="it was stopped before it could finish")
        attempt, artifacts = salvage(store, log.run_id, log.run.parts, ended)
        yield from (attempt, *artifacts)


def salvage(
    store: Store, run_id: RunId, parts: Parts, ended: FrameworkAttempt
) -> tuple[FrameworkAttempt, list[EvidenceArtifact]]:
    """Stores what an attempt kept. Returns its record, completed with what is known, and its artifacts."""
    folder = folder_of(store, run_id, ended.attempt)
    facts = _facts(folder)
    files: dict[str, tuple[Path, str | None]] = {}
    counts: dict[str, Any] = {}
    if (folder / TAPE).exists():
        from evalpin.sandbox.gateway.salvage import mend

        if mend(folder / TAPE):
            files["tape"], counts = (folder / TAPE, None), _counts(folder / TAPE, facts.get("calls", {}))
    if (path := facts.get("cases")) and (folder / CASES).exists():
        files[f"out/{path}"] = folder / CASES, path
    if (folder / TRACES).exists() and _cut_to_whole_lines(folder / TRACES):
        files[TRACES] = folder / TRACES, None
    if not files:
        return ended, []
    artifacts = []
    with store.cas.batch() as batch:
        for name, (file, path) in files.items():
            digest, size = batch.add_file(file)
            artifacts.append(
                EvidenceArtifact(
                    name=name,
                    object=digest,
                    size=size,
                    media_type=JSON_LINES,
                    attempt=ended.attempt,
                    path=path,
                )
            )
    attempt = ended.replace(
        toolchain=facts.get("toolchain"),
        reproducibility=facts.get("reproducibility", "live"),
        not_enforced=tuple(facts.get("not_enforced", ())),
        provenance=Provenance(declaration=store.fetch_for(declaration_in, parts), **counts),
    )
    return attempt, artifacts


def _cut_to_whole_lines(file: Path) -> bool:
    """Returns whether a line is left. After a power cut, a file may hold zeros where its last blocks were."""
    size = file.read_bytes().partition(b"\0")[0].rfind(b"\n") + 1
    os.truncate(file, size)
    return size > 0


def _facts(folder: Path) -> dict[str, Any]:
    """What the keeper noted. Nothing is known if the power failed before the first sync."""
    try:
        return dict(json.loads((folder / FACTS).read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _counts(tape: Path, noted: dict[str, int]) -> dict[str, Any]:
    """The fields of `Provenance`. Only the keeper's last note knows judges, and the tape is newer than that.

    A later call counts as the subject's, unless that could make a subject that only heard a tape look live.
    """
    from evalpin.sandbox.gateway.salvage import outage_on
    from evalpin.sandbox.gateway.tape import exchanges

    replayed = [exchange.replayed for exchange in exchanges([tape]) if exchange.response]
    judges = {name: noted.get(name, 0) for name in ("live_judge_calls", "taped_judge_calls")}
    taped = max(0, replayed.count(True) - judges["taped_judge_calls"])
    live = max(0, replayed.count(False) - judges["live_judge_calls"])
    return {
        **judges,
        "taped_calls": taped,
        "live_calls": noted.get("live_calls", 0) if taped else live,
        "failed_in_transit": outage_on(tape).unanswered,
        "shortened_timings": taped > 0,
    }
