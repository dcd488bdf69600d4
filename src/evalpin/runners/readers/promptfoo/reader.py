"""Reads the JSON that `promptfoo eval -o FILE.json` writes."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from evalpin.records.scores import CaseDetail
from evalpin.runners.protocol import Results
from evalpin.runners.readers.collisions import Experiment, distinct_variants
from evalpin.runners.readers.common import Trial, by_replicate, expecting, number_repeats, unreadable
from evalpin.runners.readers.evaluations import (
    Grade,
    Spent,
    UsageTotals,
    amount,
    count,
    text,
    trial,
    unchecked_notices,
)
from evalpin.runners.readers.long_json import load_long_json
from evalpin.runners.readers.promptfoo import names
from evalpin.runners.readers.promptfoo.grades import UNCHECKED, grades_of

RESULT_VERSION = 3
_WHAT = "a promptfoo result"
_ABORTING_STATUSES = (401, 403, 404, 501)
"""When a provider answers with one of these, promptfoo drops the tests that it has not started."""
_HOSTED = re.compile(r"(?!(file|exec|python|golang|ruby):)[\w-]+:")
"""The id of a provider that promptfoo prices itself, such as `openai:chat:MODEL`."""


class _Row(NamedTuple):
    """What is kept of a result row, which is many times larger."""

    test: dict[str, Any]
    column: int
    grades: list[Grade]
    output: Any
    spent: Spent
    test_index: Any
    is_repeat: bool
    http_status: Any
    position: int
    """Its place among the file's rows."""


class _Result(NamedTuple):
    file: str
    document: dict[str, Any]
    rows: list[_Row]
    columns: list[tuple[str, str]]
    passed: int
    """How many of the file's rows passed, as promptfoo counts them."""


def read(files: Sequence[Path]) -> Results:
    usage = UsageTotals()
    results = [_load(file, usage) for file in files]
    with expecting(", ".join(result.file for result in results), _WHAT):
        rows, details = number_repeats(trial for trial, _, _ in _trials(results))
        notices = [notice for result in results for notice in _notices(result)]
        gaps = [f"{result.file}: {gap}" for result in results for gap in _gaps(result, len(files) > 1)]
        return Results(
            rows,
            details,
            native=results[0].document if len(results) == 1 else [result.document for result in results],
            extracts=usage.extracts([t for result in results for t in result.document.get("traces") or ()]),
            notices=notices
            + unchecked_notices(rows, UNCHECKED, "give each test an `assert` that can fail it"),
            incomplete=gaps[0] if gaps else None,
        )


class Original(NamedTuple):
    load: Callable[[], dict[str, Any]]
    """Gives promptfoo's whole row."""
    spent: Spent
    config: dict[str, Any]
    """The configuration of the row's suite."""


def originals(files: Sequence[Path]) -> dict[tuple[str, str], list[Original]]:
    """By case and variant, the row of each replicate."""

    def original(document: dict[str, Any], row: _Row) -> Original:
        load: Callable[[], Any] = partial(getitem, document["results"]["results"], row.position)
        return Original(load, row.spent, document["config"])

    return by_replicate(
        (trial, original(result.document, row))
        for trial, result, row in _trials([_load(file, UsageTotals()) for file in files])
    )


def _trials(results: list[_Result]) -> Iterator[tuple[Trial, _Result, _Row]]:
    tests = [(row.test, result.document["config"]) for result in results for row in result.rows]
    case_ids = iter(names.case_ids(tests))
    named = [[(row, next(case_ids)) for row in result.rows] for result in results]
    for result, cases, variants in zip(results, named, _variants(results, named), strict=True):
        for row, case_id in cases:
            yield _trial(row, case_id, variants[row.column]), result, row


def _variants(results: list[_Result], named: list[list[tuple[_Row, str]]]) -> list[list[str]]:
    """For each result, the variant of each of its columns."""
    plain = names.variants([column for result in results for column in result.columns])
    experiments = []
    for result, cases in zip(results, named, strict=True):
        case_ids: list[list[str]] = [[] for _ in result.columns]
        for row, case_id in cases:
            case_ids[row.column].append(case_id)
        columns = zip(result.columns, names.settings(result.document), case_ids, strict=True)
        experiments += [Experiment(plain[column], settings, ids) for column, settings, ids in columns]
    variants = iter(distinct_variants(experiments))
    return [[next(variants) for _ in result.columns] for result in results]


