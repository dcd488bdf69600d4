"""The parsers under test. A target takes any bytes, and either returns or raises an `EvalpinError`."""

import json
import re
import shutil
from base64 import b64encode
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import forgery
import images
import locks
import msgspec
import seeds
from blake3 import blake3
from forgery import joined, sealed
from pydantic import ConfigDict, TypeAdapter
from steps import already_taken, each, put

import evalpin
from evalpin.cas import Cas
from evalpin.cas.audit import audit_objects
from evalpin.encoding import encode_lines
from evalpin.engine import plugins
from evalpin.engine.read.spans.formats import read_spans
from evalpin.errors import EvalpinError
from evalpin.findings import no_progress
from evalpin.ledger import Ledger
from evalpin.ledger.checkpoint import TreeHead, read_checkpoint_file
from evalpin.ledger.index import build_index
from evalpin.records.acts import Promotion, Tag
from evalpin.records.digest import digest_of
from evalpin.records.scores import GateHeader, GateInput, Outline, ScoreRow, encode_details
from evalpin.records.workflow import EnvironmentVersion
from evalpin.sandbox.gateway import salvage
from evalpin.sandbox.gateway.billing.usage import UsageCounter
from evalpin.sandbox.gateway.matching.ignore import Matcher
from evalpin.sandbox.gateway.matching.misses import explain_misses
from evalpin.sandbox.gateway.playback import Playback
from evalpin.sandbox.gateway.tape import Exchange, Request, Response, exchanges
from evalpin.sandbox.redact.stream import Spellings
from evalpin.sandbox.traces.export import Export
from evalpin.sandbox.traces.span_log import SpanLog
from evalpin.sync.bundle import attestation
from evalpin.sync.incoming import StagingCas
from evalpin.sync.remote import packs
from evalpin.sync.remote.layout import Remote, run_key
from evalpin.sync.remote.objects import RemoteObjects

_ROWS = TypeAdapter(list[ScoreRow], config=ConfigDict(strict=True))


def pack(data, folder):
    count = int.from_bytes(data[-4:])
    put(folder / "packs" / f"{blake3(data[-1024 - 44 * count :]).hexdigest()}.pack", data)
    cas = Cas(folder, folder / "cache")
    sound = audit_objects(cas, no_progress).sizes
    for digest in cas.find(""):
        with suppress(EvalpinError):
            assert digest_of(cas.read(digest)) == digest
    assert all(len(cas.read(digest)) == size for digest, size in sound.items())


def look_up(ledger):
    each(ledger.forks, lambda: ledger.head(Promotion, "main"), lambda: ledger.acts(Tag))
    each(lambda: ledger.run_ids(limit=1), lambda: [ledger.events(run) for run in ledger.run_ids()])


def store(story, folder):
    objects, lines = sealed(story)
    put(folder / "format", b"evalpin store 1\n")
    put(folder / "ledger/00000001.jsonl", joined(lines))
    for digest, data in objects.items():
        put(folder / "cas/loose" / digest[7:], data)
    opened = evalpin.open_store(folder)
    json.dumps(evalpin.verify(opened).to_json())
    look_up(opened.ledger)


def index(data, folder):
    """Two lines of an index, then its segment."""
    *head, segment = data.split(b"\n", 2)
    put(folder / "00000001.index", joined(head))
    put(folder / "00000001.jsonl", segment)
    put(folder / "00000002.jsonl", segment[-2000:])
    build_index(segment)
    look_up(Ledger(folder))


def checkpoint(data, folder):
    each(
        lambda: TreeHead.decode(data),
        lambda: read_checkpoint_file(put(folder / "kept", data)).is_signed_by(forgery.KEY.public),
    )


def verify_file(data, folder, expect=None):
    keys = put(folder / "keys", forgery.KEY.public.encode())
    json.dumps(evalpin.verify_file(put(folder / "file", data), trust=keys, expect=expect).to_json())


def bundle(data, folder):
    """An archive; or a manifest, which is signed, on a line before the rest of one."""
    if data.startswith(b"{"):
        manifest, _, rest = data.partition(b"\n")
        data = forgery.tar(forgery.signed_manifest(manifest))[:-1024] + rest
    verify_file(data, folder)


def bundle_seeds(release):
    manifest, _, *rest = release.bundle.items()
    return [forgery.tar(release.bundle), manifest[1] + b"\n" + forgery.tar(dict(rest))]


def bundle_evidence(story, folder):
    files = forgery.bundle_of(story)
    workflows = re.findall(rb'"(?:matrix|workflow)":"(blake3:[0-9a-f]{64})"', files["events.jsonl"])
    verify_file(forgery.tar(files), folder, workflows[-1].decode() if workflows else None)


