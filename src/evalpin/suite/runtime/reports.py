"""The predictive reports: confusion, calibration, thresholds and averages. They never gate."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from evalpin.suite.values import ABSENT, find, is_number, ordered

MAX_CLASSES_LISTED = 1000
MAX_ANSWER_PAIRS = 10_000
"""With more distinct pairs of an expected and a predicted label, they are not kept."""

Scored = Sequence[tuple[float, bool]]
Pair = tuple[Any, Any, int]
"""An expected label, a predicted one, and the number of cases with both."""
AtThreshold = tuple[float, int, int, int]
"""A threshold, the positives that reach it, all cases that reach it, and all positives."""


def predictive(block: Mapping[str, Any], answers: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
    """The report on these pairs of `expected` and output. The output of a failed call is None."""
    positive = block["positive"]
    known = [
        (truth, output)
        for expected, output in answers
        if (truth := find(expected, block["expected_field"])) is not ABSENT
    ]
    labelled = [
        (truth, label)
        for truth, output in known
        if (label := find(output, block["label_field"])) is not ABSENT
    ]
    scored = [
        (score, truth == positive)
        for truth, output in known
        if is_number(score := find(output, block["score_field"]))
    ]
    cells = Counter((truth == positive, label == positive) for truth, label in labelled)
    pairs = tally_pairs((truth, label, 1) for truth, label in labelled)
    flagged = _flagged(scored, block["thresholds"])
    return {
        "positive": positive,
        "confusion": {
            "true_positive": cells[True, True],
            "false_positive": cells[False, True],
            "false_negative": cells[True, False],
            "true_negative": cells[False, False],
            "unobserved": len(answers) - len(labelled),
        },
        "calibration": _calibration(scored, block["calibration_bins"]),
        "thresholds": threshold_rates(flagged),
        "average": average(pairs, block["average"]) if block["average"] else None,
        # Rates cannot be added up over shards, and these counts can.
        "counts": {"pairs": pairs if len(pairs) <= MAX_ANSWER_PAIRS else None, "thresholds": flagged},
    }


def notices(report: Mapping[str, Any]) -> list[str]:
    counts = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in report["confusion"].items())
    lines = [f"Confusion for {ordered(report['positive'])}: {counts}."]
    if bins := [one for one in report["calibration"] if one["count"]]:
        gap = fmean([abs(b["mean_score"] - b["positive_share"]) for b in bins], [b["count"] for b in bins])
        lines.append(f"Calibration: a bin's mean score is {gap:.3f} from its positive share, on average.")
    if report["thresholds"]:
        parts = (f"at {one['threshold']:g}, {_rates(one)}" for one in report["thresholds"][:10])
        lines.append(f"Thresholds: {'; '.join(parts)}.")
    if mean := report["average"]:
        lines.append(f"The {mean['kind']} average over the classes: {_rates(mean)}.")
    return lines


def _calibration(scored: Scored, count: int) -> list[dict[str, Any]]:
    edges = [index / count for index in range(count + 1)]
    bins: list[list[tuple[float, bool]]] = [[] for _ in range(count)]
    for score, positive in scored:
        if 0 <= score <= 1:
            bins[min(bisect_right(edges, score), count) - 1].append((score, positive))
    return [
        {
            "lower": edges[index],
            "upper": edges[index + 1],
            "count": len(members),
            "mean_score": fmean(score for score, _ in members) if members else None,
            "positive_share": _share(sum(positive for _, positive in members), len(members)),
        }
        for index, members in enumerate(bins)
    ]


def _flagged(scored: Scored, thresholds: Sequence[float]) -> list[AtThreshold]:
    everyone = sorted(score for score, _ in scored)
    positives = sorted(score for score, positive in scored if positive)
    rows = []
    for threshold in sorted(set(thresholds)):
        flagged, hits = (len(scores) - bisect_left(scores, threshold) for scores in (everyone, positives))
        rows.append((threshold, hits, flagged, len(positives)))
    return rows


def threshold_rates(counts: Iterable[AtThreshold]) -> list[dict[str, Any]]:
    return [{"threshold": threshold, **_precision_and_recall(*rest)} for threshold, *rest in counts]


def tally_pairs(pairs: Iterable[Pair]) -> list[Pair]:
    """Adds up the counts of equal pairs."""
    counts: Counter[tuple[Any, Any]] = Counter()
    labels = {}
    for truth, label, count in pairs:
        key = hashable(truth), hashable(label)
        counts[key] += count
        labels[key] = truth, label
    return [(*labels[key], count) for key, count in counts.items()]


def average(pairs: Sequence[Pair], kind: str) -> dict[str, Any]:
    actual: Counter[Any] = Counter()
    predicted: Counter[Any] = Counter()
    hits: Counter[Any] = Counter()
    for truth, label, count in pairs:
        actual[hashable(truth)] += count
        predicted[hashable(label)] += count
        hits[hashable(truth)] += count if truth == label else 0
    labels = {hashable(truth): truth for truth, _, _ in pairs}
    classes = [
        {
            "label": labels[key],
            "support": actual[key],
            **_precision_and_recall(hits[key], predicted[key], actual[key]),
        }
        for key in sorted(actual, key=lambda key: (-actual[key], ordered(labels[key])))
    ]
    if kind == "micro":
        rates = _precision_and_recall(hits.total(), sum(predicted[key] for key in actual), actual.total())
    else:
        rates = {}
        for name in ("precision", "recall"):
            defined = [one[name] for one in classes if one[name] is not None]
            rates[name] = fmean(defined) if defined else None
    return {"kind": kind, **rates, "classes": classes[:MAX_CLASSES_LISTED]}


def _precision_and_recall(hits: int, flagged: int, positives: int) -> dict[str, float | None]:
    return {"precision": _share(hits, flagged), "recall": _share(hits, positives)}


def _rates(entry: Mapping[str, Any]) -> str:
    rates = entry["precision"], entry["recall"]
    precision, recall = ("undefined" if rate is None else f"{rate:.3f}" for rate in rates)
    return f"precision {precision} and recall {recall}"


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def hashable(label: Any) -> Any:
    return (ordered(label),) if isinstance(label, list | dict) else label
