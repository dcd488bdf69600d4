"""Real inputs to start from: the frameworks' result files, and what a release of Evalpin stored."""

import gzip
import json
import shutil
import struct
import zlib
from base64 import b64decode, b64encode
from functools import cached_property
from pathlib import Path

import forgery

import evalpin
from evalpin.encoding import encode_lines
from evalpin.sandbox.gateway.tape import Exchange, Request, Response, header_line
from evalpin.sandbox.traces.export import Export, spans_in

TESTS = Path(__file__).parent.parent / "tests"

SCORES_JSONL = """\
{"case_id":"a","criterion":"passed","passed":true,"metadata":{"topic":"x"},"latency_ms":12.5,"output":"yes"}
{"case_id":"a","criterion":"quality","score":0.5,"score_min":0,"score_max":1,"judge":"j","group_id":"g"}
{"case_id":"b","criterion":"passed","error":"boom","variant":"v","replicate":1,"input_tokens":3,"cost_usd":0.1}
{"case_id":"c","criterion":"rank","score":7,"label":true,"target_type":"span","target_id":"s"}
{"case_id":4,"criterion":"passed","excluded":"skipped","flaky":false,"note":"unknown"}
"""
SCORES_CSV = [
    'case_id,criterion,passed,score,score_min,score_max,metadata.topic,output\na,passed,true,,,,x,"two\nlines"\n'
    "b,quality,,0.5,0,1,y,\n",
    "\ufeffsep=;\r\nResults\r\nCase ID;Criterion;Passed;latency_ms;replicate;metadata\r\n"
    'a;p;WAHR;1.234,5;0;"{""k"":1}"\r\n',
]


def samples(*patterns):
    """The smaller files of a framework. A large one makes each execution slow, and reaches no further."""
    files = sorted(file for pattern in patterns for file in (TESTS / "samples").glob(pattern))
    return [file for file in files if file.name != "expected.json" and "re" not in "".join(file.suffixes)]


def compact(file):
    return json.dumps(json.loads(file.read_bytes()), separators=(",", ":")).encode()


class Release:
    """The store, remote, bundle and attestation that the compatibility tests keep, unpacked into `folder`."""

    def __init__(self, folder):
        self.folder = folder
        shutil.unpack_archive(TESTS / "fixtures/0.1.0/files.tar.xz", folder, filter="data")
        self.store = evalpin.open_store(folder / "store")
        self.store.ledger.key = forgery.KEY
        self.logs = [self.store.log(run_id) for run_id in self.store.ledger.run_ids()]

    def files(self, pattern, limit=2**15):
        files = sorted(file for file in self.folder.glob(pattern) if file.is_file())
        return [file.read_bytes() for file in files if file.stat().st_size <= limit]

    def artifacts(self, wanted):
        found = {artifact.object for log in self.logs for artifact in log.artifacts if wanted(artifact)}
        return [self.store.read(digest) for digest in sorted(found)]

    @cached_property
    def stories(self):
        """One run of each kind and runner, with its sources and acts, and without its raw evidence."""
        kinds = {(log.run.kind, log.run.runner): log.run_id for log in self.logs}
        stories = []
        for run_id in kinds.values():
            evalpin.export(self.store, run_id, self.folder / "seed.bundle", withhold=True)
            stories.append(forgery.story_of(self.folder / "seed.bundle"))
        return sorted(stories, key=len)

    @cached_property
    def bundle(self):
        return forgery.bundle_of(self.stories[0])

    @cached_property
    def names(self):
        return b"".join(self.files("remote/names/*/*"))

    def statement(self):
        statement = json.loads(b64decode(json.loads(self.files("*.attestation")[0])["payload"]))
        statement["predicate"]["attester"] = forgery.KEY.public
        return json.dumps(statement).encode()

    def tapes(self):
        events = b'data: {"model":"m","usage":{"input_tokens":1,"output_tokens":2}}\n\ndata: [DONE]\n\n'
        request = Request.of("POST", "https://example.com/v1?a=1", {"Range": "0-"}, b"\xff")
        streamed = Exchange(1, request, Response(200, [("a", "b")], events, [5, len(events) - 5]))
        more = streamed.encode() + Exchange(2, request, failure="cut").encode() + b'{"refused":"x"}\n'
        return [*self.artifacts(lambda artifact: artifact.name == "tape"), header_line(1) + more]


def event_frame(payload):
    """One frame of the binary stream in which Bedrock answers."""
    headers = b"\x0d:message-type\x07\x00\x05event"
    prelude = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack("!I", zlib.crc32(frame))


SPAN_SECRET = "sk-test-4f9a1c7e2b8d6035"
"""The sample exports hold it."""


def exports(name):
    data = (TESTS / "traces/samples" / name).read_bytes()
    return [data, gzip.compress(data, mtime=0)]


def stored_traces():
    exported = spans_in(Export(exports("export.pb")[0]))
    ids = {key: exported[0][key] for key in ("trace_id", "span_id")}
    ties = [{**ids, "case_id": "a", "replicate": 0}, {"session_id": "chat", "case_id": "b", "variant": ""}]
    frameworks = [
        {
            "uuid": "t",
            "retrieverSpans": [{"uuid": "s", "startTime": "2026-01-01T00:00:00Z", "retrievalContext": ["d"]}],
        },
        {
            "traceId": "t",
            "spans": [{"spanId": "s", "startTime": 1.5, "statusCode": 2, "attributes": {"tool.name": "t"}}],
        },
        {
            "case_id": "a",
            "variant": "",
            "spans": [{"id": "s", "type": "tool", "end": "2026-01-01T00:00:00+01:00"}],
        },
    ]
    return [encode_lines([*exported, *ties]), encode_lines(frameworks)]


def event_streams():
    converse = b'{"usage":{"inputTokens":4,"outputTokens":9,"cacheReadInputTokens":2,"totalTokens":15}}'
    metrics = b'{"amazon-bedrock-invocationMetrics":{"inputTokenCount":4,"outputTokenCount":9}}'
    invoke = b'{"bytes":"%s"}' % b64encode(metrics)
    text = event_frame(b'{"delta":{"text":"hi"}}')
    return [text + event_frame(converse), text + event_frame(invoke), converse, invoke]
