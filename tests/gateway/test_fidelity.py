"""A client sees through the gateway what it sees without it, and its credentials stay off the tape."""

import base64
import gzip
import hashlib
import json
import uuid
import zlib
from urllib.parse import parse_qs

import pytest
import zstandard

from evalpin.sandbox.gateway.tape import Exchange, Request, Response
from gateway_support import Handler
from sandbox_support import KEY, artifact, lines, printed, text

CONTENT = b'{"q": "one"}\n' * 20_000
ENCODED = {
    "gzip": gzip.compress(CONTENT, 1, mtime=1),
    "deflate": zlib.compress(CONTENT, 1),
    "zstd": zstandard.compress(CONTENT),
    "br": b"\x1b\xff not readable here",
    "identity": CONTENT,
}
TOKEN = r"""| sed -E 's/.*"access_token": "([^"]*)".*/\1/'"""


def jwt(**claims):
    parts = [json.dumps(part).encode() for part in ({"alg": "RS256"}, claims)] + [uuid.uuid4().bytes]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class Service(Handler):
    """Objects, lists and logins. Only the credential that it handed out last is valid."""

    def at_object(self):
        self.reply(ENCODED[self.query], **{"Content-Encoding": self.query})

    def at_negotiated(self):
        wanted = "gzip" in self.headers.get("Accept-Encoding", "")
        self.reply(gzip.compress(b"text"), **{"Content-Encoding": "gzip"}) if wanted else self.reply(b"text")

    def at_events(self):
        self.begin(**{"Content-Type": "text/event-stream", "Content-Encoding": "gzip", "Connection": "close"})
        self.wfile.write(gzip.compress(f"data: {self.headers['Authorization']}\n\n".encode()))
        self.close_connection = True

    def at_spelt(self):
        self.begin(**{"Content-Type": "text/event-stream", "Connection": "close"})
        for letter in self.headers["Authorization"]:
            self.wfile.write(f"data: {json.dumps({'delta': letter})}\n\n".encode())
        self.close_connection = True

    def at_upload(self):
        self.reply(f"{self.headers['Content-Encoding']} {hashlib.sha256(self.body).hexdigest()}".encode())

    def at_list(self):
        headers = {"X-Next-Page-Token": "the-second-page-of-it", "Set-Cookie": "lang=en; Path=/"}
        self.reply(self.headers.get("X-Page-Token", "first").encode(), **headers)

    def at_token(self):
        self.server.valid = jwt(sub="me")
        self.server.issued += [self.server.valid.rpartition(".")[2], refresh := uuid.uuid4().hex]
        self.reply({"access_token": self.server.valid, "refresh_token": refresh, "expires_in": 60})

    def at_login(self):
        self.server.issued.append(session := uuid.uuid4().hex)
        self.server.valid = f"sid={session}"
        self.reply(b"", **{"Set-Cookie": f"sid={session}; HttpOnly"})

    def at_ask(self):
        given = self.headers.get("Cookie") or self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.reply(b"yes " if given == self.server.valid else b"no ")

    def at_paid(self):
        self.reply(b"paid ", **{"Set-Cookie": f"__cf_bm={uuid.uuid4().hex}"})


@pytest.fixture
def service(model):
    model.RequestHandlerClass, model.issued = Service, []
    return model


def paths(service):
    return [request.path.partition("?")[0] for request in service.requests]


def test_stored_objects_keep_their_bytes_encoding_and_length(tmp_path, service):
    show = "-w '%{stderr}%header{content-encoding} %header{content-length}\\n'"
    command = "".join(f"curl -sS {show} $URL/object?{coding} | sha256sum; " for coding in ENCODED)
    recorded = service.record(tmp_path, command)
    for outcome in (recorded, service.replay(tmp_path, command, recorded)):
        assert printed(outcome).split()[::2] == [
            hashlib.sha256(data).hexdigest() for data in ENCODED.values()
        ]
        assert text(outcome, "stderr").splitlines() == [
            f"{name} {len(data)}" for name, data in ENCODED.items()
        ]


