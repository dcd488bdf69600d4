"""Steps in between the requests that one command makes of a remote, and checks what a remote is then worth."""

import os
import random
import threading
import time
from contextlib import contextmanager
from unittest import mock

from evalpin.engine.reach import reachable_from_runs
from evalpin.sync.remote import layout
from evalpin.sync.remote.bucket import Bucket

WRITES = ("create", "write", "delete")
SHARED = b"a file that all runs have " * 400


class Killed(BaseException):
    """The command's process has ended."""


def own_file(name, size=3000):
    return random.Random(name).randbytes(size).hex().encode()


def large_file(name):
    return name.encode() * (2**20 // len(name) + 1)


@contextmanager
def before_each_request(hook):
    """Calls `hook(method, key)` before each request of the first remote that is opened. Later ones are left alone."""
    lock, opened = threading.RLock(), []

    class Watched(Bucket):
        def delete(self, keys):
            for key in keys:
                with lock:
                    hook("delete", key)
                    super().delete([key])

    def watch(method):
        def request(self, key, *arguments):
            with lock:
                hook(method, key)
                return getattr(Bucket, method)(self, key, *arguments)

        setattr(Watched, method, request)

    for method in ("entries", "has", "read", "stream", "read_range", "create", "write"):
        watch(method)

    def open_bucket(url):
        opened.append(url)
        return (Watched if len(opened) == 1 else Bucket)(url)

    with mock.patch.object(layout, "Bucket", open_bucket):
        yield


def requests_of(command):
    requests = []
    with before_each_request(lambda *request: requests.append(request)):
        command()
    return requests


def interrupt(command, point, action, counts=lambda method, key: True):
    """Runs `command`, with `action` before request number `point`. Returns whether it came so far.

    Once `action` has raised `Killed`, no further request is made.
    """
    seen, killed = [], []

    def hook(method, key):
        if killed:
            raise Killed
        if counts(method, key):
            seen.append(key)
            if len(seen) == point + 1:
                try:
                    action()
                except Killed:
                    killed.append(key)
                    raise

    try:
        with before_each_request(hook):
            command()
    except Killed:
        pass
    return len(seen) > point


def kill():
    raise Killed


def age(folder, days):
    """Lets time pass at a remote in a folder."""
    for file in folder.rglob("*"):
        then = min(file.stat().st_mtime, time.time()) - days * 86400
        os.utime(file, (then, then))


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def check_pull(reader, url, whole):
    """A pull finds no damage and leaves a sound store, with every object of the runs that must be `whole`."""
    assert not reader.api.pull(url).findings
    reader.findings()
    store = reader.open()
    needed = reachable_from_runs(store.cas, store.logs([run.run_id for run in whole])).objects
    assert all(map(store.cas.has, needed))
