"""What each provider's replies are billed for, and the limits that read it."""

import base64
import json
import sys
from dataclasses import replace

import pytest

from evalpin.engine.execute.attempts.usage import untied_calls, with_case_usage
from evalpin.records.policy import GatePolicy
from evalpin.records.scores import ScoreRow
from evalpin.records.workflow import EnvironmentVersion
from evalpin.runners.protocol import Results
from evalpin.sandbox.gateway.billing.budget import LocalBudget, Share
from evalpin.sandbox.gateway.billing.cases import CaseUsage
from evalpin.sandbox.gateway.billing.limits import CallLimits
from evalpin.sandbox.gateway.billing.usage import UsageCounter
from evalpin.sandbox.gateway.tape import Exchange, Request, Response
from support import ROOT

sys.path.append(str(ROOT / "fuzz"))

from seeds import event_frame

PRICE = {"model": "m", "input_per_mtok": 1e6, "output_per_mtok": 10e6}
CACHE = {"cached_input_per_mtok": 0.5e6, "cache_write_per_mtok": 2e6}


def call(path, reply, asked=None, method="POST", headers=(), status=200):
    if isinstance(reply, list):
        reply = "".join(f"data: {json.dumps(event)}\n\n" for event in reply).encode()
    body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
    asked = {"model": "m"} if asked is None else asked
    request = Request.of(method, f"https://model.test{path}", {}, json.dumps(asked).encode())
    return Exchange(1, request, Response(status, list(headers), body))


def get(path, reply):
    return call(path, reply, method="GET")


def lines(*values):
    return b"".join(json.dumps(value).encode() + b"\n" for value in values)


def frames(*events):
    return b"".join(event_frame(json.dumps(event).encode()) for event in events)


def counted(*exchanges, pricing=(PRICE | CACHE,)):
    counter = UsageCounter(EnvironmentVersion(pricing=pricing))
    for exchange in exchanges:
        counter.add(exchange)
    return [tuple(row.values())[:5] for row in counter.rows()]


ANTHROPIC = {"input_tokens": 4, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 2}
CONVERSE = {"inputTokens": 4, "cacheReadInputTokens": 4, "cacheWriteInputTokens": 2, "outputTokens": 5}
METRICS = {"inputTokenCount": 4, "cacheReadInputTokenCount": 4, "cacheWriteInputTokenCount": 2}
DETAILS = {"cached_tokens": 4, "cache_write_tokens": 2}
CHAT = {"prompt_tokens": 10, "completion_tokens": 5, "prompt_tokens_details": DETAILS}
RESPONSE = {"input_tokens": 10, "output_tokens": 5, "input_tokens_details": DETAILS, "total_tokens": 15}
MESSAGE = {"model": "m-20260101", "usage": ANTHROPIC | {"output_tokens": 5}}
GEMINI = {
    "promptTokenCount": 8,
    "toolUsePromptTokenCount": 2,
    "candidatesTokenCount": 2,
    "thoughtsTokenCount": 3,
}
WRAPPED = json.dumps({"amazon-bedrock-invocationMetrics": METRICS | {"outputTokenCount": 5}}).encode()
HEADERS = {"Input": "4", "Output": "5", "Cache-Read-Input": "4", "Cache-Write-Input": "2"}
BATCH = {"id": "b", "object": "batch", "status": "completed", "output_file_id": "f"}
BATCH_LINES = lines({"response": {"body": {"model": "m-2026-01-01", "usage": CHAT}}}, {"response": None})
START_BATCH = call("/v1/batches", {"id": "b", "status": "validating"}, {"input_file_id": "in"})
START_RESPONSE = call("/v1/responses", {"id": "r", "status": "queued"}, {"model": "m", "background": True})

