"""Stored traces as spans: what their attributes mean, and which case each belongs to."""

import json

import pytest

from evalpin.encoding import encode_lines
from evalpin.engine import plugins
from evalpin.engine.read.spans.formats import read_spans
from evalpin.sandbox.traces.export import spans_in
from support import SAMPLES
from traces_support import export, span, span_id, trace_id


def read(*spans, lines=(), resource=None):
    return read_spans(encode_lines([*spans_in(export(*spans, resource=resource)), *lines]))


def cases(*spans, lines=()):
    return {one.name: one.case_id for one in read(*spans, lines=lines)}


def note(number, case_id):
    return {"trace_id": trace_id(1), "span_id": span_id(number), "case_id": case_id}


def test_spans_come_once_and_in_order_with_a_parent_before_its_child():
    child = span(3, parent=2, startTimeUnixNano=str(2 * 10**9))
    found = read(child, span(2, parent=1), span(1), span(1), resource={"service.name": "app"})
    assert [(one.name, one.depth) for one in found] == [("s1", 0), ("s2", 1), ("s3", 2)]
    assert (found[0].duration_ms, found[0].service, found[0].input_tokens) == (2, "app", None)


def test_both_conventions_give_the_same_fields():
    gen_ai = [
        {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.response.model": "m-1"}
        | {
            "gen_ai.usage.input_tokens": 7,
            "gen_ai.usage.output_tokens": 0,
            "gen_ai.input.messages": '["hi"]',
        },
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "add",
            "gen_ai.tool.call.result": "[sic",
        },
        {"gen_ai.operation.name": "retrieval"}
        | {"gen_ai.retrieval.documents": json.dumps([{"id": f"d{n}", "score": -n} for n in range(11)])},
    ]
    open_inference = [
        {"openinference.span.kind": "LLM", "llm.model_name": "m-1", "input.value": '["hi"]'}
        | {"llm.token_count.prompt": 7, "llm.token_count.completion": 0},
        {"openinference.span.kind": "TOOL", "tool.name": "add", "output.value": "[sic"},
        {"openinference.span.kind": "RETRIEVER"}
        | {f"retrieval.documents.{n}.document.id": f"d{n}" for n in range(11)}
        | {f"retrieval.documents.{n}.document.score": -n for n in range(11)},
    ]
    for convention in (gen_ai, open_inference):
        model, tool, search = read(*(span(n, each) for n, each in enumerate(convention, 1)))
        assert [one.operation for one in (model, tool, search)] == ["model", "tool", "retrieval"]
        assert (model.model, model.input_tokens, model.output_tokens, model.input) == ("m-1", 7, 0, ["hi"])
        assert (tool.tool, tool.output) == ("add", "[sic")
        assert [(d["rank"], d["id"], d["score"]) for d in search.documents] == [
            (n + 1, f"d{n}", -n) for n in range(11)
        ]


def test_a_case_passes_down_to_children_and_never_up_or_sideways():
    tree = [span(1), span(2, {"evalpin.case_id": "a"}, parent=1), span(3, parent=2), span(4, parent=1)]
    assert cases(*tree) == {"s1": None, "s2": "a", "s3": "a", "s4": None}
    assert cases(*tree, lines=[note(4, "b"), note(2, "b")]) == {"s1": None, "s2": "a", "s3": "a", "s4": "b"}
    assert cases(span(2, parent=1), lines=[note(1, "timed out")]) == {"s2": "timed out"}


def test_a_later_note_takes_a_span_and_its_children_from_a_case():
    chain = [span(1), span(2, parent=1), span(3, parent=2)]
    found = cases(*chain, lines=[note(1, "a"), note(2, "a"), note(2, None)])
    assert found == {"s1": "a", "s2": None, "s3": None}


def test_a_score_ties_its_span_trace_or_session():
    spans = [span(1), span(2, trace=2), span(3, trace=3), span(4, {"session.id": "chat"}, trace=3, parent=3)]
    targets = {"span_id": span_id(1), "trace_id": trace_id(2), "session_id": "chat"}
    found = cases(*spans, lines=[{key: target, "case_id": key} for key, target in targets.items()])
    assert list(found.values()) == ["span_id", "trace_id", "session_id", "session_id"]


def test_what_several_cases_share_belongs_to_none():
    shared = [{"trace_id": trace_id(1), "case_id": name} for name in "ab"]
    assert cases(span(1), lines=shared) == {"s1": None}
    assert cases(span(1), span(2, {"evalpin.case_id": "b"}), lines=shared[:1]) == {"s1": None, "s2": "b"}
    [one] = read(span(1), lines=[{**shared[0], "variant": "v", "replicate": n} for n in range(2)])
    assert (one.case_id, one.variant, one.replicate) == ("a", "v", None)


def test_a_circle_of_parents_and_a_long_chain_are_read():
    assert len(read(span(1, parent=2), span(2, parent=1), span(3, parent=3))) == 3
    chain = [span(n, parent=n - 1) for n in range(3000, 0, -1)]
    last = read(*chain, lines=[note(1, "a")])[-1]
    assert (last.depth, last.case_id) == (2999, "a")


def test_inspects_own_spans_are_read_with_their_cases():
    results = plugins.reader("inspect")([SAMPLES / "inspect/log.eval"])
    found = read_spans(encode_lines(results.extracts["traces"]))
    assert {one.case_id for one in found} == {row.case_id for row in results.rows}
    assert "evaluator" in {one.operation for one in found} and all(one.start_ns for one in found)


def test_the_traces_of_promptfoo_and_deepeval_are_read():
    promptfoo = {"spanId": "p", "name": "call", "startTime": 1000, "endTime": 1002.5, "statusCode": 2}
    deepeval = {"uuid": "d", "model": "m", "inputTokenCount": 3.0, "startTime": "2026-01-01T00:00:00Z"}
    first, second = read(
        lines=[
            {"traceId": "t", "spans": [promptfoo]},
            {"uuid": "u", "threadId": "chat", "llmSpans": [deepeval]},
            {"case_id": "a", "variant": "", "trace_id": "u"},
        ]
    )
    assert (first.source, first.duration_ms, first.status, first.case_id) == ("promptfoo", 2.5, "error", None)
    assert (second.case_id, second.session_id, second.model, second.input_tokens) == ("a", "chat", "m", 3)


@pytest.mark.parametrize("line", [1, [], {"spans": 1}, {"uuid": 1, "llmSpans": [1]}, {"source": "otlp"}])
def test_a_plugins_line_of_another_shape_holds_no_span(line):
    assert read(lines=[line]) == []
