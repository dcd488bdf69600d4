"""The three things that a reviewer asks of a check: what got worse, whether it is noise, and what to do."""

import math
from typing import NamedTuple

from evalpin.phrases import counted, some
from evalpin.policies.decisions import gate_notices
from evalpin.records.decision import Estimate, RuleResult
from evalpin.report import wording
from evalpin.report.advice import advice
from evalpin.report.figures import counts, interval, limits_on, metric_name, number, value
from evalpin.report.lead import Lead, Move, lead_of, level_of
from evalpin.report.run_report import RunReport

_NAMED_MOVES = 3
_ENDINGS = {"FAIL": "fails", "INSUFFICIENT_EVIDENCE": "is undecided", "MANUAL_REVIEW": "needs a review"}


class Answer(NamedTuple):
    question: str
    short: str
    long: str


def answers(report: RunReport) -> list[Answer]:
    run, lead = report.run, lead_of(report)
    action = Answer("What to do", *advice(report))
    if not run.log.succeeded:
        status = run.status.replace("_", " ").capitalize()
        return [Answer("What happened", status, wording.gist(report.breakage)), action]
    finding = _finding(report, lead)
    if finding and lead.others:
        also = some([_moved(move) for move in lead.others], _NAMED_MOVES)
        finding = finding._replace(long=f"{finding.long} Also, {also}.")
    return [answer for answer in (finding, _noise(report, lead), action) if answer]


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
        rest = f" Of the rest, {_moved(move)}." if move and move.is_worse else ""
        return Answer("What is missing", cases, f"{ending} {name} has no score for them{where}.{rest}")
    if move and (move.is_worse or (written and written.compares)):
        short, long = _movement(report, move)
        return Answer("What got worse" if move.is_worse else _shortfall(rule), short, f"{ending} {long}")
    since = f" Since the baseline, {_moved(move)}." if move else ""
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
    long = _moved(move)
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


def _moved(move: Move) -> str:
    name, amount = f"`{metric_name(move.change)}`", number(abs(move.amount))
    against = f" against the baseline `{move.baseline}`" if move.baseline else ""
    if move.replicates != "mean":
        name += f" in {move.replicates} of a case's repeats"
    if move.change.kind == "quantile":
        return f"{name} of the paired changes is {number(move.amount, signed=True)}{against}"
    if not move.amount:
        return f"{name} held{against}"
    return f"{name} {'rose' if move.amount > 0 else 'fell'} by {amount}{against}"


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
