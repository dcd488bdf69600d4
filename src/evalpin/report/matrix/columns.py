"""The figures of a comparison: each metric, the latency and the cost of each entry, set against the best."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from evalpin.engine.read.view import Run
from evalpin.engine.run_log import gate_input_of
from evalpin.engine.store import StoreReader
from evalpin.policies.cases.accounts import account_for_cases
from evalpin.policies.contenders import Contender, Ranking, rank
from evalpin.policies.direction import Direction, direction_of
from evalpin.policies.estimates import estimate
from evalpin.policies.metrics import Metric
from evalpin.policies.samples import RunSamples, Sample
from evalpin.records.decision import Estimate
from evalpin.records.policy import GatePolicy
from evalpin.records.sampling import Sampling
from evalpin.records.scores import Outline
from evalpin.report.evidence import ReportEvidence
from evalpin.report.figures import metric_name

MAX_COMPARED_RESULTS = 1_000_000
"""With more results in all, the entries' own metrics are listed, and their rows are not read."""

MAX_EMPTY_FIELDS = 10_000
"""Entries that have different metrics leave fields of their table empty. With more, no table is made."""

_EXACT_WORK, _WORK_OF_ONE = 50_000, 500
"""The narrowest intervals are affordable for this many pairs of cases, where each interval counts as some more."""

_MEDIANS = {"latency_ms": "median latency (ms)", "cost_usd": "median cost (USD)"}

Key = tuple[bool, str]
"""Whether a column is one of the two above, and its name. A user's metric may have the same name."""


class Entry(NamedTuple):
    """A cell of a matrix, or one variant of a run."""

    name: str
    run: Run
    variant: str | None = None


class Column(NamedTuple):
    name: str
    direction: Direction
    values: list[Estimate | None]
    ranking: Ranking | None
    """None if the entries were not compared."""


class Figures(NamedTuple):
    columns: list[Column]
    costs: list[float | None]
    """What each entry cost in all, or None where that is not known in full. It is empty if none tells."""
    too_large: bool = False
    """Whether the entries were not compared, because of `MAX_COMPARED_RESULTS`."""


class _Results(NamedTuple):
    """What is kept of an entry's rows."""

    values: dict[Key, Estimate]
    samples: dict[Key, Sample]
    outline: Outline | None = None
    cost_of_cases: Sequence[float | None] = ()
    cost_of_calls: Sequence[float | None] = ()
    round_counts: int = 1
    """How many numbers of rounds the run's own results could have chosen among."""
    stopped_early: bool = False
    """If so, its results chose how many cases it has, which no plain interval allows for."""


_latest: dict[tuple[object, ...], Figures] = {}
"""The last matrix that was compared. The page of each of its cells shows it."""


def figures_of(store: StoreReader, policy: GatePolicy, entries: Sequence[Entry]) -> Figures | None:
    """None if the entries have too few metrics in common."""
    logs = [entry.run.log for entry in entries]
    key = (store.root, policy.digest(), *((e.run.run_id, e.run.status, e.variant) for e in entries))
    is_here = all(store.cas.has(gate_input_of(log)) for log in logs if log.succeeded)
    if is_here and (known := _latest.get(key)):
        return known
    own = _own_metrics(entries)
    if len(entries) * len(set().union(*own)) - sum(map(len, own)) > MAX_EMPTY_FIELDS:
        return None
    count = sum(metric.eligible + metric.excluded for metrics in own for metric in metrics.values())
    results = list(_read(store, entries, own)) if count <= MAX_COMPARED_RESULTS else []
    too_large = not results or count + _lacking(results) > MAX_COMPARED_RESULTS
    if too_large:
        results = [_Results(metrics, {}) for metrics in own]
    found = _compare(policy, entries, results)._replace(too_large=too_large)
    if is_here:
        _latest.clear()
        _latest[key] = found
    return found


def _lacking(results: Sequence[_Results]) -> int:
    """How many missing results a comparison adds: under a metric, each entry owes the cases of all others."""
    by_metric: dict[Key, list[Sample]] = defaultdict(list)
    for found in results:
        for key, sample in found.samples.items():
            by_metric[key].append(sample)
    lacking = 0
    for samples in by_metric.values():
        owed = len(set().union(*(sample.cases for sample in samples)))
        lacking += sum(owed - len(sample.cases) for sample in samples)
    return lacking


def stopped_early(entry: Entry) -> bool:
    return bool(entry.run.gate and entry.run.gate.not_run)


def _own_metrics(entries: Sequence[Entry]) -> list[dict[Key, Estimate]]:
    """The metrics of each entry, as its run's decision lists them."""
    found: dict[tuple[str, str | None], dict[Key, Estimate]] = defaultdict(dict)
    for run in {entry.run.run_id: entry.run for entry in entries}.values():
        for metric in run.metrics:
            if metric.scope == "global" and run.log.succeeded:
                found[run.run_id, None][False, metric_name(metric)] = metric
                found[run.run_id, metric.variant][False, metric.id] = metric
    return [found[entry.run.run_id, entry.variant] for entry in entries]


