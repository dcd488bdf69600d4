"""Fault injection: stops an operation at each of its writes, syncs, renames and removals in turn.

    for fault in each_fault(store_folder, operation, "kill"):
        ...  # the folder is as the fault left it; check it

The operation runs in a forked child, on a fresh copy of the folder each time. For a costly operation,
`some_faults` tries a seeded share of the steps. `FAULT_POINTS=N` makes that N steps, and `all` every one.
"""

import errno
import itertools
import json
import multiprocessing
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import traceback
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import evalpin
from evalpin.errors import EvalpinError
from evalpin.ledger.keys import KEY_VARIABLE

MODES = ("kill", "fail", "full")
"""SIGKILL; EIO once; ENOSPC from there on for all that needs space. A write is half done first."""

_UNUSED_PROCESSES = multiprocessing.get_context("forkserver")
_UNUSED_PROCESSES.set_forkserver_preload(["evalpin.sync.remote.pull", "pytest"])
_NEEDS_SPACE = ("create", "mkdir", "write")
_AUDITED = {"os.mkdir": "mkdir", "os.remove": "remove", "os.rmdir": "remove", "os.rename": "rename"}
_AUDITED_IN_TREES = {"os.chmod": "chmod", "os.utime": "touch"}


@dataclass(frozen=True)
class Fault:
    steps: list[tuple[str, ...]]
    """What was done and to which path, up to the step that met the fault."""
    finished: bool
    """The operation returned all the same, so what it reported has to hold."""
    result: object


@dataclass(frozen=True)
class Pull:
    """An operation for a fresh process, since the threads of a pull do not survive a fork."""

    store: Path
    key: str
    url: str

    def __call__(self):
        with mock.patch.dict(os.environ, {KEY_VARIABLE: self.key}):
            return len(evalpin.pull(evalpin.open_store(self.store), self.url).findings)


def each_fault(folder: Path, operation, mode: str):
    """`operation()` returns JSON data. Any error from it but OSError and EvalpinError fails the test."""
    with restorable(folder) as restore:
        for point in itertools.count(1):
            restore()
            fault = stop_at(folder, operation, mode, point)
            if len(fault.steps) < point:
                assert fault.finished and point > 1, "the operation fails without a fault, or writes nothing"
                return
            yield fault


def some_faults(folder: Path, operation, mode: str, count: int, prepare, only=None):
    """As `each_fault`, at `count` steps of different kinds. `prepare()` sets the scene for each.

    With `only`, the steps are those whose paths match this pattern, in the folder or among temporary files.
    """
    prepare()
    steps = trace(folder, operation, only)
    assert len(steps) >= count, steps
    wanted = os.environ.get("FAULT_POINTS", count)
    points = _varied(steps, random.Random(mode))[: None if wanted == "all" else int(wanted)]
    print(f"{len(points)} of {len(steps)} fault points")
    for point in points:
        prepare()
        yield stop_at(folder, operation, mode, point, only)


def _varied(steps, random):
    """The numbers of the steps, with one of each kind before the second of any. Most only repeat another."""
    kinds = defaultdict(list)
    for point, (what, path, *_) in enumerate(steps, 1):
        kinds[what, re.sub(r"[^/.]*[\d-][^/.]*", "*", path)].append(point)
    shuffled = [random.sample(points, len(points)) for points in kinds.values()]
    random.shuffle(shuffled)
    return [point for turn in itertools.zip_longest(*shuffled) for point in turn if point]


@contextmanager
def restorable(folder: Path):
    """Gives a function that makes the folder again as it is now, or removes it if there is none now."""
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "saved")
        if folder.exists():
            shutil.copytree(folder, saved)

        def restore():
            shutil.rmtree(folder, ignore_errors=True)
            if saved.exists():
                shutil.copytree(saved, folder)

        yield restore


def trace(folder: Path, operation, only=None):
    """The steps of an operation that meets no fault."""
    return stop_at(folder, operation, "fail", sys.maxsize, only).steps


