"""Runs one attempt: starts a framework in isolation, and turns what it leaves into evidence and a status."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from evalpin.errors import StoreError, UnsupportedError, UsageError
from evalpin.records.digest import Digest, digest_of
from evalpin.records.run import Reproducibility, Status
from evalpin.records.workflow import AllowList, EnvironmentVersion
from evalpin.runners.confinement import isolate, reproducibility
from evalpin.runners.evidence import JSON_LINES, Collector, EvidenceFile
from evalpin.runners.exit_code import check_explained, last_words
from evalpin.runners.processes import Processes, Watched
from evalpin.runners.protocol import (
    COLLECTED,
    AttemptError,
    Collected,
    Exit,
    Job,
    Launch,
    Reader,
    Results,
    Runner,
    Started,
)
from evalpin.runners.readers.validation import revalidated
from evalpin.runners.undeclared_keys import undeclared_key_advice
from evalpin.sandbox.command import build_command
from evalpin.sandbox.isolation import Folders, Isolation
from evalpin.sandbox.logs import last_line, tail
from evalpin.sandbox.project.packages import ProjectCode
from evalpin.sandbox.redact.secrets import placeholder
from evalpin.sandbox.redact.stream import Spellings
from evalpin.sandbox.toolchain.host import describe, fingerprint

if TYPE_CHECKING:
    from evalpin.runners.keeper import Keeper
    from evalpin.sandbox.gateway.billing.budget import Share
    from evalpin.sandbox.gateway.billing.cases import CaseUsage
    from evalpin.sandbox.gateway.session import Gateway
    from evalpin.sandbox.traces.collector import SpanCollector


@dataclass(frozen=True)
class AttemptOptions:
    """The settings that this machine and this call add to a job. None of them is in the digest."""

    isolation: Literal["required", "best-effort"]
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The secrets' values by name. A placeholder stands in for any that is absent, as in an offline replay."""
    hidden: Sequence[Path] = ()
    """Folders that the runner must not see even below a mount, such as the store. The project never shows."""
    tapes: Sequence[Path] = ()
    """The tapes that answer requests before any server is asked."""
    offline: bool = False
    """Whether calling out is forbidden. A request that is not on `tapes` is then a miss."""
    on_line: Callable[[str], None] | None = None
    """A function that receives each line that the runner prints, after redaction."""
    cancel: threading.Event | None = None
    foreign_tapes: Sequence[Path] = ()
    """Tapes of another subject. They answer only the built-in suite's judges."""
    carried_tapes: Sequence[Path] = ()
    """The tapes of the finished cases that the job takes. Their calls go on the new tape, though none is made."""
    tapes_by_case: bool = False
    """Whether `tapes` hold the calls of cases that do not run here. Each case then gets only its own answers."""
    tapes_after_change: bool = False
    """Whether some of the tapes were recorded from other inputs. `tape.ignore` then hides less of a prompt."""
    code: ProjectCode = field(default_factory=ProjectCode)
    """The project's own packages, which must be imported from the snapshot."""
    keep_in: Path | None = None
    """A folder that outlasts a killed process. The tape and the finished cases go there as they come, redacted."""
    share: "Share | None" = None
    """Its part in the limits of its run."""
    on_start: Callable[[], None] | None = None
    """A short piece of work to do while a command starts. It must not raise."""


@dataclass
class AttemptOutput:
    """What an attempt left in its folder, and how it ended. Nothing of it is stored yet."""

    status: Status = "succeeded"
    message: str | None = None
    exit_code: int | None = None
    reproducibility: Reproducibility = "live"
    not_enforced: tuple[str, ...] = ()
    toolchain: Digest | None = None
    files: list[EvidenceFile] = field(default_factory=list)
    """The files to keep as evidence. They lie in the attempt's folder, and hold no secret."""
    results: Results | None = None
    """What the reader made of the native result. It is None unless the attempt succeeded."""
    misses: list[str] = field(default_factory=list)
    """The requests that were not on the tape, each beside the nearest one that is."""
    notices: list[str] = field(default_factory=list)
    calls: Mapping[str, int] = field(default_factory=dict)
    """The gateway's counts, under the names that `Provenance` has for them."""
    case_usage: "CaseUsage | None" = None
    """The tokens that the gateway counted, in all and by case."""
    shortened_timings: bool = False
    """Whether a tape made some case faster than it would have been."""
    reused_timings_are_short: bool = False
    """Whether a tape had done so to the cases that were taken from earlier attempts."""
    retried_errors: int = 0