def statement(data, folder):
    """As the file itself, and as the payload of a signed envelope."""
    signature = {"sig": forgery.sign(attestation._encoding(data)).decode()}
    envelope = {"payloadType": attestation.PAYLOAD_TYPE, "payload": b64encode(data).decode()}
    signed = json.dumps(envelope | {"signatures": [signature]}).encode()
    each(lambda: verify_file(data, folder), lambda: verify_file(signed, folder))


def remote_pack(data, folder):
    """The first byte is the number of entries, which a pack has in its name."""
    count, content = max(data[:1] or b"\1") or 1, data[1:]
    name = f"{blake3(content[: len(packs.MAGIC) + 40 * count]).hexdigest()}-{count}"
    put(folder / "remote/packs" / name, content)
    put(folder / "store/format", b"evalpin store 1\n")
    objects = RemoteObjects(Remote((folder / "remote").as_uri()).bucket)
    objects.learn([name])
    objects.fetch(StagingCas(evalpin.open_store(folder / "store")), list(objects.places)[:20])


def remote_pack_seeds(release):
    files = sorted(release.folder.glob("remote/packs/*"), key=lambda file: file.stat().st_size)[:4]
    return [bytes([int(file.name[65:])]) + file.read_bytes() for file in files]


def run_entry(data, folder):
    found = re.search(r'"workflow_run_id":"([0-9a-f]{32})"', data.decode("latin-1"))
    run_id = found[1] if found else "0" * 32
    put(folder / run_key(run_id, whole=True), joined(sealed(data)[1]))
    Remote(folder.as_uri()).read_run(run_id)


def tape(data, folder):
    tapes, meter = [put(folder / "tape", data)], UsageCounter(EnvironmentVersion())
    matcher = Matcher((), ())
    with closing(Playback(tapes, 0, Path(":memory:"), matcher, with_failures=True)) as playback:
        for request in [exchange.request for exchange in exchanges(tapes)][:3]:
            if taken := playback.take(request, partial(replace, request)):  # a repeated line counts once
                meter.add(taken)
                taken.encode()
            explain_misses([request], matcher, tapes)


def partial_tape(data, folder):
    """What a crash left of a tape. Mending only cuts, and nothing that it keeps may be refused later."""
    if not salvage.mend(file := put(folder / "tape", data)):
        return
    kept = file.read_bytes()
    assert data.startswith(kept) and kept.endswith(b"\n")
    assert salvage.mend(file) and file.read_bytes() == kept
    with already_taken("a mended tape"):
        [joined_tape] = salvage.join([(file, True)], folder)
        assert salvage.outage_on(file).unanswered <= len(list(exchanges([file])))
        for exchange in salvage.unused([joined_tape], file):
            exchange.encode()


def partial_tape_seeds(release):
    return [cut for whole in release.tapes() for cut in (whole[:-9], whole + bytes(40) + whole[-60:])]


def event_stream(data, folder):
    """The input is read as a whole stream, and as one event in a sound frame, which few changes would keep."""
    request = Request.of("POST", "https://bedrock.test/model/m/invoke-with-response-stream", {}, b"{}")
    for body in (data, seeds.event_frame(data)):
        meter = UsageCounter(EnvironmentVersion())
        meter.add(Exchange(1, request, Response(200, [], body)))
        [row] = meter.rows()
        assert row["requests"] == 1 and (row["input_tokens"] or 0) >= 0


def otlp(data, folder, is_json):
    """An export goes the whole way: into the evidence, and back out as spans. Only its refusal may stop it."""
    log = SpanLog(
        put(folder / "traces", b""), put(folder / "notes", data), Spellings({"KEY": seeds.SPAN_SECRET})
    )
    if refusal := log.add(Export(data, is_json, "gzip" if data.startswith(b"\x1f") else "identity")):
        raise EvalpinError(refusal)
    stored = log.file.read_bytes()
    assert seeds.SPAN_SECRET.encode() not in stored
    with already_taken("an export"):
        assert len(read_spans(stored)) <= log.spans


def traces(data, folder):
    """The stored artifact, which may have come from a bundle."""
    msgspec.json.encode(read_spans(data))