def stop_at(folder, operation, mode, point, only=None):
    # A killed run leaves a process behind that sweeps its temporary files, perhaps at the same time.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        context = _UNUSED_PROCESSES if isinstance(operation, Pull) else multiprocessing.get_context("fork")
        arguments = folder, operation, mode, point, only, scratch
        child = context.Process(target=_inject, args=arguments, daemon=True)
        child.start()
        child.join()
        entries = [json.loads(line) for line in Path(scratch, "log").read_text().splitlines()]
    end = entries.pop() if entries and isinstance(entries[-1], dict) else {}
    assert "crash" not in end, f"{mode} at {entries[-1:]}\n{end['crash']}"
    return Fault([tuple(step) for step in entries], "result" in end, end.get("result"))


def _inject(folder, operation, mode, point, only, scratch):
    with open(Path(scratch, "log"), "w", buffering=1) as log:
        try:
            tempfile.tempdir = scratch
            _Injector(folder, mode, point, only, log).install()
            print(json.dumps({"result": operation()}), file=log)
        except (OSError, EvalpinError):
            pass
        except BaseException:
            print(json.dumps({"crash": traceback.format_exc()}), file=log)
        finally:
            os._exit(0)


class _Injector:
    """Audit hooks see what names a path. Descriptors are followed from `os.open`."""

    def __init__(self, folder, mode, point, only, log):
        self.folder, self.mode, self.point, self.only, self.log = str(folder), mode, point, only, log
        self.audited = _AUDITED | _AUDITED_IN_TREES if only else _AUDITED
        self.numbers = itertools.count(1)
        self.paths = {}

    def install(self):
        real_open, real_close, real_write = os.open, os.close, os.write

        def open_(path, flags, mode=0o777, *, dir_fd=None):
            descriptor = real_open(path, flags, mode, dir_fd=dir_fd)
            self.paths[descriptor] = self.path(path, dir_fd)
            return descriptor

        def close(descriptor):
            self.paths.pop(descriptor, None)
            real_close(descriptor)

        def write(descriptor, data):
            half = bytes(data[: len(data) // 2])
            self.step("write", self.paths.get(descriptor, ""), first=lambda: real_write(descriptor, half))
            return real_write(descriptor, data)

        def sync(file):
            """The real one is left out: a killed process loses nothing to a cache."""
            self.step("sync", self.paths.get(file, "") if isinstance(file, int) else str(file.name))

        os.open, os.close, os.write, os.fsync = open_, close, write, sync
        sys.modules["evalpin.files.disk"].sync = sync
        sys.addaudithook(self.audit)

    def path(self, path, dir_fd):
        return os.path.join(self.paths.get(dir_fd, ""), os.fsdecode(path))

    def audit(self, event, arguments):
        if event == "open" and not isinstance(arguments[0], int):
            if arguments[2] & os.O_CREAT and not os.path.exists(arguments[0]):
                self.step("create", os.fsdecode(arguments[0]))
        elif event == "os.truncate":
            self.step("truncate", self.paths.get(arguments[0], ""))
        elif event in self.audited and not isinstance(arguments[0], int):
            paths = [self.path(path, arguments[-1]) for path in arguments[: 1 + (event == "os.rename")]]
            if event != "os.mkdir" or not os.path.exists(paths[0]):
                self.step(self.audited[event], *paths)

    def step(self, what, *paths, first=lambda: None):
        is_watched = re.search(self.only, paths[0]) if self.only else paths[0].startswith(self.folder)
        if not is_watched or (self.mode == "full" and what not in _NEEDS_SPACE):
            return
        number = next(self.numbers)  # An attempt's threads write too.
        if number <= self.point:
            self.log.write(json.dumps([what, *(os.path.relpath(path, self.folder) for path in paths)]) + "\n")
        if number == self.point:
            first()
            if self.mode == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
        if number == self.point or (self.mode == "full" and number > self.point):
            code = errno.ENOSPC if self.mode == "full" else errno.EIO
            raise OSError(code, os.strerror(code))