def run_attempt(
    runner: Runner, job: Job, options: AttemptOptions, folder: Path, reader: Callable[[str], Reader]
) -> AttemptOutput:
    """Runs `job` in `folder`, which is empty and private and which the caller removes. Only a damaged tape raises."""
    return carry_out(Attempt(runner, job, options, folder.absolute()), reader)


def carry_out(attempt: "Attempt", reader: Callable[[str], Reader]) -> AttemptOutput:
    """Executes the attempt and reads its result. Whatever goes wrong becomes the output's status."""
    output = attempt.output
    try:
        output.results = attempt.read(*attempt.execute(), reader)
    except AttemptError as error:
        output.status, output.message = error.status, str(error)
    except UsageError as error:
        output.status = "unsupported" if isinstance(error, UnsupportedError) else "invalid_input"
        output.message = str(error)
    except StoreError:
        raise
    except Exception as error:  # such as a full disk, or a fault in a third party's adapter
        output.status = "runner_error"
        output.message = f"the attempt could not be carried out: {type(error).__name__}: {error}"
    except KeyboardInterrupt:
        output.status, output.message = "cancelled", "interrupted"
    if advice := undeclared_key_advice(attempt.job.environment, attempt.complaints()):
        if output.message:
            output.message += f"; {advice}"
        else:
            output.notices.append(advice)
    output.message = output.message and attempt.spellings.redact(output.message)
    output.files = attempt.evidence.files()
    output.notices += attempt.evidence.notices
    return output


