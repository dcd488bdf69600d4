"""The three things that a reviewer asks of a check: what got worse, whether it is noise, and what to do."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from evalpin.phrases import counted, some
from evalpin.policies.decisions import gate_notices
from evalpin.records.decision import Estimate, RuleResult
from evalpin.report import wording
from evalpin.report.figures import counts, interval, limits_on, metric_name, number, value
from evalpin.report.headline.advice import advice
from evalpin.report.headline.lead import Lead, Move, lead_of, level_of, moved, setbacks
from evalpin.report.headline.other_cells import CellSetbacks, in_other_cells
from evalpin.report.headline.unscored import Unscored, unscored
from evalpin.report.run_report import RunReport
from evalpin.report.spending import Rise

_NAMED_MOVES, _NAMED_LOSSES = 3, 2
_TOLD_CELLS, _NAMED_CELLS = 2, 8
_ENDINGS = {"FAIL": "fails", "INSUFFICIENT_EVIDENCE": "is undecided", "MANUAL_REVIEW": "needs a review"}


class Answer(NamedTuple):
    question: str
    short: str
    long: str


def answers(report: RunReport) -> list[Answer]:
    run, cells = report.run, in_other_cells(report)
    found: Sequence[Answer | None]
    if run.log.succeeded:
        found = _findings(report)
    else:
        status = run.status.replace("_", " ").capitalize()
        found = [Answer("What happened", status, wording.gist(report.breakage))]
    action = Answer("What to do", *advice(report, [cell.name for cell in cells if cell.deserves_a_look]))
    return [answer for answer in (*found, _other_cells(cells), action) if answer]


def _findings(report: RunReport) -> tuple[Answer | None, Answer | None]:
    """The first answer, and whether it is noise."""
    lead, losses, rises = lead_of(report), unscored(report), report.rises
    is_blocked = bool(report.run.gate and report.run.gate.decision == "block")
    if (losses or rises) and not (lead.rule or is_blocked or setbacks(report)):
        return _beside_steady_scores(lead, losses, rises)
    finding = _finding(report, lead)
    if lead.evidence and _is_about_missing_cases(lead):
        losses = [one for one in losses if metric_name(one.metric) != metric_name(lead.evidence)]
    also = [some([moved(move) for move in lead.others], _NAMED_MOVES)] if lead.others else []
    if finding and (also := [*also, *_phrases(losses, rises)]):
        finding = finding._replace(long=f"{finding.long} Also, {'; '.join(also)}.")
    return finding, _noise(report, lead)


def _beside_steady_scores(
    lead: Lead, losses: Sequence[Unscored], rises: Sequence[Rise]
) -> tuple[Answer, Answer | None]:
    """Leads with lost scores, or else with a cost or a latency, where no metric fell."""
    sentence = "; ".join(_phrases(losses, rises))
    long = f"{sentence[0].upper()}{sentence[1:]}."
    if lead.move:
        long += f" On the cases that both runs scored, {moved(lead.move)}."
    if losses:
        cases = f"{losses[0].cases:,} of {counted(losses[0].scored_before, 'case')}"
        return Answer("What is missing", cases, long), None
    rise = rises[0]
    if rise.risen is None:
        noise = Answer("Is it noise?", "Cannot tell", "Only the cost of each whole run is known.")
    else:
        cases = f"{rise.risen:,} of the {rise.cases:,} cases"
        noise = Answer("Is it noise?", "No", f"The {rise.name} rose on {cases} that both runs measured.")
    return Answer("What got worse", rise.values, long), noise


def _phrases(losses: Sequence[Unscored], rises: Sequence[Rise]) -> list[str]:
    lost = [some([one.phrase for one in losses], _NAMED_LOSSES)] if losses else []
    return [*lost, *(rise.phrase for rise in rises)]


def _other_cells(cells: Sequence[CellSetbacks]) -> Answer | None:
    if not cells:
        return None
    told = [f"In `{cell.name}`, {some(cell.phrases, _NAMED_MOVES)}." for cell in cells[:_TOLD_CELLS]]
    if rest := [f"`{cell.name}`" for cell in cells[_TOLD_CELLS:]]:
        told.append(f"See also {some(rest, _NAMED_CELLS)}.")
    return Answer("In other cells", f"{len(cells):,} to check", " ".join(told))


def _finding(report: RunReport, lead: Lead) -> Answer | None:
    """Says what holds the run back. Only a run that nothing holds back may lead with good news."""
    rule, evidence, metric, move, _ = lead
    if rule and not (evidence and (evidence.observed or evidence.missing)):
        return Answer(
            _shortfall(rule), f"The rule {rule.id}", f"It {_ENDINGS[rule.state]}: {report.sentence(rule)}."
        )
    if rule and evidence:
        return _under_a_rule(report, lead, rule, evidence)
    if (gate := report.run.gate) and gate.decision == "block":
        why = "; ".join(gate_notices(gate)) or "the run has not taken its last look"
        return Answer("What is missing", "Evidence", f"No rule failed, but {why}.")
    if move:
        return Answer("What got worse" if move.is_worse else "What changed", *_movement(report, move))
    if metric:
        measured = value(metric, beside=limits_on(report.policy, metric))
        return Answer("What was measured", measured, f"`{metric_name(metric)}`: {counts(metric)}.")
    return None


def _under_a_rule(report: RunReport, lead: Lead, rule: RuleResult, evidence: Estimate) -> Answer:
    name, move, written = f"`{metric_name(evidence)}`", lead.move, report.written(rule)
    ending = f"The rule `{rule.id}` {_ENDINGS[rule.state]}."
    if _is_about_missing_cases(lead):
        cases = f"{evidence.missing:,} of {counted(evidence.eligible, 'case')}"
        where = " in this run or in the baseline" if written and written.compares else ""
        rest = f" Of the rest, {moved(move)}." if move and move.is_worse else ""
        return Answer("What is missing", cases, f"{ending} {name} has no score for them{where}.{rest}")
    if move and (move.is_worse or (written and written.compares)):
        short, long = _movement(report, move)
        return Answer("What got worse" if move.is_worse else _shortfall(rule), short, f"{ending} {long}")
    since = f" Since the baseline, {moved(move)}." if move else ""
    if not written or written.max_failures is not None:
        short = f"{evidence.failures or 0:,} of {evidence.eligible:,} failed"
    else:
        short = value(evidence.corrected, signed=written.compares, beside=written.limits)
        if written.threshold is not None:
            short += f", {'at most' if written.min is None else 'at least'} {written.threshold:.12g} wanted"
    return Answer(_shortfall(rule), short, f"{ending} {name}: {counts(evidence)}.{since}")


def _shortfall(rule: RuleResult) -> str:
    return "What falls short" if rule.state == "FAIL" else "What is not settled"


def _is_about_missing_cases(lead: Lead) -> bool:
    """Whether a rule is unsettled, and its missing cases weigh more than any drop on the others."""
    rule, evidence, _, move, _ = lead
    if not rule or not evidence or not evidence.missing or rule.state == "FAIL":
        return False
    return not (move and move.is_worse) or evidence.missing / evidence.eligible >= move.share


def _movement(report: RunReport, move: Move) -> tuple[str, str]:
    """The short and the long account of a move. Two values stand for it only if they differ by just that."""
    change = move.change
    now, before = report.now(change), report.before(change)
    long = moved(move)
    if now and before and _tell_the_same(before, now, move):
        limits = limits_on(report.policy, now)
        beside = (1.0, before.estimate, now.estimate, *limits)
        short = f"{number(before.estimate, beside=beside)} → {number(now.estimate, beside=beside)}"
    else:
        amount = number(
            move.amount, signed=True, beside=(1.0, -1.0, *limits_on(report.policy, change, paired=True))
        )
        short = f"{amount} on {counted(change.observed, 'pair')}"
        long += " on the cases that both runs scored"
    flips = [
        f"{count:,} {kind}" for kind, count in (("lost", change.lost), ("gained", change.gained)) if count
    ]
    if flips and move.direction > 0:
        long += f": {', '.join(flips)}"
    return short, f"{long}.{_unpaired(report, move)}"


def _tell_the_same(before: Estimate, now: Estimate, move: Move) -> bool:
    if move.baseline or move.replicates != "mean" or before.estimate is None or now.estimate is None:
        return False
    same_cases = before.observed == now.observed == move.change.observed
    return same_cases and math.isclose(now.estimate - before.estimate, move.amount, abs_tol=1e-12)


def _unpaired(report: RunReport, move: Move) -> str:
    """Counts the cases that a paired change says nothing of."""
    added = 0 if move.baseline else report.tally.get("added", 0)
    parts = [f"{added:,} added"] if added else []
    parts += [f"{move.change.missing:,} missing"] if move.change.missing else []
    return f" Cases that it leaves out: {', '.join(parts)}." if parts else ""


def _noise(report: RunReport, lead: Lead) -> Answer | None:
    rule, evidence, metric, move, _ = lead
    written = report.written(rule) if rule else None
    if not move or _is_about_missing_cases(lead):
        return _certainty(report, lead) if (evidence and evidence.observed) or metric else None
    if rule and not move.is_worse and not (written and written.compares):
        return _certainty(report, lead)  # The rule is about the metric's level, and so is the headline.
    change, flaky = move.change, _flaky(move.change)
    limits = limits_on(report.policy, change, paired=True)
    found = f"The paired change is {value(change, signed=True, beside=limits)}"
    if change.lower is None and change.upper is None:
        return Answer("Is it noise?", "Cannot tell", f"{found}, and it has no interval.{flaky}")
    found += f", and its {_percent(move.level)} interval {interval(change, signed=True, beside=limits)}"
    found += " excludes zero." if move.is_real else " includes zero."
    if move.is_real and change.kind == "quantile":
        return Answer(
            "Is it noise?", "Cannot tell", f"{found} Noise alone can move a quantile of the changes."
        )
    if not move.is_real and rule and rule.state == "FAIL":
        found += f" The rule `{rule.id}` fails all the same."
    is_still = not (move.amount or change.lost or change.missing or change.deviation or lead.others)
    maybe = "No change" if is_still and change.kind != "quantile" else "It could be"
    return Answer("Is it noise?", "No" if move.is_real else maybe, found + flaky)


def _certainty(report: RunReport, lead: Lead) -> Answer | None:
    """Gives the interval of the leading metric, where no paired change is the point."""
    written = report.written(lead.rule) if lead.rule else None
    found = lead.evidence.corrected if lead.evidence else lead.metric
    if found is None:
        return None
    paired = bool(written and written.compares)
    name = f"{'the paired change of ' if paired else ''}`{metric_name(found)}`"
    if found.lower is None and found.upper is None:
        return Answer("How sure is it?", "No interval", f"There is none for {name}.{_flaky(found)}")
    long = f"The {_percent(level_of(report, lead.rule))} interval of {name}."
    if found.missing and "drops_missing" not in found.marks:
        long += " It allows for any result of the missing cases."
    elif not lead.move:
        long += (
            " It has no pairs in the baseline."
            if report.baseline
            else " There is no baseline to pair it with."
        )
    short = interval(found, signed=paired, beside=limits_on(report.policy, found, paired=paired))
    return Answer("How sure is it?", short, long + _flaky(found))


def _flaky(found: Estimate) -> str:
    return f" {counted(found.flaky, 'case')} had mixed verdicts." if found.flaky else ""


def _percent(level: float) -> str:
    return f"{level * 100:.5g}%"
