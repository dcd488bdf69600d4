"""Which of a case's raw content may be shown."""

from collections.abc import Collection, Container
from typing import Literal

from evalpin.records.scores import CaseDetail

Content = Literal["all", "egress", "none"]
"""How much raw content may be shown: all, what the suite's `egress` lets leave the machine, or none."""


def allowed_detail(
    detail: CaseDetail, egress: Collection[str], errors: Container[tuple[str, str, str, int]]
) -> CaseDetail:
    """A detail without what `egress` does not list. `errors` has the keys of the rows that hold an error."""
    judged = detail.criterion is not None
    rationale = judged and (detail.case_id, detail.criterion, detail.variant, detail.replicate) not in errors
    inputs = "raw_inputs" in egress and not judged  # What a judge saw holds artifacts too.
    return detail._replace(
        message=detail.message if ("judge_rationales" if rationale else "error_detail") in egress else None,
        input=detail.input if inputs else None,
        expected=detail.expected if inputs else None,
        output=detail.output if "raw_outputs" in egress else None,
    )
