"""What to do about a run. It never asks for what a rule's own sentence says would not help."""

from collections.abc import Sequence
from typing import NamedTuple

from evalpin.phrases import counted, some
from evalpin.policies.decisions import can_sign_off
from evalpin.policies.explain import deciding_evidence, obstacles
from evalpin.policies.rules.metric import interval_tests
from evalpin.records.decision import Estimate, GateDecision, RuleResult
from evalpin.records.policy import MetricRule
from evalpin.report.figures import metric_name, value
from evalpin.report.headline.lead import overlooked, unwatched
from evalpin.report.headline.unscored import unscored
from evalpin.report.run_report import RunReport

_NAMED = 2


class Advice(NamedTuple):
    short: str
    long: str


_MORE_EVIDENCE = Advice(
    "Add evidence, or sign off", "No rule failed. Each undecided rule says what would settle it."
)


def advice(report: RunReport, cells: Sequence[str]) -> Advice:
    """`cells` names the other cells of the run's matrix that deserve a look."""
    run, gate = report.run, report.run.gate
    if run.status == "unsupported":
        return Advice("Prepare this host", "`evalpin doctor` says what it lacks.")
    if not run.log.succeeded:
        return Advice("Mend the run", "It left no complete evidence, so nothing is known of its scores.")
    if run.replay and not run.replay.reproduced:
        return Advice("Find what is not pinned", "The same inputs gave another result; see the differences.")
    if not gate:
        return Advice("Decide it", f"No policy was applied. `evalpin gate {run.run_id[:12]}` does that.")
    if run.allowed:
        return _when_allowed(report, cells)
    if gate.cause == "failed":
        failed = report.rules[0]
        sign_off = "A rule that failed cannot be signed off."
        return Advice(_first_step(report, failed), _likely_causes(report) or sign_off)
    return _when_unsettled(report, gate)


def _when_allowed(report: RunReport, cells: Sequence[str]) -> Advice:
    allowed = "The gate allows this run"
    if signed := report.run.signed_off:
        allowed = f"The gate blocked this run, and `{signed.actor}` signed it off"
    elif unmet := [f"`{rule.id}`" for rule in report.rules if rule.state != "PASS"]:
        allowed += f", although it does not pass {some(unmet, _NAMED)}"
    if not (names := [*overlooked(report), *cells]):
        return Advice("Nothing", f"{allowed}.")
    unread = [f"`{metric_name(move.change)}`" for move in unwatched(report)]
    subjects = {
        "No rule reads": [*unread, *(f"the {rise.name}" for rise in report.rises)],
        "Find out why scores are missing for": [f"`{metric_name(one.metric)}`" for one in unscored(report)],
        "Open the report of": [f"`{name}`" for name in cells],
    }
    reasons = [f"{start} {some(found, _NAMED)}." for start, found in subjects.items() if found]
    return Advice(f"Look at {some(names, 1)}", " ".join([f"{allowed}.", *reasons]))


def _when_unsettled(report: RunReport, gate: GateDecision) -> Advice:
    blocking = [rule for rule in report.rules if rule.action == "block"]
    if any("no_baseline" in rule.reasons for rule in blocking) or "no_baseline" in gate.reasons:
        return Advice(
            "Give it a baseline", "A rule compares with one. `evalpin promote RUN --as NAME` names it."
        )
    if why_not := can_sign_off(gate):
        if failed := next((rule for rule in report.rules if rule.state == "FAIL"), None):
            return Advice(_first_step(report, failed), f"It cannot be signed off, since {why_not}.")
        return Advice("Get the missing evidence", f"It cannot be signed off, since {why_not}.")
    if gate.cause == "review":
        reasons = obstacles(blocking[0].reasons)[:1] or ["a person must review it"]
        return Advice("Review it, then sign off", f"For the rule `{blocking[0].id}`, {reasons[0]}.")
    if not blocking:
        return Advice("Get the missing evidence", "More cases are excluded than the policy allows.")
    return next(filter(None, (_what_cases_cannot_cure(report, rule) for rule in blocking)), _MORE_EVIDENCE)


def _what_cases_cannot_cure(report: RunReport, rule: RuleResult) -> Advice | None:
    """The advice for an undecided rule, or None if more cases like these would pass it."""
    found, reasons = deciding_evidence(rule) if rule.evidence else (None, rule.reasons)
    written = report.written(rule)
    if found and "missing_could_change_outcome" in reasons:
        return _find_the_missing(rule, found)
    if not found or not written or not reasons[0].startswith(("interval_overlaps", "interval_unbounded")):
        why = next(iter(obstacles(reasons)), report.sentence(rule))
        return Advice(f"Settle the rule {rule.id}", f"It is undecided, since {why}.")
    found = found.corrected
    if found.kind == "rate" and (written.min == 1 or written.max == 0):
        return Advice(f"Change the rule {rule.id}", "No number of cases can prove a rate of exactly 0 or 1.")
    if not interval_tests(written, found.estimate, found.estimate)[0]:
        figure = value(found, signed=written.compares, beside=written.limits)
        why = (
            f"{'A change' if written.compares else 'A value'} of {figure} does not meet the rule `{rule.id}`"
        )
        long = f"{why}, so more cases like these would not pass it. {_likely_causes(report)}"
        return Advice(_first_step(report, rule), long.rstrip())
    return _out_of_reach(report, rule, written, found)


def _out_of_reach(report: RunReport, rule: RuleResult, written: MetricRule, found: Estimate) -> Advice | None:
    """The advice for a rule that the estimate meets, if no number of cases would prove that it does."""
    from evalpin.policies.power.cases_needed import DEFAULT_POWER, Assumption, rough_cases

    truth = Assumption.as_observed(found)
    if not truth or found.judge_error or rough_cases(report.policy, written, truth, DEFAULT_POWER):
        return None
    if rough_cases(report.policy, written, truth._replace(missing=0.0), DEFAULT_POWER):
        return _find_the_missing(rule, found)
    why = f"The result is so close to the limit of `{rule.id}` that more cases would not pass it."
    return Advice("Improve it, or sign off", why)


def _find_the_missing(rule: RuleResult, found: Estimate) -> Advice:
    cases = counted(found.missing, "missing case").removeprefix("1 ")
    return Advice(f"Start with the {cases}", f"While so many have no score, `{rule.id}` cannot pass.")


def _first_step(report: RunReport, rule: RuleResult) -> str:
    """Points to the cases that count against this rule, if it has any."""
    found, written = deciding_evidence(rule)[0] if rule.evidence else None, report.written(rule)
    if found and report.direction(found) >= 0:
        change = found if written and written.compares else report.difference(found)
        lost = change.lost if change and (change.estimate or 0) < 0 else 0
        if count := lost or found.failures:
            return (
                f"Start with the {counted(count, 'lost case' if lost else 'failed case').removeprefix('1 ')}"
            )
    return f"Meet the rule {rule.id}"


def _likely_causes(report: RunReport) -> str:
    first = report.written(report.rules[0])
    if not report.baseline or report.run.log.run.runner == "import" or (first and first.baseline):
        return ""
    if not (edits := report.edits):
        return "Nothing that is pinned changed since the baseline, so look for chance or an outside cause."
    return f"Changed since the baseline: {some([f'`{edit.path}`' for edit in edits], _NAMED)}."
