"""One attempt's collector of spans: where it listens, and the variables that lead exporters there."""

import asyncio
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from aiohttp import web

from evalpin.records.workflow import AllowList
from evalpin.sandbox.gateway.routes import Address, listeners_in
from evalpin.sandbox.isolation import Command, Isolation, Network
from evalpin.sandbox.job import Job
from evalpin.sandbox.loop import LoopInThread
from evalpin.sandbox.redact.stream import Spellings
from evalpin.sandbox.traces.intake import Intake
from evalpin.sandbox.traces.server import Server, answer
from evalpin.sandbox.traces.span_log import SpanLog
from evalpin.sandbox.traces.span_notes import NOTES_VARIABLE

_HOST = "127.0.0.1"
_PORT = 24318
"""The port in a sandbox's own network. It is not OTLP's usual one, which a test or a service may want."""
_USUAL_PORTS = (4317, 4318)
_NOTES = "evalpin-span-notes.jsonl"
_BATCHING = {"OTEL_BSP_SCHEDULE_DELAY": "100", "OTEL_BSP_MAX_QUEUE_SIZE": "131072"}
"""By default an SDK holds spans for five seconds, and drops those that do not fit a queue of 2,048."""


class SpanCollector:
    def __init__(self, job: Job, isolation: Isolation, file: Path, spellings: Spellings) -> None:
        self._job, self._isolation = job, isolation
        self.log = SpanLog(file, isolation.folders.scratch / _NOTES, spellings)
        """It is safe to read once `serving` has ended."""
        self._has_own_network = isolation.enforced and job.environment.network != "on"
        self._ports: list[int] = []

    @contextmanager
    def serving(self) -> Iterator[None]:
        with ExitStack() as stack:
            self._loop = stack.enter_context(closing(LoopInThread("evalpin-traces")))
            self._intake = stack.enter_context(closing(Intake(self.log)))
            self._server = self._loop.call(lambda: Server(self._intake))
            stack.callback(self._loop.wait_for, self._server.close)
            if self._has_own_network:
                self._ports = [_PORT, *self._usual_ports()]
            else:
                listener = socket.create_server((_HOST, 0))
                self._ports = [listener.getsockname()[1]]
                self._serve(listener)
            yield

    def given_to(self, command: Command) -> Command:
        """`command` with the variables that lead here. Those that the workflow sets stay as they are."""
        variables = {**_BATCHING, NOTES_VARIABLE: f"{self._isolation.places.scratch}/{_NOTES}"}
        inherited = dict(command.env)
        if not self._job.environment.names_span_endpoint:
            variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://{_HOST}:{self._ports[0]}"
            inherited.pop("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", None)  # An image may name a host of its own.
        env = {**inherited, **{k: v for k, v in variables.items() if k not in self._job.environment.env}}
        network = _WithCollector(self, command.gateway) if self._has_own_network else command.gateway
        return replace(command, env=env, gateway=network)

    def enter(self, pid: int) -> None:
        addresses = [Address(_HOST, port) for port in self._ports]
        for listener in listeners_in(pid, addresses, "the collector of spans"):
            self._serve(listener)

    def listens_at(self, address: Address) -> bool:
        return address.host in (_HOST, "localhost") and address.port in self._ports

    async def answer(self, request: web.BaseRequest) -> web.Response:
        """Answers an export that its client sent to the gateway, as a proxy. This runs in the gateway's loop."""
        return await answer(self._intake, request)

    def adopt(self, tunnel: socket.socket) -> None:
        asyncio.run_coroutine_threadsafe(self._server.adopt(tunnel), self._loop.loop)

    def notices(self) -> list[str]:
        notices = list(self.log.notices())
        if (
            not notices
            and not self.log.spans
            and self._job.environment.traces == "on"
            and not self._job.is_partial
        ):
            notices.append(
                "No span arrived, though `environment.traces` is on. The runner needs an OTLP exporter that takes "
                "its address from $OTEL_EXPORTER_OTLP_ENDPOINT, and must flush it before it exits."
            )
        return notices

    def _serve(self, listener: socket.socket) -> None:
        self._loop.wait_for(lambda: self._server.serve(listener))

    def _usual_ports(self) -> list[int]:
        """The ports that code names for itself. They are taken only on request, and if nothing else may need them."""
        environment = self._job.environment
        if environment.traces != "on" or environment.services:
            return []
        allowed = environment.network.allow if isinstance(environment.network, AllowList) else ()
        return [port for port in _USUAL_PORTS if not any(entry.endswith(f":{port}") for entry in allowed)]


class _WithCollector:
    """All that listens in a sandbox's network: the collector, and the gateway if there is one."""

    def __init__(self, collector: SpanCollector, gateway: Network | None) -> None:
        self._collector, self._gateway = collector, gateway
        self.hosts: Mapping[str, str] = gateway.hosts if gateway else {}

    def enter(self, pid: int) -> None:
        if self._gateway:
            self._gateway.enter(pid)
        self._collector.enter(pid)
