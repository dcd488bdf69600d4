"""Tells the arguments and variables that choose a judge from those that may choose the subject.

Nothing but its name says what a setting does. Taking a judge's for the subject's only leaves a comparison
undecided, but the reverse would compare a new model with itself, so few names count.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_JUDGE = r"[^\s=]*(?:judge|grader|rubric)[^\s=]*"
_VARIABLE = re.compile(_JUDGE, re.IGNORECASE)
_OPTION = re.compile(rf"(?:^| )(?:--model-role[ =]{_JUDGE}=|-{_JUDGE}[ =]|{_JUDGE}=)\S+", re.IGNORECASE)


def judge_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if _VARIABLE.fullmatch(name)}


def apart_from_judges(arguments: Sequence[object]) -> str:
    """The arguments as one line, without such options as `--grader NAME` and `--model-role grader=NAME`."""
    return _OPTION.sub("", " ".join(map(str, arguments))).strip()
