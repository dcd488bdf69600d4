"""Runs as JUnit XML for a CI server's test tab: a suite for the gate's rules, and one for the cases."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from click import unstyle

from evalpin.report import wording
from evalpin.report.figures import case_name
from evalpin.report.run_report import RunReport
from evalpin.report.text import visible

_ENDINGS = {"failed": "failure", "missing": "error", "excluded": "skipped"}
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


class _Test(NamedTuple):
    name: str
    ending: str | None = None
    text: str = ""
    seconds: float = 0


def runs(reports: Sequence[RunReport]) -> str:
    root = Element("testsuites", name="evalpin")
    for report in reports:
        title = wording.title(report.run)
        _add_suite(root, f"{title}: gate", report, _gate(report))
        if report.cases:
            _add_suite(root, title, report, _cases(report))
    _count(root)
    indent(root)
    document = tostring(root, encoding="unicode", xml_declaration=False)
    # Escape `##[` and `::`, which a CI runner would take for commands if the file is printed to its log.
    document = re.sub(r"(?<=##)\[|(?<=:):", lambda match: f"&#{ord(match[0])};", document)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}\n'


def _gate(report: RunReport) -> Iterator[_Test]:
    """Yields a test for each rule, and one for the decision, since a gate can block though no rule does."""
    run = report.run
    word, why, _ = wording.verdict(run)
    if not run.log.succeeded:
        yield _Test("decision", "error", f"{run.status}: {report.breakage}")
    elif run.gate or run.replay:
        good = run.replay.reproduced if run.replay else run.allowed
        yield _Test(
            "decision", None if good else "failure", "\n".join([f"{word}: {why}", *wording.notices(run)])
        )
    else:
        yield _Test("decision", "skipped", word)
    for rule in report.rules:
        blocks = rule.action == "block" and not run.allowed
        ending = "failure" if blocks else "skipped"
        text = f"{wording.rule_state(rule).word}: {report.sentence(rule)}"
        yield _Test(f"rule {rule.id}", None if rule.state == "PASS" else ending, text)


def _cases(report: RunReport) -> Iterator[_Test]:
    for case in sorted(report.cases, key=lambda case: (case.id, case.variant)):
        messages = case.now.messages()
        for criterion, rows in case.now.criteria.items():
            ending, text = _ENDINGS.get(case.now.outcome(criterion)), ""
            if ending:
                text = messages.get(criterion) or messages.get(None) or case.now.result(criterion)
                if question := case.question:  # The name stays the id, by which a CI server knows the test.
                    text = f"{question}: {text}"
            seconds = (rows[0].latency_ms or 0) / 1000
            yield _Test(case_name(case.id, criterion, case.variant), ending, text, seconds)


def _add_suite(root: Element, name: str, report: RunReport, tests: Iterator[_Test]) -> None:
    run, name = report.run, visible(name)
    started = run.log.events[0].timestamp[: len("YYYY-MM-DDThh:mm:ss")]
    suite = SubElement(root, "testsuite", name=name, timestamp=started)
    properties = SubElement(suite, "properties")
    for key, value in (("run_id", run.run_id), ("workflow", run.workflow)):
        SubElement(properties, "property", name=key, value=value)
    for test in tests:
        time = f"{test.seconds:.3f}"
        element = SubElement(suite, "testcase", classname=name, name=visible(test.name), time=time)
        if test.ending:
            ending = SubElement(element, test.ending, message=visible(wording.gist(test.text)))
            ending.text = visible(unstyle(test.text))
    _count(suite)


def _count(element: Element) -> None:
    for attribute, tag in _COUNTS.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))
