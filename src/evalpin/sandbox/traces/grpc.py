"""OTLP over gRPC: one message in a request of HTTP/2, and an empty one in reply."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error

from evalpin.sandbox.traces.export import MAX_EXPORT_BYTES, TOO_LARGE, Export
from evalpin.sandbox.traces.intake import BROKE_OFF, NO_VALID_REQUEST, Intake

_TRACES = b"/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_PREFIX_BYTES = 5
"""A message begins with a byte that tells whether it is compressed, and four that give its length."""
_OK, _INVALID_ARGUMENT = "0", "3"


@dataclass
class _Call:
    headers: dict[Any, Any]
    body: bytearray = field(default_factory=bytearray)

    @property
    def is_too_large(self) -> bool:
        return len(self.body) > _PREFIX_BYTES + MAX_EXPORT_BYTES


class GrpcConnection(asyncio.Protocol):
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._http2 = H2Connection(H2Configuration(client_side=False))
        self._calls: dict[int, _Call] = {}
        self._answers: set[asyncio.Task[None]] = set()

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self._http2.initiate_connection()

    def data_received(self, data: bytes) -> None:
        try:
            for event in self._http2.receive_data(data):
                self._handle(event)
        except H2Error:
            self._intake.refuse(NO_VALID_REQUEST)
            self._transport.abort()
        else:
            self._transport.write(self._http2.data_to_send())

    def connection_lost(self, error: Exception | None) -> None:
        if any(call.headers.get(b":path") == _TRACES for call in self._calls.values()):
            self._intake.refuse(BROKE_OFF)

    def _handle(self, event: Any) -> None:
        if isinstance(event, events.RequestReceived):
            self._calls[event.stream_id] = _Call(dict(event.headers))
        elif isinstance(event, events.DataReceived):
            self._http2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            if (call := self._calls.get(event.stream_id)) and not call.is_too_large:
                call.body += event.data
        elif isinstance(event, events.StreamReset) and event.stream_id in self._calls:
            del self._calls[event.stream_id]
            self._intake.refuse(BROKE_OFF)
        elif isinstance(event, events.StreamEnded) and (call := self._calls.pop(event.stream_id, None)):
            task = asyncio.create_task(self._answer(event.stream_id, call))
            self._answers.add(task)
            task.add_done_callback(self._answers.discard)

    async def _answer(self, stream: int, call: _Call) -> None:
        # Metrics and logs are not kept, but a refusal would fill the runner's log with complaints.
        refusal = await self._take(call) if call.headers.get(b":path") == _TRACES else None
        trailers = (
            {"grpc-status": _INVALID_ARGUMENT, "grpc-message": refusal} if refusal else {"grpc-status": _OK}
        )
        with suppress(H2Error):  # The client has stopped waiting.
            self._http2.send_headers(stream, [(":status", "200"), ("content-type", "application/grpc")])
            if not refusal:
                self._http2.send_data(stream, bytes(_PREFIX_BYTES))
            self._http2.send_headers(stream, list(trailers.items()), end_stream=True)
        if not self._transport.is_closing():
            self._transport.write(self._http2.data_to_send())

    async def _take(self, call: _Call) -> str | None:
        if call.is_too_large:
            return self._intake.refuse(TOO_LARGE)
        prefix, message = call.body[:_PREFIX_BYTES], bytes(call.body[_PREFIX_BYTES:])
        if len(prefix) < _PREFIX_BYTES or int.from_bytes(prefix[1:]) != len(message):
            return self._intake.refuse("it is not one message of gRPC")
        encoding = call.headers.get(b"grpc-encoding", b"").decode("latin-1") if prefix[0] else "identity"
        return await self._intake.add(Export(message, encoding=encoding))
