"""The allow-list, secrets, broken servers and limits."""

import base64
import gzip

import pytest

from evalpin.sandbox.gateway import relay, upstream
from gateway_support import chat
from sandbox_support import KEY, artifact, attempt, lines, printed, python, text

BEARER = '-H "Authorization: Bearer $OPENAI_API_KEY"'
PRICE = {"pricing": [{"model": "m", "input_per_mtok": 1000, "output_per_mtok": 2000}]}


def test_an_unlisted_server_sees_no_connection_and_is_no_miss_at_replay(tmp_path, isolation, start_model):
    model, other = start_model(), start_model()
    command = (
        f"curl -sS {other.url}/random; curl -sS --proxytunnel {other.url}/random;"
        f'curl -sSL "$URL/redirect?{other.url}/random"; curl -sS $URL/random -H "Host: {other.address}"'
    )
    if isolation == "required":
        command += f"; ! curl -sS --noproxy '*' {other.url}/random"
    recorded = model.record(tmp_path, command, isolation=isolation)
    replayed = model.replay(tmp_path, command, recorded, isolation=isolation)
    assert other.connections == 0
    assert printed(recorded).count(f"{other.address} is not on the allow-list") == 2
    assert {"refused": other.address} in lines(recorded, "tape")
    assert f"Refused, as not on the allow-list: {other.address}." in recorded.notices
    assert (printed(replayed), replayed.misses) == (printed(recorded), [])


def test_the_real_servers_certificate_is_verified(tmp_path, start_model, monkeypatch):
    model = start_model("https")
    monkeypatch.delenv("SSL_CERT_FILE")
    outcome = model.record(tmp_path, chat())
    assert "its certificate is not trusted" in printed(outcome)
    assert model.requests == []


def test_the_key_goes_only_to_its_host_and_never_into_the_sandbox(tmp_path, isolation, start_model):
    model, other = start_model(), start_model()
    environment = {
        "network": {"allow": [model.address, other.address]},
        "secrets": [{"name": "OPENAI_API_KEY", "hosts": [model.address]}],
    }
    command = (
        f'echo $OPENAI_API_KEY | rev; curl -sS {BEARER} "$URL/random?key=$OPENAI_API_KEY";'
        f'curl -sS -u "me:$OPENAI_API_KEY" $URL/random; curl -sS {BEARER} {other.url}/random'
    )
    outcome = model.record(tmp_path, command, environment=environment, isolation=isolation)
    placeholder = printed(outcome).split()[0][::-1]
    assert "placeholder" in placeholder
    assert (model.requests[0].path, model.requests[0].headers["Authorization"]) == (
        f"/random?key={KEY}",
        f"Bearer {KEY}",
    )
    assert base64.b64decode(model.requests[1].headers["Authorization"][6:]).decode() == f"me:{KEY}"
    assert other.requests[0].headers["Authorization"] == f"Bearer {placeholder}"


@pytest.mark.parametrize("how", ["plain", "split", "encoded"])
def test_an_echoed_key_reaches_neither_the_runner_nor_the_tape(tmp_path, model, how):
    outcome = model.record(tmp_path, f'curl -sSi --compressed {BEARER} "$URL/echo?{how}" | rev')
    assert "[REDACTED:OPENAI_API_KEY]" in printed(outcome)[::-1]
    assert KEY not in printed(outcome)[::-1] + text(outcome, "tape")
    assert artifact(outcome, "tape").redactions > 0


def test_a_key_in_a_compressed_download_stays_off_the_tape(tmp_path, model):
    outcome = model.record(tmp_path, f'curl -sS {BEARER} "$URL/echo?file" -o /dev/null')
    body = base64.b64decode(lines(outcome, "tape")[1]["response"]["body_base64"])
    assert gzip.decompress(body) == b"Bearer [REDACTED:OPENAI_API_KEY]" * 9


def test_undeclared_credentials_and_cookies_stay_off_the_tape(tmp_path, model):
    command = (
        'curl -sS -H "Authorization: own-header" -b s=own-cookie "$URL/echo?api_key=own-query" >/dev/null;'
        "curl -sS $URL/token"
    )
    outcome = model.record(tmp_path, command)
    request = lines(outcome, "tape")[1]["request"]
    assert model.requests[0].headers["Cookie"] == "s=own-cookie"
    assert "granted-by-server" in printed(outcome)
    assert "own-" not in str(request)
    assert "cookie-from-server" not in text(outcome, "tape")
    assert "granted-by-server" not in text(outcome, "tape")
    assert model.replay(tmp_path, command.replace("own-query", "other"), outcome).misses


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ("reset", "closed the connection"),
        ("half", "its reply broke off"),
        ("short", "its reply broke off"),
        ("garbage", "not valid HTTP"),
        pytest.param("hang --max-time 4", "the runner gave up", marks=pytest.mark.slow),
        pytest.param("slow --max-time 4", "the runner gave up", marks=pytest.mark.slow),
    ],
)
def test_a_broken_server_gives_a_clear_error_that_replays(tmp_path, model, fault, failure):
    command = f'curl -sS $URL/random; curl -sf -d x $URL/{fault}; echo " exit $?"'
    recorded = model.record(tmp_path, command)
    _, good, broken = lines(recorded, "tape")
    assert good["response"]["status"] == 200
    assert failure in broken["failure"]
    assert any(failure in notice and model.url in notice for notice in recorded.notices)
    assert not printed(recorded).endswith("exit 0")
    assert printed(model.replay(tmp_path, command, recorded)) == printed(recorded)


