"""How far a run that has not ended has come, by its events and by what its attempts keep as they go."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from evalpin.engine.execute.resume.unfinished import folder_of
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store
from evalpin.records.run import FrameworkAttempt
from evalpin.runners.keeper import CASES, TAPE


class AttemptProgress(NamedTuple):
    name: str
    status: str | None
    kept_bytes: int
    """The size of the answers and calls that it has kept so far. Not every runner keeps any."""


class Progress(NamedTuple):
    is_running: bool
    """False if its process is gone."""
    seconds: int
    attempts: list[AttemptProgress]
    """The last try of each shard, in every wave and round so far."""
    ended: int
    planned: int


def progress_of(store: Store, log: RunLog) -> Progress:
    last_tries = {attempt.place: attempt for attempt in log.attempts}.values()
    attempts = [
        AttemptProgress(
            _name(one, log.run.shards), one.status, _kept(folder_of(store, log.run_id, one.attempt))
        )
        for one in last_tries
    ]
    elapsed = datetime.now(UTC) - datetime.fromisoformat(log.events[0].timestamp)
    ended = sum(attempt.status is not None for attempt in attempts)
    planned = max(len(attempts), log.run.shards)
    seconds = max(0, int(elapsed.total_seconds()))
    return Progress(store.ledger.is_running(log.run_id), seconds, attempts, ended, planned)


def _name(attempt: FrameworkAttempt, shards: int) -> str:
    parts = {
        "listing the cases": attempt.listing,
        f"round {attempt.round + 1}": attempt.round,
        f"wave {attempt.wave}": attempt.wave,
        f"shard {attempt.shard + 1} of {shards}": shards > 1 and not attempt.listing,
        f"try {attempt.try_}": attempt.try_ > 1,
    }
    return ", ".join(name for name, applies in parts.items() if applies) or "all cases"


def _kept(folder: Path) -> int:
    size = 0
    for name in (CASES, TAPE):
        with suppress(OSError):
            size += (folder / name).stat().st_size
    return size
