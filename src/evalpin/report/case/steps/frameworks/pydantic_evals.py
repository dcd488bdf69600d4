"""The one step that a pydantic-evals report holds of a case: its task, with what the task noted and counted."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evalpin.report.case.steps.record import NativeRecord, NativeRecords
from evalpin.report.case.whole import CaseStep
from evalpin.runners.readers import pydantic_evals
from evalpin.runners.readers.evaluations import amount, count, milliseconds, text


def records(files: Sequence[Path]) -> NativeRecords:
    originals = pydantic_evals.originals(files)
    return {key: [partial(_record, case) for case in found] for key, found in originals.items()}


def _record(case: dict[str, Any]) -> NativeRecord:
    metrics = case.get("metrics") or {}
    task = CaseStep(
        "other",
        "task",
        "pydantic-evals",
        output=case.get("output"),
        error=text(case.get("error_stacktrace") or case.get("error_message")),
        settings=case.get("attributes") or None,
        input_tokens=count(metrics.get("input_tokens")),
        output_tokens=count(metrics.get("output_tokens")),
        cost_usd=amount(metrics.get("cost")),
        duration_ms=milliseconds(case.get("task_duration")),
    )
    return NativeRecord([task], is_summary=True)
