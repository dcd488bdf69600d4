"""The events that `go test -json` prints."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalpin.runners.protocol import Results
from evalpin.runners.readers.common import expecting, finite, parse_json, read_bytes
from evalpin.runners.readers.languages.outcomes import ReportedTest, results_of, with_output

_OUTCOMES = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_FRAMING = re.compile(r"(?m)^(=== | *--- ).*\n")
_Events = list[dict[str, Any]]


def read(files: Sequence[Path]) -> Results:
    tests: list[ReportedTest] = []
    gaps = []
    for file in files:
        # Before Go 1.24, a package that does not compile is reported in a line of plain text.
        lines = read_bytes(file).removeprefix(codecs.BOM_UTF8).splitlines()
        events = [parse_json(line, file.name) for line in lines if line.startswith(b"{")]
        gaps += [line.decode(errors="replace") for line in lines if line.startswith(b"FAIL")]
        with expecting(file.name, "the output of `go test -json`"):
            packages: dict[str, _Events] = defaultdict(list)
            for event in events:
                packages[event.get("Package", "")].append(event)
            compiler_output = _output(packages.pop("", []))
            for package, own in sorted(packages.items()):
                tests += _tests(package, own)
                if gap := _gap(package, own, compiler_output):
                    gaps.append(gap)
        if not packages:
            gaps.append(with_output("go tested no package", compiler_output))
    # Go gives each subtest a name of its own, so a name comes again only under `-count` or `-cpu`.
    return results_of(tests, gaps, namesakes_are_repeats=True)


def _tests(package: str, events: _Events) -> Iterator[ReportedTest]:
    printed: dict[str, _Events] = defaultdict(list)
    for event in events:
        if not (name := event.get("Test")):
            continue
        printed[name].append(event)
        if outcome := _OUTCOMES.get(event["Action"]):
            message, seconds = (
                _FRAMING.sub("", _output(printed.pop(name))).strip(),
                finite(event.get("Elapsed")),
            )
            latency_ms = seconds and round(seconds * 1000, 3)
            yield ReportedTest(
                f"{package}::{name}", outcome, None if outcome == "passed" else message, latency_ms
            )
    if _verdict(events) == "pass" and not _signed_off(events) and not any("Test" in each for each in events):
        yield ReportedTest(package, "skipped", "the package exited before it ran a test")


def _gap(package: str, events: _Events, compiler_output: str) -> str | None:
    """Says why some tests of a package are absent, if they are."""
    started = {event["Test"] for event in events if event["Action"] == "run"}
    ended = {event.get("Test"): event["Action"] for event in events if event["Action"] in _OUTCOMES}
    unfinished = sorted(name for name in started - ended.keys() if not name.startswith("Benchmark"))
    verdict = _verdict(events)
    if any("FailedBuild" in event for event in events):
        return with_output(f"{package} could not be compiled", compiler_output or _output(events))
    if unfinished or verdict is None or (started and not _signed_off(events)):
        passed = {name for name, action in ended.items() if name and action != "fail"}
        output = _output([event for event in events if event.get("Test") not in passed])
        return with_output(f"{package} stopped before its last test had ended", output)
    if verdict == "fail" and not any(name and action == "fail" for name, action in ended.items()):
        output = _output([event for event in events if "Test" not in event])
        return with_output(f"{package} failed outside its tests", output)
    return None


def _verdict(events: _Events) -> str | None:
    actions = (event["Action"] for event in reversed(events) if "Test" not in event)
    return next((action for action in actions if action in _OUTCOMES), None)


def _signed_off(events: _Events) -> bool:
    """Whether the test program printed its closing line. After a panic, it runs no further test and prints none."""
    return any(event.get("Output") in ("PASS\n", "FAIL\n") and "Test" not in event for event in events)


def _output(events: _Events) -> str:
    return "".join(event.get("Output", "") for event in events)