def result(format, name, data, folder, beside=()):
    """What a reader returns must be fit to store, and must read back with the types that the gate expects."""
    if name.endswith(".eval") and not data.startswith(b"PK"):
        data = forgery.zipped(data)
    results = plugins.reader(format)([put(folder / name, data), *beside])
    stored = GateInput(GateHeader(outline=results.outline or Outline()), results.rows).encode()
    rows = _ROWS.validate_python(GateInput.decode(stored).rows)
    assert len({row.key for row in rows}) == len(results.rows), "two rows have one key"
    assert all(isinstance(notice, str) for notice in results.notices)
    encode_details(results.details)
    for lines in results.extracts.values():
        encode_lines(lines)


class Target(NamedTuple):
    parse: Callable[[bytes, Path], None]
    seeds: Callable[[seeds.Release], list[bytes]]

    def run(self, data: bytes, folder: Path) -> bool:
        """Whether the input was taken. `folder` must not exist."""
        try:
            self.parse(data, folder)
        except EvalpinError:
            return False
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return True


def reader(format, name, *patterns, load=seeds.compact):
    return Target(partial(result, format, name), lambda _: list(map(load, seeds.samples(*patterns))))


def lm_eval(changed, kept):
    """The summary and the samples are read together. The input takes the place of one of them."""
    [file] = (seeds.TESTS / "samples/lm-eval").glob(changed)
    parse = partial(result, "lm-eval", file.name, beside=list(file.parent.glob(kept)))
    return Target(parse, lambda _: [file.read_bytes()])


def eval_seeds(release):
    files = seeds.samples("inspect/log.eval", "inspect/traps/*.eval")
    return [*map(forgery.unzipped, files), *map(Path.read_bytes, files[1:])]


def index_seeds(release):
    segment = joined(sealed(release.stories[0] + release.names)[1])
    return [build_index(segment) + segment]


TARGETS = {
    "pack": Target(pack, lambda r: sorted(r.files("store/cas/packs/*", 2**20), key=len)[:3]),
    "store": Target(store, lambda r: [story + r.names for story in r.stories]),
    "index": Target(index, index_seeds),
    "checkpoint": Target(checkpoint, lambda r: r.files("checkpoint.txt") + r.files("store/*/checkpoint")),
    "bundle": Target(bundle, bundle_seeds),
    "bundle-evidence": Target(bundle_evidence, lambda r: r.stories),
    "attestation": Target(statement, lambda r: [r.statement(), *r.files("*.attestation")]),
    "remote-pack": Target(remote_pack, remote_pack_seeds),
    "run-entry": Target(run_entry, lambda r: r.files("remote/runs/*/*")),
    "tape": Target(tape, seeds.Release.tapes),
    "partial-tape": Target(partial_tape, partial_tape_seeds),
    "event-stream": Target(event_stream, lambda _: seeds.event_streams()),
    "otlp-protobuf": Target(partial(otlp, is_json=False), lambda _: seeds.exports("export.pb")),
    "otlp-json": Target(partial(otlp, is_json=True), lambda _: seeds.exports("export.json")),
    "traces": Target(traces, lambda _: seeds.stored_traces()),
    "image-document": Target(images.document, images.document_seeds),
    "image-layer": Target(images.layer, images.layer_seeds),
    "lock": Target(locks.lock, locks.lock_seeds),
    "scores-jsonl": Target(partial(result, "scores", "s.jsonl"), lambda _: [seeds.SCORES_JSONL.encode()]),
    "scores-csv": Target(
        partial(result, "scores", "s.csv"), lambda _: list(map(str.encode, seeds.SCORES_CSV))
    ),
    "junit": reader("junit", "junit.xml", "pytest/**/*.xml", load=Path.read_bytes),
    "promptfoo": reader("promptfoo", "results.json", "promptfoo/results.json", "promptfoo/traps/*.json"),
    "inspect-json": reader("inspect", "log.json", "inspect/*.json"),
    "inspect-eval": Target(partial(result, "inspect", "log.eval"), eval_seeds),
    "deepeval": reader("deepeval", "test_run.json", "deepeval/*.json"),
    "pydantic-evals": reader("pydantic-evals", "report.json", "pydantic-evals/*.json"),
    "lm-eval-summary": lm_eval("results_*", "samples_*"),
    "lm-eval-samples": lm_eval("samples_*", "results_*"),
    "test-log": reader("test-log", "tests.jsonl", "npm/*.jsonl", "unittest/*.jsonl", load=Path.read_bytes),
    "go-test": reader("go-test", "go-test.jsonl", "go/*.jsonl", load=Path.read_bytes),
    "cargo-test": reader("cargo-test", "cargo-test.txt", "cargo/*.txt", load=Path.read_bytes),
    "suite": Target(
        partial(result, "suite", "results.jsonl"), lambda r: r.artifacts(lambda a: a.format == "suite")
    ),
}
