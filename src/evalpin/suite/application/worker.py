"""The process that holds the application, in the application's own interpreter.

It reads two JSON lines from standard input: the system, then all requests. On a pipe of its own, which the
application's prints cannot reach, it writes one line that describes the system, then the results as they come.
"""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from importlib import import_module
from typing import Any, NoReturn

from evalpin.errors import ConfigError
from evalpin.suite.application import calls_by_case, main_thread
from evalpin.suite.application.pool import CallRequest, EndedCalls, describe
from evalpin.suite.application.systems import LocalSystem, callable_system
from evalpin.suite.values import compact


def main() -> None:
    descriptor = int(sys.argv.pop())
    os.set_inheritable(descriptor, False)
    replies = open(descriptor, "w", buffering=1)  # noqa: SIM115
    calls_by_case.enable()
    work = _prepare(replies)

    def answer_and_exit() -> NoReturn:
        status = 0
        try:
            if work:
                work()
            for stream in (replies, sys.stdout, sys.stderr):
                stream.flush()
        except BaseException:
            status = 1
            traceback.print_exc()
        finally:
            os._exit(status)  # the application's threads, timed out or not, must not keep the run waiting

    main_thread.lend_during(answer_and_exit)


def _prepare(replies: Any) -> Callable[[], None] | None:
    """Loads the system and reads the requests. Returns the function that answers them, unless that failed."""
    with open(os.dup(0), "rb") as incoming, open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
        request = json.loads(incoming.readline())
        sys.path[:0] = request["path"]
        os.environ["PYTHONPATH"] = os.pathsep.join([*request["path"], os.environ["PYTHONPATH"]])
        opened = _watch(request["watch"])
        try:
            system, notices = _load(request["system"])
        except ConfigError as error:
            print(compact({"status": "invalid_input", "message": str(error)}), file=replies)
            return None
        except BaseException as error:
            traceback.print_exc()
            message = f"the system could not be loaded: {describe(error)}"
            print(compact({"status": "subject_error", "message": message}), file=replies)
            return None
        print(compact({"records": system.records, "notices": notices}), file=replies)
        concurrency, requests = json.loads(incoming.readline())
    batches = system.execute([CallRequest(*fields) for fields in requests], concurrency)
    return partial(_report, batches, len(requests), opened, replies)


def _report(batches: Iterable[EndedCalls], left: int, opened: dict[str, str], replies: Any) -> None:
    for batch in batches:
        left -= len(batch)
        if not left:  # The driver ends this process once it has the last answer.
            calls_by_case.flush_spans()
        if opened:
            for _, result in batch:
                result["opened"] = opened.copy()
        print(compact(batch), file=replies)


def _load(settings: dict[str, Any]) -> tuple[LocalSystem, list[str]]:
    module, _, name = (settings["callable"] or settings["rag"]["object"]).partition(":")
    target = reduce(getattr, name.split("."), import_module(module))
    if settings["callable"]:
        return callable_system(target, settings["records"], settings["timeout_s"]), []
    from evalpin.suite.application.rag import Rag

    rag = Rag(target, settings["rag"])
    return rag.system(settings["timeout_s"]), rag.notices()


def _watch(files: Mapping[str, str]) -> dict[str, str]:
    """Returns a mapping to which each entry of `files` is added when Python code opens that file."""
    real = {os.path.realpath(file): file for file in files}
    names = {os.path.basename(file) for file in (*files, *real)}
    opened: dict[str, str] = {}

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path = os.fsdecode(arguments[0])
            if os.path.basename(path) in names and (file := real.get(os.path.realpath(path))):
                opened[file] = files[file]

    sys.addaudithook(hook)
    return opened
