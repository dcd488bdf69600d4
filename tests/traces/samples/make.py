"""Writes one export in both encodings, with OpenTelemetry's own encoder: `.tools/opentelemetry/bin/python make.py`."""

import json
from base64 import b64decode
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, SpanKind, StatusCode

KEY = "sk-test-4f9a1c7e2b8d6035"

provider = TracerProvider(resource=Resource({"service.name": "shop"}))
provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
tracer = provider.get_tracer("sample", "1.0")
with tracer.start_as_current_span(
    "answer", attributes={"session.id": "chat", "evalpin.case_id": "a"}
) as root:
    values = {
        "n": -5,
        "share": 0.5,
        "yes": False,
        "list": ["é", KEY],
        "map": {"k": 1},
        "bytes": b"\xff" + KEY.encode(),
    }
    values |= {"gen_ai.usage.input_tokens": 300, "gen_ai.input.messages": '[{"role": "user"}]'}
    values |= {"retrieval.documents.0.document.id": "d"}
    link = Link(root.get_span_context(), {"why": "retry"})
    with tracer.start_as_current_span("chat", kind=SpanKind.CLIENT, attributes=values, links=[link]) as chat:
        chat.add_event("sent", {"size": 2**40})
        chat.set_status(StatusCode.ERROR, "no answer")


def with_hex_ids(fields):
    """OTLP's JSON differs from Protocol Buffers' own in this."""
    return {key: b64decode(value).hex() if key.endswith("Id") else value for key, value in fields.items()}


export = encode_spans(exporter.get_finished_spans())
document = json.loads(
    json.dumps(MessageToDict(export, use_integers_for_enums=True)), object_hook=with_hex_ids
)
Path(__file__).with_name("export.pb").write_bytes(export.SerializeToString())
Path(__file__).with_name("export.json").write_text(json.dumps(document) + "\n")
