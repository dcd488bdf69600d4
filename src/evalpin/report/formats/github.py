"""Annotations for GitHub Actions: the workflow commands that put a gate's findings on a pull request."""

from collections.abc import Iterator, Sequence
from itertools import islice

from evalpin.report import wording
from evalpin.report.cases import WRONG
from evalpin.report.headline.answers import answers
from evalpin.report.headline.lead import overlooked
from evalpin.report.run_report import RunReport
from evalpin.report.text import line

MAX_ANNOTATIONS = 10
"""GitHub shows at most this many errors, and as many warnings, for one step."""

_MAX_TITLE, _MAX_MESSAGE = 200, 1000


def annotations(reports: Sequence[RunReport]) -> Iterator[str]:
    return islice((text for report in reports for text in _findings(report)), MAX_ANNOTATIONS)


def _findings(report: RunReport) -> Iterator[str]:
    run, title = report.run, wording.title(report.run)
    word, why, _ = wording.verdict(run)
    if not run.log.succeeded:
        yield _command("error", f"{title}: {run.status}", wording.gist(report.breakage))
    elif run.replay:
        if not run.replay.reproduced:
            yield _command("error", f"{title}: {word}", f"The replay differs {why}.")
    elif run.gate:
        yield from _gate_findings(report, title)


def _gate_findings(report: RunReport, title: str) -> Iterator[str]:
    run = report.run
    if not run.allowed and all(rule.action != "block" for rule in report.rules):
        yield _command(
            "error", f"{title}: BLOCK", "; ".join(wording.notices(run)) or wording.verdict(run).why
        )
    for rule in report.rules:
        if rule.state != "PASS" and rule.action != "allow":
            level = "error" if rule.action == "block" and not run.allowed else "warning"
            yield _command(
                level, f"{title}: {rule.id} {wording.rule_state(rule).word}", report.sentence(rule)
            )
    if run.allowed and overlooked(report):
        finding, *_, action = answers(report)
        yield _command("warning", f"{title}: {action.short}", f"{finding.long} {action.long}")
    if not run.allowed:
        for case in report.cases:
            if case.kind in WRONG:
                yield _command("error", f"{case.kind}: {case.title}", case.gist or case.title)


def _command(level: str, title: str, message: str) -> str:
    """Formats one workflow command. `line` escapes line breaks; the replacements are GitHub's own escapes."""
    title = line(title, _MAX_TITLE).replace("%", "%25")
    message = line(message, _MAX_MESSAGE).replace("%", "%25")
    return f"::{level} title={title.replace(':', '%3A').replace(',', '%2C')}::{message}"
