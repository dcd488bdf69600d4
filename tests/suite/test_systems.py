"""Callable, RAG and HTTP systems, and what they record."""

import asyncio
import enum
import sys
import threading
from types import SimpleNamespace

import pytest

from evalpin.errors import ConfigError
from evalpin.suite import AgentStep, Passage, Retrieval, TransientError, current_case, rag_system, system
from evalpin.suite.clients.web import http_system
from evalpin.suite.config.spec import Http
from evalpin.suite.errors import ContractViolation
from evalpin.suite.evaluators import evaluator
from suite_servers import HANG, RESET, Reply, Server, in_turn
from suite_support import outcome, results

ANYTHING = {"type": "regex", "criterion": "c", "pattern": "^"}


def ended(subject, *inputs, **options):
    """Each case's output, or its failure."""
    made = results([ANYTHING], [{"input": one} for one in inputs], subject, **options)
    return [
        f"{row.error}: {detail.message}" if row.error else detail.output
        for row, detail in zip(made.rows, made.details, strict=True)
    ]


def recorded(subject, *names, given=1):
    kept = {}

    @evaluator(criterion="spy", reads=[f"artifacts.{name}" for name in names])
    def spy(case):
        kept.update({name: case.artifacts(name) for name in names}, output=case.output)
        return True

    assert results([spy], [{"input": given}], subject).rows[0].passed
    return SimpleNamespace(**kept)


def test_plain_functions_run_side_by_side_up_to_the_limit():
    three, threads = threading.Barrier(3), set()

    def answer(n):
        threads.add(threading.get_ident())
        three.wait(60)
        return n

    assert ended(answer, *range(9), concurrency={"system": 3}) == list(range(9))
    assert len(threads) == 3


def test_coroutines_share_one_loop_and_each_has_its_own_recorder():
    six = asyncio.Barrier(6)

    async def answer(n):
        current_case().usage(input_tokens=n)
        await six.wait()
        return [n, current_case().replicate]

    made = results([ANYTHING], [{"input": n} for n in (1, 2, 3)], answer, replicates=2)
    assert [detail.output for detail in made.details] == [[n, r] for n in (1, 2, 3) for r in (0, 1)]
    assert [row.input_tokens for row in made.rows] == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("is_async", [False, True])
def test_sys_exit_is_that_cases_error(is_async):
    def plain(n):
        return n or sys.exit(0)

    async def coroutine(n):
        return plain(n)

    first, second = ended(coroutine if is_async else plain, 0, 1, concurrency={"system": 1})
    assert first.startswith("execution_error: SystemExit: 0 (test_systems.py:")
    assert second == 1


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
def test_a_call_that_hangs_times_out_and_gives_up_its_place(is_async):
    release, calls = threading.Event(), []

    def plain(n):
        calls.append(n)
        release.wait()

    async def coroutine(n):
        calls.append(n)
        await asyncio.Event().wait()

    subject = system(timeout_s=0.3)(coroutine if is_async else plain)
    assert ended(subject, 1, 2, concurrency={"system": 1}) == ["timeout: no answer within 0.3 s"] * 2
    release.set()
    assert len(calls) == len(set(calls))


def test_only_transient_errors_are_retried():
    def answer(script):
        calls.append(script)
        current_case().usage(input_tokens=1)
        if calls.count(script) > 3 and script == "passes":
            return "at last"
        raise {"bug": KeyError("k"), "final": TransientError("no", retryable=False)}.get(
            script, TransientError("busy")
        )

    calls, scripts = [], ["passes", "stays", "final", "bug"]
    made = results([ANYTHING], [{"input": script} for script in scripts], answer)
    assert [calls.count(script) for script in scripts] == [4, 4, 1, 1]
    assert [outcome(row) for row in made.rows] == [True] + ["missing: execution_error"] * 3
    assert [row.input_tokens for row in made.rows] == [4, None, None, None]
    assert made.extracts["usage"][0]["input_tokens"] == 10


def test_an_output_must_be_json_data():
    class Colour(str, enum.Enum):  # noqa: UP042 (its str() is not its value)
        RED = "red"

    loop = []
    loop.append(loop)
    outputs = [(Colour.RED, "\ud800"), float("nan"), {1: 2}, {1}, b"x", loop, 10**5000]
    good, *bad = ended(outputs.__getitem__, *range(len(outputs)))
    assert good == ["red", "\ud800"]
    assert all(one.startswith("execution_error: the output is not JSON") for one in bad)


def test_the_total_cost_is_unknown_if_a_case_reports_none():
    def answer(n):
        if n:
            current_case().usage(cost_usd=n)

    def totals(*inputs):
        usage = results([ANYTHING], [{"input": n} for n in inputs], answer).extracts.get("usage", [])
        return [(total["requests"], total["cost_usd"]) for total in usage]

    assert (totals(1, 2), totals(1, 0), totals(0)) == ([(2, 3)], [(2, None)], [])


