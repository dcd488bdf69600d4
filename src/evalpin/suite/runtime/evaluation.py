"""Evaluates a suite: call the system, score each answer, and write the result.

`results.jsonl` has a header, a line for each call in the order in which they ended, and a trailer.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import IO, Any, NamedTuple

from evalpin.errors import ConfigError
from evalpin.suite.application import calls_by_case
from evalpin.suite.application.pool import CallRequest, CallResult, EndedCalls
from evalpin.suite.application.systems import LocalSystem
from evalpin.suite.clients.progress import PROGRESS_EVERY_S, ProgressCounter
from evalpin.suite.dataset import Case, Dataset
from evalpin.suite.errors import ContractViolation
from evalpin.suite.evaluators.judge import Judge
from evalpin.suite.runtime.criteria import BoundCriterion, outline, undeclared_artifact
from evalpin.suite.runtime.problems import Problems
from evalpin.suite.runtime.reuse import EarlierAttempts, Reuse, input_keys
from evalpin.suite.runtime.slices import Slices
from evalpin.suite.runtime.worker_process import WorkerSystem
from evalpin.suite.values import compact

RESULTS = "results.jsonl"
JOURNAL = "journal.jsonl"
PREDICTIVE = "predictive.json"
FORMAT = "evalpin-suite/1"


class SuiteJob(NamedTuple):
    system_name: str
    dataset: Dataset
    criteria: Sequence[BoundCriterion]
    options: Mapping[str, Any]
    """The fields of `spec.Options`."""
    earlier: EarlierAttempts = EarlierAttempts()
    shard: int = 0
    shards: int = 1
    selection: Sequence[str] | None = None
    """In a wave, the ids of its cases."""
    round: int = 0


class _PlannedCall(NamedTuple):
    case: Case
    replicate: int
    position: int
    """The case's place in the dataset."""


