"""The driver's side of the worker process."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import evalpin
from evalpin.suite.application.pool import CallRequest, EndedCalls
from evalpin.suite.errors import ContractViolation
from evalpin.suite.values import compact

_START = "import sys; del sys.path[0]; from evalpin.suite.application.worker import main; main()"
"""The project joins the import path only after the worker has loaded, so that it cannot shadow its modules."""

_ALIASES = {
    "__init__.py": """\
from evalpin.suite import *

def evaluate(**arguments):
    raise ConfigError("evaluate() cannot be called inside a run; call evalpin.evaluate from a script")
""",
    "evaluators.py": "from evalpin.suite.evaluators import *\n",
}


class WorkerSystem:
    """A callable or RAG system in another interpreter, which needs nothing installed."""

    def __init__(
        self, python: str, settings: Mapping[str, Any], watch: Mapping[str, str], scratch: str
    ) -> None:
        """Starts to load the system. `watch` has the files whose reading it must report."""
        ours, theirs = os.pipe()
        self._process = subprocess.Popen(
            [python, "-c", _START, str(theirs)],
            stdin=subprocess.PIPE,
            pass_fds=[theirs],
            env={**os.environ, "PYTHONPATH": _make_shim(scratch), "PYTHONUNBUFFERED": "1"},
        )
        os.close(theirs)
        self._replies = open(ours, "rb")  # noqa: SIM115 (it is read until the driver exits)
        self._description: dict[str, Any] | None = None
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        self._send({"system": settings, "path": [*dict.fromkeys([os.getcwd(), *inherited])], "watch": watch})

    @property
    def records(self) -> Sequence[str]:
        return list(self._describe()["records"])

    def notices(self) -> list[str]:
        return list(self._describe()["notices"])

    def execute(self, requests: Sequence[CallRequest], concurrency: int) -> Iterator[EndedCalls]:
        """Sends the requests at once, and returns the results as they come."""
        self._describe()
        self._send([concurrency, requests])
        return self._batches(len(requests))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _batches(self, calls: int) -> Iterator[EndedCalls]:
        left = calls
        while left:
            batch = self._receive(f"with {left} of {calls} calls unanswered")
            left -= len(batch)
            yield batch

    def _describe(self) -> dict[str, Any]:
        if self._description is None:
            self._description = self._receive("while it was being loaded")
        if "status" in self._description:
            raise ContractViolation(self._description["message"], self._description["status"])
        return self._description

    def _send(self, request: Any) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # the next reply tells how the process ended
            self._process.stdin.write(compact(request).encode() + b"\n")
            self._process.stdin.flush()

    def _receive(self, when: str) -> Any:
        line = self._replies.readline()
        if not line.endswith(b"\n"):
            code = self._process.wait()
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            raise ContractViolation(f"the system's process {how} {when}")
        return json.loads(line)


def _make_shim(scratch: str) -> str:
    """A folder that holds this package and its alias, and none of the packages installed beside it."""
    shim = os.path.join(scratch, "evalpin-shim")
    os.makedirs(os.path.join(shim, "oloproof"))
    os.symlink(evalpin.__path__[0], os.path.join(shim, "evalpin"))
    for name, source in _ALIASES.items():
        with open(os.path.join(shim, "oloproof", name), "w") as file:
            file.write(source)
    return shim