SAME_BILL = {
    "chat": [call("/v1/chat/completions", {"usage": CHAT})],
    "excess of the total": [call("/c", {"usage": CHAT | {"completion_tokens": 1, "total_tokens": 15}})],
    "reasoning beside the output": [
        call("/c", {"usage": CHAT | {"completion_tokens": 1, "reasoning_tokens": 4}})
    ],
    "cache beside the prompt": [call("/c", {"usage": CHAT | {"prompt_tokens": 4}})],
    "responses": [call("/v1/responses", [{"response": {"usage": None}}, {"response": {"usage": RESPONSE}}])],
    "stored response": [
        call("/v1/responses", {"id": "r", "status": "completed", "usage": RESPONSE}),
        get("/v1/responses/r", {"id": "r", "status": "completed", "usage": RESPONSE}),
    ],
    "compacted conversation": [call("/v1/responses/compact", {"usage": RESPONSE})],
    "anthropic": [call("/v1/messages", [{"message": {"usage": ANTHROPIC}}, {"usage": {"output_tokens": 5}}])],
    "compaction": [
        call(
            "/v1/messages",
            {
                "usage": {
                    **ANTHROPIC,
                    "input_tokens": 1,
                    "output_tokens": 2,
                    "iterations": [
                        {"type": "compaction", "input_tokens": 3, "output_tokens": 3},
                        {"type": "message", **ANTHROPIC, "input_tokens": 1, "output_tokens": 2},
                    ],
                }
            },
        )
    ],
    "converse": [call("/model/m/converse", {"usage": CONVERSE | {"totalTokens": 15}}, {})],
    "converse stream": [call("/model/m/converse-stream", frames({"delta": {}}, {"usage": CONVERSE}), {})],
    "invoke stream": [
        call(
            "/model/m/invoke-with-response-stream", frames({"bytes": base64.b64encode(WRAPPED).decode()}), {}
        )
    ],
    "invoke": [
        call(
            "/model/m/invoke",
            {},
            {},
            headers=[(f"X-Amzn-Bedrock-{k}-Token-Count", v) for k, v in HEADERS.items()],
        )
    ],
    "background": [
        START_RESPONSE,
        get("/v1/responses/r", {"status": "in_progress", "usage": None}),
        *[get("/v1/responses/r", {"status": "completed", "usage": RESPONSE})] * 2,
    ],
    "batch by its file": [
        START_BATCH,
        get("/v1/batches/b", BATCH),
        *[get("/v1/files/f/content", BATCH_LINES)] * 2,
    ],
    "batch by its sum": [
        START_BATCH,
        get("/v1/batches/b", BATCH | {"model": "m", "usage": RESPONSE}),
        get("/v1/files/f/content", BATCH_LINES),
    ],
    "message batch": [
        call("/v1/messages/batches", {"id": "b", "processing_status": "in_progress"}, {"requests": []}),
        get("/v1/messages/batches/b/results", lines({"result": {"message": MESSAGE}}, {"result": {}})),
    ],
}


@pytest.mark.parametrize("shape", SAME_BILL)
def test_each_shape_of_one_bill_comes_to_the_same(shape):
    """Of ten input tokens, four are read from a cache and two written to it. Five are output."""
    assert counted(*SAME_BILL[shape]) == [("m", 1, 10, 5, 4 + 4 * 0.5 + 2 * 2 + 5 * 10)]
    assert counted(*SAME_BILL[shape], pricing=[PRICE]) == [("m", 1, 10, 5, 60)]


def test_gemini_counts_tools_thoughts_caches_and_batches():
    reply = {"usageMetadata": GEMINI | {"cachedContentTokenCount": 4, "totalTokenCount": 15}}
    assert counted(call("/v1beta/models/m:generateContent", reply, {})) == [("m", 1, 10, 5, 58)]
    cache = call("/v1beta/cachedContents", {"usageMetadata": {"totalTokenCount": 7}}, {"model": "models/m"})
    assert counted(cache) == [("m", 1, 7, 0, 7)]
    start = call("/v1beta/models/m:batchGenerateContent", {"name": "batches/b"}, {"batch": {}})
    inline = {"metadata": {"output": {"inlinedResponses": {"inlinedResponses": [{"response": reply}] * 2}}}}
    assert counted(start, get("/v1beta/batches/b", inline)) == [("m", 1, 20, 10, 116)]
    in_file = get("/v1beta/batches/b", {"metadata": {"output": {"responsesFile": "files/f"}}})
    download = get("/download/v1beta/files/f:download?alt=media", lines({"response": reply}))
    assert counted(start, in_file, download) == [("m", 1, 10, 5, 58)]


def test_an_advisor_is_billed_as_the_model_that_it_is():
    advice = {"type": "advisor_message", "model": "big", "input_tokens": 7, "output_tokens": 1}
    reply = {"usage": {"input_tokens": 1, "output_tokens": 0, "iterations": [advice]}}
    assert counted(call("/v1/messages", reply)) == [("big", 0, 7, 1, None), ("m", 1, 1, 0, 1)]


@pytest.mark.parametrize(
    "written",
    ["us.m-v1%3A0", "us.m-v1:0", "arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Ainference-profile%2Fus.m-v1%3A0"],
)
def test_a_name_in_a_url_finds_its_price(written):
    exchange = call(f"/model/{written}/converse", {"usage": CONVERSE}, {})
    assert counted(exchange, pricing=[PRICE | {"model": "us.m-v1:0"}]) == [("us.m-v1:0", 1, 10, 5, 60)]


def test_a_cut_event_stream_has_unknown_usage():
    cut = frames({"delta": {}}, {"usage": CONVERSE})[:-9]
    assert counted(call("/model/m/converse-stream", cut, {})) == [("m", 1, None, None, None)]


