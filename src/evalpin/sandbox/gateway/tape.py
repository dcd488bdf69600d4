"""The tape: one attempt's requests and responses as JSON Lines. `docs/tape-format.md` defines the format."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from blake3 import blake3

from evalpin.errors import StoreError, UnsupportedError

VERSION = 2
KEY_RULE = 2
"""How keys are made today. Each recorded request says by which rule its own key was made."""

PAGING = re.compile(r"\b(page|paging|pagination|continuation|cursor|next[_-]?(page|token))", re.IGNORECASE)
"""Marks the name of a header or a parameter that says where a list goes on. Such a token is no credential."""

_FIRST_HEADERS = (
    r"anthropic-(beta|version)|openai-beta|range|x-amz-target|(x|azureml)-model(-name|-id|-deployment)?"
)
_KEYED_HEADER = {
    1: re.compile(_FIRST_HEADERS),
    2: re.compile(
        rf"(?!.*(\bkey|apikey|secret|auth|guardrail.*token))({_FIRST_HEADERS}|.*(guardrail|{PAGING.pattern}).*|x-policy-id"
        r"|x-amzn-bedrock-.*|x-amzn-sagemaker-(target-.*|inference-component)|x-portkey-(config|provider)"
        r"|helicone-(moderations|llm-security)-.*|if-(none-)?match|x-amz-copy-source)"
    ),
}
"""The request headers that choose an answer. Clients fill the others with ids, counters and credentials."""

_TOOL_DATA = ("input", "args", "arguments", "response", "json")
"""Inside a message these hold what a tool was given or gave back. A model reads it as it is written."""

NEVER_SENT = "it was waiting for its turn under requests_per_minute when the runner gave up or was stopped"
"""The failure of a request that reached no server, and so cost nothing."""

Headers = list[tuple[str, str]]


@dataclass(frozen=True)
class Request:
    key: str
    """A key that is equal for requests that ask the same."""
    method: str
    url: str
    headers: dict[str, str]
    """Only those that are part of the key."""
    body: bytes
    """Its content encoding is undone."""
    rule: int = 1

    @classmethod
    def of(cls, method: str, url: str, headers: Mapping[str, str], body: bytes, rule: int = KEY_RULE) -> Self:
        lower = {name.lower(): value for name, value in headers.items()}
        keyed = {
            # A gateway's configuration may be given inline, with keys in it.
            name: blake3(value.encode(errors="replace")).hexdigest() if rule > 1 and "{" in value else value
            for name, value in sorted(lower.items())
            if _KEYED_HEADER[rule].fullmatch(name)
        }
        address, _, query = url.partition("?")
        parameters = sorted(query.split("&"), key=lambda parameter: parameter.partition("=")[0])
        head = json.dumps(
            [method, address, parameters, keyed, *([rule] if rule > 1 else [])], separators=(",", ":")
        )
        key = blake3(head.encode() + normal_body(body, lower.get("content-type", ""), rule)).hexdigest()
        return cls(key, method, url, keyed, body, rule)

    def __str__(self) -> str:
        return f"{self.method} {self.url}"


@dataclass
class Response:
    status: int
    headers: Headers
    body: bytes = b""
    chunks: list[int] = field(default_factory=list)
    """The sizes in which a streamed body arrived."""
    encoded: bytes = b""
    """The bytes that arrived under a `Content-Encoding`. `body` is their content, if they could be decoded."""
    negotiated: bool = False
    """The client had offered that encoding."""

    def with_body(self, body: bytes) -> Self:
        """This response with something taken out of its body. The encoded bytes would still hold it."""
        return self if body == self.body else replace(self, body=body, encoded=b"")


@dataclass
class Exchange:
    number: int
    """The order in which the requests began. Lines are in the order in which they ended."""
    request: Request
    response: Response | None = None
    """As much as arrived."""
    failure: str | None = None
    """Why the response is absent or cut."""
    abandoned: bool = False
    """The client hung up first."""
    elapsed_ms: int = 0
    replayed: bool = False
    """It was copied from an earlier tape."""
    case: str | None = None
    """The id of the case that made the request, if that is certain. It is no part of the key."""
    replicate: int = 0
    judge: bool = False
    """A judge of the built-in suite made the request."""

    @property
    def succeeded(self) -> bool:
        return self.response is not None and self.response.status < 400 and not self.failure

    def encode(self) -> bytes:
        line = {**vars(self), "request": _message(self.request), "response": _message(self.response)}
        return encode_line({name: value for name, value in line.items() if value})

    @classmethod
    def from_json(cls, line: dict[str, Any]) -> Self:
        request = Request(**{"headers": {}, **_fields(line["request"])})
        response = Response(**{"headers": [], **_fields(line["response"])}) if "response" in line else None
        exchange = cls(**{**line, "request": request, "response": response})
        texts = [request.key, request.method, request.url, exchange.failure or "", exchange.case or ""]
        texts += dict(request.headers).values()
        numbers = [request.rule, exchange.number, exchange.elapsed_ms, exchange.replicate]
        if response:
            response.headers = [(name, value) for name, value in response.headers]
            texts += [text for pair in response.headers for text in pair]
            numbers += [response.status, *response.chunks]
        are_counts = all(type(number) is int and 0 <= number < 2**53 for number in numbers)
        if not are_counts or not all(type(text) is str for text in texts):
            raise ValueError("a field has the wrong type")
        if not request.key.isascii():
            raise ValueError("its key is not a digest")
        return exchange


def encode_line(value: Mapping[str, Any]) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"


def header_line(shard: int) -> bytes:
    return encode_line({"tape": VERSION, "shard": shard})


def read_tape(tape: Path) -> Iterator[tuple[int, int, Exchange]]:
    """Yields the recording shard, the offset of the line, and the exchange, for each exchange on a tape."""
    with tape.open("rb") as file:
        number = 1
        try:
            header = json.loads(file.readline())
            if header["tape"] not in (1, VERSION):
                raise UnsupportedError(
                    f"this release cannot read tape version {header['tape']}; upgrade Evalpin"
                )
            shard, offset = int(header["shard"]), file.tell()
            for line in file:
                number += 1
                if "refused" not in (data := json.loads(line)):
                    yield shard, offset, Exchange.from_json(data)
                offset += len(line)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise StoreError(f"line {number} of a stored tape is not valid: {error}") from None


def exchanges(tapes: Iterable[Path]) -> Iterator[Exchange]:
    return (exchange for tape in tapes for _, _, exchange in read_tape(tape))


def json_or_none(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def documents(body: bytes) -> list[Any]:
    """The JSON values of a reply, whether it is whole, server-sent events or JSON Lines."""
    whole = json_or_none(body)
    if whole is not None:
        return whole if isinstance(whole, list) else [whole]
    values = (json_or_none(line.removeprefix(b"data:")) for line in body.splitlines() if b"{" in line)
    return [value for value in values if value is not None]


def normal_body(body: bytes, content_type: str = "", rule: int = KEY_RULE) -> bytes:
    """What counts of a body."""
    if boundary := re.match(r'multipart/.*boundary="?([^";]+)', content_type, re.IGNORECASE):
        return body.replace(b"--" + boundary[1].encode(errors="replace"), b"--")
    value = json_or_none(body)
    if value is None:
        return body
    try:
        return json.dumps(
            value if rule == 1 else _ordered(value), sort_keys=rule == 1, separators=(",", ":")
        ).encode()
    except RecursionError:
        return body


def _ordered(value: Any, name: str = "", depth: int = 0) -> Any:
    """Sorts the keys of objects, but not where a model sees their order: it fills a schema's properties in turn."""
    if isinstance(value, list):
        return [_ordered(item, "", depth + 1) for item in value]
    if not isinstance(value, dict) or (name in _TOOL_DATA and depth > 2):
        return value
    if name == "properties":
        return {key: _ordered(item, "", depth + 1) for key, item in value.items()}
    return {key: _ordered(value[key], key, depth + 1) for key in sorted(value)}


def _message(message: Request | Response | None) -> dict[str, Any]:
    fields = {name: value for name, value in vars(message).items() if value} if message else {}
    if body := fields.pop("body", None):
        try:
            fields["body"] = body.decode()
        except UnicodeDecodeError:
            fields["body_base64"] = base64.b64encode(body).decode()
    if encoded := fields.pop("encoded", None):
        fields["encoded"] = base64.b64encode(encoded).decode()
    return fields


def _fields(message: dict[str, Any]) -> dict[str, Any]:
    fields = dict(message)
    if "encoded" in fields:
        fields["encoded"] = base64.b64decode(fields["encoded"], validate=True)
    binary = base64.b64decode(fields.pop("body_base64", ""), validate=True)
    return {**fields, "body": binary or fields.get("body", "").encode()}
