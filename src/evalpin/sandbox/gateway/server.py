"""Accepts the runner's connections, with or without a proxy or TLS, and refuses unlisted destinations."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from aiohttp import web
from aiohttp.http import HttpProcessingError

from evalpin.sandbox.gateway.calls import CallTracker
from evalpin.sandbox.gateway.relay import Relay, refusal
from evalpin.sandbox.gateway.routes import Address, Listeners, Routes
from evalpin.sandbox.gateway.wire.sent import MAX_HEADER_BYTES
from evalpin.sandbox.job import AttemptError

_TLS_HANDSHAKE = b"\x16"
_ACCEPT_RETRY_S = 0.1


class LocalServer(Protocol):
    """A server of Evalpin's own beside the gateway. What clients send it through the proxy is no call."""

    def listens_at(self, address: Address) -> bool: ...

    async def answer(self, request: web.BaseRequest) -> web.Response: ...

    def adopt(self, tunnel: socket.socket) -> None: ...


class Server:
    """The gateway's HTTP server. All its methods run in the gateway's event loop."""

    def __init__(
        self,
        routes: Routes,
        relay: Relay,
        tracker: CallTracker,
        tls: ssl.SSLContext,
        local: LocalServer | None = None,
    ) -> None:
        self._local = local
        self._routes = routes
        self._relay = relay
        self._tracker = tracker
        self._tls = tls
        self._tasks: set[asyncio.Task[None]] = set()
        self._listeners: Listeners = []
        logger = logging.Logger(__name__)
        logger.addFilter(self._intercept)
        self._http = {
            destination: web.Server(
                partial(self._handle, destination),
                handler_cancellation=True,
                logger=logger,
                access_log=None,
                auto_decompress=False,
                max_line_size=MAX_HEADER_BYTES,
                max_field_size=MAX_HEADER_BYTES,
            )
            for destination in (None, *routes.listed)
        }

    def serve(self, listeners: Listeners) -> None:
        self._listeners += listeners
        for listener, destination in listeners:
            listener.setblocking(False)
            self._spawn(self._accept(listener, destination))

    async def close(self) -> None:
        """Hangs up on every client. What was under way is recorded as far as it came."""
        for http in self._http.values():
            for connection in http.connections:
                if connection.transport:
                    connection.transport.abort()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for listener, _ in self._listeners:
            listener.close()

    def _intercept(self, record: logging.LogRecord) -> bool:
        """Drops all that aiohttp logs, since it quotes malformed requests unredacted. Those get a notice instead."""
        if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError):
            self._tracker.warn("A client spoke something other than HTTP/1.1, which alone can be recorded")
        return False

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, listener: socket.socket, destination: Address | None) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                self._tracker.warn(f"The gateway could not accept a connection: {error.strerror}")
                await asyncio.sleep(_ACCEPT_RETRY_S)
            else:
                self._spawn(self._attach(connection, destination))

    async def _attach(self, connection: socket.socket, destination: Address | None) -> None:
        """Hands a connection to aiohttp. Its first byte tells whether the client speaks TLS."""
        loop = asyncio.get_running_loop()
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await _readable(connection)
            secure = connection.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
            await loop.connect_accepted_socket(
                self._http[destination], connection, ssl=self._tls if secure else None
            )
        except BaseException as error:
            connection.close()
            if isinstance(error, ssl.SSLError):
                self._tracker.warn(
                    f"A client of {destination} failed at TLS; it must trust the certificate in $SSL_CERT_FILE"
                )
            if not isinstance(error, OSError):
                raise

    async def _handle(self, destination: Address | None, client: web.BaseRequest) -> web.StreamResponse:
        try:
            if destination is None:
                return await self._proxy(client)
            secure = client.transport is not None and client.transport.get_extra_info("sslcontext")
            return await self._relay.answer(client, "https" if secure else "http", destination)
        except (ConnectionError, web.RequestPayloadError):
            raise
        except AttemptError as error:
            self._tracker.fail(error)
            return refusal(403, str(error))
        except Exception as error:
            # The tape may now lack an exchange, so the attempt cannot count.
            self._tracker.fail(AttemptError("runner_error", f"the gateway failed: {error!r}"))
            raise

    async def _proxy(self, client: web.BaseRequest) -> web.StreamResponse:
        tunnel = client.method == "CONNECT"
        asked = Address.of(f"//{client.raw_path}" if tunnel else client.raw_path)
        if asked is None:
            return refusal(400, "this is a proxy, and the request names no destination")
        destination = self._routes.destination(asked)
        if destination is None and self._local and self._local.listens_at(asked):
            return _open_tunnel(client, self._local.adopt) if tunnel else await self._local.answer(client)
        if destination is None:
            self._tracker.tape.refuse(str(asked))
            answer = refusal(403, f"{asked} is not on the allow-list (environment.network.allow)")
            answer.force_close()
            return answer
        if not tunnel:
            return await self._relay.answer(client, client.url.scheme, destination)
        return _open_tunnel(client, lambda connection: self._spawn(self._attach(connection, destination)))


def _open_tunnel(client: web.BaseRequest, take: Callable[[socket.socket], None]) -> web.Response:
    """aiohttp lets go of the connection, which then begins anew as if it had come to a direct address."""
    if client.transport:
        connection = client.transport.get_extra_info("socket").dup()
        client.transport.abort()
        with suppress(OSError):
            connection.send(b"HTTP/1.1 200 OK\r\n\r\n")
        take(connection)
    return web.Response()


async def _readable(connection: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(connection)
