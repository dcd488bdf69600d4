"""What is said of a run, the same in the terminal and in every report. Users' text in it is not escaped yet."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple

from click import unstyle

from evalpin.engine.read.provenance import totals
from evalpin.engine.read.related import producer_of
from evalpin.engine.read.view import Run
from evalpin.engine.store import StoreReader
from evalpin.phrases import counted
from evalpin.policies.decisions import can_sign_off, gate_notices
from evalpin.records.decision import Estimate, RuleResult
from evalpin.records.digest import PREFIX, Digest, short
from evalpin.records.event import Event
from evalpin.records.workflow import EnvironmentVersion
from evalpin.report.figures import case_name
from evalpin.report.text import cell_name

Tone = Literal["good", "bad", "unsure", "review"]

PREDICTIVE = "out/predictive.json"
"""The artifact that holds one attempt's counts of a classifier's answers."""

_EXCERPT_BYTES = 4096
_TAIL_LINES = 10
_OF_A_CLASSIFIER = (
    "Confusion for ",
    "Calibration: ",
    "Thresholds: ",
    "The macro average ",
    "The micro average ",
)
_STATES: dict[str, tuple[str, Tone]] = {
    "PASS": ("PASS", "good"),
    "FAIL": ("FAIL", "bad"),
    "INSUFFICIENT_EVIDENCE": ("UNDECIDED", "unsure"),
    "MANUAL_REVIEW": ("REVIEW", "review"),
}
_BLOCKS: dict[str, tuple[str, Tone]] = {
    "failed": ("a rule failed", "bad"),
    "undecided": ("not enough evidence", "unsure"),
    "review": ("a person must review", "review"),
    "broken": ("the run is broken", "bad"),
}
_EVENT_KEYS = (
    "kind",
    "attempt",
    "name",
    "status",
    "decision",
    "workflow",
    "object",
    "gate_input",
    "gate_decision",
)


class Label(NamedTuple):
    word: str
    why: str
    tone: Tone


class Step(NamedTuple):
    command: str
    purpose: str


class Excerpt(NamedTuple):
    title: str
    object: Digest
    lines: list[str]


def title(run: Run) -> str:
    opening = run.log.run
    cell = cell_name(opening.cell_values)
    return f"{opening.name or opening.runner} {cell}".strip()


def verdict(run: Run) -> Label:
    if run.replay and (run.log.succeeded or run.replay.reproduced):
        original = f"run {run.replay.of[:12]}"
        if run.replay.reproduced:
            return Label("REPRODUCED", f"the same cases, scores and decision as {original}", "good")
        return Label("DIFFERS", f"from {original}", "bad")
    if not run.gate:
        return Label("NOT GATED", run.status, "unsure")
    if run.signed_off:
        return Label("SIGNED OFF", f"by {run.signed_off.actor}: {run.signed_off.reason}", "good")
    if run.gate.decision == "block":
        return Label("BLOCK", *_BLOCKS[run.gate.cause or "broken"])
    return Label("PASS", "", "good") if run.gate.decision == "pass" else Label("WARN", "", "unsure")


def rule_state(rule: RuleResult) -> Label:
    word, tone = _STATES[rule.state]
    effect = {"allow": "does not block", "warn": "warns", "block": ""}[rule.action]
    return Label(word, "" if rule.state == "PASS" else effect, tone)


def tone_for(rule: RuleResult, found: Estimate) -> Tone:
    """Returns the tone of a rule's state for the variant that one of its estimates belongs to."""
    state = next((finding.state for finding in rule.findings if finding.variant == found.variant), rule.state)
    return _STATES[state][1]


def started(run: Run) -> str:
    return run.log.events[0].timestamp[: len("YYYY-MM-DDThh:mm")].replace("T", " ")


def distances(run: Run) -> Iterator[str]:
    """Says how far each baseline is behind the commit that the run's change merges into."""
    if target := run.log.run.merges_into:
        into = f"{target.commit[:12]}, which this merges into"
        for one in target.baselines:
            which = "a run, under this suite," if one.measured else "the run"
            if one.behind == 0:
                yield f"{one.name} is {which} of commit {into}"
            elif one.behind and one.commit:
                behind = counted(one.behind, "commit")
                yield f"{one.name} is {which} of commit {one.commit[:12]}, {behind} behind {into}"
            else:
                own = f"commit {one.commit[:12]}" if one.commit else "no known commit"
                yield f"{one.name} is a run of {own}; it is not known how far that is from {into}"


def notices(run: Run) -> Iterator[str]:
    stored = run.log.completion.notices if run.log.completion else ()
    if len(run.log.last_attempts) > 1:
        # Each attempt knows only its own cases. The section on the classifier adds them up.
        stored = tuple(notice for notice in stored if not notice.startswith(_OF_A_CLASSIFIER))
    yield from stored
    yield from gate_notices(run.gate) if run.gate else ()


