"""What a decided run tells its reader about cases that did not run, and about earlier runs like it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from evalpin.engine.read.provenance import drawn_on
from evalpin.engine.read.related import Values, counterparts, producer_of
from evalpin.engine.run_log import RunLog, gate_input_of
from evalpin.engine.store import Store, StoreReader
from evalpin.errors import EvalpinError
from evalpin.ledger import chain
from evalpin.phrases import counted, some
from evalpin.policies.cases.accounts import NOW_SKIPS, AccountedRows, account_for_cases, is_skip
from evalpin.policies.cases.lists import from_groups
from evalpin.policies.measurements import Evidence
from evalpin.records.acts import Promotion
from evalpin.records.approved import ApprovedCases
from evalpin.records.decision import GateDecision
from evalpin.records.policy import GatePolicy
from evalpin.records.run import RunId, WorkflowRun
from evalpin.records.scores import CaseDetail, GateInput, ScoreRow, decode_details

_RECENT_RUNS = 20
"""How far back the previous run of a workflow is looked for."""
_RECENT_EXECUTIONS = 200
"""How many of the newest runs of one execution are searched for a block."""
_SHOWN_REASONS = 5
_REASON_LENGTH = 120
_MOST_EARLIER_BASELINES = 24
_MOST_EARLIER_BYTES = 64 * 2**20
"""How many earlier baselines a run is compared with, and how large their rows may be together."""


def decision_notices(
    store: Store,
    run: WorkflowRun,
    decision: GateDecision,
    gate_input: GateInput,
    approved: ApprovedCases | None,
    details: Sequence[CaseDetail],
) -> Iterator[str]:
    not_run = gate_input.header.sampling.not_run if gate_input.header.sampling else 0
    if not_run and not decision.not_run:
        yield (
            f"the run stopped early under another policy or baseline, so what it left out counts as missing "
            f"({counted(not_run, 'case')}); `evalpin run --full` runs them"
        )
    has_exclusions = any(row.excluded is not None for row in gate_input.rows)
    if approved or has_exclusions:
        baseline = store.fetch_gate_input(decision.facts.baseline) if decision.facts.baseline else None
        if not_run:
            from evalpin.policies.sequential.evidence import without_cases_not_run

            _, baseline, approved, _ = without_cases_not_run(Evidence(gate_input, baseline, approved))
        settled = account_for_cases(gate_input, baseline, approved, decision.facts.variants)
        yield from _shortfall(settled)
        if renamed := {case_id for case_id, _, _ in settled.perhaps_renamed}:
            yield (
                f"the comparison counts {counted(len(renamed), 'given-up case')} as missing, since as many new "
                "cases fail and may be those under other names; if they are not, add them in a change of their own"
            )
        skips = [row for row in settled.candidate.rows if is_skip(row)]
        skips += [row for row in gate_input.rows if settled.shortfall.get(row.case_key) == NOW_SKIPS]
        is_comparable = approved or baseline or not not_run  # The previous run had other cases.
        if (
            skips
            and is_comparable
            and (change := _change_in_skips(store, run, _count(skips), baseline, approved))
        ):
            yield f"{change}:{_reasons(skips, details or _details_of_source(store, run))}"
    if decision.decision != "block":
        yield from _blocked_before(store, run)


def slow_falls(
    store: Store, run: WorkflowRun, decision: GateDecision, gate_input: GateInput, baseline: RunLog, name: str
) -> Iterator[str]:
    """Notices if the run is clearly below an earlier baseline of this name, though it passes against today's."""
    policy = store.fetch_record(GatePolicy, run.parts.gate_policy)
    if any(rule.compares for rule in policy.metric_rules) and store.ledger.heads(Promotion, name):
        from evalpin.policies.sequential.falls import clear_falls, describe_fall

        earlier = _earlier_baselines(store, name, baseline, run.cell_values)
        yield from map(describe_fall, clear_falls(policy, gate_input, earlier, decision.facts.variants))


