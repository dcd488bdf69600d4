"""The adapter for lm-evaluation-harness. The native result is its summary, and the samples of each task."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from evalpin.records.workflow import RunnerVersion
from evalpin.runners.frameworks.diagnosis import output, refusal
from evalpin.runners.frameworks.layout import lm_eval_tasks
from evalpin.runners.frameworks.layout.files import ProjectFiles
from evalpin.runners.frameworks.layout.usage import check_chosen
from evalpin.runners.frameworks.settings import check_settings, python_with
from evalpin.runners.protocol import AttemptError, Exit, Job, Launch, Native, Places, Runner

_MAY_NAME_A_CACHE = ("--use_cache", "-c", "--config", "-C")
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}


class LmEvalRunner(Runner):
    contract = "lm-eval/1"

    def configure(self, declared: RunnerVersion) -> RunnerVersion:
        if declared.args[:1] == ("run",):
            declared = declared.replace(args=declared.args[1:])
        check_chosen(declared.args)
        return check_settings(declared, ("--output_path", "-o"))

    def config_files(self, project: Path, runner: RunnerVersion, pinned: Collection[str]) -> Iterable[str]:
        return lm_eval_tasks.definition_files(ProjectFiles(project, pinned, runner.workdir), runner.args)

    def propose(self, project: Path) -> dict[str, Any] | None:
        return lm_eval_tasks.propose(project)

    def launch(self, job: Job, places: Places) -> Launch:
        python = python_with(job, "lm-eval")
        options = ["--log_samples", "--output_path", f"{places.out}/results.json"]
        # The harness's cache is not keyed by the model, so a pinned one would answer for another model.
        if any(arg.partition("=")[0] in _MAY_NAME_A_CACHE for arg in job.runner.args):
            options += ["--use_cache", f"{places.scratch}/lm-eval-cache"]
        # Without a network, the Hugging Face libraries would try for minutes before they give up.
        env = _OFFLINE if job.environment.network == "off" else {}
        return Launch([python, "-m", "lm_eval", *job.runner.args, *options], env)

    def diagnose(self, job: Job, exit: Exit) -> AttemptError | None:
        return None if " requests\n" in output(exit) else refusal("lm-eval", job, exit)

    def collect(self, job: Job, exit: Exit) -> Native:
        if not (summaries := sorted(exit.out.glob("results_*.json"))):
            raise AttemptError("missing_evidence", f"lm-eval exited {exit.code} and wrote no result")
        return Native("lm-eval", [*summaries, *sorted(exit.out.glob("samples_*.jsonl"))])