def _load(file: Path, usage: UsageTotals) -> _Result:
    document = load_long_json(file, "results", "results")
    with expecting(file.name, _WHAT):
        if (version := document["results"]["version"]) != RESULT_VERSION:
            cause = f"its results have version {version!r}; this release reads version {RESULT_VERSION}"
            raise unreadable(file.name, cause)
        config, rows, passed = document["config"], [], 0
        for position, row in enumerate(document["results"]["results"]):
            passed += row["success"] is True
            if not names.is_implicit(row["testCase"], config):
                rows.append(_read_row(row, position, config, usage))
        return _Result(file.name, document, rows, names.columns(document), passed)


def _read_row(row: dict[str, Any], position: int, config: dict[str, Any], usage: UsageTotals) -> _Row:
    response = row.get("response") or {}
    tokens = row.get("tokenUsage") or response.get("tokenUsage") or {}
    is_live = bool(response) and not response.get("cached")
    spent = Spent(amount(row.get("latencyMs")) if is_live else None, *_tokens(tokens), _cost(row, response))
    usage.add(str(row["provider"]["id"]), count(tokens.get("numRequests")), spent)
    if (graders := tokens.get("assertions")) and graders.get("total"):
        usage.add("graders", count(graders.get("numRequests")), Spent(None, *_tokens(graders)))
    http = (response.get("metadata") or {}).get("http")
    return _Row(
        row["testCase"],
        row["promptIdx"],
        grades_of(row, config),
        response.get("output"),
        spent,
        row.get("testIdx"),
        bool(row.get("repeatIndex")),
        http.get("status") if isinstance(http, dict) else None,
        position,
    )


def _trial(row: _Row, case_id: str, variant: str) -> Trial:
    message = text(row.grades[0].reason)
    answer = CaseDetail(case_id, variant, 0, None, message, row.test.get("vars"), None, row.output)
    metadata = row.test.get("metadata")
    if isinstance(metadata, dict) and names.CASE_ID_KEY in metadata:
        metadata = {key: value for key, value in metadata.items() if key != names.CASE_ID_KEY}
    return trial(answer, row.grades, metadata, row.spent)


def _tokens(tokens: dict[str, Any]) -> tuple[int | None, int | None]:
    """The input and output tokens. A 0 is unknown: promptfoo writes it where a provider counted nothing."""
    return count(tokens.get("prompt")) or None, count(tokens.get("completion")) or None


def _cost(row: dict[str, Any], response: dict[str, Any]) -> float | None:
    """The cost of an answer. promptfoo writes 0 if it has no price, so 0 counts only from a local provider."""
    if cost := amount(row.get("cost")):
        return cost
    is_stated = amount(response.get("cost")) == 0 and not response.get("cached")
    return 0.0 if is_stated and not _HOSTED.match(str(row["provider"]["id"])) else None


def _gaps(result: _Result, one_of_several: bool) -> Iterator[str]:
    """The reasons to think that tests are absent."""
    written, stats = result.document["results"]["results"], result.document["results"]["stats"]
    if not result.rows and (written or one_of_several):
        yield "no test ran; promptfoo found none, so check that the paths under `tests` match pinned files"
    claimed = stats["successes"] + stats["failures"] + stats.get("errors", 0)
    if (claimed, stats["successes"]) != (len(written), result.passed):
        yield (
            f"its totals claim {stats['successes']} passes of {claimed}, "
            f"but its rows show {result.passed} of {len(written)}"
        )
    for row in result.rows:
        if row.http_status in _ABORTING_STATUSES:
            yield f"promptfoo stopped early, because a provider answered with HTTP {row.http_status}"
            break


def _notices(result: _Result) -> Iterator[str]:
    config = result.document["config"]
    declared = config.get("tests")
    # A hook may add or drop tests, as the one that picks a shard does.
    if isinstance(declared, list) and not config.get("extensions"):
        ran = len({row.test_index for row in result.rows if not row.is_repeat})
        if ran < len(declared):
            yield f"{result.file} holds only {ran} of the {len(declared)} tests that its configuration lists"
