"""A run, or a history, as GitHub-flavoured Markdown for a pull request or a job summary.

Users' text goes into code spans, where it can be no markup, link or mention.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice

from evalpin.engine.read.view import gravity
from evalpin.phrases import counted
from evalpin.records.decision import Estimate
from evalpin.report import wording
from evalpin.report.cases import WRONG, ReportCase
from evalpin.report.figures import limits_on, metric_name, value_and_interval
from evalpin.report.headline.answers import answers
from evalpin.report.history import History
from evalpin.report.looks import extent
from evalpin.report.matrix.table import TOTAL_COST, Field, Row
from evalpin.report.run_report import RunReport
from evalpin.report.text import line

MAX_SECTION_ROWS = 25
MAX_SECTION_BYTES = 7000
"""A report has at most eight sections' worth and a short head, so it fits the 65,535 characters of a comment."""

_HALF_A_SECTION = MAX_SECTION_BYTES // 2
_MAX_ROW_BYTES, _BYTES_OF_A_FIELD = 2000, 70
"""A matrix shows as many metrics as leave room for some of its cells."""
_MAX_CLASSES, _MAX_CLASS_NAME = 12, 40
_HISTORY_METRICS = 4
_MAX_NOTE_LINES = 6
_MAX_NAME, _MAX_SENTENCE, _MAX_ANSWER = 160, 500, 600
_SIGNS = {"good": "✅", "bad": "❌", "unsure": "⚠️", "review": "👀"}
_WORD = re.compile(r"`(?P<quoted>[^`]+)`(?=[.,;:]*(?:\s|$))|(?P<word>\S*[^\s.,;:])")
"""Matches a word or a quoted name. Matches never touch, or the backticks of code spans would run together."""
_PLAIN = re.compile(r"(?!\W*www\.|GH-)[(\[]?[-+±]?(?:[^\W_]+(?:(?:'|(?<=\d)[.,]|-)[^\W_]+)*%?|[∞→…])[\])]?")


def run(report: RunReport) -> str:
    found = report.run
    word, why, tone = wording.verdict(found)
    listed = (*WRONG, "gained", "removed", "skipped")
    metrics = sorted(report.metrics, key=lambda metric: metric.scope != "global")
    columns = ["Metric", "This run", *(["Baseline", "Change"] if report.baseline else [])]
    differences = (_code(text, _MAX_SENTENCE) for text in report.differences)
    headline = f"{word}: {_prose(why)}" if why else word
    sections = [
        [f"### {_SIGNS[tone]} {headline} · {_code(wording.title(found))}"],
        [
            f"- **{a.question.rstrip('?')}: {_prose(a.short, _MAX_NAME)}.** {_prose(a.long, _MAX_ANSWER)}"
            for a in answers(report)
        ],
        [f"Cases: {ran}."] if (ran := extent(found)) else [],
        [f"The baseline {_prose(distance)}." for distance in wording.distances(found)],
        _table("Rules", ["State", "Rule", "Finding"], _rules(report), len(report.rules)),
        _side_by_side(report),
        _list("Differences from the original", differences, len(report.differences)),
        _list(report.tallied, map(_case, report.foremost.first(*listed)), report.foremost.count(*listed)),
        _list("Changed since the baseline", (_code(edit) for edit in report.edits), len(report.edits)),
        _table("Metrics", columns, (_metric(report, metric) for metric in metrics), len(metrics)),
        _classifier(report),
    ]
    notices = list(report.notices())
    return _joined([*sections, _list("Notes", map(_note, notices), len(notices)), _footer(report)])


def history(found: History) -> str:
    names = found.blocking_first[:_HISTORY_METRICS]
    rest = len(found.series) - len(names)
    omitted = [f"The HTML page has {counted(rest, 'more metric')}."] if rest else []
    runs = []
    for index, point in reversed(list(enumerate(found.points))):
        word, _, tone = wording.verdict(point.run)
        context = point.run.log.run.context
        commit = " ".join(_code(part) for part in (context.branch, (context.commit or "")[:8]) if part)
        head = [_code(point.run.run_id[:12]), commit, wording.started(point.run), f"{_SIGNS[tone]} {word}"]
        estimates = [value_and_interval(found.series[name][index]) for name in names]
        runs.append([*head, *estimates, ", ".join(point.changed)])
    flaky = ([_code(case.name), str(case.unexplained), str(case.flips)] for case in found.flaky)
    columns = ["Run", "Commit", "Started (UTC)", "Gate", *map(_code, names), "Changed"]
    return _joined(
        [
            [f"### History of {_code(found.title)}"],
            [
                _prose(
                    " ".join(
                        [f"{counted(len(found.points), 'run')} {found.scope}.", *omitted, *found.notices]
                    )
                )
            ],
            _table("Runs", columns, runs, len(found.points)),
            _table("Flakiest cases", ["Case", "With the same inputs", "Flips"], flaky, len(found.flaky)),
        ]
    )


