"""A classifier's answers over a whole run. Each shard, wave and round counts its own, and they are added up here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from heapq import nlargest
from typing import Any, NamedTuple

from evalpin.report.evidence import ReportEvidence
from evalpin.report.text import as_text
from evalpin.suite.runtime import reports
from evalpin.suite.runtime.reports import Pair, hashable
from evalpin.suite.values import ordered

MAX_GRID_CLASSES = 30
"""With more classes, the commonest wrong answers are listed instead of a matrix."""

_MISTAKES = 25
_NO_CLASS = "another answer"

Part = Mapping[str, Any]
"""What one attempt reported."""


class Classifier(NamedTuple):
    positive: str
    classes: list[str]
    counts: Mapping[tuple[int, int], int]
    """By the places in `classes` of the expected and the predicted label. One past the last is no class."""
    tells_all_apart: bool
    """If not, only the positive class is told from the rest, among which answers may be wrong unseen."""
    unobserved: int
    calibration: list[dict[str, Any]]
    thresholds: list[dict[str, Any]]
    average: dict[str, Any] | None
    summary: list[str]
    caveat: str

    @property
    def predicted(self) -> list[str]:
        has_strays = any(answer == len(self.classes) for _, answer in self.counts)
        return [*self.classes, _NO_CLASS] if has_strays else self.classes

    @property
    def rows(self) -> list[tuple[str, list[int]]]:
        columns = range(len(self.predicted))
        return [
            (name, [self.counts.get((row, n), 0) for n in columns]) for row, name in enumerate(self.classes)
        ]

    def fits(self, classes: int = MAX_GRID_CLASSES) -> bool:
        return len(self.classes) <= classes

    def as_table(self, classes: int = MAX_GRID_CLASSES) -> tuple[list[str], list[list[str]]]:
        """The header and rows of the matrix or, if it has more than so many classes, of the commonest mistakes."""
        names = self.predicted
        if self.fits(classes):
            rows = [[name, *(f"{count:,}" for count in counts)] for name, counts in self.rows]
            return ["expected ↓ predicted →", *names], rows
        wrong = nlargest(
            _MISTAKES, (pair for pair in self.counts if pair[0] != pair[1]), key=self.counts.__getitem__
        )
        rows = [[names[truth], names[answer], f"{self.counts[truth, answer]:,}"] for truth, answer in wrong]
        return ["expected", "most often mistaken for", "cases"], rows


def classifier_of(evidence: ReportEvidence) -> Classifier | None:
    """None unless every attempt's counts are here, since some of them would pass for all."""
    parts = list(evidence.predictive())
    if not parts or len(parts) < len(evidence.producer.last_attempts):
        return None
    pairs = _pairs(parts)
    whole = _added_up(parts, pairs)
    # Classes are expected values, so they are named only where those may be shown.
    is_named = evidence.egress is None or "raw_inputs" in evidence.egress
    caveat = ""
    if pairs is None:
        classes, counts = _one_against_the_rest(whole["confusion"])
        caveat = (
            "This run did not keep which of the other classes was answered, so those answers may be wrong."
        )
    else:
        classes, counts = _grid(pairs, whole["positive"], is_named)
    average = whole["average"]
    if average and not is_named:
        average = average | {"classes": []}
    return Classifier(
        positive=ordered(whole["positive"]),
        classes=classes,
        counts=counts,
        tells_all_apart=pairs is not None,
        unobserved=whole["confusion"]["unobserved"],
        calibration=whole["calibration"],
        thresholds=whole["thresholds"],
        average=average,
        summary=reports.notices(whole)[1:],
        caveat=caveat,
    )


def _pairs(parts: Sequence[Part]) -> list[Pair] | None:
    """None where they were not kept: by the first release, or because they were too many."""
    kept = [part.get("counts", {}).get("pairs") for part in parts]
    return None if None in kept else reports.tally_pairs(pair for pairs in kept for pair in pairs)


def _added_up(parts: Sequence[Part], pairs: Sequence[Pair] | None) -> Part:
    """The report that a single attempt would have made. Rates whose counts were not kept are left out."""
    first = parts[0]
    if len(parts) == 1:
        return first
    thresholds = []
    if all("counts" in part for part in parts):
        for alike in zip(*(part["counts"]["thresholds"] for part in parts), strict=True):
            hits, flagged, positives = (sum(counts[n] for counts in alike) for n in (1, 2, 3))
            thresholds.append((alike[0][0], hits, flagged, positives))
    return {
        "positive": first["positive"],
        "confusion": {key: sum(part["confusion"][key] for part in parts) for key in first["confusion"]},
        "calibration": [
            _one_bin(bins) for bins in zip(*(part["calibration"] for part in parts), strict=True)
        ],
        "thresholds": reports.threshold_rates(thresholds),
        "average": reports.average(pairs, first["average"]["kind"]) if pairs and first["average"] else None,
    }


def _one_bin(bins: Sequence[Part]) -> dict[str, Any]:
    count = sum(one["count"] for one in bins)
    means = {
        key: sum(one[key] * one["count"] for one in bins if one["count"]) / count if count else None
        for key in ("mean_score", "positive_share")
    }
    return {**bins[0], "count": count, **means}


def _grid(pairs: Sequence[Pair], positive: Any, is_named: bool) -> tuple[list[str], Counter[tuple[int, int]]]:
    """An answer that no case expects is not named: it is an output, and could be any text."""
    expected = {hashable(truth): truth for truth, _, _ in pairs}
    expected.setdefault(hashable(positive), positive)
    keys = sorted(expected, key=lambda key: (expected[key] != positive, ordered(expected[key])))
    places = {key: place for place, key in enumerate(keys)}
    counts: Counter[tuple[int, int]] = Counter()
    for truth, label, count in pairs:
        counts[places[hashable(truth)], places.get(hashable(label), len(keys))] += count
    names = [as_text(expected[key]) for key in keys]
    if len(set(names)) < len(names):  # such as 1 and "1"
        names = [ordered(expected[key]) for key in keys]
    return [name if is_named or not n else f"class {n + 1}" for n, name in enumerate(names)], counts


def _one_against_the_rest(confusion: Mapping[str, int]) -> tuple[list[str], Counter[tuple[int, int]]]:
    cells = {
        "true_positive": (0, 0),
        "false_negative": (0, 1),
        "false_positive": (1, 0),
        "true_negative": (1, 1),
    }
    return ["positive", "any other"], Counter({cell: confusion[name] for name, cell in cells.items()})
