"""Answers OTLP exporters. One port serves both HTTP/1.1 and gRPC, since many programs choose theirs in code."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet

from aiohttp import web
from aiohttp.http import HttpProcessingError

from evalpin.sandbox.traces.export import MAX_EXPORT_BYTES, TOO_LARGE, Export
from evalpin.sandbox.traces.intake import BROKE_OFF, NO_VALID_REQUEST, Intake

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_OTHER_SIGNALS = ("/v1/metrics", "/v1/logs")
_HTTP2, _TLS = b"PRI", b"\x16"


async def answer(intake: Intake, request: web.BaseRequest) -> web.Response:
    """Answers one request of OTLP/HTTP, in any event loop."""
    is_json = request.content_type == _JSON
    accepted = web.Response(body=b"{}" if is_json else b"", content_type=_JSON if is_json else _PROTOBUF)
    if request.method != "POST":
        return web.Response(status=405, headers={"Allow": "POST"})
    if request.path.endswith(_OTHER_SIGNALS):
        return accepted  # They are not kept, but a refusal would fill the runner's log with complaints.
    if request.content_type not in (_JSON, _PROTOBUF):
        return web.Response(status=415, text=intake.refuse(f"it is neither {_PROTOBUF} nor {_JSON}"))
    body = bytearray()
    try:
        async for chunk in request.content.iter_any():
            body += chunk
            if len(body) > MAX_EXPORT_BYTES:
                return web.Response(status=413, text=intake.refuse(TOO_LARGE))
    except (ConnectionError, web.RequestPayloadError, HttpProcessingError):
        return web.Response(status=400, text=intake.refuse(BROKE_OFF))
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    refusal = await intake.add(Export(bytes(body), is_json, encoding))
    return web.Response(status=400, text=refusal) if refusal else accepted


class Server:
    """All its methods run in the collector's event loop."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._listening: list[asyncio.Server] = []
        self._transports: WeakSet[asyncio.Transport] = WeakSet()
        logger = logging.Logger(__name__)
        logger.addFilter(self._intercept)
        self._http = web.Server(
            partial(answer, intake), logger=logger, access_log=None, auto_decompress=False
        )

    async def serve(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._listening.append(await loop.create_server(self._new_connection, sock=listener))

    async def adopt(self, connection: socket.socket) -> None:
        """Serves a connection that another server has accepted."""
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(self._new_connection, connection)

    async def close(self) -> None:
        for listening in self._listening:
            listening.close()
        for transport in list(self._transports):
            transport.abort()
        await asyncio.sleep(0)
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _new_connection(self) -> asyncio.Protocol:
        return _Undecided(self._transports.add, self._protocol_for)

    def _protocol_for(self, first_bytes: bytes) -> asyncio.Protocol | None:
        if first_bytes.startswith(_TLS):
            self._intake.refuse("its exporter speaks TLS, though the endpoint is plain http")
            return None
        if first_bytes.startswith(_HTTP2):
            from evalpin.sandbox.traces.grpc import GrpcConnection

            return GrpcConnection(self._intake)
        return self._http()

    def _intercept(self, record: logging.LogRecord) -> bool:
        """Drops all that aiohttp logs, since it quotes malformed requests unredacted."""
        if record.exc_info:
            self._intake.refuse(NO_VALID_REQUEST)
        return False


class _Undecided(asyncio.Protocol):
    """A connection whose first bytes have yet to tell its protocol."""

    def __init__(
        self, opened: Callable[[asyncio.Transport], None], choose: Callable[[bytes], asyncio.Protocol | None]
    ) -> None:
        self._opened, self._choose, self._received = opened, choose, b""

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self._opened(transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if len(self._received) < len(_HTTP2):
            return
        if protocol := self._choose(self._received):
            self._transport.set_protocol(protocol)
            protocol.connection_made(self._transport)
            protocol.data_received(self._received)
        else:
            self._transport.abort()
