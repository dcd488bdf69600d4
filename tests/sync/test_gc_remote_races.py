"""Whatever happens between two requests of `gc --remote` or of a job, no kept run loses an object.

Each test tries a seeded share of the points between requests. `GC_POINTS=all` tries every one.
"""

import itertools
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from collect_support import (
    SHARED,
    WRITES,
    Killed,
    age,
    before_each_request,
    check_pull,
    interrupt,
    kill,
    large_file,
    own_file,
    requests_of,
)
from evalpin.errors import RemoteError
from evalpin.records.digest import digest_of
from evalpin.sync.remote.bucket import Bucket
from sync_support import Machine

pytestmark = pytest.mark.slow

OLD, LARGE = own_file("old"), large_file("shared")


class Team:
    """A remote with an old run, and a job whose run shares files with it and is promoted, but not pushed yet."""

    def __init__(self, root):
        self.root, self._numbers = root, itertools.count()
        earlier, self.job, self.collector = self.machine(), self.machine(), self.machine()
        self.old = earlier.execute(data={"shared": SHARED, "large": LARGE, "own": OLD})
        self.new = self.job.execute(data={"shared": SHARED, "large": LARGE, "own": large_file("new")})
        self.job.api.promote(self.new, "main")
        for name, senders in (("before", [earlier]), ("after", [earlier, self.job])):
            for sender in senders:
                sender.api.push((root / name).as_uri())

    def machine(self, remote=None):
        return Machine(self.root / f"machine-{next(self._numbers)}", remote)

    def remote(self, state):
        """A new copy of the remote, as it is `before` or `after` the job's push."""
        self.folder = self.root / "remote"
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self.root / state, self.folder)
        return self.folder.as_uri()

    def gc(self, url, grace_days=0, keep_last=0):
        return self.collector.api.gc_remote(url, keep_last=keep_last, grace_days=grace_days)

    def check(self, url):
        reader = self.machine()
        check_pull(reader, url, [self.new])
        shutil.rmtree(reader.path)

    def finish(self, url):
        """One more collection leaves all that the new run needs, and nothing else."""
        result = self.gc(url)
        assert not result.waiting_bytes and result.expired_runs == [self.old.run_id]
        reader = self.machine()
        check_pull(reader, url, [self.new])
        assert not reader.open().cas.has(digest_of(OLD))
        shutil.rmtree(reader.path)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return Team(tmp_path_factory.mktemp("team"))


def points(command, share, counts=lambda method, key: True):
    """Some of the numbers of the command's requests: one out of each `share`."""
    total = sum(counts(*request) for request in requests_of(command))
    assert total >= 10
    if os.environ.get("GC_POINTS") == "all":
        print(f"{total} points")
        return range(total)
    choose = random.Random(0).choice
    return [choose(range(total)[start : start + share]) for start in range(0, total, share)]


def is_write(method, key):
    return method in WRITES


def is_no_hint(method, key):
    return not key.startswith("hints")


def test_a_collection_that_is_killed(team):
    url = team.remote("after")
    for point in points(partial(team.gc, url), 3, is_write):
        team.remote("after")
        interrupt(partial(team.gc, url), point, kill, is_write)
        team.check(url)
        team.finish(url)


def test_a_collection_of_which_one_request_fails(team):
    """What could not be read must not count as absent, nor what could not be written as safe."""
    url = team.remote("after")

    def fail():
        raise RemoteError("the remote answered 503")

    for point in points(partial(team.gc, url), 10):
        team.remote("after")
        with suppress(RemoteError):
            interrupt(partial(team.gc, url), point, fail)
        team.check(url)
        team.finish(url)


def test_a_whole_collection_in_the_middle_of_a_push(team):
    url = team.remote("before")
    push = partial(team.job.api.push, url)
    for point in points(push, 2, is_no_hint):
        team.remote("before")
        assert interrupt(push, point, partial(team.gc, url), is_no_hint)
        team.check(url)


def test_a_push_that_is_killed_once_its_run_is_written_relies_on_the_grace_period(team):
    """gc retires the packs that the push has counted on, and the push does not live to notice."""
    url = team.remote("before")
    entry = f"runs/{team.new.run_id[:2]}/{team.new.run_id}"
    written = []

    def hook(method, key):
        if written:
            kill()
        if (method, key) == ("create", entry):
            written.append(team.gc(url, grace_days=7))

    with pytest.raises(Killed), before_each_request(hook):
        team.job.api.push(url)
    assert digest_of(SHARED) in written[0].expired
    team.check(url)
    age(team.folder, 8)
    assert team.gc(url, grace_days=7, keep_last=1).written_bytes > len(LARGE)
    team.check(url)


def test_a_push_that_begins_just_before_a_collection_retires_its_packs(team):
    """The push has seen the collection's first generation and no marker, so only a second generation warns it."""
    url = team.remote("before")
    team.gc(url, grace_days=7)
    markers = (team.folder / "retired").rename(team.folder / "not written yet")
    shutil.copytree(team.root / "before" / "hints", team.folder / "hints", dirs_exist_ok=True)

    def finish_collecting():
        markers.rename(team.folder / "retired")
        assert team.gc(url).deleted_bytes > len(LARGE)

    def is_entry(method, key):
        return method == "create" and key.startswith("runs/")

    assert interrupt(partial(team.job.api.push, url), 0, finish_collecting, is_entry)
    team.check(url)


def test_a_whole_push_in_the_middle_of_a_collection(team):
    url = team.remote("before")
    for point in points(partial(team.gc, url), 8, is_no_hint):
        team.remote("before")
        assert interrupt(partial(team.gc, url), point, partial(team.job.api.push, url), is_no_hint)
        team.check(url)


@pytest.mark.parametrize("keep_last", [0, 2], ids=["alike", "keeping more"])
def test_a_whole_collection_in_the_middle_of_another(team, keep_last):
    url = team.remote("after")
    for point in points(partial(team.gc, url), 16, is_no_hint):
        team.remote("after")
        assert interrupt(partial(team.gc, url), point, partial(team.gc, url, 0, keep_last), is_no_hint)
        team.check(url)
        team.finish(url)


def test_a_whole_collection_in_the_middle_of_a_pull(team):
    url = team.remote("after")
    for point in points(partial(team.machine().api.pull, url), 3):
        team.remote("after")
        reader = team.machine()
        assert interrupt(partial(check_pull, reader, url, [team.new]), point, partial(team.gc, url))
        shutil.rmtree(reader.path)


def test_two_collections_and_a_push_at_once(team, any_url, monkeypatch):
    """They run in threads, and each request waits for a random time."""
    pause = random.Random(0)

    def delayed(request):
        def wait_first(*arguments):
            time.sleep(pause.expovariate(100) * (pause.random() < 0.3))
            return request(*arguments)

        return wait_first

    before = Bucket((team.root / "before").as_uri())
    keys = [
        str(file.relative_to(team.root / "before"))
        for file in (team.root / "before").rglob("*")
        if file.is_file()
    ]
    for method in ("entries", "has", "read", "read_range", "create", "write", "delete"):
        monkeypatch.setattr(Bucket, method, delayed(getattr(Bucket, method)))
    for trial in range(8 if os.environ.get("GC_POINTS") == "all" else 1):
        url = f"{any_url}/{trial}"
        for key in keys:
            Bucket(url).create(key, before.read(key))

        def later(command):
            time.sleep(pause.random() * 0.5)
            command()

        commands = [partial(team.gc, url), partial(team.gc, url), partial(team.job.api.push, url)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(later, commands))
        team.check(url)
        team.finish(url)
