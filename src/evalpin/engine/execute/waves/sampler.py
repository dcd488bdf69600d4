"""Takes a run from look to look: has the framework list its cases, starts waves and rounds, and asks the gate."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field

from evalpin.engine import plugins
from evalpin.engine.execute.attempts.attempt import MAX_LISTING_REQUESTS, AttemptResult, Task
from evalpin.engine.execute.merge import merge_results, shard_problem, summarise_attempts
from evalpin.engine.execute.notices import previous_scores
from evalpin.engine.execute.run_records import DecisionInputs, RunResult, decide_on
from evalpin.engine.execute.waves import rounds
from evalpin.engine.execute.waves.draw import Listing, owed_cases, surprise
from evalpin.engine.execute.waves.saving import saving_of
from evalpin.engine.execute.waves.tapes import RecordedRounds
from evalpin.engine.run_log import gate_input_of
from evalpin.engine.store import Store
from evalpin.phrases import counted, some
from evalpin.policies.cases.lists import expand
from evalpin.policies.rules.fields import native_fields
from evalpin.policies.sequential.schedule import EARLY_SHARES, cases_in_order, plan_sampling
from evalpin.records.policy import GatePolicy
from evalpin.records.run import Place, WorkflowRun
from evalpin.records.sampling import Sampling
from evalpin.runners.protocol import Results

_MOST_WAVES = len(EARLY_SHARES) + 1

Steps = Generator[Sequence[Task], None, None]
"""Yields the tasks to start together, and goes on when all of them have ended."""


class _Halt(Exception):
    """The run cannot reach its next look. Without a message, an attempt has broken and says why itself."""


class _CannotSplit(Exception):
    """The suite must run in full. The message says why."""


@dataclass
class Sampler:
    """The `Course` of a run under a policy with several looks."""

    store: Store
    run: WorkflowRun
    inputs: DecisionInputs
    tasks: Sequence[Task]
    """One task for each shard of the whole suite. Those of the waves and rounds are made from these."""
    policy: GatePolicy
    """The policy that plans the looks. In a replay it is the one that the original ran under."""
    replayed: Sampling | None = None
    """How the original of a replay took its cases. The replay then stops at the same place."""

    _rounds: list[Results] = field(default_factory=list, init=False)
    _notices: list[str] = field(default_factory=list, init=False)
    _sampling: Sampling | None = field(default=None, init=False)
    """The looks that were taken. It is None until the last one."""
    _has_looked: bool = field(default=False, init=False)
    """Whether a look at some of the cases has spent its share of the risk."""
    _problem: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._tapes = self.store.fetch_for(RecordedRounds, self.run.sources)
        baselines = filter(None, [self.inputs.baseline, *self.inputs.baselines.values()])
        self._baselines = [gate_input_of(log) for log in baselines]

    def steps(self, final: Mapping[Place, AttemptResult], ended: Sequence[AttemptResult]) -> Steps:
        self._final, self._ended = final, ended
        try:
            if self._wants_waves():
                try:
                    yield from self._in_waves()
                    return
                except _CannotSplit as obstacle:
                    self._notices.append(f"all cases ran, since they cannot run in waves: {obstacle}")
                    self._rounds, self.replayed = [], None
            yield from self._in_full()
        except _Halt as halt:
            self._problem = str(halt) or None

    def result(self, final: Mapping[Place, AttemptResult], ended: Sequence[AttemptResult]) -> RunResult:
        if self._sampling:
            result = self._result_at(self._sampling)
        else:
            result = summarise_attempts(self.run.shards, final, ended)
        if self._problem:
            result = result._replace(status="missing_evidence", message=self._problem)
        if result.gate_input:
            accepted = [attempt for attempt in result.attempts if attempt.attempt in result.accepted]
            result = result._replace(saving=saving_of(result.gate_input, accepted))
        return result._replace(notices=[*self._notices, *result.notices])

    def _wants_waves(self) -> bool:
        if self.replayed:
            return self.replayed.split and not self.replayed.full
        return self.policy.sequential and not self.run.full

    def _in_waves(self) -> Steps:
        owed = self._owed()
        listing = yield from self._list_cases(owed)
        if not self.replayed:
            if lost := sorted(owed - listing.cases.keys()):  # An early stop might never come to them.
                raise _CannotSplit(
                    f"the suite no longer lists {counted(len(lost), 'owed case')}: {some(lost)}"
                )
            owed.update(listing.cases)
        sampling = self._plan(owed, split=True)
        order, waves, done = cases_in_order(sampling), [], 0
        for number, look in enumerate(sampling.looks, 1):
            if look.repeats > sampling.repeats:
                break
            if selection := listing.selection(order[done : look.cases]):
                wave = yield from self._start(wave=number, selection=selection)
                waves.append(listing.with_listed_ids(wave, selection))
                if difference := surprise(waves[-1], selection):
                    raise _CannotSplit(difference)
                self._rounds[:] = [rounds.numbered_from(0, rounds.joined(waves))]
            done = look.cases
            if waves and self._stops_at(self._plan(owed, split=True), number):
                return
            self._has_looked = bool(waves)
        yield from self._in_rounds(self._plan(owed, split=True))

    def _owed(self) -> set[str]:
        if self.replayed:
            return set(expand(self.replayed.owed))
        return owed_cases(self.inputs.approved, map(self.store.fetch_gate_input, self._baselines))

    def _list_cases(self, owed: set[str]) -> Generator[Sequence[Task], None, Listing]:
        runner = self.inputs.workflow.runner
        adapter = plugins.runner_for(runner)
        if obstacle := adapter.obstacle_to_waves(runner):
            raise _CannotSplit(obstacle)
        if adapter.cases_share_state and any(
            rule.kind == "observed_count" for rule in self.policy.metric_rules
        ):
            raise _CannotSplit("max_failures counts each test, and waves would hide one that another breaks")
        if native_fields(self.policy):
            raise _CannotSplit("a rule reads the native result, and each wave would have one of its own")
        task = self._tapes.narrowed(self.tasks[0]._replace(listing=True, selection={}, shards=1))
        yield [task]
        ended = self._final[task.place]
        if ended.attempt.status == "cancelled":
            raise _Halt
        counts = ended.attempt.provenance
        calls = counts.live_calls + counts.taped_calls if counts else 0
        listed = ended.results.listed if ended.results else ()
        if calls >= MAX_LISTING_REQUESTS or (listed and calls > max(1, len(listed) / _MOST_WAVES)):
            raise _CannotSplit("the suite makes many calls as it loads, which each wave would repeat")
        if not listed:
            raise _CannotSplit(f"they could not be listed ({ended.attempt.message or 'the list is empty'})")
        if not owed and any(case.other_ids for case in listed):
            previous = previous_scores(self.store, self.run)
            return Listing(listed, {row.case_id for row in previous.rows} if previous else ())
        return Listing(listed, owed)

    def _in_full(self) -> Steps:
        self._rounds.append(rounds.numbered_from(0, (yield from self._start())))
        # After waves that were given up, the last look of their plan is the only one whose share is unspent.
        case_ids = {row.case_id for row in self._rounds[0].rows}
        sampling = self._plan(case_ids, split=self._has_looked, full=self._has_looked)
        is_first_look = sampling.looks[0].repeats == sampling.repeats
        if not (is_first_look and self._stops_at(sampling, 1)):
            yield from self._in_rounds(sampling)

    def _in_rounds(self, sampling: Sampling) -> Steps:
        for number, look in enumerate(sampling.looks, 1):
            due = range(len(self._rounds), look.repeats // sampling.repeats)
            if not due:
                continue
            tasks = {each: self._tasks(round=each) for each in due}
            is_off_the_tape = not all(one.tapes or one.foreign_tapes for one, *_ in tasks.values())
            if number > 1 and self.tasks[0].offline and is_off_the_tape:
                self._notices.append("the tape holds no further round of repeats; run without --offline")
                self._sampling = sampling.replace(taken=number - 1)
                return
            yield [task for shards in tasks.values() for task in shards]
            for each, shards in tasks.items():
                results = self._results_of(shards)
                if rounds.repeats_in(results) > sampling.repeats:
                    raise _Halt(f"round {each + 1} repeated some case more often than the first round did")
                self._rounds.append(rounds.numbered_from(each * sampling.repeats, results))
            if self._stops_at(sampling, number):
                return

    def _tasks(
        self, *, wave: int = 0, round: int = 0, selection: Mapping[str, str] | None = None
    ) -> list[Task]:
        tasks = (task._replace(wave=wave, round=round, selection=selection) for task in self.tasks)
        return list(map(self._tapes.narrowed, tasks))

    def _start(
        self, wave: int = 0, selection: Mapping[str, str] | None = None
    ) -> Generator[Sequence[Task], None, Results]:
        yield (tasks := self._tasks(wave=wave, selection=selection))
        return self._results_of(tasks)

    def _results_of(self, shards: Sequence[Task]) -> Results:
        """What the shards of one wave or round returned. Unless all of it is there, none of it counts."""
        results = [found for task in shards if (found := self._final[task.place].results)]
        if len(results) < len(shards):
            raise _Halt
        if problem := shard_problem(results):
            raise _Halt(problem)
        return rounds.joined(results)

    def _plan(self, owed: set[str], *, split: bool, full: bool = False) -> Sampling:
        """The looks. Those at cases are fixed before the first; the repeats of a round are known after it."""
        return self.replayed or plan_sampling(
            self.policy,
            seed=self.run.execution,
            owed=owed,
            baselines=self._baselines,
            split=split,
            full=full or self.run.full,
            repeats=rounds.repeats_in(self._rounds[0]) if self._rounds else 1,
        )

    def _stops_at(self, sampling: Sampling, look: int) -> bool:
        sampling = sampling.replace(taken=look)
        if self.replayed:
            stops = look >= self.replayed.taken
        else:
            stops = sampling.is_complete or not self._gate_goes_on(sampling)
        self._sampling = sampling if stops else None
        return stops

    def _gate_goes_on(self, sampling: Sampling) -> bool:
        result = self._result_at(sampling)
        if not result.gate_input:  # So far every case was skipped.
            return sampling.stopped_early
        stored = self.store.gate_inputs.decode(result.gate_input.encode())  # as the final decision reads it
        return decide_on(self.store, self.inputs, result, stored, None).goes_on

    def _result_at(self, sampling: Sampling) -> RunResult:
        first = self._rounds[0]
        whole = rounds.joined(self._rounds)
        whole = Results(whole.rows, whole.details, first.native, first.outline)
        result = merge_results(summarise_attempts(self.run.shards, self._final, self._ended), [whole])
        if not result.gate_input:
            return result
        header = result.gate_input.header.replace(sampling=sampling)
        return result._replace(gate_input=result.gate_input._replace(header=header))
