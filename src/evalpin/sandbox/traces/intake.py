"""The way from the servers' event loops to the log of spans."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from evalpin.sandbox.traces.export import Export
from evalpin.sandbox.traces.span_log import SpanLog

NO_VALID_REQUEST = "it is not a valid request of HTTP/1.1 or gRPC"
BROKE_OFF = "it broke off"


class Intake:
    """Hands exports to the log in a thread of its own, so that reading a large one holds up no model call."""

    def __init__(self, log: SpanLog) -> None:
        self._log, self._thread = log, ThreadPoolExecutor(1, "evalpin-spans")

    async def add(self, export: Export) -> str | None:
        """Returns why the export was refused, if it was. It is kept even if its sender hangs up meanwhile."""
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(self._log.add, export)))

    def refuse(self, reason: str) -> str:
        self._thread.submit(self._log.refuse, reason)
        return reason

    def close(self) -> None:
        self._thread.shutdown()
        self._log.copy_notes()
