"""Takes out of a request what does not count, and refuses entries of `tape.ignore` that take too much."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from blake3 import blake3

from evalpin.records.workflow import IgnoredPart
from evalpin.sandbox.gateway.matching import prompts
from evalpin.sandbox.gateway.matching.prompts import JsonPath
from evalpin.sandbox.gateway.tape import Request, json_or_none
from evalpin.sandbox.job import AttemptError

_GAP = "\0"
_EXCERPT = 60
_ORDINARY_MESSAGE = "Which of these 2 answers is right, and why?"


class RefusedEntryError(AttemptError):
    def __init__(self, entry: IgnoredPart, reason: str) -> None:
        super().__init__(
            "invalid_input", f"environment.tape.ignore: {spelled(entry)} is refused: it {reason}"
        )
        self.reason = reason


class Omission(NamedTuple):
    """A piece of one request that an entry took out."""

    entry: IgnoredPart
    text: str


@dataclass(frozen=True)
class Reduced:
    key: str
    """The key of what is left of the request."""
    prompt: bytes
    """A digest of the prompt with all that the entries took out of it, but without the framework's random parts.

    It is empty if there are no entries.
    """
    omissions: list[Omission]
    wording: bytes = b""
    """The same digest, but without anything that looks like an id or a time."""

    def difference(self, other: "Reduced") -> tuple[IgnoredPart, str] | None:
        """An entry that hides a difference between two requests with one key, and that difference in words."""
        ours = [each for each in self.omissions if each not in other.omissions]
        theirs = [each for each in other.omissions if each not in self.omissions]
        if not ours and not theirs:  # the same pieces, perhaps in another order
            pairs = zip(self.omissions, other.omissions, strict=False)
            ours, theirs = next((([a], [b]) for a, b in pairs if a != b), ([], []))
        if not ours and not theirs:
            return None
        # An id differs in every request, so it is the least telling piece.
        first = min([*ours, *theirs], key=lambda each: bool(prompts.VOLATILE.fullmatch(each.text)))
        was, now = (
            next((_excerpt(each.text) for each in side if each.entry == first.entry), "nothing")
            for side in (ours, theirs)
        )
        return first.entry, f"{was} and {now}"


class Matcher:
    """Makes requests equal that differ only in a workflow's `tape.ignore`, or in a framework's random parts."""

    def __init__(self, entries: Sequence[IgnoredPart] = (), random_parts: Sequence[str] = ()) -> None:
        self.entries, self.random_parts = tuple(entries), tuple(random_parts)
        self._fields = {_path(entry.field): entry for entry in entries if entry.field is not None}
        self._patterns = [
            (entry, re.compile(entry.pattern)) for entry in entries if entry.pattern is not None
        ]
        self._random = [re.compile(part.encode()) for part in random_parts]

    def __bool__(self) -> bool:
        return bool(self.entries or self.random_parts)

    def key(self, request: Request) -> str:
        """The key of what counts of a request. If an entry is refused for it, all of it counts."""
        try:
            return self.reduce(request).key
        except RefusedEntryError:
            return request.key

    def reduce(self, request: Request) -> Reduced:
        """Raises `RefusedEntryError` if an entry covers the model of this request, or one of its messages."""
        body = self._numbered(request.body)
        if boundary := re.match(rb"(--[!-~]+)\r\n", body):
            body = body.replace(boundary[1], b"--")
        if self.entries:
            try:
                return self._reduce(request, body)
            except RecursionError:
                pass  # Of a body that is nested so deeply, everything counts.
        return Reduced(Request.of(request.method, request.url, request.headers, body).key, b"", [])

    def _reduce(self, request: Request, body: bytes) -> Reduced:
        origin, target = split_url(request.url)
        value = value_of(body)
        omissions: list[Omission] = []
        for model in prompts.MODEL_IN_URL.findall(target):
            self._text(model, ("model",), [])
        url = origin + self._text(target, ("url",), omissions)
        rest = json.dumps(self._value(value, (), omissions)).encode()
        prompt = sorted(prompts.prompt_of(target, value), key=lambda leaf: leaf[0])
        wording = [(path, prompts.without_ids_and_times(leaf)) for path, leaf in prompt]
        key = Request.of(request.method, url, request.headers, rest).key
        return Reduced(key, _digest(prompt), omissions, _digest(wording))

    def _numbered(self, body: bytes) -> bytes:
        """Puts a number in the place of each random value, so that it still counts which of them are the same."""
        values = dict.fromkeys(match[1] for part in self._random for match in part.finditer(body))
        for number, value in enumerate(values):
            body = body.replace(value, b"<random %d>" % number)
        return body

    def _value(self, value: Any, path: JsonPath, omissions: list[Omission]) -> Any:
        if isinstance(value, str):
            return self._text(value, path, omissions)
        if not isinstance(value, dict | list):
            return value
        kept = {}
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            at = (*path, str(name))
            if entry := self._fields.get(at):
                for below, _ in prompts.leaves(item, at):
                    _check_place(entry, below)
                omissions.append(Omission(entry, item if isinstance(item, str) else json.dumps(item)))
            else:
                kept[name] = self._value(item, at, omissions)
        return kept if isinstance(value, dict) else list(kept.values())

    def _text(self, text: str, path: JsonPath, omissions: list[Omission]) -> str:
        rest = text
        for entry, pattern in self._patterns:
            if found := [match[0] for match in pattern.finditer(rest) if match[0]]:
                omissions += (Omission(entry, piece) for piece in found)
                rest = pattern.sub(lambda match: match[0] and _GAP, rest)
                if prompts.names_model(path):
                    raise RefusedEntryError(entry, f"covers the model, {_excerpt(text)}")
                if prompts.holds_message(path) and _says_nothing(rest, text):
                    raise RefusedEntryError(entry, f"covers a whole message, such as {_excerpt(text)}")
        return rest


class RecordedPrompts:
    """Watches that the entries keep apart the prompts of one recording."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, bool], tuple[Reduced, int, int]] = {}

    def add(self, request: Reduced, *, shard: int = 0, tape: int = 0, copied: bool = False) -> None:
        """Raises `RefusedEntryError` if another prompt of the same recording has the key of `request`.

        One prompt may well have been recorded on two days: on two tapes of a shard, or as a copy beside a live call.
        """
        if not request.prompt:
            return
        first, first_shard, first_tape = self._first.setdefault((request.key, copied), (request, shard, tape))
        together = tape == first_tape or shard != first_shard
        if together and first.prompt != request.prompt and (difference := first.difference(request)):
            raise RefusedEntryError(difference[0], f"makes two different prompts equal, with {difference[1]}")


