"""A run in the terminal: what ran, what it scored, what failed, each rule's reason, and what to do next."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from click import style

from evalpin.encoding import parse_stored
from evalpin.engine.read.related import producer_of
from evalpin.engine.read.view import Run, gravity
from evalpin.engine.store import StoreReader
from evalpin.policies.explain import explain
from evalpin.records.decision import Estimate
from evalpin.records.digest import short
from evalpin.records.event import Event
from evalpin.records.policy import GatePolicy
from evalpin.records.run import Source
from evalpin.report import wording
from evalpin.report.figures import counts, interval, limits_on, metric_name, value
from evalpin.report.looks import extent
from evalpin.report.text import cell_name, line, table, width, wrapped

if TYPE_CHECKING:
    from evalpin.report.run_report import RunReport

_SHOWN, _FEW = 10, 5
"""How many cases a long and a short list show. `--json` and the HTML report have them all."""

_COLORS = {"good": "green", "bad": "red", "unsure": "yellow", "review": "magenta"}
_KIND_COLORS = {"lost": "red", "failed": "red", "missing": "yellow", "flaky": "yellow", "gained": "green"}
_TIME_OF_DAY = slice(len("YYYY-MM-DDT"), len("YYYY-MM-DDThh:mm:ss.fff"))
_NARROW = 72
"""Below this width, further lines are not indented past their label."""


def run(store: StoreReader, run: Run) -> Iterator[str]:
    policy, report = store.load(GatePolicy, run.log.run.parts.gate_policy), _report(store, run)
    yield from _heading(store, run)
    yield from _section("Metrics", _estimates(policy, report.metrics if report else run.metrics))
    yield from _section("Against the baseline", _estimates(policy, run.differences, signed=True))
    yield from _section("Variants", _variants(store, run))
    yield from _section("Classifier", _classifier(store, run))
    yield from _cases(report) if report else ()
    yield from _section("What broke", _breakage(store, run))
    yield from _section("Rules", _rules(policy, run, report))
    yield from _section("Differences from the original", _replay_differences(run))
    yield from _section("In short", _answers(report) if report else ())
    yield ""
    yield _verdict(run)
    steps = list(wording.next_steps(store, run))
    if run.gate and run.log.succeeded and not run.allowed and not run.replay:
        steps.insert(0, wording.Step(f"evalpin view {run.run_id[:12]}", "opens the report in a browser"))
    yield from (style(text, dim=True) for text in table(None, steps, "  "))


def matrix(store: StoreReader, runs: Sequence[Run]) -> Iterator[str]:
    """Yields the full report of each cell that was not allowed, and then how all the cells compare.

    If no such report gave a headline, the gravest cell gives one, which also tells of the others.
    """
    from evalpin.report.matrix import terminal as side_by_side
    from evalpin.report.matrix.table import of_cells

    for cell in runs:
        if not cell.allowed and (cell.gate or not cell.log.succeeded):
            yield from run(store, cell)
            yield ""
    if found := of_cells(store, runs):
        if lines := list(side_by_side.against_the_best(found)):
            yield from (style("Against the best", bold=True), *lines, "")
        yield from side_by_side.overview(found)
    has_headline = [cell for cell in runs if _is_compared(cell) and cell.gate and cell.log.succeeded]
    if has_headline and all(cell.allowed for cell in has_headline):
        first = min(has_headline, key=gravity)
        if report := _report(store, first):
            yield from _section(f"In short, for {cell_name(first.log.run.cell_values)}", _answers(report))


def events(found: Sequence[Event]) -> Iterator[str]:
    rows = [[e.sequence, e.timestamp[_TIME_OF_DAY], e.type, wording.event_facts(e)] for e in found]
    return table(["#", "time (UTC)", "type", ""], rows)


def _section(title: str, lines: Iterator[str] | Sequence[str]) -> Iterator[str]:
    if body := list(lines):
        yield from ("", style(title, bold=True), *body)


def _heading(store: StoreReader, run: Run) -> Iterator[str]:
    log, opening = run.log, run.log.run
    what = [opening.name, opening.runner, cell_name(opening.cell_values)]
    seconds = wording.seconds_into(run, log.events[-1])
    facts = [opening.kind, run.status, f"{seconds:.1f} s", run.reproducibility]
    rows = [["run", f"{run.run_id[:12]}  {', '.join(facts)}"], ["workflow", run.workflow]]
    rows += [[source.role, _source(source)] for source in opening.sources]
    rows += [["distance", distance] for distance in wording.distances(run)]
    artifact = log.artifact("environment", log.attempts[-1].attempt) if log.attempts else None
    if artifact and store.cas.has(artifact.object):
        host = parse_stored(store.read(artifact.object), "environment")
        rows += [[key, host[key]] for key in ("interpreter", "isolation") if host.get(key)]
    if len(log.attempts) > 1:
        shards = f" in {opening.shards} shards" if opening.shards > 1 else ""
        rows.append(["attempts", f"{len(log.attempts)}{shards}"])
    if cases := extent(run):
        rows.append(["cases", cases])
    yield style(line("  ".join(filter(None, what))), bold=True)
    yield from (wrapped(f"  {key:11}  ", line(text), _indent(15)) for key, text in rows)


def _source(source: Source) -> str:
    return f"run {source.run_id[:12]}" + (f", as {source.name}" if source.name else "")


def _report(store: StoreReader, run: Run) -> "RunReport | None":
    """Loads the report writer only for a run that has cases or a comparison to tell of."""
    if not _is_compared(run) and not any(metric.failures or metric.missing for metric in run.metrics):
        return None
    from evalpin.report.run_report import RunReport

    return RunReport(store, run)


def _is_compared(run: Run) -> bool:
    return bool(run.log.run.source("baseline") or (run.gate and run.gate.facts.baselines))


def _answers(report: "RunReport") -> Iterator[str]:
    """Yields the headline of a comparison. Without one, the rules' own sentences say it all."""
    if not _is_compared(report.run) or not report.run.gate or not report.run.log.succeeded:
        return
    from evalpin.report.headline.answers import answers

    for answer in answers(report):
        yield wrapped("  ", line(f"{answer.question.rstrip('?')}: {answer.short}. {answer.long}"), "    ")


