"""Inputs with which fuzzing made a parser crash."""

import json
import re

import forgery
import pytest
from steps import put
from targets import TARGETS

import evalpin
from evalpin.engine import plugins
from evalpin.engine.pin.lock.file import read_lock
from evalpin.errors import ConfigError, StoreError, UnsupportedError
from evalpin.ledger import Ledger
from evalpin.records.acts import Promotion
from evalpin.records.scores import GateHeader
from evalpin.runners.protocol import AttemptError
from evalpin.sandbox.containers.manifest import ImageConfiguration, decode
from evalpin.sandbox.gateway.tape import exchanges


def verified(story, folder):
    return evalpin.verify_file(put(folder / "bundle", forgery.tar(forgery.bundle_of(story))))


def test_a_signed_record_that_is_not_json(release, tmp_path):
    story, cuts = re.subn(rb'(?m)("\$kind":"WorkflowVersion".*).$', rb"\1", release.stories[0])
    assert cuts and not verified(story, tmp_path).sound


@pytest.mark.parametrize("field", [rb'"method":"\ud800"', b'"observed":%d' % 2**70], ids=["text", "number"])
def test_a_signed_decision_that_cannot_be_encoded_again(release, tmp_path, field):
    place = rb'("validations":.*?)' + field.partition(b":")[0] + b":[^,]*"
    edits = (re.subn(place, lambda match: match[1] + field, story) for story in release.stories)
    story = next(story for story, changes in edits if changes)
    assert "canonical JSON cannot carry" in json.dumps(verified(story, tmp_path).to_json())


@pytest.mark.parametrize("value", [rb'"\ud800"', rb'{"\ud800":1}', b"%d" % 2**70])
def test_any_record_that_cannot_be_encoded_again(value):
    header = GateHeader.decode(b'{"$kind":"GateHeader","$version":1,"native":{"a":%s}}' % value)
    with pytest.raises(StoreError, match="canonical JSON cannot carry"):
        header.digest()


@pytest.mark.parametrize("size", [b"9" * 400, b'"%s"' % (b"9" * 400)], ids=["a number", "text"])
def test_a_signed_manifest_with_a_size_that_no_archive_can_hold(release, tmp_path, size):
    files = forgery.bundle_of(release.stories[0])
    manifest, changes = re.subn(rb'("objects":\{"[^"]*":)\d+', rb"\g<1>" + size, files["bundle.json"])
    bundle = put(tmp_path / "bundle", forgery.tar(files | forgery.signed_manifest(manifest)))
    assert changes and "less than or equal" in json.dumps(evalpin.verify_file(bundle).to_json())


@pytest.mark.parametrize(
    "header", [b"[" * 10**5, b'{"acts":{"a":[%d]},"newest":""}' % 2**70], ids=["deep", "a huge offset"]
)
def test_a_damaged_index(release, tmp_path, header):
    _, runs, segment = TARGETS["index"].seeds(release)[0].split(b"\n", 2)
    put(tmp_path / "00000001.index", forgery.joined([header, runs]))
    put(tmp_path / "00000001.jsonl", segment)
    put(tmp_path / "00000002.jsonl", b"")
    with pytest.raises(StoreError, match="safe to delete"):
        Ledger(tmp_path).head(Promotion, "main")


def test_a_lone_surrogate_as_the_key_of_a_request(release, tmp_path):
    tape, changes = re.subn(rb'"key": ?"[^"]*"', rb'"key":"\\ud800"', release.tapes()[-1])
    assert changes
    with pytest.raises(evalpin.EvalpinError, match="not a digest"):
        list(exchanges([put(tmp_path / "tape", tape)]))


def test_a_suites_notices_that_are_not_text(release, tmp_path):
    lines = [json.loads(line) for line in TARGETS["suite"].seeds(release)[0].splitlines()]
    edited = [line | {"notices": [1]} if "notices" in line else line for line in lines]
    assert edited != lines
    file = put(tmp_path / "results.jsonl", forgery.joined(json.dumps(line).encode() for line in edited))
    assert all(isinstance(notice, str) for notice in plugins.reader("suite")([file]).notices)


@pytest.mark.parametrize("column", ["latency_ms", "replicate"])
def test_a_suites_integer_that_would_be_stored_as_text(release, tmp_path, column):
    result = re.sub(
        f'"{column}": ?[^,}}]+', f'"{column}":{2**53}', TARGETS["suite"].seeds(release)[0].decode()
    )
    with pytest.raises(AttemptError, match=f"unfit {column}"):
        plugins.reader("suite")([put(tmp_path / "results.jsonl", result.encode())])


def test_a_suites_value_nested_past_the_limit(release, tmp_path):
    deep = b"[" * 600 + b"]" * 600
    result, changes = re.subn(
        rb'"verdicts":', b'"output":%s,"verdicts":' % deep, TARGETS["suite"].seeds(release)[0]
    )
    assert changes
    with pytest.raises(AttemptError, match="nested deeper than the limit"):
        plugins.reader("suite")([put(tmp_path / "results.jsonl", result)])


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (b'"twice"', rb'"\ud800"'),
        (b'(?<="repeats":)2', b"%d" % 2**70),
        (b'(?<="model":)"a"', b"%d" % 2**70),
        (b'(?<="model":)"a"', b"NaN"),
        (b'(?<="model":)"a"', b"[" * 300 + b"]" * 300),
    ],
    ids=["a lone surrogate", "repeats", "a huge number", "NaN", "deep"],
)
def test_a_lock_with_a_value_that_cannot_be_written_back(release, tmp_path, place, value):
    lock, changes = re.subn(place, lambda _: value, TARGETS["lock"].seeds(release)[-1])
    assert changes
    with pytest.raises(ConfigError, match="`evalpin lock` writes it again"):
        read_lock(put(tmp_path / "evalpin.lock", lock).parent)


@pytest.mark.parametrize("setting", [{"Entrypoint": ["\0"]}, {"Cmd": ["a\0"]}, {"WorkingDir": "/\0"}])
def test_an_image_whose_process_cannot_be_started(setting):
    with pytest.raises(UnsupportedError, match="configuration cannot be read"):
        decode(json.dumps({"config": setting}).encode(), ImageConfiguration)
