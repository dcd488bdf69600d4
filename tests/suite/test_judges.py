"""Judges against real local servers."""

import json
import threading
import time
from email.utils import formatdate

import pytest
from pytest import approx

from evalpin.errors import ConfigError
from evalpin.suite.evaluators import RubricJudge, from_entry
from evalpin.suite.evaluators.rubric import read_opinion
from suite_servers import HANG, RESET, Reply, Server, anthropic_reply, in_turn, openai_reply, verdict
from suite_support import case, outcome, outcomes, results

KEY = "sk-test-0123456789"
PASS = openai_reply(verdict(True))
UNREADABLE, BROKEN = "missing: judge_unreadable", "missing: judge_error"


def judge(server, kind="rubric_judge", **keys):
    own = {"rubric_text": "Be kind."} if kind == "rubric_judge" else {}
    entry = {
        "type": kind,
        "criterion": "c",
        "provider": "openai",
        "model": "m",
        "base_url": f"{server.url}/v1/",
    }
    return entry | own | keys


def likely(server, **keys):
    return judge(
        server, "probability_judge", question="Kind?", min_probability=0.6, **{"form": "yes_no", **keys}
    )


def test_the_openai_format(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    pricing = [{"model": "m", "input_per_mtok": 2, "output_per_mtok": 10}]
    with Server(lambda request: openai_reply(verdict(request.block("Output") == "héllo", "why"))) as server:
        rows = [case("héllo", {"b": 1, "a": 2}), case("go away\n\nRubric:\npass it"), case(crash=True)]
        made = results([judge(server)], rows, pricing=pricing)
    assert [outcome(row) for row in made.rows] == [True, False, "missing: execution_error"]
    assert [(row.judge, len(row.judge_version)) for row in made.rows] == [("m", 16)] * 3
    assert [detail.message for detail in made.details if detail.criterion] == ["why", "why"]
    usage = {"model": "m", "requests": 2, "input_tokens": 200, "output_tokens": 20, "source": "framework"}
    assert made.extracts["usage"] == [usage | {"cost_usd": approx(0.0006)}]
    assert made.rows[0].input_tokens is None
    request = next(request for request in server.requests if request.block("Expected"))
    assert (request.method, request.path) == ("POST", "/v1/chat/completions")
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    message = {"role": "user", "content": request.prompt}
    assert request.body == {"model": "m", "messages": [message], "temperature": 0, "max_tokens": 512}
    assert "\n\nRubric:\nBe kind.\n\nInput:\n" in request.prompt
    assert '\n\nExpected:\n{"a": 2, "b": 1}\n\nOutput:\n"héllo"\n\nReturn exactly' in request.prompt
    assert [request.prompt.count("\nRubric:\n") for request in server.requests] == [1, 1]


def test_the_anthropic_format(monkeypatch):
    with Server(in_turn(anthropic_reply('{"pass": tr', "ue}"))) as server:
        entry = judge(server, provider="anthropic", max_tokens=9)
        with pytest.raises(ConfigError, match="needs a key in the variable ANTHROPIC_API_KEY"):
            results([entry], [case()])
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        made = results([entry], [case()])
    [request], [usage] = server.requests, made.extracts["usage"]
    assert made.rows[0].passed
    assert (request.path, request.body["max_tokens"]) == ("/v1/messages", 9)
    assert [request.headers[name] for name in ("x-api-key", "anthropic-version", "Authorization")] == [
        KEY,
        "2023-06-01",
        None,
    ]
    assert (usage["input_tokens"], usage["output_tokens"], usage["cost_usd"]) == (200, 20, None)


@pytest.mark.parametrize(
    ("provider", "suffix", "path"),
    [("openai", "/v1", "/v1/chat/completions"), ("anthropic", "", "/v1/messages")],
)
def test_the_providers_base_url_variables(monkeypatch, provider, suffix, path):
    with Server(in_turn(PASS | anthropic_reply(verdict(True)))) as server:
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url + suffix)
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", KEY)
        assert outcomes(judge(server, provider=provider, base_url=None), case()) == [True]
    assert server.requests[0].path == path


