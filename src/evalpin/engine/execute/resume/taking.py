"""An attempt's side of a resume: which tapes and journals it starts with, and which earlier rows stand."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evalpin.engine.execute.resume.holding import Observed, hold
from evalpin.engine.execute.resume.orders import HELD, EarlierAttempt, Resumption
from evalpin.engine.read.related import read_again
from evalpin.engine.store import Store
from evalpin.records.digest import PREFIX, Digest
from evalpin.records.run import FrameworkAttempt, Provenance
from evalpin.records.scores import GateHeader, GateInput
from evalpin.runners.attempt import AttemptOptions, AttemptOutput, describe_gpu
from evalpin.runners.evidence import JSON_LINES, EvidenceFile
from evalpin.runners.protocol import AttemptError, Job, Results, Resume, Runner
from evalpin.sandbox.gateway.salvage import Outage, join, outage_on
from evalpin.sandbox.toolchain.host import describe, fingerprint


class Taker:
    """Takes the work of earlier attempts for one job. Call `prepare` before the job runs, and `settle` after."""

    def __init__(
        self,
        store: Store,
        resumption: Resumption,
        started: FrameworkAttempt,
        runner: Runner,
        job: Job,
        folder: Path,
    ) -> None:
        self._store, self._runner, self._job, self._folder = store, runner, job, folder
        self._retry_errors = resumption.retry_errors
        # A round repeats the same requests, and must not get another round's answers.
        in_round = [one for one in resumption.attempts if one.attempt.round == started.round]
        self._in_place = [one for one in in_round if _has_place_of(one, started, job)]
        divided_otherwise = [one for one in in_round if not _is_divided_alike(one, started, job)]
        self._earlier = [one for one in in_round if one in self._in_place or one in divided_otherwise]
        self._with_cases = [one for one in self._earlier if one.same_execution]
        self._with_journals = self._journal_donors()
        store.fetch(resumption._replace(attempts=tuple(self._earlier)).objects)

    def prepare(self, options: AttemptOptions) -> tuple[Job, AttemptOptions]:
        tapes = [*((tape, False) for tape in options.tapes), *self._tapes_of(self._earlier)]
        by_case = bool(self._with_journals) or (self._job.is_partial and self._earlier != self._in_place)
        options = replace(options, tapes=join(tapes, self._folder), tapes_by_case=by_case)
        if self._with_cases != self._earlier:
            options = replace(options, tapes_after_change=True)
        if not self._with_journals:
            return self._job, options
        carried = options.tapes
        if self._with_journals != self._earlier:  # The others' calls may belong to no case of this job.
            (folder := self._folder / "carried").mkdir()
            carried = join(self._tapes_of(self._with_journals), folder)
        options = replace(options, carried_tapes=carried)
        digests = filter(None, (one.at_path(self._runner.journal) for one in reversed(self._with_journals)))
        had_outage = any(
            outage is None or outage.statuses for outage in map(self._outage, self._with_journals)
        )
        journals = (*map(self._file, digests), *self._job.journals)
        return replace(self._job, journals=journals, resume=Resume(self._retry_errors, had_outage)), options

    def settle(self, output: AttemptOutput) -> None:
        """Puts the earlier rows that stand into `output`, and counts the second chances."""
        output.reused_timings_are_short = any(
            _provenance(one).shortened_timings for one in self._with_journals
        )
        output.retried_errors = sum(
            _provenance(one).retried_errors if one.attempt.status == "succeeded" else int(_crashed(one))
            for one in self._with_cases
            if one in self._in_place or self._job.shard == 0  # so that no other shard counts them too
        )
        if not output.results:
            return
        if self._with_journals:
            output.retried_errors += output.results.reused.retried_errors if output.results.reused else 0
        else:
            self._hold(output, output.results)

    def _tapes_of(self, attempts: Sequence[EarlierAttempt]) -> list[tuple[Path, bool]]:
        """Their tapes, each with whether its attempt was stopped."""
        return [
            (self._file(tape), one.attempt.status != "succeeded")
            for one in attempts
            if (tape := one.named("tape"))
        ]

    def _hold(self, output: AttemptOutput, results: Results) -> None:
        earlier = list(self._observations())
        held = hold(results, earlier, retry_errors=self._retry_errors, is_whole=not self._job.is_partial)
        output.results = held.results
        output.retried_errors += len(held.retried)
        output.notices += held.notices()
        if held.rows:
            (file := self._folder / HELD).write_bytes(GateInput(GateHeader(), list(held.rows)).encode())
            output.files.append(EvidenceFile(HELD, file, JSON_LINES))
        if self._runner.journal and any(one.at_path(self._runner.journal) for one in self._with_cases):
            output.notices.append(
                "No finished case was taken, since they ran with another toolchain, or in other waves."
            )

    def _journal_donors(self) -> list[EarlierAttempt]:
        if not (
            donors := [
                one for one in self._in_place if one.same_execution and one.at_path(self._runner.journal)
            ]
        ):
            return []
        job = self._job
        try:
            probed = describe(job.toolchain, self._runner.programs(job)) | describe_gpu(job.environment)
        except AttemptError:
            return []  # The attempt meets the same fault, and records it.
        return [one for one in donors if one.attempt.toolchain == fingerprint(probed)]

    def _observations(self) -> Iterator[Observed]:
        for one in self._with_cases:
            results = self._results(one)
            if _provenance(one).shortened_timings:
                results = replace(results, rows=[row._replace(latency_ms=None) for row in results.rows])
            held = self._store.fetch_gate_input(digest).rows if (digest := one.named(HELD)) else ()
            yield Observed(results, self._outage(one), held)

    def _results(self, one: EarlierAttempt) -> Results:
        """The rows of an earlier attempt. One that broke may have left a result that cannot be read."""
        native = [artifact for artifact in one.artifacts if artifact.format]
        if native and one.attempt.status == "succeeded":
            return self._store.fetch_for(read_again, native)
        with suppress(AttemptError):
            if native:
                return self._store.fetch_for(read_again, native)
        if digest := one.at_path(self._runner.finished_cases_file(self._job.runner)):
            return self._runner.finished_cases(self._file(digest))
        return Results([])

    def _outage(self, one: EarlierAttempt) -> Outage | None:
        if tape := one.named("tape"):
            return outage_on(self._file(tape))
        return Outage() if self._job.environment.network == "off" else None

    def _file(self, digest: Digest) -> Path:
        if not (file := self._folder / digest.removeprefix(PREFIX)).exists():
            self._store.cas.copy_to(digest, file)
        return file


def _is_divided_alike(one: EarlierAttempt, started: FrameworkAttempt, job: Job) -> bool:
    """Another execution draws other cases into each wave, and may have other cases in each shard."""
    is_cut_alike = (one.shards, one.attempt.place.runs_all) == (job.shards, started.place.runs_all)
    return one.same_execution and is_cut_alike


def _has_place_of(one: EarlierAttempt, started: FrameworkAttempt, job: Job) -> bool:
    return (one.shards, one.attempt.place) == (job.shards, started.place)


def _provenance(one: EarlierAttempt) -> Provenance:
    return one.attempt.provenance or Provenance()


def _crashed(one: EarlierAttempt) -> bool:
    return one.attempt.status == "subject_error"