def test_usage_adds_up_and_what_a_call_omits_is_unknown():
    def answer(_):
        current_case().usage(input_tokens=1, output_tokens=2, cost_usd=0.5)
        current_case().usage()
        current_case().usage(input_tokens=10, cost_usd=0.25)
        current_case().usage(input_tokens=100, output_tokens=2, cost_usd=0)

    [row] = results([ANYTHING], [{"input": 1}], answer).rows
    assert (row.input_tokens, row.output_tokens, row.cost_usd) == (111, None, 0.75)


def steps(*fields):
    return {"steps": [{"index": n, "kind": "message", **step} for n, step in enumerate(fields, 1)]}


@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        ("usage", {"input_tokens": -1}, "input_tokens should be an integer from 0"),
        ("usage", {"cost_usd": float("nan")}, "cost_usd should be a number from 0"),
        ("artifact", ("Notes", 1), "is not an artifact kind"),
        ("artifact", ("notes", {1}), "a set is not JSON data"),
        ("artifact", ("retrieval/v2", {}), "did you mean 'retrieval/v1'"),
        ("artifact", ("conversation/v1", {}), "is not supported"),
        ("retrieval", ({"depth": 1, "candidates": [{"doc_id": "a"}] * 2},), "more than its depth"),
        ("retrieval", ({"depth": True, "candidates": []},), "depth: should be an integer from 1"),
        ("retrieval", ({"depth": 1, "candidates": [{"docid": "a"}]},), "did you mean 'doc_id'"),
        ("context", ({"items": [], "dropped": [{"doc_id": "a"}]},), "DroppedItem needs 'reason'"),
        ("citations", ("abc",), "expected a Citations"),
        ("agent_trajectory", (steps({}, {"index": 3}),), "without gaps"),
        ("agent_trajectory", (steps({"kind": "tool_result"}),), "needs a tool_name"),
        (
            "agent_trajectory",
            (steps({"kind": "handoff", "agent": "a", "to_agent": "a"}),),
            "a different to_agent",
        ),
        ("agent_trajectory", (steps({"agent": "a", "to_agent": "b"}),), "only a handoff"),
        ("agent_trajectory", (steps({"agent": "a"}, {}),), "all steps name an agent, or none"),
        ("agent_trajectory", (steps({}) | {"constraints": [{"name": "a", "passed": 1}]},), "true or false"),
        (
            "agent_trajectory",
            (steps({}) | {"constraints": [{"name": "a", "passed": True, "step_index": 2}]},),
            "does not exist",
        ),
        (
            "agent_trajectory",
            (steps({}) | {"checkpoints": [{"checkpoint_id": "a", "kind": "checkpoint"}] * 2},),
            "same checkpoint_id",
        ),
    ],
)
def test_a_malformed_record_stops_the_run_even_if_it_is_caught(method, arguments, cause):
    def answer(_):
        record = getattr(current_case(), method)
        with pytest.raises(ConfigError):
            record(**arguments) if isinstance(arguments, dict) else record(*arguments)

    with pytest.raises(ContractViolation, match=f"case 'c0': .*{cause}"):
        ended(answer, 1)


def test_records_are_frozen_values():
    retrieval = Retrieval(depth=2, candidates=[{"doc_id": "a"}])
    assert retrieval == Retrieval(depth=2, candidates=(Passage(doc_id="a"),))
    assert retrieval.candidates[0].metadata == {}
    with pytest.raises(AttributeError):
        retrieval.depth = 3
    with pytest.raises(ValueError, match="kind: should be one of message"):
        AgentStep(index=1, kind="thought")
    with pytest.raises(RuntimeError, match="no case was running"):
        current_case()


@rag_system(name="search", depth=5, top_k=3, token_budget=6)
class Search:
    def retrieve(self, sizes, depth):
        current_case().usage(input_tokens=1)
        return {
            "depth": depth,
            "candidates": [{"doc_id": f"d{n}", "text": "x" * size} for n, size in enumerate(sizes, 1)],
        }

    def count_tokens(self, passage):
        return len(passage.text)

    async def generate(self, sizes, passages):
        return {"citations": [passage.doc_id for passage in passages]}


