"""Names a case by its question, where its id is only a digest and tells a reader nothing."""

import re
from typing import Any

from evalpin.report.evidence import ReportEvidence
from evalpin.report.figures import case_name
from evalpin.report.text import as_text

MAX_QUESTION = 100

_DIGEST = re.compile(
    r"(.*/)?([a-z][a-z0-9]*[-:])?(?=[0-9]*[a-f])[0-9a-f]{12,64}(#\d+)?( \[[0-9a-f]{12}\])*"
    r"|(.*/)?(vars|inputs?|doc|case)-[0-9]{12,16}(#\d+)?( \[[0-9a-f]{12}\])*"
    r"|.*\[input-[0-9a-f]{12}\]"
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)
"""The ids that readers make of a case's content, and the hashes and UUIDs that datasets bring."""
_ASKING = ("question", "query", "prompt", "input", "message", "text")


def is_digest(case_id: str) -> bool:
    return bool(_DIGEST.fullmatch(case_id))


def name_in(evidence: ReportEvidence, case_id: str, criterion: str, variant: str) -> str:
    """What a list calls a case of this run. The run's details are read only if the id is a digest."""
    details = evidence.details.get((case_id, variant), ()) if is_digest(case_id) else ()
    question = question_in(next((one.input for one in details if one.input is not None), None))
    return case_name(f"{question} ({case_id})" if question else case_id, criterion, variant)


def question_in(given: Any) -> str | None:
    """An input in one short line."""
    words = " ".join(_asked(given)[: MAX_QUESTION * 10].split())
    return (words if len(words) <= MAX_QUESTION else words[: MAX_QUESTION - 1] + "…") or None


def _asked(given: Any) -> str:
    """The last thing that the user says in a chat, or the values of some variables with the question first."""
    if isinstance(given, list):
        said = [
            turn.get("content") for turn in given if isinstance(turn, dict) and turn.get("role") == "user"
        ]
        if said and isinstance(said[-1], str):
            return said[-1]
    if isinstance(given, dict):
        names = sorted(given, key=lambda name: _ASKING.index(name) if name in _ASKING else len(_ASKING))
        # A text speaks for itself, but a number needs its name.
        values = ((name, given[name]) for name in names)
        return " · ".join(
            value if isinstance(value, str) else f"{name}={as_text(value)}" for name, value in values
        )
    return "" if given is None else as_text(given)
