"""What pages that are files need to set any two runs side by side, with no server to pair them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from evalpin.engine.read.content import Content
from evalpin.engine.read.view import rows_of
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import StoreReader
from evalpin.errors import MissingObjectError
from evalpin.records.run import RunId
from evalpin.report import figures, history
from evalpin.report.evidence import ReportEvidence
from evalpin.report.questions import name_in
from evalpin.report.text import visible

_WITHOUT_VERDICT = {"missing": 4, "scored": 5, "excluded": 6}
"""The digits that follow those of a history's verdicts, the gravest first. `site.js` has the same."""


def data(store: StoreReader, newest_first: Sequence[RunId], content: Content = "none") -> dict[str, Any]:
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
            verdicts = dict(sorted(_outcomes(store, run.log).items()))
            runs[run.run_id]["list"] = lists.setdefault(tuple(verdicts), len(lists))
            runs[run.run_id]["verdicts"] = "".join(map(str, verdicts.values()))
    newest = {at: log for log in logs if (at := runs.get(log.run_id, {}).get("list")) is not None}
    cases = [_named(keys, ReportEvidence(store, newest[at], content)) for keys, at in lists.items()]
    return {"runs": runs, "lists": cases}


def _outcomes(store: StoreReader, log: RunLog) -> dict[history.CaseKey, int]:
    """The verdicts, and what became of the cases without one. A repeat that is missing leaves no pass."""
    found: dict[history.CaseKey, int] = {}
    for row in rows_of(store, log):
        if digit := _WITHOUT_VERDICT.get(row.outcome):
            found[row.case_key] = min(digit, found.get(row.case_key, digit))
    for key, verdict in history.verdicts_of(store, log).items():
        if verdict != history.PASSED or found.get(key) != _WITHOUT_VERDICT["missing"]:
            found[key] = verdict
    return found


def _named(keys: Sequence[history.CaseKey], evidence: ReportEvidence) -> list[list[str]]:
    """Each key after its name, which has the case's question if its id is only a digest."""
    return [[visible(name_in(evidence, *key)), *key] for key in keys]
