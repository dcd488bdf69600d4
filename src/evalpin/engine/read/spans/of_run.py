"""A run's spans, gathered from its shards, waves, rounds and tries, and from the runs that it resumed."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress

from msgspec import structs

from evalpin.engine.read.related import producer_of
from evalpin.engine.read.spans.formats import read_spans, start_order
from evalpin.engine.read.spans.span import Span, allowed_spans
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import StoreReader
from evalpin.errors import MissingObjectError
from evalpin.records.digest import Digest
from evalpin.records.run import FrameworkAttempt
from evalpin.records.scores import GateInput


def run_spans(store: StoreReader, log: RunLog, *, egress: Collection[str] | None = None) -> list[Span]:
    """The spans by their start. A case that several attempts ran has those of the last one that left any.

    `egress` lists the kinds of raw content that may be shown. Raises `MissingObjectError` if the traces are gone.
    """
    if egress is not None and "span_names" not in egress:
        return []
    producer = producer_of(store, log)
    artifacts = list(_newest_first(store, producer))
    store.require(digest for digest, _ in artifacts)
    owners: dict[Hashable, int] = {}
    by_round: dict[int, list[Span]] = defaultdict(list)
    for age, (digest, attempt) in enumerate(artifacts):
        for span in read_spans(store.read(digest)):
            case = span.case_id, span.variant, span.replicate
            part = attempt.round, case if span.case_id else (attempt.wave, attempt.shard)
            if owners.setdefault(part, age) == age:
                by_round[attempt.round].append(span)
    gate_input = _gate_input(store, producer) if by_round else None
    return allowed_spans(sorted(_as_in_rows(by_round, gate_input), key=start_order), egress)


def trace_objects(store: StoreReader, log: RunLog) -> list[Digest]:
    """The objects that `run_spans` reads."""
    return [digest for digest, _ in _newest_first(store, producer_of(store, log))]


def _newest_first(store: StoreReader, log: RunLog) -> Iterator[tuple[Digest, FrameworkAttempt]]:
    while True:
        attempts = {attempt.attempt: attempt for attempt in log.attempts}
        traces = [(one.attempt or 0, one.object) for one in log.artifacts if one.name == "traces"]
        for number, digest in sorted(traces, reverse=True):
            yield (
                digest,
                attempts.get(number) or FrameworkAttempt(attempt=number),
            )  # An import has no attempt.
        if not (resumed := log.run.source("resumed")):
            return
        log = store.log(resumed)


def _gate_input(store: StoreReader, log: RunLog) -> GateInput | None:
    with suppress(MissingObjectError):
        if artifact := log.artifact("gate_input"):
            return store.gate_input(artifact.object)
    return None


def _as_in_rows(by_round: dict[int, list[Span]], gate_input: GateInput | None) -> Iterator[Span]:
    """Numbers repeats on from round to round, as rows do, and fills in a variant or a repeat that can only be one."""
    sampling = gate_input.header.sampling if gate_input else None
    repeats = sampling.repeats if sampling else None
    trials: dict[tuple[str | None, int], set[tuple[str, int]]] = defaultdict(set)
    for row in gate_input.rows if gate_input else ():
        trials[row.case_id, row.replicate // repeats if repeats else 0].add((row.variant, row.replicate))
    for number, spans in by_round.items():
        for span in spans:
            variant, replicate = span.variant, span.replicate
            if number and replicate is not None:
                replicate = number * repeats + replicate if repeats else None
            if variant is None or replicate is None:
                fitting = [
                    trial
                    for trial in trials.get((span.case_id, number), ())
                    if variant in (None, trial[0]) and replicate in (None, trial[1])
                ]
                if len({name for name, _ in fitting}) == 1:
                    variant, replicate = fitting[0] if len(fitting) == 1 else (fitting[0][0], None)
            yield structs.replace(span, variant=variant, replicate=replicate)
