"""Exports of spans, built in OTLP's JSON, and a program that sends them with nothing installed."""

import json

from evalpin.sandbox.traces.export import Export
from resume_support import ASK

SEND = """\
import json, os, urllib.error, urllib.request

def send(body, path="/v1/traces", **headers):
    url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + path
    headers = {"Content-Type": "application/json", **{k.replace("_", "-"): v for k, v in headers.items()}}
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    try:
        return urllib.request.urlopen(urllib.request.Request(url, data, headers)).status
    except urllib.error.HTTPError as error:
        return error.code

def send_span(name, **attributes):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    span = {"traceId": os.urandom(16).hex(), "spanId": os.urandom(8).hex(), "name": name, "attributes": pairs}
    assert send({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}) == 200
"""
TRACED_APP = f"""{ASK}{SEND}
ask_untraced = ask

def ask(question):
    answer = ask_untraced(question)
    send_span(question, **{{"evalpin.case_id": question}})
    return answer
"""
"""A subject for `resume_support.write` that sends one span for each answer."""


def trace_id(number):
    return f"{number:032x}"


def span_id(number):
    return f"{number:016x}"


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(any_value, value))}}
    kinds = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}
    return {kinds[type(value)]: str(value) if type(value) is int else value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span(number, attributes=None, *, trace=1, parent=None, **fields):
    """Span N is named `sN`, starts N seconds after 1970, and lasts 2 ms."""
    return {
        "traceId": trace_id(trace),
        "spanId": span_id(number),
        "parentSpanId": span_id(parent) if parent else "",
        "name": f"s{number}",
        "startTimeUnixNano": str(number * 10**9),
        "endTimeUnixNano": str(number * 10**9 + 2 * 10**6),
        "attributes": pairs(attributes or {}),
        **fields,
    }


def document(*spans, resource=None):
    return {
        "resourceSpans": [
            {"resource": {"attributes": pairs(resource or {})}, "scopeSpans": [{"spans": spans}]}
        ]
    }


def export(*spans, resource=None):
    return Export(json.dumps(document(*spans, resource=resource)).encode(), is_json=True)


def traced_project(project, spans, rows, **keys):
    """A workflow whose runner exports `spans`, and reports `rows`."""
    command = ["sh", "-c", 'python -S send.py && cp scores.jsonl "$EVALPIN_OUT"']
    workflow = {
        "runner": {
            "name": "command",
            "command": command,
            "result": {"path": "scores.jsonl", "format": "scores"},
        },
        "framework_definition": ["send.py", "spans.json", "scores.jsonl"],
        "environment": {"traces": True},
        **keys,
    }
    return project.write(
        {
            "evalpin.yaml": json.dumps(workflow),
            "send.py": SEND + 'assert send(open("spans.json", "rb").read()) == 200\n',
            "spans.json": json.dumps(document(*spans)),
            "scores.jsonl": "".join(json.dumps(row) + "\n" for row in rows),
        }
    )
