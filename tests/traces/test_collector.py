"""The collector in an attempt: where it listens, what it keeps, and what it refuses."""

import gzip
import json
import shlex
import sys
from base64 import b64decode, b64encode
from pathlib import Path

import pytest

from evalpin.records.workflow import EnvironmentVersion
from evalpin.sandbox.job import Job, Toolchain
from evalpin.sandbox.redact.stream import Spellings
from evalpin.sandbox.traces import export as exports
from evalpin.sandbox.traces import protobuf, span_log
from evalpin.sandbox.traces.export import Export, spans_in
from evalpin.sandbox.traces.protobuf import ExportError
from evalpin.sandbox.traces.span_log import SpanLog
from gateway_support import Model, chat
from sandbox_support import KEY, attempt, isolation, lines, printed, text  # noqa: F401
from traces_support import SEND, export, pairs, span

ON = {"traces": "on"}
SAMPLES = Path(__file__).with_name("samples")


def program(source):
    return [sys.executable, "-S", "-c", SEND + source]


def names(outcome):
    return [line["name"] for line in lines(outcome, "traces")]


@pytest.fixture
def log(tmp_path):
    return SpanLog(tmp_path / "traces", tmp_path / "notes", Spellings({"KEY": KEY, "PIN": "8675309112"}))


def test_spans_arrive_with_no_network_and_bad_exports_only_leave_a_notice(tmp_path, isolation):  # noqa: F811
    source = """
import gzip, socket
send_span("first")
host, port = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"].removeprefix("http://").split(":")
for noise in (b"\\x16\\x03\\x01 hello", b"PRI * HTTP/2.0\\r\\n\\r\\nXX\\r\\n\\r\\n", b"\\0\\1\\2\\r\\n\\r\\n"):
    with socket.create_connection((host, int(port))) as connection, connection.makefile("rb") as reply:
        connection.sendall(noise)
        try:
            reply.read()
        except ConnectionError:
            pass
print(host, send(b"{"), send(b"\\xff", Content_Type="application/x-protobuf"), send(b"", Content_Type="text/plain"))
print(send(b"anything", "/v1/metrics"), send(gzip.compress(b"{}"), Content_Encoding="gzip"))
send_span("last")
"""
    outcome = attempt(tmp_path, program(source), environment=ON)
    assert printed(outcome).split() == ["127.0.0.1", "400", "400", "415", "200", "200"]
    assert names(outcome) == ["first", "last"]
    [notice] = [notice for notice in outcome.notices if "spans" in notice]
    assert notice.startswith("6 exports of spans were refused: its exporter speaks TLS")


@pytest.mark.slow
def test_spans_pass_the_gateway_without_being_a_call(tmp_path, isolation):  # noqa: F811
    model = Model()
    command = chat() + shlex.join(program('send_span("asked")'))
    try:
        outcome = model.record(tmp_path, command, environment={**ON, "limits": {"max_requests": 1}})
    finally:
        model.stop()
    assert "choices" in printed(outcome) and names(outcome) == ["asked"]
    assert len(model.requests) == 1 and outcome.calls["live_calls"] == 1
    assert "v1/traces" not in text(outcome, "tape") and not any(
        "allow-list" in one or "refused" in one for one in outcome.notices
    )


@pytest.mark.sandbox
@pytest.mark.slow
def test_a_service_exports_too_and_a_crash_loses_nothing(tmp_path):
    service = {
        "name": "web",
        "command": program('send_span("served"); open("/tmp/up", "w"); os.read(os.pipe()[0], 1)'),
    }
    service["ready"] = {"command": ["test", "-e", "/tmp/up"]}
    outcome = attempt(
        tmp_path, program('send_span("ran"); os.abort()'), environment={**ON, "services": [service]}
    )
    assert outcome.status == "runner_error" and names(outcome) == ["served", "ran"]