@pytest.mark.parametrize(
    "exchange",
    [
        call("/c", {"usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}}),
        call("/c", {"usage": {"prompt_tokens": 10, "completion_tokens": None}}),
        call("/c", {"usage": {"prompt_tokens": None, "completion_tokens": 5}}),
        replace(call("/v1/messages", [{"type": "message_start", "message": MESSAGE}]), abandoned=True),
        replace(call("/c", [{"usageMetadata": GEMINI}]), failure="reset"),
    ],
)
def test_counts_that_lack_a_part_are_unknown(exchange):
    assert counted(exchange) == [("m", 1, None, None, None)]


@pytest.mark.parametrize(
    ("statuses", "is_cut_short"), [([429], True), ([429, 200], False), ([200, 401], False), ([401], True)]
)
def test_only_a_call_that_stays_unanswered_cuts_usage_short(statuses, is_cut_short):
    counter = UsageCounter(EnvironmentVersion())
    for status in statuses:
        counter.add(call("/c", {"usage": CHAT} if status == 200 else {}, status=status))
    assert bool(counter.cut_short()) is is_cut_short


@pytest.mark.parametrize(
    ("taped", "costs"),
    [
        ([("m", 3, 0), ("m", 4, 0), ("grader", 9, 0)], [11, 12, 14]),
        ([("m", 3, 0), ("cheap", 4, 0)], [11, 12, 4]),
        ([("m", 3, 0), ("unpriced", 4, 0)], [11, 12, None]),
        ([("m", 3, 0), ("cheap", 3, 0)], [None] * 3),
        ([("m", 3, 0), ("m", 4, 0), ("m", 9, 0)], [None] * 3),
        ([("m", 3, 0), ("m", 4, 1)], [None] * 3),
    ],
)
def test_a_frameworks_tokens_are_priced_only_if_they_are_all_of_one_models(taped, costs):
    cheap = PRICE | {"model": "cheap", "output_per_mtok": 0}
    calls = CaseUsage(UsageCounter(EnvironmentVersion(pricing=[PRICE | CACHE, cheap])))
    for model, tokens, cached in taped:
        usage = {
            "prompt_tokens": tokens,
            "completion_tokens": 2 if tokens == 3 else 1,
            "cached_tokens": cached,
        }
        calls.add(call("/c", {"usage": usage}, {"model": model}), is_tagged=False)
    answers = [("a", "first", 1), ("b", "first", 2), ("a", "second", 4)]
    rows = [
        ScoreRow(case, "passed", variant, input_tokens=n, output_tokens=1) for case, variant, n in answers
    ]
    results = with_case_usage(Results([*rows, ScoreRow("a", "other", "first")]), calls)
    assert [row.cost_usd for row in results.rows] == [*costs, None]
    policy = GatePolicy(metrics=[{"id": "cost", "type": "mean", "source": "cost_usd"}])
    assert bool(list(untied_calls(results, calls, policy))) is (None in costs)


def limited(budget=None, per_run=False, is_retry=False, **limits):
    environment = EnvironmentVersion(pricing=[PRICE], limits=limits, limits_per_run=per_run)
    counter = UsageCounter(environment)
    return counter, CallLimits(environment, counter, budget and Share(budget, is_retry))


def test_a_dated_model_takes_the_price_of_the_name_asked_for_and_errors_cost_nothing():
    counter, limits = limited(max_cost_usd=5)
    counter.add(call("/c", {"model": "m-2026", "usage": {"prompt_tokens": 2}}))
    counter.add(call("/c", {"error": "busy"}, status=429))
    counter.add(call("/c/count_tokens", {"input_tokens": 9}))
    counter.add(call("/search", {"hits": []}, {"query": "no model"}))
    assert limits.after_reply() is None
    assert [(row["model"], row["requests"], row["cost_usd"]) for row in counter.rows()] == [("m", 2, 2)]


@pytest.mark.parametrize("start", [START_BATCH, START_RESPONSE])
def test_work_that_is_never_fetched_is_unknown_and_fails_the_limit_at_the_end(start):
    counter, limits = limited(max_cost_usd=5)
    counter.add(start)
    assert limits.after_reply() is None and "never came" in limits.at_end()
    assert [row["cost_usd"] for row in counter.rows()] == [None]


@pytest.mark.parametrize("per_run", [True, False])
def test_attempts_share_a_limit_only_where_it_is_the_runs(per_run):
    budget = LocalBudget()
    (counter, first), (_, second) = (limited(budget, per_run, max_cost_usd=59) for _ in range(2))
    counter.add(call("/c", {"usage": CHAT}))
    assert "$60, more than $59" in first.after_reply()
    assert bool(second.before_request()) is per_run


def test_a_later_try_does_not_pay_again_for_what_the_tape_answers():
    budget = LocalBudget()
    for is_retry in (False, True):
        counter, limits = limited(budget, True, is_retry, max_cost_usd=60, max_requests=2)
        assert limits.before_request() is None
        counter.add(call("/c", {"usage": CHAT}))
        assert limits.after_reply(from_tape=is_retry) is None
    assert budget.add() == (1, 60)


def test_the_attempts_of_a_run_take_turns():
    budget = LocalBudget()
    first, second = (limited(budget, requests_per_minute=1 / 60)[1] for _ in range(2))
    assert [round(limits.wait_s() / 3600) for limits in (first, second, first)] == [0, 1, 2]
