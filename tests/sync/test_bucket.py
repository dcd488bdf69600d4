"""What a folder and an S3 prefix both promise."""

import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

import evalpin
from evalpin.sync.remote import bucket as bucket_module
from evalpin.sync.remote.bucket import Bucket, in_parallel


@pytest.fixture
def bucket(any_url):
    return Bucket(any_url)


def test_an_absent_key_is_told_from_an_empty_one(bucket):
    assert not bucket.has("a/b") and not list(bucket.keys("a")) and not list(bucket.stream("a/b"))
    assert bucket.read("a/b") is bucket.read_range("a/b", 0, 5) is bucket.read_range("a/b", 0, 0) is None
    bucket.delete(["a/b"])
    assert bucket.create("a/b", b"") and bucket.has("a/b") and not bucket.has("a")
    assert bucket.read("a/b") == bucket.read_range("a/b", 0, 5) == b"".join(bucket.stream("a/b")) == b""


def test_a_key_is_read_whole_in_ranges_and_in_chunks(bucket, monkeypatch):
    data = random.Random(0).randbytes(2**21 + 5)
    bucket.write("a/b", [data[:7], data[7:]], len(data))
    assert bucket.read("a/b") == b"".join(bucket.stream("a/b")) == data
    for start, end in ((0, 1), (3, 3), (5, 900), (2**21, 2**22), (2**22, 2**23)):
        assert bucket.read_range("a/b", start, end) == data[start:end]
    monkeypatch.setattr(bucket_module, "MAX_READ_BYTES", 2**21)
    with pytest.raises(evalpin.StoreError, match="is over 2 MB"):
        bucket.read("a/b")


def test_a_listing_holds_what_is_below_its_folder_with_size_and_age(bucket):
    for key in ("a/1", "a/b/22", "ab/3", "a.x"):
        bucket.create(key, key.encode())
    entries = sorted(bucket.entries("a"))
    assert [(entry.key, entry.size) for entry in entries] == [("a/1", 3), ("a/b/22", 6)]
    assert all(abs(datetime.now(UTC) - entry.modified) < timedelta(minutes=10) for entry in entries)
    bucket.delete(["a/1"])
    assert list(bucket.keys("a")) == ["a/b/22"]
    bucket.delete_folder("a")
    assert not list(bucket.keys("a")) and bucket.has("ab/3") and bucket.has("a.x")


def test_of_rival_creates_one_wins_even_with_equal_bytes(bucket):
    won = in_parallel(lambda number: bucket.create("a/b", b"%d" % number), range(8))
    assert sum(won) == 1 and bucket.read("a/b") == b"%d" % won.index(True)
    assert not bucket.create("a/b", bucket.read("a/b"))


def test_a_write_that_fails_leaves_what_was_there(bucket):
    def chunks():
        yield b"new"
        assert bucket.read("a/b") == b"old" and list(bucket.keys("a")) == ["a/b"]
        raise evalpin.StoreError("damaged")

    bucket.create("a/b", b"old")
    with pytest.raises(evalpin.StoreError):
        bucket.write("a/b", chunks(), 6)
    assert bucket.read("a/b") == b"old"
    bucket.write("a/b", [b"new"], 3)
    assert bucket.read("a/b") == b"new"


def test_processes_that_share_a_folder_create_each_key_once(url, folder):
    script = f"""
import os
from evalpin.sync.remote.bucket import Bucket
bucket = Bucket({url!r})
os.fork(), os.fork()
for number in range(25):
    if bucket.create(f"a/{{number}}", b"%d" % os.getpid()):
        os.write(1, b"%d %d\\n" % (number, os.getpid()))
    bucket.drop_unfinished("a")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    claims = sorted(tuple(line.split()) for line in done.stdout.splitlines())
    assert not done.stderr and len(claims) == 25
    assert claims == sorted((file.name, file.read_text()) for file in (folder / "a").iterdir())


def test_a_killed_writers_draft_is_dropped_and_a_living_ones_is_not(url, folder):
    def chunks():
        yield b"first"
        bucket.drop_unfinished("a")
        yield b" half"

    bucket = Bucket(url)
    bucket.create("a/old", b"")
    (folder / "a" / "b#1").write_bytes(b"left behind")
    assert list(bucket.keys("a")) == ["a/old"]
    bucket.write("a/b", chunks(), 10)
    assert sorted(file.name for file in (folder / "a").iterdir()) == ["b", "old"]
    assert bucket.read("a/b") == b"first half"