def _read(
    store: StoreReader, entries: Sequence[Entry], metrics: Sequence[dict[Key, Estimate]]
) -> Iterator[_Results]:
    """Reads one run at a time, so that only its samples stay in memory."""
    runs = {entry.run.run_id: entry.run for entry in entries}
    for run in runs.values():
        own = [pair for pair in zip(entries, metrics, strict=True) if pair[0].run.run_id == run.run_id]
        evidence = ReportEvidence(store, run.log, "none")
        if not (scores := evidence.gate_input):
            yield from (_Results(values, {}) for _, values in own)
            continue
        policy = store.load(GatePolicy, run.log.run.parts.gate_policy)
        samples = RunSamples(policy, account_for_cases(scores._replace(rows=evidence.rows)).candidate)
        told = [name for name in _MEDIANS if any(getattr(row, name) is not None for row in scores.rows)]
        for entry, values in own:
            results = _scores(values, samples, scores.header.sampling)
            yield _with_usage(results, entry, samples, told, policy.alpha)._replace(
                cost_of_calls=[spent["cost_usd"] for spent in evidence.usage if entry.variant is None]
            )


def _scores(values: dict[Key, Estimate], rows: RunSamples, sampling: Sampling | None) -> _Results:
    samples = {
        key: rows.sample(rows.metrics[m.id], m.variant) for key, m in values.items() if m.id in rows.metrics
    }
    rounds = len({look.repeats for look in sampling.looks}) if sampling else 1
    stopped = bool(sampling and sampling.stopped_early)
    return _Results(values, samples, rows.outline, round_counts=rounds, stopped_early=stopped)


def _with_usage(
    results: _Results, entry: Entry, rows: RunSamples, told: Sequence[str], alpha: float
) -> _Results:
    """Adds the medians of the columns of usage that the rows tell of, and what each case cost."""
    values, samples = dict(results.values), dict(results.samples)
    costs: list[float | None] = []
    for variant, source in product(rows.variants if entry.variant is None else [entry.variant], told):
        # No metric of a user's has this id, under which the sample is kept.
        median = Metric(f"\0{source}", "quantile", source, quantile=0.5, is_measured=True)
        sample = rows.sample(median, variant)
        if source == "cost_usd":
            counted = (case for case in sample.cases.values() if not case.excluded)
            costs += [sum(case.each_repeat) if case.each_repeat else None for case in counted]
        key = True, _MEDIANS[source] + (f" [{variant}]" if variant and entry.variant is None else "")
        samples[key] = _by_case(sample)
        values[key] = estimate(samples[key], alpha)
    return results._replace(values=values, samples=samples, cost_of_cases=costs)


def _by_case(sample: Sample) -> Sample:
    """Takes a case's mean over its repeats as its one value."""
    if not sample.replicated:
        return sample
    cases = {name: case._replace(repeats=()) for name, case in sample.cases.items()}
    return replace(sample, cases=cases, replicated=False)


def _compare(policy: GatePolicy, entries: Sequence[Entry], results: Sequence[_Results]) -> Figures:
    examples = {key: value for found in results for key, value in found.values.items()}
    outline = next((found.outline for found in results if found.outline), None)
    sizes = [len(sample.cases) for found in results for sample in found.samples.values()]
    quick = sum(size + _WORK_OF_ONE for size in sizes) > _EXACT_WORK
    alpha = policy.alpha / max(found.round_counts for found in results) ** 2
    urgency = _urgency(entries)
    columns = []
    for key in sorted(examples, key=lambda key: (key[0], urgency.get(examples[key].id, 2))):
        values = [found.values.get(key) for found in results]
        direction = direction_of(policy, examples[key].id, examples[key].kind, outline)
        contenders = [
            Contender(
                None if found.stopped_early else found.samples.get(key), value.estimate if value else None
            )
            for found, value in zip(results, values, strict=True)
        ]
        ranking = rank(contenders, direction, alpha, quick=quick) if sizes else None
        columns.append(Column(key[1], direction, values, ranking))
    return Figures(columns, _costs(results))


def _urgency(entries: Sequence[Entry]) -> dict[str, int]:
    """0 for the metrics that block some entry, and 1 for the others that a rule reads."""
    gates = {entry.run.run_id: entry.run.gate for entry in entries}
    rules = [rule for gate in gates.values() if gate for rule in gate.rules]
    read = {found.id: 1 for rule in rules for found in rule.evidence}
    return read | {found.id: 0 for rule in rules if rule.action == "block" for found in rule.evidence}


def _costs(results: Sequence[_Results]) -> list[float | None]:
    """Adds up what the cases say they cost or, if none says, the model calls. All entries are counted alike."""
    by_case = any(cost is not None for found in results for cost in found.cost_of_cases)
    parts = [found.cost_of_cases if by_case else found.cost_of_calls for found in results]
    if not any(parts):
        return []
    return [None if not costs or None in costs else sum(filter(None, costs)) for costs in parts]
