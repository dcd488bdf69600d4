"""What was said to a model and by it, in each provider's form, and how steps are joined and paired."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalpin import CaseStep
from evalpin.report.case import texts
from evalpin.report.case.steps import chat
from evalpin.report.case.steps.pairing import joined, paired

FUNCTION = {"name": "f", "arguments": '{"a":1}'}
USE = {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}
ITEM = {"type": "function_call", "call_id": "c", **FUNCTION}
RESPONSE = {
    "output": [{"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}, ITEM],
    "text": {},
}
BEDROCK = {"toolUse": {"toolUseId": "c", "name": "f", "input": {"a": 1}}}


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


REPLIES = {
    "openai": [
        {
            "choices": [
                {"index": 0, "message": {"content": "Hi", "tool_calls": [{"id": "c", "function": FUNCTION}]}},
                {"index": 1, "message": {"content": "another choice"}},
            ]
        }
    ],
    "openai stream": [
        delta(content="H"),
        delta(content="i"),
        delta(tool_calls=[{"index": 0, "id": "c", "function": {"name": "f", "arguments": ""}}]),
        delta(tool_calls=[{"index": 0, "function": {"arguments": '{"a"'}}]),
        delta(tool_calls=[{"index": 0, "function": {"arguments": ":1}"}}]),
    ],
    "responses": [RESPONSE],
    "responses stream": [
        {"type": "response.output_text.done", "text": "Hi"},
        {"type": "response.completed", "response": RESPONSE},
    ],
    "anthropic": [{"type": "message", "content": [{"type": "text", "text": "Hi"}, USE]}],
    "anthropic stream": [
        {"type": "message_start", "message": {"content": []}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "content_block_start", "index": 1, "content_block": {**USE, "input": {}}},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": '{"a":'}},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": "1}"}},
    ],
    "gemini": [
        {
            "candidates": [
                {"content": {"parts": [{"text": "Hi"}, {"functionCall": {"name": "f", "args": {"a": 1}}}]}}
            ]
        }
    ],
    "bedrock": [{"output": {"message": {"content": [{"text": "Hi"}, BEDROCK]}}}],
    "bedrock stream": [
        {"contentBlockIndex": 0, "delta": {"text": "Hi"}},
        {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "c", "name": "f"}}},
        {"contentBlockIndex": 1, "delta": {"toolUse": {"input": '{"a":1}'}}},
    ],
    "ollama": [
        {"message": {"content": "Hi", "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]}}
    ],
}


@pytest.mark.parametrize("form", REPLIES)
def test_a_reply_reads_alike_in_every_form(form):
    assert chat.reply_in(REPLIES[form]).words == 'Hi\nf({"a": 1})'


@pytest.mark.parametrize(
    ("request_", "key"),
    [
        ({"messages": [{"role": "tool", "tool_call_id": "c", "content": "42"}]}, "c"),
        ({"input": [{"type": "function_call_output", "call_id": "c", "output": "42"}]}, "c"),
        (
            {
                "messages": [
                    {
                        "role": "user",
                        "content": [{"type": "tool_result", "tool_use_id": "c", "content": "42"}],
                    }
                ]
            },
            "c",
        ),
        (
            {
                "messages": [
                    {
                        "role": "user",
                        "content": [{"toolResult": {"toolUseId": "c", "content": [{"text": "42"}]}}],
                    }
                ]
            },
            "c",
        ),
        (
            {"contents": [{"role": "user", "parts": [{"functionResponse": {"name": "f", "response": 42}}]}]},
            "f",
        ),
    ],
)
def test_a_tools_result_is_found_in_the_next_request(request_, key):
    assert chat.tool_results(request_) == {key: "42"}
    assert [message["content"] for message in chat.messages_in(request_)] == ["42"]


def model(output, tokens=None, source="tape"):
    return CaseStep("model", "m", source, output=output, input_tokens=tokens, output_tokens=tokens)


def tool(name, **fields):
    return CaseStep("tool", name, "suite", **fields)


def test_a_call_that_two_sources_tell_of_appears_once_and_others_keep_their_place():
    taped = [model("a", 1), tool("find", output="x"), model("b", 2), CaseStep("judge", "m", "tape")]
    further = [CaseStep("retrieval", "", "suite"), tool("find", duration_ms=7), model("c", 9), tool("pay")]
    steps = joined(taped, further)
    assert [step.output or step.name or step.kind for step in steps] == [
        "a",
        "retrieval",
        "x",
        "b",
        "c",
        "pay",
        "m",
    ]
    assert steps[2].duration_ms == 7
    assert joined([tool("find"), tool("pay")], [tool("pay"), tool("find")]) == [tool("find"), tool("pay")]
    assert joined(taped, [model(None, 1, "spans"), model(None, 2, "spans")]) == taped


def test_an_added_step_is_the_only_difference_and_time_is_none():
    before = [tool("find", duration_ms=1), tool("pay")]
    now = [tool("find", duration_ms=2), tool("ask"), tool("pay")]
    pairs = [(pair.baseline, pair.now, pair.differences) for pair in paired(before, now, mark=True)]
    assert pairs == [(0, 0, ()), (None, 1, ("step",)), (1, 2, ())]


@given(st.text("ab \n"), st.text("ab \n"), st.booleans())
def test_marked_pieces_add_up_to_both_texts_and_agree_where_unmarked(before, now, by_word):
    sides = texts.marked(before, now, by_word=by_word)
    assert ["".join(piece for piece, _ in side) for side in sides] == [before, now]
    old, new = ("".join(piece for piece, differs in side if not differs) for side in sides)
    assert old == new
