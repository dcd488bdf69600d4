"""One attempt's gateway, in a thread of its own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from evalpin.records.workflow import AllowList
from evalpin.sandbox.gateway.authority import issue
from evalpin.sandbox.gateway.billing.budget import Share
from evalpin.sandbox.gateway.billing.cases import NOTES
from evalpin.sandbox.gateway.billing.tagging import HOSTS_VARIABLE, NOTES_VARIABLE
from evalpin.sandbox.gateway.calls import CallTracker
from evalpin.sandbox.gateway.matching.ignore import Matcher
from evalpin.sandbox.gateway.matching.misses import explain_misses
from evalpin.sandbox.gateway.playback import Playback
from evalpin.sandbox.gateway.recorder import TapeWriter
from evalpin.sandbox.gateway.relay import Relay
from evalpin.sandbox.gateway.routes import Routes
from evalpin.sandbox.gateway.salvage import unused
from evalpin.sandbox.gateway.server import LocalServer, Server
from evalpin.sandbox.gateway.upstream import Upstream
from evalpin.sandbox.isolation import Command, Isolation
from evalpin.sandbox.job import Job
from evalpin.sandbox.loop import LoopInThread
from evalpin.sandbox.redact.stream import Spellings

_AUTHORITY = "evalpin-ca.pem"


class Gateway:
    def __init__(
        self,
        job: Job,
        isolation: Isolation,
        secrets: Mapping[str, str],
        tapes: Sequence[Path],
        offline: bool,
        foreign: Sequence[Path] = (),
        file: Path | None = None,
        carried: Sequence[Path] = (),
        random_parts: Sequence[str] = (),
        share: Share | None = None,
        by_case: bool = False,
        after_change: bool = False,
    ) -> None:
        """Records into `file`. It ends by copying what nobody asked for from the `carried` tapes.

        That is for a runner that takes finished cases from earlier attempts. Their calls then count towards the
        usage and the limits, and the new tape is whole by itself.
        """
        self._carried, self._by_case, self._after_change = carried, by_case, after_change
        assert isinstance(job.environment.network, AllowList)
        self._job, self._isolation, self._secrets = job, isolation, secrets
        self._tapes, self._foreign, self._offline = tapes, foreign, offline
        self._spellings = Spellings(secrets)
        self._matcher = Matcher(job.environment.tape.ignore, random_parts)
        self._playback: Playback | None = None
        self._routes = Routes(job.environment.network.allow, sandboxed=isolation.enforced)
        self.hosts: Mapping[str, str] = self._routes.hosts
        private = isolation.folders.private
        tape = TapeWriter(file or private / "tape", job.shard, self._spellings, private)
        self.tracker = CallTracker(job.environment, tape, share)
        """The counts and the tape. They are safe to read once `serving` has ended, and `stop` at any time."""

    @contextmanager
    def serving(self, command: Command, spans: LocalServer | None = None) -> Iterator[Command]:
        """Yields `command` with the variables that lead to this gateway. What is meant for `spans` goes there."""
        folders = self._isolation.folders
        with ExitStack() as stack:
            stack.enter_context(closing(self.tracker.tape))
            stack.callback(self.tracker.cases.read_notes, folders.scratch / NOTES)
            if self._carried:
                stack.callback(self._carry_over)
            for listener, _ in self._routes.listeners:
                stack.enter_context(listener)
            playback = None
            if self._tapes or self._foreign:
                # Where it may call out, a request that once failed in transit is better asked again.
                index = folders.private / "tape-index"
                playback = self._playback = Playback(
                    self._tapes,
                    self._job.shard,
                    index,
                    self._matcher,
                    with_failures=self._offline,
                    foreign=self._foreign,
                    by_case=self._by_case,
                    after_change=self._after_change,
                )
                stack.enter_context(closing(playback))
            authority, tls = issue(self._routes.names, folders.private, self._job.environment.clock)
            (folders.scratch / _AUTHORITY).write_bytes(authority)
            self._loop = stack.enter_context(closing(LoopInThread("evalpin-gateway")))
            upstream = None
            if not self._offline:
                upstream = self._loop.call(lambda: Upstream(self._job.environment, self._secrets))
                stack.callback(self._loop.wait_for, upstream.close)
            relay = Relay(self.tracker, playback, upstream, self._spellings, self._matcher)
            self._server = self._loop.call(lambda: Server(self._routes, relay, self.tracker, tls, spans))
            stack.callback(self._loop.wait_for, self._server.close)
            self._loop.call(lambda: self._server.serve(self._routes.listeners))
            variables = self._routes.variables(command.env, f"{self._isolation.places.scratch}/{_AUTHORITY}")
            variables[HOSTS_VARIABLE] = " ".join(self._routes.addresses)
            variables[NOTES_VARIABLE] = f"{self._isolation.places.scratch}/{NOTES}"
            yield replace(command, env={**command.env, **variables}, gateway=self)

    def enter(self, pid: int) -> None:
        listeners = self._routes.listen_in(pid)
        self._loop.call(lambda: self._server.serve(listeners))

    def inexact_calls(self) -> int:
        return self._playback.inexact if self._playback else 0

    def explain(self) -> tuple[list[str], list[str]]:
        """The explanations of the misses, and notices about how the tapes matched."""
        if self._playback is None:
            return explain_misses(list(self.tracker.misses.values()), self._matcher, ()).misses, []
        unanswered = map(self.tracker.tape.public, self._playback.unanswered)
        requests = list(self.tracker.misses.values() if self._offline else unanswered)
        misses, advice = explain_misses(requests, self._matcher, self._tapes, self._foreign)
        proposal = [advice] if advice else []
        return [*misses, *proposal] if self._offline else [], [*self._playback.notices(), *proposal]

    def _carry_over(self) -> None:
        for exchange in unused(self._carried, self.tracker.tape.file):
            self.tracker.record(replace(exchange, number=self.tracker.admit(), replayed=True))