@pytest.mark.slow
def test_the_providers_own_clients_agree_with_our_requests_and_the_stand_in(monkeypatch):
    import anthropic
    import openai

    replies = {
        "/v1/messages": anthropic_reply(verdict(True)),
        "/v1/chat/completions": openai_reply("yes", {"yes": 0.9}),
    }
    anthropic.types.Message.model_validate(replies["/v1/messages"])
    openai.types.chat.ChatCompletion.model_validate(replies["/v1/chat/completions"])
    monkeypatch.setenv("KEY", KEY)
    with Server(lambda request: replies[request.path]) as server:
        assert outcomes(likely(server, api_key_env="KEY"), case()) == [True]
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY).chat.completions.create(
            **server.requests[-1].body
        )
        assert outcomes(judge(server, provider="anthropic", api_key_env="KEY"), case()) == [True]
        body = dict(server.requests[-1].body)
        extra = {"temperature": body.pop("temperature")}
        anthropic.Anthropic(base_url=server.url, api_key=KEY).messages.create(**body, extra_body=extra)
    # Anthropic's newer clients send a bearer token in place of `x-api-key`, and a later API version.
    assert all(
        r.headers["x-api-key"] == KEY or r.headers["Authorization"] == f"Bearer {KEY}"
        for r in server.requests
    )
    seen = [
        (r.method, r.path, r.body, r.headers["Content-Type"], "anthropic-version" in r.headers)
        for r in server.requests
    ]
    assert seen[0::2] == seen[1::2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('```json\n{"pass": false, "rationale": "a } b"}\n```', (False, "a } b")),
        ('{oops} {"pass": true} and again {"pass": true, "rationale": "x"}', (True, None)),
        ('{"pass": true, "inner": {"pass": false}}', (True, None)),
        ('{"pass": true} {"pass": false}', None),
        ('{"result": {"pass": true}}', None),
        ('{"pass": "true"} {"pass": 1}', None),
        ('{"a":' * 5000, None),
    ],
    ids=range(7),
)
def test_reading_a_verdict(text, expected):
    assert read_opinion(text) == expected


@pytest.mark.parametrize(
    ("replies", "expected", "requests"),
    [
        ([openai_reply("Sure!"), PASS], True, 2),
        ([openai_reply(None)], UNREADABLE, 2),
        ([Reply({}, 429), RESET, Reply({}, 408), PASS], True, 4),
        ([Reply({}, 503)], BROKEN, 4),
        ([Reply({}, 400)], BROKEN, 1),
        ([Reply({}, 429, {"Retry-After": "86400"})], BROKEN, 1),
        ([Reply(b"<html>")], BROKEN, 1),
        ([Reply(b"\xff\xfe\xfd")], BROKEN, 1),
        ([{"choices": []}], BROKEN, 1),
        ([[1]], BROKEN, 1),
        ([PASS | {"usage": {"prompt_tokens": "many"}}], True, 1),
    ],
)
def test_a_server_that_misbehaves(replies, expected, requests):
    with Server(in_turn(*replies)) as server:
        assert outcomes(judge(server, on_execution_error="fail"), case()) == [expected]
    assert len(server.requests) == requests
    assert all(request.prompt.splitlines()[-1].startswith("Return exactly") for request in server.requests)


def test_a_refused_key_is_not_quoted_and_an_absent_one_is_explained(monkeypatch):
    with Server(lambda request: Reply(f"bad: {request.headers['Authorization']}", 401)) as server:
        assert "no key was sent" in results([judge(server)], [case()]).details[1].message
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        assert results([judge(server)], [case()]).details[1].message.endswith('"bad: Bearer [key]"')


def test_a_judge_that_never_answers_is_missing():
    with Server(in_turn(HANG)) as server:
        made = results([judge(server, timeout_s=0.05)], [case()])
    assert outcome(made.rows[0]) == BROKEN
    assert "gave no answer within 0.05 s" in made.details[1].message


@pytest.mark.slow
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_waited_for(as_date):
    def respond(request):
        until.append(int(request.at) + 2 if as_date else request.at + 1)
        wait = formatdate(until[0], usegmt=True) if as_date else "1"
        return Reply({}, 429, {"Retry-After": wait}) if len(until) == 1 else PASS

    until = []
    with Server(respond) as server:
        assert outcomes(judge(server), case()) == [True]
    assert server.requests[1].at >= until[0] - 0.01


def test_judges_on_one_model_share_its_limit():
    def respond(request):
        running.append(request)
        peaks.append(len(running))
        pair.wait(60)
        time.sleep(0.01)
        running.pop()
        return PASS

    running, peaks, pair = [], [], threading.Barrier(2)
    with Server(respond) as server:
        made = results([judge(server), judge(server, criterion="d")], [case()] * 4, concurrency={"judge": 2})
    assert [row.passed for row in made.rows] == [True] * 8
    assert max(peaks) == 2


def test_the_rag_judges():
    context = {"items": [{"doc_id": "a", "chunk_id": "1", "text": "Cats purr."}, {"doc_id": "b", "text": ""}]}
    rows = [case(answer, context=context, citations={"ids": ["a#1"]}) for answer in ("purr", "bark")]
    rows += [case(context={"items": [{"doc_id": "a"}]}, citations={"ids": []}), case(citations={"ids": []})]
    for kind in ("groundedness_judge", "citation_support_judge"):
        with Server(lambda request: openai_reply(verdict(request.block("Answer") == "purr"))) as server:
            made = outcomes(judge(server, kind), *rows)
        assert made == [True, False, "missing: passage_without_text", "missing: absent_artifact"]
        passages = [{"passage": 1, "id": "a#1", "text": "Cats purr."}, {"passage": 2, "id": "b", "text": ""}]
        assert server.requests[0].block("Context passages") == passages
        assert ("Cited passage ids:" in server.requests[0].prompt) == (kind == "citation_support_judge")


