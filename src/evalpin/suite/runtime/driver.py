"""The suite's process inside the sandbox, in Evalpin's own interpreter, or in that of the runner's container.

It is handed a suite that has already been checked, as JSON, so it loads neither pydantic nor YAML.
"""

import gc
import json
import os
import sys
from typing import TYPE_CHECKING, Any

from evalpin.errors import ConfigError
from evalpin.suite.application import calls_by_case
from evalpin.suite.errors import ContractViolation
from evalpin.suite.runtime.worker_process import WorkerSystem

if TYPE_CHECKING:
    from evalpin.suite.runtime.evaluation import Evaluation

FAILURE = "failure.json"
"""Written into `$EVALPIN_OUT` if the suite stops early: the attempt's `status` and `message`."""

_PACKAGES = {"aiohttp": "aiohttp", "jsonschema": "jsonschema", "referencing": "jsonschema 4.18 or newer"}
"""All that the driver may import beside the standard library, each with what to install."""


def main(orders_file: str) -> None:
    gc.set_threshold(2_000_000)  # cases make many objects and few cycles
    with open(orders_file) as file:
        orders = json.load(file)
    code = 0
    try:
        _run(orders)
    except (ConfigError, ContractViolation) as error:
        status = error.status if isinstance(error, ContractViolation) else "invalid_input"
        with open(os.path.join(orders["out"], FAILURE), "w") as file:
            json.dump({"status": status, "message": str(error)}, file)
        code = 2
    except ModuleNotFoundError as error:  # In a container, the driver has only the image's packages.
        if error.name not in _PACKAGES:
            raise
        with open(os.path.join(orders["out"], FAILURE), "w") as file:
            json.dump({"lacks": _PACKAGES[error.name]}, file)
        code = 2
    calls_by_case.flush_spans()
    os._exit(code)  # a judge's call may still be out, and freeing every case would take time


def _run(orders: dict[str, Any]) -> None:
    os.chdir(orders["folder"])
    if orders["listing"]:
        return _list_cases(orders)
    calls_by_case.enable()
    system = orders["system"]
    if system["http"]:
        from evalpin.suite.clients.web import http_system

        local = http_system(system["http"])
        return _prepare(orders).run(local)
    worker = WorkerSystem(orders["python"], system, orders["past"]["watched"], orders["scratch"])
    try:
        evaluation = _prepare(orders)
        evaluation.run(worker, worker.notices())
    finally:
        worker.close()


def _list_cases(orders: dict[str, Any]) -> None:
    from evalpin.suite.dataset import Dataset

    dataset = Dataset.read(orders["dataset"], orders["dataset"])
    with open(orders["listing"], "w") as file:
        file.writelines(f"{json.dumps(case.id)}\n" for case in dataset.cases)


def _prepare(orders: dict[str, Any]) -> "Evaluation":
    """Loads the suite. Its imports are here so that they overlap with the start of the application's process."""
    from evalpin.suite.dataset import Dataset
    from evalpin.suite.evaluators import from_entry
    from evalpin.suite.runtime.criteria import bind
    from evalpin.suite.runtime.evaluation import Evaluation, SuiteJob
    from evalpin.suite.runtime.reuse import EarlierAttempts

    dataset = Dataset.read(orders["dataset"], orders["dataset"])
    if orders["collected"]:
        with open(orders["collected"], "w") as file:  # a shard takes its cases by position
            file.writelines(f"{place} {json.dumps(case.id)}\n" for place, case in enumerate(dataset.cases))
    criteria = bind([from_entry(entry) for entry in orders["evaluators"]], dataset)
    earlier = EarlierAttempts(**orders["past"])
    job = SuiteJob(orders["system"]["name"], dataset, criteria, orders["options"], earlier, *orders["shard"])
    job = job._replace(selection=orders["selection"], round=orders["round"])
    return Evaluation(job, orders["out"], lambda line: print(line, file=sys.stderr, flush=True))