class Attempt:
    def __init__(self, runner: Runner, job: Job, options: AttemptOptions, folder: Path) -> None:
        self.runner, self.job, self.options = runner, job, options
        self.output = AttemptOutput()
        self.folders = Folders(job.workspace.absolute(), folder / "out", folder / "scratch", folder)
        self.gateway: Gateway | None = None
        self._keeper: Keeper | None = None
        # Behind a gateway the runner has only placeholders. Elsewhere one stands in for an absent value,
        # and is redacted like it, so that a replay without the key leaves the same evidence.
        placeholders = {secret.name: placeholder(secret.name) for secret in job.environment.secrets}
        gated = isinstance(job.environment.network, AllowList)
        self.secrets = placeholders if gated else {**placeholders, **options.secrets}
        self.spellings = Spellings(options.secrets if gated else self.secrets)
        self.evidence = Collector(folder, self.spellings)

    def execute(self) -> tuple[Started, Exit]:
        """Runs the framework. Raises `AttemptError` unless it ran to its end within all limits."""
        self._check_stopped()
        isolation = self._isolate()
        self._describe(isolation)
        launch = self.runner.launch(self.job, isolation.places)
        (stdout, stderr), ending = self._run(isolation, launch)
        self.output.exit_code = ending.code
        try:
            out = self.evidence.take(self.folders.out, self.job.environment.limits)
        except AttemptError as error:
            raise ending.stopped or error from None
        if ending.stopped:
            raise ending.stopped
        if self.gateway and (failure := self.gateway.tracker.failure()):
            raise failure
        if ending.code is None:
            raise AttemptError("unsupported", f"the sandbox did not start: {last_line(stderr.file)}")
        exit = Exit(ending.code, out, stdout.file, stderr.file)
        self._check_exit_code(exit, launch)
        return Started(launch.argv, isolation.places.workspace), exit

    def _check_exit_code(self, exit: Exit, launch: Launch) -> None:
        declared = self.job.runner.ok_exit_codes
        ok_exit_codes = launch.ok_exit_codes if declared is None else declared
        if ok_exit_codes is not None and exit.code not in ok_exit_codes:
            crash = f"the runner exited with code {exit.code}{last_words(exit)}"
            raise self.runner.diagnose(self.job, exit) or AttemptError("runner_error", crash)

    def read(self, started: Started, exit: Exit, reader: Callable[[str], Reader]) -> Results:
        if self.job.listing:
            return Results([], listed=self.runner.listed_cases(self.job, exit))
        native = self.runner.collect(self.job, exit)
        self.evidence.native = native
        results = reader(native.format)(native.files)
        valid_rows = list(results.rows)
        results = self.runner.check(self.job, exit, results)
        results = revalidated(results, valid_rows, f"the {self.job.runner.name} runner")
        self.evidence.add_results(results)
        self.output.notices += results.notices
        if results.incomplete:
            raise AttemptError("missing_evidence", results.incomplete)
        check_explained(self.job, started, exit, results)
        if not self.job.is_partial and all(row.outcome == "excluded" for row in results.rows):
            what = "every case was skipped or excluded" if results.rows else "the result holds no case"
            raise AttemptError("missing_evidence", what)
        collected = _collected(exit, started.workspace) if self.job.shards > 1 else None
        return replace(results, collected=collected)

    def complaints(self) -> Iterator[str]:
        """What was said of a broken attempt, or of the cases that did not pass."""
        if results := self.output.results:
            unwell = {row.case_id for row in results.rows if row.outcome not in ("passed", "scored")}
            yield from {each.message for each in results.details if each.message and each.case_id in unwell}
            yield from {row.excluded or row.error or "" for row in results.rows}
        elif self.output.exit_code is not None:
            yield self.output.message or ""
            yield from (tail(log.file) for log in self.evidence.files() if log.name in ("stdout", "stderr"))

    def _check_stopped(self) -> None:
        if self.options.cancel and self.options.cancel.is_set():
            raise AttemptError("cancelled", "interrupted")
        if self.gateway and self.gateway.tracker.stop:
            raise self.gateway.tracker.stop
        if self._keeper and (fault := self._keeper.fault):
            raise AttemptError("runner_error", f"its calls and cases cannot be kept in the store: {fault}")

    def _isolate(self) -> Isolation:
        required, offline = self.options.isolation == "required", self.options.offline
        isolation, notices = isolate(self.job, self.folders, required=required, offline=offline)
        self.output.not_enforced = isolation.not_enforced
        self.output.reproducibility = reproducibility(self.job, isolation)
        self.output.notices += notices
        return isolation

    def _describe(self, isolation: Isolation) -> None:
        toolchain = self.job.toolchain
        probed = describe(toolchain, self.runner.programs(self.job)) | describe_gpu(self.job.environment)
        self.output.toolchain = fingerprint(probed)
        description = {
            **probed,
            "interpreter": toolchain.python and str(toolchain.python),
            "project_packages": [asdict(package) for package in self.options.code.packages],
            "not_from_an_index": self.options.code.not_from_an_index,
            "isolation": isolation.name,
            "not_enforced": isolation.not_enforced,
        }
        self.evidence.write("environment", json.dumps(description, indent=1).encode(), "application/json")

    def _run(self, isolation: Isolation, launch: Launch) -> Watched:
        self.folders.out.mkdir()
        self.folders.scratch.mkdir()
        command = build_command(
            self.job, launch, isolation, self.secrets, self.options.hidden, self.options.code
        )
        given, keep = self.options, self.options.keep_in
        with ExitStack() as stack:
            spans = self._collect_spans(isolation, stack) if self.job.collects_spans else None
            if isinstance(self.job.environment.network, AllowList):
                from evalpin.runners.keeper import TAPE
                from evalpin.sandbox.gateway.session import Gateway

                self.gateway = Gateway(
                    self.job,
                    isolation,
                    given.secrets,
                    given.tapes,
                    given.offline,
                    given.foreign_tapes,
                    file=keep / TAPE if keep else None,
                    carried=given.carried_tapes,
                    by_case=given.tapes_by_case,
                    after_change=given.tapes_after_change,
                    random_parts=self.runner.random_parts,
                    share=given.share,
                )
                stack.callback(self._keep_traffic, self.gateway)
                command = stack.enter_context(self.gateway.serving(command, spans))
            if spans:
                command = spans.given_to(command)
            if keep:
                stack.enter_context(self._keeping(keep))
            processes = Processes(
                self.job, self.evidence, self.options.on_line, self._check_stopped, self.options.on_start
            )
            stack.callback(lambda: self.output.notices.extend(processes.notices))
            return processes.run(isolation, command)

    def _collect_spans(self, isolation: Isolation, stack: ExitStack) -> "SpanCollector":
        from evalpin.runners.keeper import TRACES
        from evalpin.sandbox.traces.collector import SpanCollector

        file = (self.options.keep_in or self.folders.private) / TRACES
        collector = SpanCollector(self.job, isolation, file, self.spellings)

        def keep() -> None:
            self.output.notices += collector.notices()
            if collector.log.spans:
                self.evidence.add(EvidenceFile(TRACES, file, JSON_LINES, redactions=collector.log.redactions))

        stack.callback(keep)
        stack.enter_context(collector.serving())
        return collector

    def _keeping(self, folder: Path) -> AbstractContextManager[None]:
        from evalpin.runners.keeper import Keeper

        name, output = self.runner.finished_cases_file(self.job.runner), self.output

        def facts() -> dict[str, Any]:
            return {
                "cases": name,
                "toolchain": output.toolchain,
                "reproducibility": output.reproducibility,
                "not_enforced": output.not_enforced,
                "calls": dict(self.gateway.tracker.calls) if self.gateway else {},
            }

        max_bytes = self.job.environment.limits.max_result_mb * 2**20
        self._keeper = Keeper(
            folder, self.folders.out / name if name else None, max_bytes, self.spellings, facts
        )
        return self._keeper.keeping()

    def _keep_traffic(self, gateway: "Gateway") -> None:
        tape = gateway.tracker.tape
        counts = {"failed_in_transit": len(tape.unanswered), "inexact_calls": gateway.inexact_calls()}
        self.output.calls = {**gateway.tracker.calls, **counts}
        self.output.case_usage = gateway.tracker.cases
        self.output.shortened_timings = gateway.tracker.shortened_timings
        self.evidence.add(EvidenceFile("tape", tape.file, JSON_LINES, redactions=tape.redactions))
        self.evidence.add_extracts({"usage": gateway.tracker.usage.rows()})
        self.output.notices += map(self.spellings.redact, gateway.tracker.notices())
        misses, notices = gateway.explain()
        self.output.misses += map(self.spellings.redact, misses)
        self.output.notices += map(self.spellings.redact, notices)
        if self.output.misses:
            text = "\n\n".join(self.output.misses) + "\n"
            self.evidence.write("misses", text.encode(errors="replace"), "text/plain")


def describe_gpu(environment: EnvironmentVersion) -> dict[str, Any]:
    """What a GPU adds to the description of a toolchain, and so to its fingerprint."""
    if not environment.gpu:
        return {}
    from evalpin.sandbox.devices.gpu import find_gpus

    return {"gpu": find_gpus().describe()}


def _collected(exit: Exit, workspace: str) -> Collected | None:
    if not (file := exit.out / COLLECTED).is_file():
        return None
    # Without a sandbox each shard has its workspace at another path, which a case's name may hold.
    names = sorted(file.read_bytes().replace(os.fsencode(workspace), b"").splitlines())
    return Collected(digest_of(b"\n".join(names)), len(names))
