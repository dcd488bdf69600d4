"""The calls on a run's tapes, by the case that made them."""

import json
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from io import BytesIO
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evalpin.records.workflow import EnvironmentVersion
from evalpin.report.case.steps import chat
from evalpin.report.case.whole import CaseStep
from evalpin.sandbox.gateway.billing.replies import documents_of
from evalpin.sandbox.gateway.billing.usage import Tally, UsageCounter
from evalpin.sandbox.gateway.tape import Exchange, json_or_none


class CallName(NamedTuple):
    """Whose calls these are."""

    case_id: str
    replicate: int
    round: int


class TapedCalls:
    def __init__(
        self, tapes: Iterable[tuple[int, bytes]], cases: Container[str], environment: EnvironmentVersion
    ) -> None:
        """`tapes` has the round and the bytes of each tape, and `cases` the ids of the run's cases."""
        self._environment = environment
        self._lines: dict[str, dict[CallName, list[bytes]]] = defaultdict(lambda: defaultdict(list))
        self._costs: dict[tuple[int | None, int | None, str], set[float]] = defaultdict(set)
        self._unnamed: list[tuple[int | None, int | None, bytes, str]] = []
        """The tokens, the request and the reply of each model call that names no case."""
        usage = UsageCounter(environment)
        for round_, tape in tapes:
            lines = BytesIO(tape)
            lines.readline()  # the header
            for line in lines:
                if "refused" in (data := json.loads(line)):
                    continue
                if (case_id := data.get("case")) in cases:
                    self._lines[case_id][CallName(case_id, data.get("replicate", 0), round_)].append(line)
                else:
                    self._add_unnamed(Exchange.from_json(data), usage)

    @property
    def unnamed(self) -> int:
        """How many model calls name no case."""
        return len(self._unnamed)

    def _add_unnamed(self, exchange: Exchange, usage: UsageCounter) -> None:
        if usage.add(exchange, tally := Tally()):
            amounts = tally.amounts(usage.prices)
            tokens = amounts["input_tokens"], amounts["output_tokens"]
            words = chat.reply_in(documents_of(exchange.response)).words
            self._unnamed.append((*tokens, exchange.request.body, words))
            if amounts["cost_usd"] is not None:
                self._costs[*tokens, words].add(amounts["cost_usd"])

    @cached_property
    def _replies(self) -> dict[tuple[int | None, int | None, str], set[str]]:
        """The replies to calls that name no case, by their tokens and their messages."""
        replies = defaultdict(set)
        for input_tokens, output_tokens, request, words in self._unnamed:
            messages = json.dumps(chat.messages_in(json_or_none(request)))
            replies[input_tokens, output_tokens, messages].add(words)
        return replies

    def answered(self, step: CaseStep) -> CaseStep:
        """Gives a framework's call the reply that it lost, if the calls with its very messages and tokens agree."""
        if step.has_output or step.output_tokens is None:
            return step
        replies = self._replies.get((step.input_tokens, step.output_tokens, json.dumps(step.input)), ())
        return replace(step, output=min(replies) or None, has_output=True) if len(replies) == 1 else step

    def priced(self, step: CaseStep) -> CaseStep:
        """Gives a framework's call its cost, if the calls with its very tokens and reply all cost the same."""
        if step.cost_usd is not None or not isinstance(step.output, str):
            return step
        costs = self._costs.get((step.input_tokens, step.output_tokens, step.output), ())
        return replace(step, cost_usd=min(costs)) if len(costs) == 1 else step

    def names(self, case_id: str) -> list[CallName]:
        return list(self._lines.get(case_id, ()))

    def steps(self, names: Sequence[CallName]) -> list[CaseStep]:
        lines = (line for name in names for line in self._lines[name.case_id][name])
        exchanges = sorted(
            (Exchange.from_json(json.loads(line)) for line in lines), key=lambda one: one.number
        )
        requests = [json_or_none(exchange.request.body) for exchange in exchanges]
        steps: list[CaseStep] = []
        for at, exchange in enumerate(exchanges):
            # What a tool gave back is in the next request to a model. A tool's own requests may come between.
            following = (one for one in requests[at + 1 : at + 20] if chat.tool_results(one))
            steps += self._steps_of(exchange, requests[at], next(following, None))
        return steps

    def _steps_of(self, exchange: Exchange, asked: Any, following: Any) -> Iterator[CaseStep]:
        usage, tally, response = UsageCounter(self._environment), Tally(), exchange.response
        is_billed = usage.add(exchange, tally)
        error = exchange.failure or (
            f"HTTP {response.status}" if response and response.status >= 400 else None
        )
        if exchange.abandoned and not error:
            error = "the client hung up"
        shared: dict[str, Any] = {"source": "tape", "error": error, "duration_ms": exchange.elapsed_ms}
        answered = _body(response.body) if response else None
        if not (models := usage.rows()):
            address = urlsplit(exchange.request.url)
            name = f"{exchange.request.method} {address.hostname}{address.path}"
            sent = _body(exchange.request.body) or address.query or None
            yield CaseStep("request", name, input=sent, output=answered, **shared)
            return
        reply = chat.reply_in(documents_of(response)) if exchange.succeeded else chat.Reply()
        yield CaseStep(
            "judge" if exchange.judge else "model",
            models[0]["model"],
            input=chat.messages_in(asked) or asked,
            settings=chat.settings_in(asked),
            output=reply.words or (answered if error else None),
            **(tally.amounts(usage.prices) if is_billed else {}),
            **shared,
        )
        results = chat.tool_results(following)
        for call in () if exchange.judge else reply.calls:
            yield CaseStep("tool", call.name, "tape", call.arguments, results.get(call.id or call.name))


def _body(body: bytes) -> Any:
    if (value := json_or_none(body)) is not None:
        return value
    try:
        return body.decode() or None
    except UnicodeDecodeError:
        return f"({len(body):,} bytes)"
