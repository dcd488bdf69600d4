"""OpenTelemetry's own Python SDK and exporters, in programs that know nothing of Evalpin."""

import json
from base64 import b64decode

import pytest

import evalpin
from evalpin.engine.read.spans.of_run import run_spans
from evalpin.query.saved import SAVED
from evalpin.sandbox.redact.stream import Spellings
from frameworks_support import tool
from resume_support import SUITE
from sandbox_support import KEY
from support import jsonl

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]

TRACING = """\
import os
from importlib import import_module
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

exporters = import_module(f"opentelemetry.exporter.otlp.proto.{os.environ.get('EXPORTER', 'http')}.trace_exporter")
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(exporters.OTLPSpanExporter()))
tracer = provider.get_tracer("shop", "1.0")
"""

SCORER = """\
import json, os
from opentelemetry.trace import Link, SpanKind
from tracing import tracer

key, rows = os.environ["API_KEY"], []
for case, target in (("a", "span"), ("b", "trace"), ("c", "session")):
    with tracer.start_as_current_span(f"answer {case}", attributes={"session.id": f"chat-{case}"}) as root:
        values = {"n": -5, "share": 0.5, "yes": True, "list": [1, 2], "long": "é" * 100_000}
        values |= {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 300, "header": f"Bearer {key}"}
        links = [Link(root.get_span_context())]
        with tracer.start_as_current_span("chat", kind=SpanKind.CLIENT, attributes=values, links=links) as chat:
            chat.record_exception(ValueError(f"bad key {key}"))
            chat.add_event("sent", {"body": b"\\xff" + key.encode()})
    ids = {"span": f"{chat.context.span_id:016x}", "trace": f"{root.context.trace_id:032x}", "session": "chat-c"}
    rows.append({"case_id": case, "criterion": "good", "passed": case != "b", f"{target}_id": ids[target]})
with open(os.environ["EVALPIN_OUT"] + "/scores.jsonl", "w") as file:
    file.writelines(json.dumps(row) + "\\n" for row in rows)
"""


def run(project, files, runner, **environment):
    workflow = {"version": 2, "runner": runner, "environment": environment}
    project.write({**files, "tracing.py": TRACING, "evalpin.yaml": json.dumps(workflow)})
    store = evalpin.open_store(project.store)
    made = evalpin.run(store, project.path / "evalpin.yaml", python=str(tool("opentelemetry") / "bin/python"))
    assert made.status == "succeeded", made.to_json()["message"]
    assert not any("span" in notice for notice in made.to_json()["notices"])
    return store, made


@pytest.mark.parametrize(
    ("exporter", "compression", "has_gateway"),
    [("http", "gzip", False), ("http", "none", True), ("grpc", "gzip", False), ("grpc", None, True)],
)
def test_spans_arrive_are_redacted_and_join_their_scores(
    project, meter, monkeypatch, exporter, compression, has_gateway
):
    monkeypatch.setenv("API_KEY", KEY)
    env = {"EXPORTER": exporter} | ({"OTEL_EXPORTER_OTLP_COMPRESSION": compression} if compression else {})
    runner = {"name": "command", "command": ["python", "score.py"]}
    runner["result"] = {"path": "scores.jsonl", "format": "scores"}
    network = {"allow": [meter.address]} if has_gateway else "off"
    store, made = run(project, {"score.py": SCORER}, runner, env=env, secrets=["API_KEY"], network=network)

    assert store.read(made.log.artifact("stderr", 1).object) == b""
    traces = made.log.artifact("traces", 1)
    assert not Spellings({"API_KEY": KEY}).find(store.read(traces.object))
    root, chat, *_ = spans = run_spans(store, made.log)
    assert [span.case_id for span in spans] == [None, "a", "b", "b", "c", "c"]
    assert (chat.parent_span_id, chat.links[0]["span_id"]) == (root.span_id, root.span_id)
    assert (chat.kind, chat.scope, chat.model, chat.session_id) == ("client", "shop", "m", "chat-a")
    assert [chat.attributes[key] for key in ("n", "share", "yes", "list")] == [-5, 0.5, True, [1, 2]]
    assert chat.attributes["long"] == "é" * 100_000 and 0 < chat.duration_ms < root.duration_ms
    if has_gateway:  # The runner has only a placeholder.
        assert len(store.read(made.log.artifact("tape", 1).object).splitlines()) == 1
    else:
        assert chat.attributes["header"] == "Bearer [REDACTED:API_KEY]" and traces.redactions == 12
        assert chat.events[0]["attributes"]["exception.message"] == "bad key [REDACTED:API_KEY]"
        assert b64decode(chat.events[1]["attributes"]["body"]) == b"\xff[REDACTED:API_KEY]"

    answer = evalpin.run_query(store, SAVED["scored-spans"].sql, {"match": ""})
    rows = [dict(zip(answer.columns, row, strict=True)) for row in answer.rows]
    assert [(row["case_id"], row["outcome"], row["name"], row["input_tokens"]) for row in rows] == [
        ("a", "passed", "chat", 300),
        ("b", "failed", "answer b", None),
        ("b", "failed", "chat", 300),
        ("c", "passed", "answer c", None),
        ("c", "passed", "chat", 300),
    ]


def cases_by_span(store, made):
    return {span.name: span.case_id for span in run_spans(store, made.log)}


def test_each_test_of_pytest_has_its_spans_and_a_shared_fixture_has_no_case(project):
    tests = """
        import threading, pytest
        from tracing import tracer

        @pytest.fixture(scope="module")
        def index():
            tracer.start_span("index").end()

        @pytest.mark.parametrize("name", "ab")
        def test_it(index, name):
            with tracer.start_as_current_span(name) as span:
                assert not span.attributes
            thread = threading.Thread(target=lambda: tracer.start_span(f"{name} in a thread").end())
            thread.start()
            thread.join()
    """
    store, made = run(project, {"test_it.py": tests}, "pytest")
    a, b = (row.case_id for row in evalpin.scores(store, made) if row.passed)
    assert cases_by_span(store, made) == {
        "index": None,
        "a": a,
        "a in a thread": a,
        "b": b,
        "b in a thread": b,
    }


def test_concurrent_cases_of_a_suite_have_their_spans_but_not_those_of_a_shared_worker(project):
    app = """
        import asyncio
        from tracing import tracer

        queue, all_here, workers = asyncio.Queue(), asyncio.Barrier(4), []

        async def work():
            while True:
                question, done = await queue.get()
                tracer.start_span(f"shared {question}").end()
                done.set()

        async def answer(question):
            with tracer.start_as_current_span(question):
                workers[:] = workers or [asyncio.create_task(work())]
                await all_here.wait()
                await queue.put((question, done := asyncio.Event()))
                await done.wait()
            return {"said": "right"}
    """
    files = {
        "app.py": app,
        "oloproof.yaml": json.dumps(SUITE | {"concurrency": {"system": 4}}),
        "cases.jsonl": jsonl({"id": name, "input": name, "expected": {"said": "right"}} for name in "abcd"),
    }
    store, made = run(project, files, "suite", env={"OTEL_BSP_SCHEDULE_DELAY": "600000"})
    assert cases_by_span(store, made) == {name: name for name in "abcd"} | {
        f"shared {n}": None for n in "abcd"
    }
