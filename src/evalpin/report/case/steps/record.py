"""What a framework's own result holds on one replicate of a case."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from evalpin.report.case.whole import CaseStep


class NativeRecord(NamedTuple):
    steps: Sequence[CaseStep] = ()
    expected: Any = None
    output: Any = None
    """These two are given only where the run's details lack them, or hold just a part."""
    was_reused: bool = False
    """Whether the answer was taken from an earlier run, so that its calls may be on that run's tape."""
    is_summary: bool = False
    """Whether the steps only sum up what spans would tell one by one."""


NativeRecords = Mapping[tuple[str, str], Sequence[Callable[[], NativeRecord]]]
"""By case and variant, a function for each replicate in turn. A record is parsed only when it is asked for."""