def test_the_gateway_gives_up_on_a_silent_server(tmp_path, model, monkeypatch):
    monkeypatch.setattr(upstream, "SILENCE_TIMEOUT_S", 0.1)
    assert "no answer from the server: it was silent" in printed(model.record(tmp_path, "curl -sS $URL/hang"))


def test_the_tape_is_kept_when_a_hang_outlasts_the_attempt(tmp_path, model):
    class Hanging:
        def is_set(self):
            return len(model.requests) == 2

    outcome = model.record(tmp_path, "curl -sS $URL/random $URL/hang", cancel=Hanging())
    assert outcome.status == "cancelled"
    assert [line.get("abandoned", False) for line in lines(outcome, "tape")[1:]] == [False, True]


def test_a_call_that_failed_in_transit_is_made_again_beside_an_earlier_tape(tmp_path, model):
    recorded = model.record(tmp_path, "curl -sS -d x $URL/reset")
    model.record(tmp_path, "curl -sS -d x $URL/reset", tapes=[artifact(recorded, "tape").file])
    assert len(model.requests) == 2


def test_a_stopped_server_is_named(tmp_path, model):
    model.stop()
    assert "could not be reached" in printed(model.record(tmp_path, chat()))


def test_bodies_past_the_limit_are_refused_or_cut(tmp_path, model, monkeypatch):
    monkeypatch.setattr(relay, "MAX_BODY_BYTES", 3)
    outcome = model.record(
        tmp_path, "curl -s -d 1234 -o /dev/null -w '%{http_code} ' $URL/random; curl -s $URL/slow; echo $?"
    )
    assert printed(outcome).split() == ["413", "first", "18"]


def test_max_requests_stops_a_runaway_also_at_replay(tmp_path, model):
    environment, runaway = {"limits": {"max_requests": 3}}, f"while true; do {chat()} done"
    assert model.record(tmp_path, chat() * 3, environment=environment).status == "succeeded"
    recorded = model.record(tmp_path, runaway, environment=environment)
    assert (recorded.status, len(model.requests)) == ("resource_exhausted", 6)
    assert "max_requests" in recorded.message
    assert model.replay(tmp_path, runaway, recorded, environment=environment).status == "resource_exhausted"


@pytest.mark.slow
def test_a_call_waits_for_its_turn_and_one_that_gives_up_is_free_and_replays(tmp_path, model):
    environment = {**PRICE, "limits": {"requests_per_minute": 1 / 60}}
    command = chat("first") + chat("second").replace("-sS", "-sS --max-time 2") + "echo $?"
    recorded = model.record(tmp_path, command, environment=environment)
    assert (len(model.requests), printed(recorded)[-3:]) == (1, "}28")
    assert "waiting for its turn under requests_per_minute" in " ".join(recorded.notices)
    assert [(row["requests"], row["cost_usd"]) for row in lines(recorded, "usage")] == [(1, 0.02)]
    assert printed(model.replay(tmp_path, command, recorded, environment=environment)) == printed(recorded)
    tapes = [artifact(recorded, "tape").file]
    finished = model.record(tmp_path, chat("first") + chat("second"), environment=environment, tapes=tapes)
    assert (finished.status, len(model.requests)) == ("succeeded", 2)


def test_cost_is_counted_by_model_and_stops_a_runaway(tmp_path, model):
    environment = {**PRICE, "limits": {"max_cost_usd": 0.06}}
    at_limit = model.record(tmp_path, chat() * 3, environment=environment)
    assert at_limit.status == "succeeded"
    assert lines(at_limit, "usage") == [
        {
            "model": "m",
            "requests": 3,
            "input_tokens": 30,
            "output_tokens": 15,
            "cost_usd": 0.06,
            "source": "tape",
        }
    ]
    runaway = model.record(tmp_path, f"while true; do {chat()} done", environment=environment)
    assert (runaway.status, len(model.requests)) == ("resource_exhausted", 3 + 4)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (chat(model="unpriced"), "the model unpriced has no price"),
        (chat().replace('{"model"', '{"stream": true, "model"'), "the model m told no usage"),
    ],
)
def test_a_cost_limit_that_cannot_be_held_stops_the_run(tmp_path, model, command, reason):
    outcome = model.record(tmp_path, command, environment={**PRICE, "limits": {"max_cost_usd": 9}})
    assert outcome.status == "resource_exhausted"
    assert reason in outcome.message
    assert lines(outcome, "usage")[0]["cost_usd"] is None


def test_the_tape_counts_against_the_size_limit(tmp_path, model):
    outcome = model.record(tmp_path, chat("x" * 2000), environment={"limits": {"max_result_mb": 0.001}})
    assert (outcome.status, "tape" in outcome.message) == ("resource_exhausted", True)


def test_an_allow_list_entry_without_a_port_is_refused(tmp_path):
    assert attempt(tmp_path, "true", environment={"network": {"allow": ["model"]}}).status == "invalid_input"


def test_another_protocol_than_http_is_named_and_not_passed(tmp_path, model):
    command = python(r"""
        import os, socket, urllib.parse
        url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
        with socket.create_connection((url.hostname, url.port)) as door:
            door.sendall(b"*1\r\n$4\r\nPING\r\n\r\n"); door.recv(1)
    """)
    outcome = model.record(tmp_path, command)
    assert "other than HTTP/1.1" in outcome.notices[-1]
    assert model.connections == 0