def test_a_rag_system_has_its_stages_recorded():
    seen = recorded(Search, "retrieval", "context", "citations", "stage_timings", given=[2, 5, 1, 1])
    [context] = seen.context
    assert context["items"] == [{"doc_id": "d1", "chunk_id": None, "position": 1, "tokens": 2, "text": "xx"}]
    dropped = [(item["doc_id"], item["position"], item["reason"]) for item in context["dropped"]]
    assert dropped == [("d2", 2, "token_budget"), ("d3", 3, "token_budget"), ("d4", 4, "top_k")]
    assert (seen.retrieval[0]["depth"], seen.citations) == (5, [{"ids": ["d1"]}])
    assert list(seen.stage_timings[0]) == ["retrieval_ms", "assembly_ms", "generation_ms"]
    assert recorded(Search(), given=[7]).output == {"citations": []}


def test_rag_slices():
    labels = [{"relevant": [{"doc_id": doc}]} for doc in ("d2", "d4", "d9")]
    rows = [
        {"input": sizes, "expected": one} for sizes, one in zip([[2, 5], [1] * 4, [1]], labels, strict=True)
    ]
    made = results([ANYTHING], rows, Search, slices=["relevant_position", "context_truncated"])
    slices = [list(row.slices.values()) for row in made.rows]
    assert slices == [["top_k", "true"], ["beyond_top_k", "false"], ["not_retrieved", "false"]]


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"generate": lambda *_: current_case().citations([])}, "may not record artifacts"),
        ({"retrieve": lambda *_: ["d1"]}, "malformed retrieval"),
        ({"count_tokens": lambda *_: 1.5}, "should return an integer"),
        ({"generate": lambda *_: {"citations": "d1"}}, "citations/v1 is malformed"),
    ],
)
def test_a_stage_that_breaks_its_contract_stops_the_run(members, cause):
    with pytest.raises(ContractViolation, match=cause):
        ended(type("Broken", (Search,), members), [1])


def service(server, **keys):
    return http_system(Http(url=f"{server.url}/ask?v=1", **keys).model_dump())


@pytest.mark.parametrize("method", ["GET", "POST", "PUT"])
def test_an_http_system(monkeypatch, method):
    monkeypatch.setenv("TOKEN", "t0ken-value")
    body = {"data": {"answer": None}, "cites": {"ids": ["a"]}}
    with Server(in_turn(body)) as server:
        keys = {"output_path": "data.answer", "artifacts": {"citations/v1": "cites"}, "method": method}
        subject = service(server, headers={"Authorization": "Bearer ${TOKEN}"}, **keys)
        seen = recorded(subject, "citations", given={"q": "é"})
    [request] = server.requests
    assert (seen.output, seen.citations) == (None, [{"ids": ["a"]}])
    assert (request.method, request.path, request.body) == (method, "/ask?v=1", {"q": "é"})
    assert (request.headers["Authorization"], request.headers["Content-Type"]) == (
        "Bearer t0ken-value",
        "application/json",
    )


@pytest.mark.parametrize(
    ("replies", "expected", "requests"),
    [
        ([Reply({}, 429, {"Retry-After": "0"}), RESET, Reply({}, 500), {"a": [7]}], "[7]", 4),
        ([Reply(b"down", 502)], "status 502: down", 4),
        ([Reply({"a": 1}, 404)], "status 404", 1),
        ([Reply({"a": 1}, 307, {"Location": "/elsewhere"})], "status 307", 1),
        ([Reply(b"{")], "did not answer with JSON", 1),
        ([Reply(b'{"a": NaN}')], "the output is not JSON", 1),
        ([{"b": 1}], "the reply has no 'a'", 1),
    ],
)
def test_an_http_system_that_misbehaves(replies, expected, requests):
    with Server(in_turn(*replies)) as server:
        assert expected in str(ended(service(server, output_path="a"), 1)[0])
    assert len(server.requests) == requests


def test_an_http_timeout_a_huge_reply_and_an_absent_artifact(monkeypatch):
    with Server(in_turn(HANG)) as server:
        assert "gave no answer within 0.05 s" in ended(service(server, timeout_s=0.05), 1)[0]
    with Server(in_turn({"a": "x" * 100})) as server:
        with pytest.raises(
            ContractViolation, match="the reply has no 'b', where the artifact notes should be"
        ):
            ended(service(server, artifacts={"notes": "b"}), 1)
        with pytest.raises(ConfigError, match="the variable ABSENT_TOKEN, which is unset or empty"):
            service(server, headers={"X": "${ABSENT_TOKEN}"})
        monkeypatch.setattr("evalpin.suite.clients.web.MAX_REPLY_BYTES", 100)
        assert "past the limit" in ended(service(server), 1)[0]


def test_the_proxy_variables_are_honoured(monkeypatch):
    with Server(in_turn("by proxy")) as proxy, Server(in_turn("direct")) as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert ended(service(server), 1) == ["by proxy"]
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert ended(http_system(Http(url=server.url).model_dump()), 1) == ["direct"]
    assert proxy.requests[0].path == f"{server.url}/ask?v=1"