def check_entry(entry: IgnoredPart) -> None:
    """Raises `RefusedEntryError` for an entry that is known to cover too much before any request is seen."""
    if entry.field is not None:
        _check_place(entry, _path(entry.field))
    else:
        body = json.dumps({"prompt": _ORDINARY_MESSAGE}).encode()
        Matcher([entry]).reduce(Request.of("POST", "", {}, body))


def spelled(entry: IgnoredPart) -> str:
    """An entry as it is written in a workflow file."""
    ((name, text),) = entry.to_json().items()
    if not re.fullmatch(r"/[\w/~-]*", text):
        text = "'" + text.replace("'", "''") + "'" if text.isprintable() else json.dumps(text)
    return f"{{{name}: {text}}}"


def split_url(url: str) -> tuple[str, str]:
    """A URL's scheme and host, and its path and query."""
    origin = "/".join(url.split("/", 3)[:3])
    return origin, url.removeprefix(origin)


def value_of(body: bytes) -> Any:
    """A body as JSON data. One in another format is a single text."""
    value = json_or_none(body)
    return value if value is not None else body.decode(errors="surrogateescape") or None


def _digest(value: Any) -> bytes:
    return blake3(json.dumps(value).encode()).digest(16)


def _path(pointer: str) -> JsonPath:
    return tuple(name.replace("~1", "/").replace("~0", "~") for name in pointer.split("/")[1:])


def _check_place(entry: IgnoredPart, path: JsonPath) -> None:
    if prompts.names_model(path):
        raise RefusedEntryError(entry, "covers the model")
    if prompts.holds_message(path):
        raise RefusedEntryError(entry, "covers a whole message")


def _says_nothing(rest: str, text: str) -> bool:
    """Whether no word is left of a text. The full stop after a date is let pass, as in `Today is 2026-01-15.`"""
    rest = rest.replace(_GAP, "").strip()
    return not re.search(r"\w", rest) and not (rest and prompts.VOLATILE.search(text))


def _excerpt(text: str) -> str:
    return repr(text[:_EXCERPT] + ("…" if len(text) > _EXCERPT else ""))
