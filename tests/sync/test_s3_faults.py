"""A slow line, a cut body and a busy server. The limits are scaled down to seconds."""

import itertools
import os
import random

import pytest

import evalpin
from evalpin.sync.remote.bucket import PART_BYTES, Bucket, aws, retry
from sync_faults import Wire
from sync_servers import BUCKET, s3_environment, wait_for

pytestmark = pytest.mark.slow

DATA = random.Random(0).randbytes(3 * 2**20)


@pytest.fixture
def wire(s3_port, monkeypatch):
    with Wire(s3_port) as wire:
        for name, value in s3_environment(wire.port).items():
            monkeypatch.setenv(name, value)
        wire.url = f"s3://{BUCKET}/{os.urandom(6).hex()}"
        yield wire


def test_an_upload_that_moves_may_take_longer_than_a_stall(wire, monkeypatch):
    """It takes eight seconds, in one request. The last 4 MB leave the sender's kernel within two.

    A busy server may answer late, so retries stay on. A limit on the whole upload would end each of them too.
    """
    monkeypatch.setattr(aws, "STALL_SECONDS", 5)
    wire.upload_rate, bucket = 2**21, Bucket(wire.url)
    assert bucket.create("a/b", bytes(PART_BYTES))
    assert [entry.size for entry in bucket.entries("a")] == [PART_BYTES]


@pytest.mark.parametrize("size", [10, PART_BYTES])
def test_an_upload_that_stalls_ends(wire, monkeypatch, size):
    monkeypatch.setattr(aws, "STALL_SECONDS", 0.2)
    monkeypatch.setattr(retry, "RETRY_SECONDS", 0.1)
    wire.silent = True
    with pytest.raises(evalpin.RemoteError, match=f"127.0.0.1:{wire.port} fell silent"):
        Bucket(wire.url).create("a/b", bytes(size))


def test_a_cut_body_is_read_again(wire):
    bucket = Bucket(wire.url)
    bucket.create("a/b", DATA)
    for read, expected in (
        (lambda: bucket.read("a/b"), DATA),
        (lambda: bucket.read_range("a/b", 9, 2**21), DATA[9 : 2**21]),
        (lambda: b"".join(bucket.stream("a/b")), DATA),
    ):
        wire.cuts = [0, 20, 5000, 3 * 2**19]
        assert read() == expected and not wire.cuts
    wire.cuts = [20, 400]
    assert list(bucket.keys("a")) == ["a/b"] and not wire.cuts


def test_a_stream_goes_on_where_it_was_cut_but_not_in_another_version(wire):
    bucket = Bucket(wire.url)
    bucket.create("a/b", DATA)
    wire.cuts = [3 * 2**19] * 2  # it would never end if it began anew
    assert b"".join(bucket.stream("a/b")) == DATA
    wire.cuts = [3 * 2**19]
    chunks = bucket.stream("a/b")
    next(chunks)
    wait_for(lambda: not wire.cuts)
    bucket.write("a/b", [DATA[::-1]], len(DATA))
    with pytest.raises(evalpin.RemoteError, match="PreconditionFailed"):
        list(chunks)


def test_a_create_whose_answer_is_lost_knows_its_own_key_from_a_rivals(wire):
    bucket = Bucket(wire.url)
    for expected in (True, False):
        wire.cuts = [0]
        assert bucket.create("a/b", b"the same") is expected and not wire.cuts


def test_a_busy_server_is_asked_again_with_growing_pauses(s3, monkeypatch):
    pauses, refusals = [], itertools.chain([503] * 12, itertools.repeat(None))
    monkeypatch.setattr(retry.waits, "pause", lambda seconds, reason: pauses.append((seconds, reason)))
    s3.intercept = lambda method, path: next(refusals)
    assert Bucket(s3.url).create("a/b", b"data")
    assert {reason for _, reason in pauses} == {"it answered 503; trying again"}
    assert len(pauses) == 12 and pauses[0][0] <= 0.1 and 5 <= pauses[-1][0] <= 10


def test_an_outage_is_waited_out_once_and_a_refusal_never(s3, monkeypatch):
    monkeypatch.setattr(retry, "RETRY_SECONDS", 0.3)
    bucket, counts = Bucket(s3.url), []
    for status in (503, 503, None, 503, None, 403):
        s3.intercept = lambda method, path: status  # noqa: B023
        s3.requests.clear()
        if status:
            with pytest.raises(evalpin.RemoteError, match=str(status)):
                bucket.read("a/b")
        else:
            assert bucket.read("a/b") is None
        counts.append(min(2, len(s3.requests)))
    assert counts == [2, 1, 1, 2, 1, 1]


def test_an_upload_in_parts_whose_source_fails_is_given_up_at_the_server(s3):
    def chunks():
        yield b"some"
        raise evalpin.StoreError("damaged")

    with pytest.raises(evalpin.StoreError):
        Bucket(s3.url).write("a/b", chunks(), PART_BYTES + 1)
    assert [method for method, path in s3.requests if "upload" in path] == ["POST", "DELETE"]