class Evaluation:
    def __init__(self, job: SuiteJob, out: str, show: Callable[[str], None]) -> None:
        self._job, self._out = job, out
        cases, replicates = job.dataset.cases, job.options["replicates"]
        positions: Sequence[int] = range(len(cases))
        if job.selection is not None:
            selected = set(job.selection)
            positions = [position for position in positions if cases[position].id in selected]
        # A later round counts on, since a system may take the replicate's number as its seed.
        self._calls = [
            _PlannedCall(cases[position], replicate, position)
            for position in positions[job.shard :: job.shards]
            for replicate in range(job.round * replicates, (job.round + 1) * replicates)
        ]
        self._slices = Slices(job.options["slices"])
        self._counter = ProgressCounter(job.options["pricing"], show)
        self._reuse = Reuse(os.path.join(out, JOURNAL), job.earlier)
        self._judges = [one.evaluator for one in job.criteria if isinstance(one.evaluator, Judge)]
        self._judge_pool = None  # its imports take time, so only a suite with judges loads it
        if self._judges:
            from evalpin.suite.runtime.judge_pool import JudgePool

            concurrency = job.options["concurrency"]["judge"]
            self._judge_pool = JudgePool(self._judges, concurrency, self._counter, self._reuse)
        self._unwritten: deque[dict[str, Any]] = deque()
        self._written = 0
        self._reused: list[tuple[str, int]] = []
        self._problems = Problems()
        self._predictions: list[tuple[Any, Any]] = []
        self._dataset_notices: list[str] = []

    @cached_property
    def _keys(self) -> list[str]:
        """Each planned call's name in the journal."""
        names = input_keys(case.input for case in self._job.dataset.cases)
        return [f"{names[planned.position]} {planned.replicate}" for planned in self._calls]

    def run(self, system: LocalSystem | WorkerSystem, notices: Sequence[str] = ()) -> None:
        """Runs every case. Raises `ConfigError` before the first, and `ContractViolation` after it."""
        job = self._job
        if flaw := undeclared_artifact(job.criteria, self._slices, system.records):
            raise ConfigError(flaw)
        header = {
            "format": FORMAT,
            "outline": outline(job.criteria, job.options),
            "columns": {criterion.id: criterion.columns() for criterion in job.criteria},
            "shown": {judge.criterion: judge.needs for judge in self._judges if judge.needs},
            "planned": len(self._calls),
        }
        with open(os.path.join(self._out, RESULTS), "w") as file:
            print(compact(header), file=file)
            try:
                for batch in self._results(system):
                    self._reuse.keep_results((self._keys[n], result) for n, result in batch)
                    self._unwritten.extend(self._score(n, result) for n, result in batch)
                    self._write(file, wait_s=0)
                while self._unwritten:
                    self._write(file, wait_s=PROGRESS_EVERY_S)
            finally:
                if self._judge_pool:
                    self._judge_pool.close()
            print(compact(self._trailer(notices)), file=file)

    def _results(self, system: LocalSystem | WorkerSystem) -> Iterator[EndedCalls]:
        reused, requests = [], []
        for number, planned in enumerate(self._calls):
            if self._job.earlier.journals and (result := self._reuse.result(self._keys[number])):
                reused.append((number, result))
                self._reused.append((planned.case.id, planned.replicate))
            else:
                requests.append(CallRequest(number, planned.case.input, planned.replicate, planned.case.id))
        yield reused
        unreported = 0
        batches = system.execute(requests, self._job.options["concurrency"]["system"])
        if self._job.shard == 0:  # A system in another process is at work meanwhile.
            self._dataset_notices = self._job.dataset.notices()
        for batch in batches:
            for _, result in batch:
                if "usage" in result:
                    self._counter.add(self._job.system_name, result["usage"])
                else:
                    unreported += 1
            yield batch
        if unreported < len(requests):  # if only some calls report their usage, the total is unknown
            for _ in range(unreported):
                self._counter.add(self._job.system_name, {})

    def _score(self, number: int, result: CallResult) -> dict[str, Any]:
        """The line of the result file for one call. A judge's verdict in it may still be a future."""
        planned = self._calls[number]
        case = planned.case
        if "violation" in result:
            raise ContractViolation(f"case {case.id!r}: {result['violation']}")
        verdicts: dict[str, Any] = {}
        for criterion in self._job.criteria:
            try:
                if verdict := criterion.foregone_verdict(case.id, result):
                    verdicts[criterion.id] = verdict
                elif self._judge_pool and isinstance(criterion.evaluator, Judge):
                    with calls_by_case.judging(case.id, planned.replicate):
                        verdicts[criterion.id] = self._judge_pool.submit(
                            criterion, case, self._keys[number], result
                        )
                else:
                    verdicts[criterion.id] = criterion.observe(case.id, result)
            except ContractViolation as violation:
                raise violation.at(case.id, criterion.id) from None
        line = {**case._asdict(), "replicate": planned.replicate, **result, "verdicts": verdicts}
        if slices := self._slices.of(case, result):
            line["slices"] = slices
        if self._job.options["predictive"]:
            self._predictions.append((case.expected, result.get("output")))
        return line

    def _write(self, file: IO[str], wait_s: float) -> None:
        """Writes the lines whose judges have answered, and waits for the first of them."""
        while self._unwritten and (
            not self._judge_pool or self._judge_pool.collect(self._unwritten[0], wait_s)
        ):
            line = self._unwritten.popleft()
            file.write(compact(line) + "\n")
            self._problems.note(line)
            self._written += 1
            wait_s = 0
        self._counter.progress(self._written, self._problems.failed_calls, len(self._calls))

    def _trailer(self, given: Sequence[str]) -> dict[str, Any]:
        job = self._job
        notices = [*given, *self._dataset_notices] if job.shard == 0 else []  # once for all shards
        notices += [*self._problems.notices(), *self._reuse.notices()]
        if job.options["predictive"]:
            from evalpin.suite.runtime import reports

            report = reports.predictive(job.options["predictive"], self._predictions)
            with open(os.path.join(self._out, PREDICTIVE), "w") as file:
                print(compact(report), file=file)
            notices += reports.notices(report)
        reused = {"executions": self._reused, "judgments": self._reuse.found["judgments"]}
        retried = [
            (one.case.id, one.replicate)
            for one, key in zip(self._calls, self._keys, strict=True)
            if key in self._reuse.retried
        ]
        reused |= {"retried": retried, "failed_in_transit": self._problems.failed_in_transit}
        return {"usage": self._counter.usage(), "notices": notices, "reused": reused}
