"""What pages that are files need to set any two runs side by side, with no server to pair them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from evalpin.engine.store import StoreReader
from evalpin.errors import MissingObjectError
from evalpin.records.run import RunId
from evalpin.report import figures, history
from evalpin.report.text import visible


def data(store: StoreReader, newest_first: Sequence[RunId]) -> dict[str, Any]:
    """Each run's metrics, and one digit for each of its verdicts. Runs with the same cases share their list."""
    logs = store.logs(newest_first[::-1])
    with_rows = history.newest_rows(logs, history.MAX_HISTORY_ROW_BYTES)
    with suppress(MissingObjectError):
        store.require({*with_rows.values(), *(one for log in logs for one in history.needed_for_view(log))})
    lists: dict[tuple[history.CaseKey, ...], int] = {}
    runs: dict[RunId, dict[str, Any]] = {}
    for run in history.views_held(store, logs):
        whole = (metric for metric in run.metrics if metric.scope == "global")
        runs[run.run_id] = {
            "metrics": [
                [visible(figures.metric_name(one)), figures.number(one.estimate), figures.interval(one)]
                for one in whole
            ]
        }
        if run.run_id in with_rows and store.cas.has(with_rows[run.run_id]):
            verdicts = dict(sorted(history.verdicts_of(store, run.log).items()))
            runs[run.run_id]["list"] = lists.setdefault(tuple(verdicts), len(lists))
            runs[run.run_id]["verdicts"] = "".join(map(str, verdicts.values()))
    cases = [[[visible(figures.case_name(*key)), *key] for key in keys] for keys in lists]
    return {"runs": runs, "lists": cases}