@pytest.mark.sandbox
def test_on_request_the_usual_port_is_served_and_the_workflows_variables_stay(tmp_path):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://localhost:4318", "OTEL_BSP_SCHEDULE_DELAY": "7"}
    source = f'send_span("usual"); print(*(os.environ[name] for name in {list(env)}))'
    outcome = attempt(tmp_path, program(source), environment={**ON, "env": env})
    assert printed(outcome).split() == list(env.values()) and names(outcome) == ["usual"]


def test_nothing_is_set_unless_asked_and_silence_is_named_only_on_request(tmp_path):
    assert "OTEL" not in printed(attempt(tmp_path, "env", environment={"traces": "auto"}))
    auto = attempt(tmp_path, "env", environment={"traces": "auto", "env": {"OTEL_SERVICE_NAME": "app"}})
    assert "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:" in printed(auto)
    assert not any("span" in notice for notice in auto.notices)
    asked = attempt(tmp_path, "true", environment=ON)
    assert any(notice.startswith("No span arrived") for notice in asked.notices)
    assert "traces" not in [file.name for file in asked.files]


@pytest.mark.parametrize(
    ("traces", "toolchain", "env", "expected"),
    [
        ("off", {"packages": {"opentelemetry-exporter-otlp": "1"}}, {}, False),
        ("auto", {"packages": {"opentelemetry-api": "1", "opentelemetry-sdk": "1"}}, {}, False),
        ("auto", {"packages": {"opentelemetry-exporter-otlp-proto-grpc": "1"}}, {}, True),
        ("auto", {"node_packages": {"web": {"@opentelemetry/sdk-node": "1"}}}, {}, True),
        ("auto", {}, {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:1"}, False),
        ("on", {}, {}, True),
    ],
)
def test_when_spans_are_collected(traces, toolchain, env, expected):
    environment = EnvironmentVersion(traces=traces, env=env)
    assert (
        Job(None, environment, None, None, None, None, Toolchain(None, **toolchain)).collects_spans
        == expected
    )


def test_a_secret_is_redacted_wherever_it_stands_and_the_line_stays_json(log):
    in_bytes = {"key": "bytes", "value": {"bytesValue": b64encode(b"\xff\0" + KEY.encode()).decode()}}
    inside = {KEY: 1, "nested": {"list": ["a", f"Bearer {KEY}"]}, "pin": 8675309112, "cut": KEY[:20]}
    fields = {
        "name": f"GET /?key={KEY}",
        "status": {"code": 2, "message": KEY},
        "events": [{"name": KEY, "attributes": [in_bytes]}],
        "links": [{"attributes": pairs({"basic": b64encode(f"me:{KEY}".encode()).decode()})}],
    }
    assert log.add(export(span(1, inside, **fields), span(2, {"n": 5}), resource={"argv": [KEY]})) is None
    assert not Spellings({"KEY": KEY, "PIN": "8675309112"}).find(log.file.read_bytes())
    first, second = map(json.loads, log.file.read_bytes().splitlines())
    assert first["attributes"] == {
        "[REDACTED:KEY]": 1,
        "nested": {"list": ["a", "Bearer [REDACTED:KEY]"]},
        "pin": "[REDACTED:PIN]",
        "cut": "[REDACTED:KEY]",
    }
    assert b64decode(first["events"][0]["attributes"]["bytes"]) == b"\xff\0[REDACTED:KEY]"
    assert second["attributes"] == {"n": 5} and log.redactions == 11


def test_spans_past_the_limit_are_counted(log, monkeypatch, tmp_path):
    monkeypatch.setattr(span_log, "MAX_TRACES_BYTES", 1000)
    for _ in range(2):
        log.add(export(*map(span, range(1, 11))))
    kept = len(log.file.read_bytes().splitlines())
    assert 0 < kept == log.spans and log.file.stat().st_size <= 1000
    [notice] = log.notices()
    assert notice.startswith(f"{20 - kept} of 20 spans were not kept")
    (tmp_path / "notes").write_text('["t", "tied", "a", 0]\n["t", "untied", null, null]\n')
    log.copy_notes()
    assert [json.loads(line)["span_id"] for line in log.file.read_bytes().splitlines()[kept:]] == ["untied"]


def test_a_full_disk_is_a_notice(log):
    log.file = log.file / "below-a-missing-folder"
    log.add(export(span(1)))
    assert next(log.notices()).startswith("1 of 1 spans were not kept: they could not be written")


def test_only_sound_notes_are_copied_and_no_link_is_followed(log, tmp_path):
    (tmp_path / "elsewhere").write_text('["t", "s", "host", 0]\n')
    (tmp_path / "notes").symlink_to(tmp_path / "elsewhere")
    log.copy_notes()
    (tmp_path / "notes").unlink()
    (tmp_path / "notes").write_text(f'nonsense\n[1]\n["t", "s", "{KEY}", 0]\n["t", "s", "unfinis')
    log.copy_notes()
    assert [json.loads(line)["case_id"] for line in log.file.read_bytes().splitlines()] == ["[REDACTED:KEY]"]


def test_odd_but_valid_json_is_read(log):
    values = [{"doubleValue": "NaN"}, {"intValue": 2**62}, {"stringValue": "cut \ud83d"}, {}, {"later": 1}]
    attributes = [{"key": str(n), "value": value} for n, value in enumerate(values)]
    odd = span(1, kind="SPAN_KIND_CLIENT", traceId="AB" * 16, parentSpanId="0" * 16) | {
        "attributes": attributes
    }
    log.add(export(odd))
    line = json.loads(log.file.read_bytes())
    assert list(line["attributes"].values()) == ["nan", str(2**62), "cut \\ud83d", None, None]
    assert (line["kind"], line["trace_id"], line.get("parent_span_id")) == ("client", "ab" * 16, None)


def nested_value(levels):
    value = {}
    for _ in range(levels):
        value = {"arrayValue": {"values": [value]}}
    return {**span(1), "attributes": [{"key": "deep", "value": value}]}


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (Export(b"\x0a\x05ab"), "not OTLP"),
        (Export(b"\x08\x01"), "not OTLP"),
        (Export(b"\x0a" + b"\xff" * 11), "not OTLP"),
        (Export(b"\x0a\x00" * 1001), "values"),
        (Export(b"[" + b"{}," * 1001 + b"{}]", True), "values"),
        (Export(b'{"resource_spans": []}', True), "resourceSpans"),
        (Export(gzip.compress(bytes(100_001)), encoding="gzip"), "larger than"),
        (Export(gzip.compress(b"{}")[:-3], True, "gzip"), "damaged"),
        (Export(b"", encoding="zstd"), "neither with gzip"),
        (export(span(1), span(2, spanId="short")), "valid id"),
        (export(span(1, name=5)), "wrong type"),
        (export(nested_value(60)), "levels deep"),
    ],
)
def test_a_bad_export_is_refused_whole(bad, reason, monkeypatch):
    monkeypatch.setattr(exports, "MAX_EXPORT_BYTES", 100_000)
    for module in (exports, protobuf):
        monkeypatch.setattr(module, "MAX_EXPORT_VALUES", 1000)
    with pytest.raises(ExportError, match=reason):
        spans_in(bad)


def test_both_encodings_of_a_real_export_give_the_same_spans():
    chat, root = spans_in(Export((SAMPLES / "export.pb").read_bytes()))
    assert [chat, root] == spans_in(Export((SAMPLES / "export.json").read_bytes(), is_json=True))
    assert (chat["parent_span_id"], chat["status"], chat["status_message"]) == (
        root["span_id"],
        "error",
        "no answer",
    )
    values = [chat["attributes"][key] for key in ("n", "share", "yes", "map", "bytes")]
    assert values == [-5, 0.5, False, {"k": 1}, b"\xff" + KEY.encode()]
    assert (chat["events"][0]["attributes"], chat["links"][0]["attributes"]) == (
        {"size": 2**40},
        {"why": "retry"},
    )
