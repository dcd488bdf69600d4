"""Finds the passes of DeepEval's judged metrics that the judge's reply does not support."""

import re
from typing import Any

from evalpin.runners.readers.common import finite

_SECTION = " \n \n"
"""What separates the steps in a metric's `verboseLogs`."""
_LIST_OF_TEXTS = re.compile(r'[\w ]+:\n\[\n    "')
_NEXT_TEXT = '",\n    "'
_VERDICT = '\n        "verdict": '


def unsupported_pass(metric: dict[str, Any]) -> str | None:
    """Why a metric's success is no evidence, or None if it is.

    DeepEval drops each verdict that it cannot read, and scores the rest. With none left, it gives full marks.
    """
    score, threshold = finite(metric.get("score")), finite(metric.get("threshold"))
    if metric.get("success") is not True or score is None or threshold is None:
        return None
    if str(metric["name"]).endswith("GEval]") and score > 1:
        return f"the judge's score of {score:g} lies outside the scale that it was given"
    given, owed = _verdict_counts(metric)
    if given >= owed:
        return None
    # Some versions of DeepEval pass a metric such as Bias when its score is low.
    if score >= threshold > 0:
        passes_anyway = score * given / owed >= threshold
    else:
        passes_anyway = (score * given + owed - given) / owed <= threshold
    return None if passes_anyway else f"the judge gave only {given} of {owed} verdicts that could be read"


def _verdict_counts(metric: dict[str, Any]) -> tuple[int, int]:
    """How many verdicts the metric's log shows, and how many it asked for. The log lists what is judged first."""
    before, heading, verdicts = f"{_SECTION}{metric.get('verboseLogs')}".rpartition(f"{_SECTION}Verdicts:\n")
    if not heading:
        return 0, 0
    judged = before.rpartition(_SECTION)[2]
    if _LIST_OF_TEXTS.match(judged):
        return verdicts.count(_VERDICT), judged.count(_NEXT_TEXT) + 1
    # This metric lists nothing first, and judges the case's contexts.
    return verdicts.count(_VERDICT), int(metric["name"] == "Hallucination")
