"""The stored format, the usage that is read from it, and the drift between two."""

import json
from contextlib import suppress

import pytest
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st

import evalpin
from evalpin.engine.execute.response_changes import changed_responses
from evalpin.errors import StoreError, UnsupportedError
from evalpin.records.workflow import EnvironmentVersion
from evalpin.sandbox.gateway.billing.usage import UsageCounter
from evalpin.sandbox.gateway.routes import Routes
from evalpin.sandbox.gateway.tape import Exchange, Request, Response, exchanges, header_line

URL = "https://model.test/v1/chat"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["model", "usage", "message", "input_tokens", "body", "key"]), inner
        )
    ),
    max_leaves=8,
)


def exchange(reply, asked=None, url=URL, status=200):
    if isinstance(reply, tuple):
        body = "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in reply)
    else:
        body = json.dumps(reply)
    request = Request.of("POST", url, {}, json.dumps(asked or {"model": "m"}).encode())
    return Exchange(1, request, Response(status, [], body.encode()))


def read(folder, content):
    (folder / "tape").write_bytes(content)
    return list(exchanges([folder / "tape"]))


def test_the_format_and_the_keys_are_fixed():
    sent = ("POST", f"{URL}?b=1&a=2", {"Anthropic-Version": "1", "X-Id": "7"}, b'{"b": 1, "a": "\xc3\xa9"}')
    assert Request.of(*sent, rule=1).key == "119681347440ea7c3493aaec88295b26e46b1b83a127f1f18e1c073e26d853a4"
    hashed = b'["POST","%s",["a=2","b=1"],{"anthropic-version":"1"},2]{"a":"\\u00e9","b":1}' % URL.encode()
    assert Exchange(1, Request.of(*sent), Response(200, [("A", "b")], b"\xff"), elapsed_ms=3).encode() == (
        b'{"number":1,"request":{"key":"%s",'
        % blake3(hashed).hexdigest().encode()
        + b'"method":"POST","url":"https://model.test/v1/chat?b=1&a=2","headers":{"anthropic-version":"1"},'
        b'"rule":2,"body":"{\\"b\\": 1, \\"a\\": \\"\\u00e9\\"}"},'
        b'"response":{"status":200,"headers":[["A","b"]],"body_base64":"/w=="},"elapsed_ms":3}\n'
    )


@given(st.binary(), st.binary())
def test_any_bytes_come_back(asked, answer):
    original = Exchange(1, Request.of("PUT", URL, {}, asked), Response(204, [("A", "é")], answer))
    assert Exchange.from_json(json.loads(original.encode())) == original


@pytest.mark.slow
@given(st.sampled_from(["number", "request", "response", "failure", "other"]), JSON)
def test_a_malformed_line_is_damage_and_no_crash(tmp_path_factory, field, value):
    line = json.dumps({**json.loads(exchange({}).encode()), field: value}).encode()
    with suppress(StoreError):
        assert read(tmp_path_factory.getbasetemp(), header_line(0) + line)[0].request.url == URL


def test_a_cut_tape_names_its_line_and_a_newer_one_asks_for_an_upgrade(tmp_path):
    with pytest.raises(StoreError, match="line 2"):
        read(tmp_path, header_line(0) + exchange({}).encode()[:-9])
    with pytest.raises(UnsupportedError, match="upgrade"):
        read(tmp_path, b'{"tape":3}\n')


@pytest.mark.parametrize(
    "reply",
    [
        {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "input_tokens": 10, "output_tokens": 5}},
        ({"response": {"usage": None}}, {"response": {"usage": {"input_tokens": 10, "output_tokens": 5}}}),
        {"usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 2, "thoughtsTokenCount": 3}},
        {"usage": {"inputTokens": 10, "outputTokens": 5}},
        {"prompt_eval_count": 10, "eval_count": 5},
    ],
    ids=["compatible", "responses", "gemini", "bedrock", "ollama"],
)
def test_each_providers_counts_are_read(reply):
    meter = UsageCounter(EnvironmentVersion())
    meter.add(exchange(reply))
    assert [(row["model"], row["input_tokens"], row["output_tokens"]) for row in meter.rows()] == [
        ("m", 10, 5)
    ]


@given(JSON, JSON)
def test_no_reply_lowers_the_cost(asked, reply):
    meter = UsageCounter(EnvironmentVersion())
    meter.add(exchange(reply, asked))
    assert all((row["input_tokens"] or 0) >= 0 for row in meter.rows())


def test_drift_ignores_ids_order_and_how_a_stream_is_cut(tmp_path):
    def said(prompt, *parts, id):
        events = tuple({"id": id, "model": "m", "choices": [{"delta": {"content": part}}]} for part in parts)
        return exchange(events, {"messages": [{"content": prompt}]}).encode()

    before = [
        said("same", "a", "b", id=1),
        said("same", "c", id=2),
        said("moved", "yes", id=3),
        said("old", "x", id=4),
    ]
    after = [
        said("same", "c", id=5),
        said("same", "ab", id=6),
        said("moved", "no", id=7),
        said("new", "y", id=8),
    ]
    store = evalpin.open_store(tmp_path)
    with store.cas.batch() as batch:
        tapes = [[batch.add(header_line(0) + b"".join(lines))] for lines in (before, after)]
    changes = changed_responses(store, *tapes)
    assert [(change["before"], change["after"]) for change in changes] == [
        ("yes", "no"),
        ("x", None),
        (None, "y"),
    ]
    assert changes[0]["message"] == f"POST {URL}: moved\n- yes\n+ no"


def test_base_urls_lead_to_the_gateway_only_where_their_own_address_does_not():
    allow = ["api.openai.com:443", "192.0.2.1:80", "localhost:8000"]
    env = {
        "A_BASE_URL": "http://192.0.2.1/v1",
        "B_API_BASE": "http://127.0.0.1:8000",
        "C_BASE_URL": "http://x.test",
    }
    inside = Routes(allow, sandboxed=True).variables(env, "ca.pem")
    assert {name: inside[name] for name in inside if "BASE" in name} == {
        "A_BASE_URL": "http://127.0.2.2:80/v1"
    }
    routes = Routes(allow, sandboxed=False)
    outside, doors = routes.variables(env, "ca.pem"), {}
    for listener, destination in routes.listeners:
        with listener:
            doors[str(destination)] = listener.getsockname()[1]
    assert outside["OPENAI_BASE_URL"] == f"https://127.0.0.1:{doors['api.openai.com:443']}/v1"
    assert outside["B_API_BASE"] == f"http://127.0.0.1:{doors['localhost:8000']}"
    assert outside.keys().isdisjoint({"ANTHROPIC_BASE_URL", "C_BASE_URL"})
