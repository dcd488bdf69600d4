"""The index of a remote's runs by their execution. An entry proves nothing: its reader checks the run itself."""

import re
from collections.abc import Iterable
from operator import attrgetter

from evalpin.engine.run_log import RunLog
from evalpin.records.digest import PREFIX, Digest
from evalpin.records.run import RunId
from evalpin.sync.remote.bucket import Bucket, in_parallel

MAX_RUNS_OF_EXECUTION = 16
"""How many runs of one execution are fetched. A nightly job may have made hundreds."""

_KEY = re.compile(r"executions/[0-9a-f]{64}/([0-9a-f]{32})")


def execution_key(log: RunLog) -> str:
    return f"{_folder(log.run.execution)}/{log.run_id}"


def index_executions(bucket: Bucket, logs: Iterable[RunLog]) -> None:
    """Enters the runs that executed and succeeded. Call it before they are sent, so that a cut push misses none."""
    keys = [execution_key(log) for log in logs if log.run.kind == "execute" and log.succeeded]
    in_parallel(lambda key: bucket.create(key, b""), keys)


def runs_of_execution(bucket: Bucket, execution: Digest) -> list[RunId]:
    """The newest runs that were entered for an execution. Some may have expired, or never have arrived."""
    entries = sorted(bucket.entries(_folder(execution)), key=attrgetter("modified"), reverse=True)
    matches = filter(None, (_KEY.fullmatch(entry.key) for entry in entries))
    return [match[1] for match in matches][:MAX_RUNS_OF_EXECUTION]


def _folder(execution: Digest) -> str:
    return f"executions/{execution.removeprefix(PREFIX)}"