def _side_by_side(report: RunReport) -> list[str]:
    """The cells of the run's matrix with the gravest first, or else its variants. Blocking metrics come first."""
    if not (found := report.matrix or report.variants_compared):
        return []
    names = [_code(column.name) for column in found.columns]
    sizes = accumulate(len(name.encode()) + _BYTES_OF_A_FIELD for name in names)
    shown = sum(size <= _MAX_ROW_BYTES for size in sizes)
    of_cells = found.noun == "cell"

    def row(one: Row) -> list[str]:
        word, _, tone = wording.verdict(one.entry.run)
        gate = [f"{_SIGNS[tone]} {word}", _code(one.entry.run.run_id[:12])] * of_cells
        return [_code(one.entry.name), *gate, *map(_field, one.fields[:shown]), *[one.cost] * found.has_costs]

    header = [
        found.noun.title(),
        *["Gate", "Run"] * of_cells,
        *names[:shown],
        *[TOTAL_COST] * found.has_costs,
    ]
    rows = map(row, sorted(found.rows, key=lambda one: gravity(one.entry.run)))
    lines = _table("Matrix" if of_cells else "Variants", header, rows, len(found.rows))
    if shown < len(names):
        lines += ["", f"_Omitted here: {counted(len(names) - shown, 'more metric')}. See the HTML report._"]
    findings = (f"- {_code(name)}: {_prose(finding)}" for name, finding in found.findings)
    if best := _section("Against the best", [], findings, len(found.findings), _HALF_A_SECTION):
        lines += ["", *best]
    return lines + ["", " ".join(map(_prose, found.notes))] * bool(found.notes)


def _field(field: Field) -> str:
    place = f"**{field.place}**" if field.tone == "good" else field.place
    standing = ": ".join(filter(None, (place, field.difference)))
    return f"{field.value} · {standing}" if standing else field.value


def _classifier(report: RunReport) -> list[str]:
    if not report.classifier:
        return []
    header, rows = report.classifier.as_table(_MAX_CLASSES)
    header = [_code(name, _MAX_CLASS_NAME) for name in header]
    cells = ([_code(cell, _MAX_CLASS_NAME) for cell in row] for row in rows)
    return _table("Classifier", header, cells, len(rows), _HALF_A_SECTION)


def _rules(report: RunReport) -> Iterator[list[str]]:
    for rule in report.rules:
        word, effect, tone = wording.rule_state(rule)
        state = f"{word} ({effect})" if effect else word
        yield [f"{_SIGNS[tone]} {state}", _code(rule.id), _prose(report.sentence(rule))]


def _note(notice: str) -> str:
    """A note's further lines quote what a runner said, so each is a code span in a list below the first."""
    first, *rest = notice.strip().split("\n")
    quoted = [_code(text) for text in rest if text.strip()]
    more = [f"and {len(quoted) - _MAX_NOTE_LINES:,} more"] if len(quoted) > _MAX_NOTE_LINES else []
    return "\n  - ".join([_prose(first), *quoted[:_MAX_NOTE_LINES], *more])


def _case(case: ReportCase) -> str:
    return f"**{case.kind}** {_code(case.title)}" + (f": {_code(case.gist)}" if case.gist else "")


def _metric(report: RunReport, metric: Estimate) -> list[str]:
    before, limits = report.before(metric), limits_on(report.policy, metric)
    beside = [metric.estimate, before.estimate if before else None]
    row = [_code(metric_name(metric)), value_and_interval(metric, limits=limits, beside=beside)]
    if report.baseline:
        margins = limits_on(report.policy, metric, paired=True)
        change = value_and_interval(report.difference(metric), signed=True, limits=margins)
        row += [value_and_interval(before, limits=limits, beside=beside), change]
    return row


def _footer(report: RunReport) -> list[str]:
    found = report.run
    against = f", against `{report.baseline.log.run_id[:12]}`" if report.baseline else ""
    return [
        f"Run `{found.run_id[:12]}`{against}; {found.reproducibility}; workflow `{found.workflow}`.",
        "",
        "```sh",
        *(f"{command}  # {purpose}" for command, purpose in wording.every_step(report.store, found)),
        "```",
    ]


def _table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    total: int,
    room: int = MAX_SECTION_BYTES,
) -> list[str]:
    def row(cells: Sequence[str]) -> str:
        # A table is split at its pipes before code spans are read.
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    return _section(title, [row(header), row(["---"] * len(header))], map(row, rows), total, room)


def _list(title: str, items: Iterable[str], total: int) -> list[str]:
    return _section(title, [], (f"- {item}" for item in items), total)


def _section(
    title: str, head: list[str], rows: Iterable[str], total: int, room: int = MAX_SECTION_BYTES
) -> list[str]:
    if not total:
        return []
    lines, shown = [f"#### {title}", "", *head], 0
    size = len("\n".join(lines).encode())
    for row in islice(rows, MAX_SECTION_ROWS):
        size += len(row.encode()) + 1
        if size > room:
            break
        lines.append(row)
        shown += 1
    if shown < total:
        lines += ["", f"_Omitted here: {counted(total - shown, 'more row')}. See the HTML report._"]
    return lines


def _joined(sections: Iterable[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _code(value: object, limit: int = _MAX_NAME) -> str:
    text = line(value, limit).strip() or "-"
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _prose(sentence: str, limit: int = _MAX_SENTENCE) -> str:
    """Escapes a sentence that may hold users' text, by making a code span of all but its plain words."""

    def word(match: re.Match[str]) -> str:
        if match["word"] and _PLAIN.fullmatch(match["word"]):
            return match["word"].replace("[", "\\[")
        return _code(match["quoted"] or match["word"], limit)

    return _WORD.sub(word, line(sentence, limit))