def _earlier_baselines(store: Store, name: str, current: RunLog, cell: Values) -> Mapping[str, GateInput]:
    """The rows of the runs that were promoted under `name` before `current`, by a label for each."""
    rows = current.artifact("gate_input")
    most = min(_MOST_EARLIER_BASELINES, max(2, _MOST_EARLIER_BYTES // rows.size if rows else 0))
    held = events = store.ledger.acts_of(Promotion, name)
    if chain.unheld(held):  # The store has only the end of the name's history.
        with suppress(EvalpinError):
            events = store.remote.sample_promotions(name, most + 1) or held
    cells = {current.run_id, *(current.run.cell.runs if current.run.cell else ())}
    own = [event for event in held if (event.record.late or event.record).run_id in cells] or held
    promoted = [event.record.run_id for event in events if event.sequence < own[-1].sequence]
    earlier = list(dict.fromkeys(run_id for run_id in promoted if run_id not in cells))
    return dict(_rows_of(store, _spread(earlier, most), cell))


def _spread(run_ids: Sequence[RunId], most: int) -> Sequence[RunId]:
    """At most this many, evenly from the first to the last. A slow fall shows against any of the old ones."""
    if len(run_ids) <= most:
        return run_ids
    return [run_ids[step * (len(run_ids) - 1) // (most - 1)] for step in range(most)]


def _rows_of(store: Store, run_ids: Sequence[RunId], cell: Values) -> Iterable[tuple[str, GateInput]]:
    def read(reader: StoreReader) -> list[tuple[str, GateInput]]:
        """It goes on past each run that is absent, so that all of them are fetched together."""
        found = []
        for run_id in run_ids:
            with suppress(EvalpinError):  # It has expired, or is still at the remote.
                if log := counterparts(reader, reader.log(run_id), [cell])[0]:
                    found.append((log.run_id[:12], reader.gate_input(gate_input_of(log))))
        return found

    try:
        return store.fetch_for(read)
    except EvalpinError:  # The remote is out of reach, or damaged.
        return read(store)


def _shortfall(settled: AccountedRows) -> Iterator[str]:
    skipping = {case_id for (case_id, _, _), error in settled.shortfall.items() if error == NOW_SKIPS}
    absent = {case_id for case_id, _, _ in settled.shortfall} - skipping
    for case_ids, what in ((absent, "did not come back in full"), (skipping, "skipped")):
        if case_ids:
            yield (
                f"{counted(len(case_ids), 'case')} that the lock approves {what}, which counts as missing: "
                f"{some(sorted(case_ids))}. If that is meant, `evalpin lock --drop-cases` gives them up"
            )


def _change_in_skips(
    store: Store, run: WorkflowRun, count: int, baseline: GateInput | None, approved: ApprovedCases | None
) -> str | None:
    """Says how the number of skips differs from the lock's, the baseline's or the previous run's, if it does."""
    earlier = {}
    if approved:
        skipped = {(case_id, variant) for case_id, _, variant in from_groups(approved.skipped)}
        earlier["when the lock was made"] = len(skipped)
    if baseline:
        earlier["in the baseline"] = _count_skips(baseline)
    if not earlier and (previous := previous_scores(store, run)):
        sampling = previous.header.sampling
        if not (sampling and sampling.stopped_early):
            earlier["in the previous run"] = _count_skips(previous)
    for when, before in earlier.items():
        if before != count:
            return f"{counted(count, 'case')} skipped, against {before:,} {when}"
    return None


def previous_scores(store: Store, run: WorkflowRun) -> GateInput | None:
    """The rows of this store's last successful run of the same runner, name and matrix cell."""
    with suppress(EvalpinError):  # A notice is not worth losing the run for, if those rows are gone.
        for log in map(store.log, islice(store.ledger.own_runs(), _RECENT_RUNS)):
            same_cell = log.run.cell_values == run.cell_values
            alike = same_cell and (log.run.parts.runner, log.run.name) == (run.parts.runner, run.name)
            if alike and log.succeeded and (artifact := log.artifact("gate_input")):
                return store.fetch_gate_input(artifact.object)
    return None


def _details_of_source(store: Store, run: WorkflowRun) -> Sequence[CaseDetail]:
    """The case details of the run that `run` took its evidence from, since `run` then has none of its own."""
    with suppress(EvalpinError):
        source = run.source("evidence")
        if source and (artifact := producer_of(store, store.fetch_log(source)).artifact("details")):
            return decode_details(store.fetch_for(StoreReader.read, artifact.object))
    return ()


def _reasons(skips: Sequence[ScoreRow], details: Sequence[CaseDetail]) -> str:
    """One line for each of the commonest reasons. A framework's own words are in the case's details."""
    reasons = {(row.case_id, row.variant): row.excluded or "" for row in skips}
    skipped = {row.key for row in skips} | {(row.case_id, None, row.variant, row.replicate) for row in skips}
    for detail in details:
        if detail.message and (detail.case_id, detail.criterion, detail.variant, detail.replicate) in skipped:
            reasons[detail.case_id, detail.variant] = detail.message.strip().partition("\n")[0]
    counts = Counter(reason[:_REASON_LENGTH] or "no reason was given" for reason in reasons.values())
    ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    lines = [f"{count:,}: {reason}" for reason, count in ranked[:_SHOWN_REASONS]]
    if others := sum(count for _, count in ranked[_SHOWN_REASONS:]):
        lines.append(f"{others:,}: other reasons")
    return "".join(f"\n  {line}" for line in lines)


def _blocked_before(store: Store, run: WorkflowRun) -> Iterator[str]:
    """A notice if this execution was blocked before, since rerunning a random system until it passes proves little."""
    if run.runner == "import":  # All imports of one format share an execution digest.
        earlier = [source.run_id for source in run.sources if source.role == "evidence"]
    else:
        earlier = store.ledger.runs_of(run.execution)[:_RECENT_EXECUTIONS]
    if resumed := run.source("resumed"):
        logs = drawn_on(store.log, store.log(resumed), ["resumed"])
        finished = {log.run_id for log in logs if log.run.workflow == run.workflow and _was_cut_short(log)}
        earlier = [run_id for run_id in earlier if run_id not in finished]
    if blocked := store.ledger.blocked_among(earlier):
        times = "once" if len(blocked) == 1 else f"{len(blocked):,} times"
        yield f"the same execution was blocked before in this store ({times}, last in run {blocked[0][:12]})"


def _was_cut_short(log: RunLog) -> bool:
    """Whether a run broke or met an outage. To finish such a run is no second try, since its failures stand."""
    return not log.succeeded or log.met_an_outage


def _count_skips(gate_input: GateInput) -> int:
    return _count(filter(is_skip, account_for_cases(gate_input, gate_input).candidate.rows))


def _count(rows: Iterable[ScoreRow]) -> int:
    return len({(row.case_id, row.variant) for row in rows})