def test_an_upload_arrives_as_it_was_sent_and_is_matched_by_its_content(tmp_path, service):
    def upload(mtime):
        data = base64.b64encode(gzip.compress(b"result", mtime=mtime)).decode()
        return f"echo {data} | base64 -d | curl -sS -H Content-Encoding:gzip --data-binary @- $URL/upload"

    recorded = service.record(tmp_path, upload(1))
    assert printed(recorded) == f"gzip {hashlib.sha256(gzip.compress(b'result', mtime=1)).hexdigest()}"
    assert printed(service.replay(tmp_path, upload(2), recorded)) == printed(recorded)


def test_a_negotiated_encoding_reaches_only_a_client_that_offers_it(tmp_path, service):
    command = "curl -sS -w ' %header{content-encoding}' $URL/negotiated"
    recorded = service.record(tmp_path, f"{command} --compressed")
    assert (
        printed(recorded)
        == printed(service.replay(tmp_path, f"{command} --compressed", recorded))
        == "text gzip"
    )
    assert printed(service.replay(tmp_path, command, recorded)) == "text"


def test_a_compressed_stream_is_redacted(tmp_path, service):
    outcome = service.record(
        tmp_path, 'curl -sS --compressed -H "Authorization: $OPENAI_API_KEY" $URL/events | rev'
    )
    assert printed(outcome)[::-1] == "data: [REDACTED:OPENAI_API_KEY]"


def test_paging_headers_and_plain_cookies_replay(tmp_path, service):
    command = "curl -sS -w ' %header{x-next-page-token} %header{set-cookie} ' $URL/list"
    second = f"{command} -H X-Page-Token:second"
    recorded = service.record(tmp_path, f"{command}; {second}")
    assert (
        printed(service.replay(tmp_path, second, recorded)) == "second the-second-page-of-it lang=en; Path=/"
    )


@pytest.mark.slow
@pytest.mark.parametrize("grant", ["refresh", "assertion", "json", "declared"])
def test_a_login_stays_off_the_tape_replays_and_is_made_only_when_a_new_call_needs_it(
    tmp_path, service, grant
):
    def ask(*prompts):
        sent = {
            "refresh": "grant_type=refresh_token&client_secret=own-client&refresh_token=own%2Frefresh",
            "assertion": f"grant_type=jwt-bearer&assertion={jwt(iss='me', iat=len(service.requests))}",
            "json": r"{\"grant_type\": \"password\", \"password\": \"own-password\"}",
            "declared": "grant_type=client_credentials&client_secret=$OPENAI_API_KEY",
        }[grant]
        calls = "".join(f'curl -sS -H "Authorization: Bearer $T" $URL/ask -d {each}; ' for each in prompts)
        return f'T=$(curl -sS $URL/token -d "{sent}" {TOKEN}); {calls}'

    recorded = service.record(tmp_path, ask("a"))
    tapes = [artifact(recorded, "tape").file]
    assert printed(service.replay(tmp_path, ask("a"), recorded)) == "yes"
    assert printed(service.record(tmp_path, ask("a"), tapes=tapes)) == "yes"
    assert paths(service) == ["/token", "/ask"]
    more = service.record(tmp_path, ask("a", "b", "c"), tapes=tapes)
    assert (printed(more), paths(service)[2:]) == ("yes yes yes", ["/token", "/ask", "/ask"])
    assert (KEY.encode() in service.requests[2].body) == (grant == "declared")
    assert printed(service.replay(tmp_path, ask("a", "b", "c"), more)) == "yes yes yes"
    stored = text(recorded, "tape") + text(more, "tape")
    assert not [secret for secret in ("own-", "own%", KEY, *service.issued) if secret in stored]
    assert "eyJ" not in lines(recorded, "tape")[1]["request"]["body"]


def test_an_assertion_for_another_scope_is_another_request(tmp_path, service):
    read, write = (
        f"curl -sS $URL/token -d 'grant_type=x&assertion={jwt(scope=s)}'" for s in ("read", "write")
    )
    assert service.replay(tmp_path, write, service.record(tmp_path, read)).misses