def _estimates(policy: GatePolicy, metrics: Sequence[Estimate], *, signed: bool = False) -> Iterator[str]:
    rows = []
    for metric in metrics[: 3 * _SHOWN]:
        limits = limits_on(policy, metric, paired=signed)
        figures = (show(metric, signed=signed, beside=limits) for show in (value, interval))
        rows.append([metric_name(metric), *figures, counts(metric)])
    yield from table(None, rows, "  ")
    yield from _more(len(metrics) - len(rows))


def _variants(store: StoreReader, run: Run) -> Iterator[str]:
    if len({metric.variant for metric in run.metrics}) < 2:
        return
    from evalpin.report.matrix import terminal as side_by_side
    from evalpin.report.matrix.table import of_variants

    if found := of_variants(store, run):
        yield from side_by_side.overview(found, "  ")
        yield from side_by_side.against_the_best(found)


def _classifier(store: StoreReader, run: Run) -> Iterator[str]:
    log = producer_of(store, run.log)
    if not run.log.succeeded or not any(artifact.name == wording.PREDICTIVE for artifact in log.artifacts):
        return
    from evalpin.report.classifier import classifier_of
    from evalpin.report.evidence import ReportEvidence

    if found := classifier_of(ReportEvidence(store, run.log)):
        yield from table(*found.as_table(), "  ")
        if len(log.last_attempts) > 1:  # A single attempt has these among its notices.
            yield from (wrapped("  ", line(note), "    ") for note in found.summary)


def _cases(report: "RunReport") -> Iterator[str]:
    """Lists the cases that went wrong, lost ones first, and then a few of each other kind of change."""
    from evalpin.report.cases import WRONG

    run, lines = report.run, []
    # Failures that stop nothing get less room, unless they are new.
    tolerated = (run.allowed or not run.gate) and not report.foremost.count("lost")
    for kinds in (WRONG, ("gained",), ("removed",), ("skipped",), ("flaky",), ("added",)):
        limit = _SHOWN if kinds == WRONG and not tolerated else _FEW
        for case in report.foremost.first(*kinds)[:limit]:
            lines.append(f"  {style(f'{case.kind:7}', _KIND_COLORS.get(case.kind))}  {line(case.title, 200)}")
            if case.gist:
                lines.append(style(_indent(11) + line(case.gist, width() - len(_indent(11))), dim=True))
        lines += _more(report.foremost.count(*kinds) - limit)
    if lines and not tolerated:
        hint = wording.Step(f"evalpin show {run.run_id[:12]} --case ID", "shows one, with its steps")
        lines += [style(text, dim=True) for text in table(None, [hint], "  ")]
    yield from _section(wrapped("", report.tallied, "  "), lines)


def _breakage(store: StoreReader, run: Run) -> Iterator[str]:
    if run.log.succeeded or not run.log.completion:
        return
    first, *rest = (run.log.completion.message or "").split("\n")
    yield wrapped(f"  {run.status}: ", line(first), "    ")
    yield from (f"  | {line(text)}" for text in rest)
    for excerpt in wording.excerpts(store, run):
        yield wrapped("  ", f"{excerpt.title} (evalpin cat {short(excerpt.object)}):", "    ")
        yield from (style(f"  | {line(text, width() - 4)}", dim=True) for text in excerpt.lines)


def _rules(policy: GatePolicy, run: Run, report: "RunReport | None") -> Iterator[str]:
    if not run.gate or not run.log.succeeded:
        return
    for rule in run.gate.rules:
        word, effect, tone = wording.rule_state(rule)
        name = f"{rule.id} ({effect})" if effect else rule.id
        sentence = report.sentence(rule) if report else explain(policy, rule)
        yield labelled(word, tone, line(f"{name}: {sentence}"))


def _replay_differences(run: Run) -> Iterator[str]:
    for found in (run.replay.differences, run.replay.responses) if run.replay else ():
        for difference in found[:_SHOWN]:
            first, *rest = wording.replay_difference(difference).split("\n")
            yield from (f"  {line(first)}", *(f"  | {line(text)}" for text in rest))
        yield from _more(len(found) - _SHOWN)


def _verdict(run: Run) -> str:
    word, why, tone = wording.verdict(run)
    text = wrapped(f"{word}  ", line(why), "  ").rstrip()
    return text.replace(word, style(word, _COLORS[tone], bold=True), 1)


def labelled(word: str, tone: wording.Tone, text: str) -> str:
    """Returns a state in colour, with a sentence beside it."""
    lines = wrapped(f"  {word:9}  ", text, _indent(13))
    return lines.replace(word, style(word, _COLORS[tone], bold=True), 1)


def _more(count: int) -> Iterator[str]:
    if count > 0:
        yield style(f"  and {count:,} more", dim=True)


def _indent(columns: int) -> str:
    return " " * (columns if width() >= _NARROW else 4)
