"""Serves the pages on loopback, to this machine's own browser and to no other site's scripts."""

import asyncio
import logging
import math
import os
import re
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError

from evalpin import waits
from evalpin.errors import EvalpinError, MissingObjectError, NotFoundError, UsageError
from evalpin.report import html
from evalpin.report.site.mirror import Mirror
from evalpin.report.site.paging import Query
from evalpin.report.site.served import Redirect, ServedPages

ADDRESS = "127.0.0.1"
MAX_ADDRESS_BYTES = 64 * 2**10
REMOTE_EVERY_S = 10
"""A request has the remote's runs listed again if that was last done this long ago."""

_WAIT_FOR_REMOTE_S = 0.3
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
"""Any port will do, since a tunnel may forward another one. A name that DNS could point here will not."""
_HEADERS = {
    "Cache-Control": "no-store",  # The browser must keep no copy that a purge cannot reach.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def serve(pages: ServedPages, port: int, on_ready: Callable[[str], None]) -> None:
    """Serves until Ctrl-C, SIGTERM or SIGHUP. `on_ready` gets the address; port 0 takes any that is free."""
    asyncio.run(_serve(pages, port, on_ready))


async def _serve(pages: ServedPages, port: int, on_ready: Callable[[str], None]) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under `nohup`
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    site = _Site(pages)
    logger = logging.getLogger(__name__)
    logger.addFilter(_is_our_fault)
    server = web.Server(site.answer, logger=logger, access_log=None, max_line_size=MAX_ADDRESS_BYTES)
    runner = web.ServerRunner(server, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, ADDRESS, port).start()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            raise UsageError(f"cannot listen on port {port}: {reason}; --port names another") from None
        site.look_at_remote()
        on_ready(f"http://{ADDRESS}:{runner.addresses[0][1]}/")
        await stop.wait()
    finally:
        asyncio.get_running_loop().remove_signal_handler(signal.SIGINT)  # A second Ctrl-C does not wait.
        site.stopped.set()
        await runner.cleanup()
        site.close()


class _Site:
    """One thread makes all pages, since they share what is kept. Another takes the remote's new runs."""

    def __init__(self, pages: ServedPages) -> None:
        self._pages, self._mirror = pages, pages.store.mirror
        self._writer, self._fetcher = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self.stopped = threading.Event()
        """Once it is set, neither thread waits for the remote any more."""
        self._next_look = 0.0
        policy = f"{html.content_policy(linked=True)}; form-action 'self'; frame-ancestors 'none'"
        self._headers = {**_HEADERS, "Content-Security-Policy": policy}

    async def answer(self, request: web.BaseRequest) -> web.Response:
        if not _is_our_own(request):
            return self._response(
                HTTPStatus.FORBIDDEN, "These pages are only for this machine's own browser.\n"
            )
        if request.method not in ("GET", "HEAD"):
            return self._response(
                HTTPStatus.METHOD_NOT_ALLOWED, "These pages are read-only.\n", Allow="GET, HEAD"
            )
        if looking := self.look_at_remote():
            await asyncio.wait([asyncio.wrap_future(looking)], timeout=_WAIT_FOR_REMOTE_S)
        name = request.path.removeprefix("/")
        return await asyncio.wrap_future(self._writer.submit(self._page, name, dict(request.query)))

    def look_at_remote(self) -> Future[None] | None:
        """Starts to take the remote's new runs, if that is due. An idle server makes no request."""
        if not self._mirror or time.monotonic() < self._next_look:
            return None
        self._next_look, self._mirror.pending = math.inf, None
        return self._fetcher.submit(self._catch_up, self._mirror)

    def close(self) -> None:
        for executor in (self._writer, self._fetcher):
            executor.shutdown(cancel_futures=True)

    def _catch_up(self, mirror: Mirror) -> None:
        try:
            with suppress(waits.Abandoned), waits.ended_by(self.stopped):
                mirror.catch_up(self.stopped)
        finally:
            self._next_look, mirror.pending = time.monotonic() + REMOTE_EVERY_S, 0

    def _page(self, name: str, query: Query) -> web.Response:
        try:
            with waits.ended_by(self.stopped):
                page = self._pages.at(name, query)
        except waits.Abandoned:
            return self._response(HTTPStatus.SERVICE_UNAVAILABLE, "The server is stopping.\n")
        except NotFoundError as error:
            return self._problem(HTTPStatus.NOT_FOUND, "Not found", error)
        except UsageError as error:
            return self._problem(HTTPStatus.BAD_REQUEST, "This cannot be shown", error)
        except MissingObjectError as error:
            return self._problem(HTTPStatus.GONE, "The evidence is not here", error)
        except (EvalpinError, OSError) as error:
            return self._problem(HTTPStatus.INTERNAL_SERVER_ERROR, "The store cannot be read", error)
        if isinstance(page, Redirect):
            return self._response(HTTPStatus.FOUND, "", Location=page.address)
        return self._response(HTTPStatus.OK, page, "text/html")

    def _problem(self, status: HTTPStatus, title: str, error: Exception) -> web.Response:
        return self._response(status, self._pages.problem(title, error), "text/html")

    def _response(
        self, status: HTTPStatus, text: str, kind: str = "text/plain", **headers: str
    ) -> web.Response:
        return web.Response(status=status, text=text, content_type=kind, headers=self._headers | headers)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A malformed request has had its answer, and is no reason for a traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _is_our_own(request: web.BaseRequest) -> bool:
    """Whether a request names this machine, and comes from these pages or from a person who follows a link."""
    headers = request.headers
    host = headers.get("Host", "")
    if not _OWN_HOST.fullmatch(host) or headers.get("Origin", f"http://{host}") != f"http://{host}":
        return False
    is_from_here = headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    return is_from_here or headers.get("Sec-Fetch-Dest") == "document"
