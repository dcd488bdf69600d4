"""The steps in a sample of lm-eval: each request to the model, with its answer before any filter."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evalpin.report.case.steps import chat
from evalpin.report.case.steps.record import NativeRecord, NativeRecords
from evalpin.report.case.whole import CaseStep
from evalpin.runners.readers import lm_eval


def records(files: Sequence[Path]) -> NativeRecords:
    return {key: [partial(_record, *one) for one in found] for key, found in lm_eval.originals(files).items()}


def _record(line: dict[str, Any], model: str) -> NativeRecord:
    steps = []
    for request, answers in zip(line["arguments"].values(), line["resps"], strict=True):
        # The second argument is the settings of a generation, or the continuation whose likelihood is asked.
        second = request.get("arg_1")
        settings = second if second is None or isinstance(second, dict) else {"continuation": second}
        prompt = chat.messages(request["arg_0"])
        steps += [
            CaseStep("model", model, "lm-eval", prompt, answer, settings=settings) for answer in answers
        ]
    return NativeRecord(steps)
