"""Starts and watches the processes of one attempt: its setup commands, its services and its runner."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from evalpin.runners.evidence import Collector
from evalpin.runners.protocol import AttemptError, Job
from evalpin.sandbox.isolation import Command, Isolation
from evalpin.sandbox.logs import OutputLog
from evalpin.sandbox.watch import Ending, watch

if TYPE_CHECKING:
    from evalpin.sandbox.services.group import ServiceGroup

Watched = tuple[tuple[OutputLog, OutputLog], Ending]
"""A command's standard output and error, and how it ended."""

SERVICE_EXPORT_S = 0.5
"""How long services have to export their last spans. Most programs do not flush them when they are told to stop."""


class Processes:
    def __init__(
        self,
        job: Job,
        evidence: Collector,
        on_line: Callable[[str], None] | None,
        check_stopped: Callable[[], None],
        on_start: Callable[[], None] | None,
    ) -> None:
        """`check_stopped` raises `AttemptError` once the attempt must stop."""
        self._job, self._evidence = job, evidence
        self._on_line, self._check_stopped, self._on_start = on_line, check_stopped, on_start
        self.notices: list[str] = []

    def run(self, isolation: Isolation, command: Command) -> Watched:
        command = self._with_devices(isolation, command)
        began = time.monotonic()
        self._set_up(isolation, command, began)
        command = self._on_clock(isolation, command)
        if self._job.environment.services:
            return self._watch_with_services(isolation, command, began)
        return self._watch(isolation, command, "", began)

    def _with_devices(self, isolation: Isolation, command: Command) -> Command:
        environment = self._job.environment
        if environment.gpu:
            from evalpin.sandbox.devices.gpu import find_gpus

            command = find_gpus().given_to(command, isolation)
        if environment.clock:
            from evalpin.sandbox.devices import clock

            clock.install(isolation)
            self.notices += clock.notices(self._job, command, isolation)
        return command

    def _on_clock(self, isolation: Isolation, command: Command) -> Command:
        if not self._job.environment.clock:
            return command
        from evalpin.sandbox.devices import clock

        return clock.starting_at(self._job.environment.clock, command, isolation)

    def _watch_with_services(self, isolation: Isolation, command: Command, began: float) -> Watched:
        from evalpin.runners.services import with_services
        from evalpin.sandbox.services.group import ServiceGroup

        limits = self._job.environment.limits
        group = ServiceGroup(limits, lambda name: self._evidence.log(name, None), self._check_stopped, began)
        watched = None
        try:
            with with_services(group, self._job, isolation, command) as joined:
                watched = logs, ending = self._watch(isolation, joined, "", began, group)
                if ending.stopped:
                    raise ending.stopped
                group.check_at_end()
                if self._job.collects_spans:
                    time.sleep(SERVICE_EXPORT_S)
                return logs, ending
        except AttemptError as error:
            if not watched:
                raise
            return watched[0], watched[1]._replace(stopped=error)  # so that the runner's files are kept

    def _set_up(self, isolation: Isolation, command: Command, began: float) -> None:
        """Runs the setup commands. They have an output folder of their own, so that none can leave a result."""
        if not self._job.environment.setup:
            return
        from evalpin.runners.setup import DefinitionGuard, EarlierBuild, setup_failure

        guard, earlier_build = DefinitionGuard(self._job), EarlierBuild(self._job)
        for number, argv in enumerate(self._job.environment.setup, 1):
            folders = isolation.folders._replace(out=isolation.folders.private / f"setup-{number}.out")
            folders.out.mkdir()
            writable = type(isolation)(self._job.environment.replace(workspace="rw"), folders)
            env = {**command.env, "EVALPIN_OUT": writable.places.out}
            step = replace(command, argv=argv, env=env, is_setup=True)
            logs, ending = self._watch(writable, self._on_clock(isolation, step), f"setup-{number}.", began)
            if failure := setup_failure(argv, ending, logs) or guard.failure(argv):
                raise failure
        self.notices += earlier_build.notices()

    def _watch(
        self,
        isolation: Isolation,
        command: Command,
        log_prefix: str,
        began: float,
        services: "ServiceGroup | None" = None,
    ) -> Watched:
        limits, out = self._job.environment.limits, isolation.folders.out
        check, beside = (services.check, services.processes()) if services else (self._check_stopped, [])
        with (
            closing(self._evidence.log(f"{log_prefix}stdout", self._on_line)) as stdout,
            closing(self._evidence.log(f"{log_prefix}stderr", self._on_line)) as stderr,
        ):
            process = isolation.start(command)
            if self._on_start:
                self._on_start()
            ending = watch(process, (stdout, stderr), limits, out, check, began, beside)
        return (stdout, stderr), ending