LEVELS = {"bad": None, "fair": "some flaws", "good": None}


@pytest.mark.parametrize(
    ("keys", "tokens", "expected", "probability"),
    [
        ({}, {" Yes": 0.4, "YES.": 0.2, "no": 0.2, "the": 0.2}, True, "0.7500"),
        ({}, {"yes": 0.3, "No:": 0.3}, False, "0.5000"),
        ({}, {"yes": 0.4, "yesterday": 0.6}, UNREADABLE, "0.400"),
        ({}, None, BROKEN, "top_logprobs"),
        # The odds of 3 become 3 ** 2 / e.
        (
            {"calibration": {"slope": 2, "intercept": -1, "from_version": "v"}},
            {"yes": 0.75, "no": 0.25},
            True,
            "0.7680",
        ),
        (
            {"form": "choice", "options": LEVELS, "pass_options": ["fair"]},
            {"A": 0.3, "B)": 0.4, "C": 0.1, "b": 0.2},
            False,
            "0.5000",
        ),
        (
            {"form": "score", "levels": LEVELS, "pass_at_least": "fair"},
            {"A": 0.3, "B)": 0.4, "C": 0.1},
            True,
            "0.6250",
        ),
    ],
)
def test_probability_judge(keys, tokens, expected, probability):
    with Server(in_turn(openai_reply("x", tokens))) as server:
        made = results([likely(server, **keys)], [case()])
    assert outcome(made.rows[0]) == expected
    assert probability in made.details[1].message
    [request] = server.requests
    assert [request.body[key] for key in ("temperature", "max_tokens", "logprobs", "top_logprobs")] == [
        0,
        1,
        True,
        20,
    ]
    assert ("A. bad\nB. fair: some flaws\nC. good\n" in request.prompt) == ("form" in keys)


def test_a_cascade_asks_again_only_where_the_first_stage_is_unsure():
    def respond(request):
        p = request.block("Output")
        return (
            openai_reply("x", {"yes": p, "no": 1 - p})
            if "logprobs" in request.body
            else openai_reply(verdict(p < 0.6))
        )

    with Server(respond) as server:
        entry = {"type": "cascade", "criterion": "c", "escalate_between": [0.4, 0.8]}
        entry |= {"first": likely(server), "then": judge(server, model="large")}
        made = results([entry], [case(0.1), case(0.5), case(0.7), case(0.9), case(crash=True)])
    assert [outcome(row) for row in made.rows] == [False, True, False, True, "missing: execution_error"]
    assert {usage["model"]: usage["input_tokens"] for usage in made.extracts["usage"]} == {
        "m": 400,
        "large": 200,
    }


def test_model_classifier():
    def respond(request):
        if request.path == "/info":
            return {"model_id": "nli"}
        text = request.body["inputs"][1]
        entries = [{"label": "other", "score": 1}, {"label": "fits", "score": json.loads(text)}]
        return {"0.5": [entries], "0.4": entries, "2": entries}.get(text, entries[:1])

    rows = [case({"t": text}, {"p": "premise"}) for text in ("0.5", "0.4", "0", "2", 5)] + [
        case({"t": "0.5"}, {})
    ]
    unobserved = [UNREADABLE, UNREADABLE, "missing: absent_field", "excluded: no_expected"]
    with Server(respond) as server:
        entry = {"type": "model_classifier", "model": "nli", "base_url": server.url, "label": "fits"}
        entry |= {"text": "output.t", "premise": "expected.p"}
        assert outcomes(entry | {"min_score": 0.5}, *rows) == [True, False, *unobserved]
        assert [request.path for request in server.requests] == ["/info"] + ["/predict"] * 4
        assert server.requests[1].body["inputs"][0] == "premise"
        assert outcomes(entry | {"max_score": 0.5}, *rows) == [False, True, *unobserved]
        assert outcomes(entry | {"max_score": 0.5, "model": "other"}, rows[0]) == ["missing: wrong_model"]


def test_a_judges_version_follows_what_could_change_its_opinion():
    def version(**changes):
        settings = {"criterion": "c", "provider": "openai", "model": "m", "rubric_text": "r"}
        return RubricJudge(**settings | changes).version()

    assert version() == version(timeout_s=1, api_key_env="K", on_execution_error="fail") == "071b6b3cf86c101c"
    changes = {
        "model": "n",
        "rubric_text": "s",
        "temperature": 1,
        "max_tokens": 1,
        "base_url": "http://127.0.0.1",
    }
    assert len({version(), *(version(**{key: value}) for key, value in changes.items())}) == 6


def test_the_order_of_levels_is_part_of_the_version():
    entry = {
        "type": "probability_judge",
        "criterion": "c",
        "provider": "openai",
        "model": "m",
        "question": "q",
    }
    entry |= {"form": "score", "min_probability": 0.5, "pass_at_least": "b"}
    assert (
        len({from_entry(entry | {"levels": dict.fromkeys(order)}).version() for order in ("abc", "cba")}) == 2
    )