def next_steps(store: StoreReader, run: Run) -> Iterator[Step]:
    short_id = run.run_id[:12]
    if run.replay and run.replay.reproduced:
        return
    if run.allowed and not run.replay:
        yield _replay_step(store, run)
        if _is_worth_resuming(run) and any(metric.missing for metric in run.metrics):
            yield _resume_step(run)
        return
    baseline = run.log.run.source("baseline")
    if run.gate and not run.replay and can_sign_off(run.gate) is None:
        if run.log.verdict and run.log.verdict.gate_decision == run.gate.digest():
            yield Step(f'evalpin signoff {short_id} --reason "..."', "accepts it as it is")
        elif baseline:  # This is a page's own comparison, and a sign-off would accept another decision.
            command = f"evalpin compare --baseline {baseline[:12]} --candidate {short_id}"
            yield Step(command, "records this decision, which can then be signed off")
    if baseline:
        yield Step(f"evalpin diff {baseline[:12]} {short_id}", "lists what changed since the baseline")
    if run.status != "unsupported":
        yield Step(f"evalpin checkout {short_id} DIR", "writes out the inputs, logs and results")
    if _is_worth_resuming(run):
        yield _resume_step(run)


def _resume_step(run: Run) -> Step:
    # The calls that a resumed run takes count towards its limits, so under the same ones it would stop again.
    needs = "a higher limit and the same" if run.status == "resource_exhausted" else "the same file and"
    return Step(f"evalpin run --resume {run.run_id[:12]}", f"finishes it, if given {needs} options")


def _is_worth_resuming(run: Run) -> bool:
    """Whether the run was cut short after it had done some work, or some of its calls failed in transit."""
    log, counts = run.log, totals(run.log)
    if log.run.kind != "execute" or run.status in ("running", "subject_error"):
        return False
    has_work = any(artifact.name == "tape" or artifact.path for artifact in log.artifacts)
    was_cut_short = run.status in ("cancelled", "timed_out", "resource_exhausted")
    return counts.failed_in_transit > 0 or (was_cut_short and has_work)


def every_step(store: StoreReader, run: Run) -> list[Step]:
    """Returns the next steps with a replay always among them, since a report may be read much later."""
    return list(dict.fromkeys([_replay_step(store, run), *next_steps(store, run)]))


def _replay_step(store: StoreReader, run: Run) -> Step:
    command = f"evalpin replay {run.run_id[:12]}"
    if run.log.run.runner == "import":
        return Step(command, "reads and gates the stored files again")
    # A run without a sandbox counts as `live` too, but it needs no --live unless its network was on.
    if run.reproducibility == "live" and _had_open_network(store, run):
        return Step(f"{command} --live", "runs it again from the store, and may call out")
    return Step(command, "runs it again from the store")


def _had_open_network(store: StoreReader, run: Run) -> bool:
    digest = run.log.run.parts.environment
    return store.cas.has(digest) and store.load(EnvironmentVersion, digest).network == "on"


def seconds_into(run: Run, event: Event) -> float:
    start, time = (datetime.fromisoformat(e.timestamp) for e in (run.log.events[0], event))
    return (time - start).total_seconds()


def event_facts(event: Event) -> str:
    facts = []
    for key in _EVENT_KEYS:
        if key in event.payload:
            fact = f"attempt {event.payload[key]}" if key == "attempt" else str(event.payload[key])
            facts.append(short(fact) if fact.startswith(PREFIX) else fact)
    return " ".join(facts)


def replay_difference(difference: Mapping[str, Any]) -> str:
    if "message" in difference:
        return f"{difference['kind']}: {difference['message']}"
    before, after = (
        ", ".join(v) if isinstance(v, list) else v for v in (difference["before"], difference["after"])
    )
    which = difference.get("id", "")
    if difference["kind"] == "case":
        which = case_name(difference["case_id"], difference["criterion"], difference["variant"])
    return f"{difference['kind']} {which}".rstrip() + f": was {before or 'absent'}, now {after or 'absent'}"


def excerpts(store: StoreReader, run: Run) -> Iterator[Excerpt]:
    """Quotes the attempt that broke a run: the requests that its tape lacked, or else its last lines."""
    log = producer_of(store, run.log)
    broken = next((attempt.attempt for attempt in log.last_attempts if attempt.status != "succeeded"), 0)
    held = {
        a.name: a.object for a in log.artifacts if a.attempt == broken and a.size and store.cas.has(a.object)
    }
    if "misses" in held:
        if not run.replay:  # A replay already lists them among its differences.
            head = next(store.cas.stream(held["misses"]))[:_EXCERPT_BYTES]
            yield Excerpt("Not on the tape", held["misses"], _lines(head))
        return
    for name in [name for name in ("stderr", "stdout") if name in held]:
        tail = b""
        for chunk in store.cas.stream(held[name]):
            tail = (tail + chunk)[-_EXCERPT_BYTES:]
        yield Excerpt(f"The end of {name}", held[name], _lines(tail)[-_TAIL_LINES:])


def _lines(output: bytes) -> list[str]:
    return unstyle(output.decode(errors="replace")).expandtabs().strip().splitlines()


def gist(message: str | None) -> str:
    """Returns the first line of a message, without a framework's colours."""
    return unstyle(message or "").strip().partition("\n")[0].rstrip()
