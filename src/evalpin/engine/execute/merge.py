"""Merges the results of a run's shards into one, after checking that together they are complete."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import get_args

from evalpin.engine.execute.attempts.attempt import AttemptResult
from evalpin.engine.execute.run_records import RunResult
from evalpin.records.run import Place, Reproducibility, counted_places
from evalpin.records.scores import GateHeader, GateInput, Outline, ScoreRow
from evalpin.runners.protocol import COLLECTED, Collected, Results

_OUTCOMES = ("excluded", "scored", "passed", "missing", "failed")
"""A case with several rows counts under the last of these that it has."""


def merge_attempts(
    shards: int, final: Mapping[Place, AttemptResult], ended: Sequence[AttemptResult]
) -> RunResult:
    """The result of a run. `final` has the last try of each shard, and `ended` has every try."""
    result = summarise_attempts(shards, final, ended)
    results = [found for place in sorted(final) if (found := final[place].results)]
    return merge_results(result, results) if len(results) == shards else result


def summarise_attempts(
    shards: int, final: Mapping[Place, AttemptResult], ended: Sequence[AttemptResult]
) -> RunResult:
    """A result without rows. It has the status of the first attempt that broke, or else counts as cancelled."""
    last = [final[place] for place in counted_places(final)]
    artifacts = [artifact for one in last for artifact in one.artifacts]
    classes = [one.attempt.reproducibility or "live" for one in last]
    result = RunResult(
        status="cancelled",
        reproducibility=max(classes, key=get_args(Reproducibility).index, default="live"),
        message="the run was interrupted",
        attempts=sorted((one.attempt for one in ended), key=lambda a: (a.place, a.try_)),
        accepted=[one.task.attempt for one in last],
        native_results=[artifact.object for artifact in artifacts if artifact.format],
        tapes=[artifact.object for artifact in artifacts if artifact.name == "tape"],
        misses=[miss for one in last for miss in one.misses],
        notices=[notice for one in last for notice in one.notices],
    )
    for attempt in (one.attempt for one in last):
        if attempt.status and attempt.status != "succeeded":
            where = f"shard {attempt.shard}: " if shards > 1 else ""
            return result._replace(status=attempt.status, message=f"{where}{attempt.message}")
    return result


def merge_results(result: RunResult, results: Sequence[Results]) -> RunResult:
    """Adds the rows of all shards to `result`. If they are incomplete or empty, it is `missing_evidence`."""
    rows = [row for shard in results for row in shard.rows]
    incomplete = next((shard.incomplete for shard in results if shard.incomplete), None)
    problem = f"{incomplete}{_tally(rows)}" if incomplete else shard_problem(results)
    if not problem and all(row.excluded is not None for row in rows):
        problem = "every case was skipped or excluded" if rows else "the result holds no cases"
    if problem:
        return result._replace(status="missing_evidence", message=problem)
    notices = list(result.notices)
    native = results[0].native or {}
    if len(results) > 1 and any(shard.native for shard in results):
        native = {}
        notices.append("field rules under `native` find no value: each shard has a native result of its own")
    header = GateHeader(outline=results[0].outline or Outline(), native=native)
    details = [detail for shard in results for detail in shard.details]
    whole = result._replace(status="succeeded", message=None)
    return whole._replace(gate_input=GateInput(header, rows), details=details, notices=notices)


def shard_problem(results: Sequence[Results]) -> str | None:
    """A message if these shards have not run each case exactly once between them."""
    return _disagreement(results) or _overlap(results)


def _tally(rows: Sequence[ScoreRow]) -> str:
    """Counts the cases that were read, for the message of a broken run, which has no metrics."""
    outcomes = {(row.case_id, row.outcome) for row in rows}
    gravest = {case: outcome for outcome in _OUTCOMES for case, found in outcomes if found == outcome}
    counts: Counter[str] = Counter(gravest.values())
    listed = ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in _OUTCOMES if counts[outcome])
    return f" (cases read: {listed})" if listed else ""


def _disagreement(results: Sequence[Results]) -> str | None:
    """A message if the shards collected different cases. Each takes every Nth, so some would run in none."""
    lists = [shard.collected for shard in results]
    other = next((shard for shard, collected in enumerate(lists) if collected != lists[0]), None)
    if other is None:
        return None
    return (
        f"shards 0 and {other} did not collect the same cases ({_size(lists[0])} and {_size(lists[other])}), "
        "so some may have run in no shard. The cases or their names probably depend on chance, the time or the "
        f"machine: seed or sort them, or use one shard. Each shard's list is its evidence out/{COLLECTED}"
    )


def _size(collected: Collected | None) -> str:
    return f"{collected.cases:,}" if collected else "no list"


def _overlap(results: Sequence[Results]) -> str | None:
    """A message if some case ran in two shards."""
    if len(results) == 1:
        return None
    shard_of: dict[str, int] = {}
    for number, shard in enumerate(results):
        for row in shard.rows:
            if shard_of.setdefault(row.case_id, number) != number:
                return f"the case {row.case_id!r} ran in shards {shard_of[row.case_id]} and {number}"
    return None