def test_a_token_that_is_sent_back_in_a_body_replays_and_is_renewed(tmp_path, service):
    def command(number):
        return (
            f'T=$(curl -sS $URL/token -d grant_type=x {TOKEN}); curl -sS $URL/random -d "n={number}&proof=$T"'
        )

    recorded = service.record(tmp_path, command(1))
    assert service.issued[0] not in text(recorded, "tape")
    assert printed(service.replay(tmp_path, command(1), recorded)) == printed(recorded)
    service.record(tmp_path, command(2), tapes=[artifact(recorded, "tape").file])
    assert parse_qs(service.requests[-1].body.decode())["proof"] == [service.valid]


def test_a_session_cookie_has_a_stand_in_that_works(tmp_path, service):
    def ask(prompt):
        login = "curl -sS -c ~/jar $URL/login -d password=own-word; grep -c sid ~/jar"
        return f"{login}; curl -sS -b ~/jar $URL/ask -d {prompt}"

    recorded = service.record(tmp_path, ask("a"))
    more = service.record(tmp_path, ask("b"), tapes=[artifact(recorded, "tape").file])
    assert printed(service.replay(tmp_path, ask("a"), recorded)) == printed(more) == "1\nyes"
    assert not [secret for secret in ("own-word", *service.issued) if secret in text(more, "tape")]
    assert service.replay(tmp_path, ask("a").replace("own-word", "wrong"), recorded).misses


def test_a_model_call_is_not_paid_again_for_its_cookie(tmp_path, service):
    old, new = (f"curl -sS -c ~/jar -b ~/jar $URL/paid -d {prompt}; " for prompt in ("old", "new"))
    service.record(tmp_path, old + new, tapes=[artifact(service.record(tmp_path, old), "tape").file])
    assert [(request.body, request.headers["Cookie"]) for request in service.requests] == [
        (b"old", None),
        (b"new", None),
    ]


def test_old_tapes_give_a_cookie_that_lasts_and_no_dead_token(tmp_path, service):
    cookie = [
        ("Date", "Thu, 01 Jan 2015 00:00:00 GMT"),
        ("Set-Cookie", "a=b; Expires=Thu, 01-Jan-2015 01:00:00 GMT"),
    ]
    answers = {"page": Response(200, cookie), "token": Response(200, [], b'{"access_token": "REDACTED"}')}
    requests = [Request.of("GET", f"{service.url}/{path}", {}, b"", rule=1) for path in answers]
    recorded = (Exchange(1, *pair).encode() for pair in zip(requests, answers.values(), strict=True))
    (tmp_path / "old").write_bytes(b'{"tape":1,"shard":0}\n' + b"".join(recorded))
    command = f'curl -sS -w "%header{{set-cookie}} " $URL/page; T=$(curl -sS $URL/token {TOKEN});'
    command += 'curl -sS -H "Authorization: Bearer $T" $URL/ask'
    assert printed(service.record(tmp_path, command, tapes=[tmp_path / "old"])).endswith("; Max-Age=3600 yes")


def test_a_key_that_a_stream_spells_out_reaches_neither_the_runner_nor_the_tape(tmp_path, service):
    join = """| cut -d '"' -f 4 | tr -d '\\n'"""
    outcome = service.record(tmp_path, f'curl -sS $URL/spelt -H "Authorization: $OPENAI_API_KEY" {join}')
    # Up to three first characters pass. How many depends on where the network cuts the stream.
    assert printed(outcome) in [f"{KEY[:passed]}[REDACTED:OPENAI_API_KEY]" for passed in range(4)]
    assert "[REDACTED:OPENAI_API_KEY]" in text(outcome, "tape")


def test_a_prompt_never_gets_a_secret(tmp_path, service):
    service.record(tmp_path, 'curl -sS $URL/random -d "prompt=$OPENAI_API_KEY"')
    assert b"placeholder" in service.requests[0].body
