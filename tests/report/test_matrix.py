"""Cells, variants and a classifier's shards side by side, in the page, in Markdown and in the terminal."""

import json
import re
import runpy

import pytest
from click import unstyle

import evalpin
from comparison_support import MODELS, TEAMS
from evalpin.report.classifier import Classifier, classifier_of
from evalpin.report.evidence import ReportEvidence
from evalpin.report.formats import terminal
from evalpin.report.matrix import columns
from evalpin.report.matrix.table import of_cells, of_variants
from evalpin.suite.config.spec import PredictiveBlock
from evalpin.suite.runtime import reports
from headline_support import in_terminal, plain
from report_support import HOSTILE, MATRIX, imported, row
from support import Project, jsonl


def _ran(tmp_path_factory, files, code):
    project = Project(tmp_path_factory.mktemp("project")).write(files)
    own = {"XDG_CONFIG_HOME": str(tmp_path_factory.mktemp("config")), "GITHUB_ACTIONS": ""}
    result = project.text(
        "run", env=own | {"EVALPIN_STORE": str(project.store), "EVALPIN_REMOTE": "off"}, code=code
    )
    return evalpin.open_store(project.store), result


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    store, _ = _ran(tmp_path_factory, MODELS, code=5)
    cell = evalpin.show(store, "latest").log.run.cell
    return store, [evalpin.show(store, run_id) for run_id in cell.runs]


@pytest.fixture(scope="module")
def teams(tmp_path_factory):
    return _ran(tmp_path_factory, TEAMS, code=1)


def formats(store, terminal_text):
    page = re.sub(r"</?(code|b|span)\b[^>]*>", "", evalpin.render(store))
    return [plain(text) for text in (page, evalpin.render(store, format="markdown"), unstyle(terminal_text))]


def column(found, name):
    index = [one.name for one in found.columns].index(name)
    return [one.fields[index] for one in found.rows]


@pytest.mark.slow
def test_a_matrix_gives_every_metric_with_the_blocking_one_first(models):
    store, cells = models
    names = [one.name for one in of_cells(store, cells).columns]
    assert names == [
        "safe",
        "loss",
        "apt",
        "brief",
        "clear",
        "dated",
        "median latency (ms)",
        "median cost (USD)",
    ]
    for text in formats(store, "\n".join(terminal.matrix(store, cells))):
        assert all(name in text for name in [*names, "total cost (USD)"])
        assert (
            "MODEL=large is best; MODEL=medium cannot be told from the best; 1 is worse; 1 is partial" in text
        )
        assert "-0.467 [-0.660, -0.284]" in text


def test_less_can_be_better_and_a_partial_or_broken_cell_is_never_best(models):
    found = of_cells(*models)
    assert [one.place for one in column(found, "loss")] == ["worse", "no clear gap", "best", "partial", ""]
    assert [one.place for one in column(found, "median latency (ms)")] == [
        "best",
        "worse",
        "worse",
        "partial",
        "",
    ]


def test_an_unknown_cost_is_not_zero(models):
    found = of_cells(*models)
    assert [one.cost for one in found.rows] == ["0.0600", "0.120", "unknown", "unknown", "unknown"]
    assert column(found, "median cost (USD)")[2] == ("unknown", "", "", "")


def test_a_narrow_terminal_keeps_each_figure_under_its_name(models, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = [unstyle(text) for text in terminal.matrix(*models)]
    start = next(n for n, text in enumerate(lines) if text.startswith("cell ") and "median latency" in text)
    assert lines[start + 1].index("129 [") == lines[start].index("median latency")


def test_above_its_limit_a_matrix_still_lists_every_metric(models, monkeypatch):
    monkeypatch.setattr(columns, "MAX_COMPARED_RESULTS", 100)
    monkeypatch.setattr(columns, "_latest", {})
    found = of_cells(*models)
    assert len(found.columns) == 6 and not found.findings and "are not compared" in found.notes[0]


@pytest.mark.slow
def test_cells_that_stopped_early_are_not_compared(project, store):
    project.write(
        TEAMS | {"evalpin.yaml": "{runner: suite, environment: {network: off}, matrix: {env: {A: [1, 2]}}}"}
    )
    cases = ({"id": f"t{n}", "input": {"n": 0}, "expected": {"label": "billing"}} for n in range(400))
    policy = "{version: 2, sequential: true, rules: [{id: r, metric: correct, min: 0.5}]}"
    cells = evalpin.run_matrix(
        store, project.write({"cases.jsonl": jsonl(cases), "release.yaml": policy}).path
    )
    found = of_cells(store, cells)
    assert all(cell.gate.not_run for cell in cells) and "2 cells stopped early" in found.notes[0]
    assert [one[1:] for one in column(found, "correct")] == [("partial", "unsure", "")] * 2


def test_where_no_case_gives_its_cost_that_of_the_calls_counts(project, store, monkeypatch):
    cells = evalpin.run_matrix(store, project.write(MATRIX).path)
    spent = {
        cell.run_id: [{"cost_usd": 0.25}, {"cost_usd": cost}]
        for cell, cost in zip(cells, (1, None), strict=True)
    }
    monkeypatch.setattr(ReportEvidence, "usage", property(lambda evidence: spent[evidence.log.run_id]))
    assert [one.cost for one in of_cells(store, cells).rows] == ["1.25", "unknown"]


def test_variants_are_compared_as_cells_are(store):
    skill = {"terse": 20, "long": 58, "polite": 56}
    run = imported(
        store, [row(f"c{n}", n < top, variant=name) for name, top in skill.items() for n in range(60)]
    )
    for text in formats(store, in_terminal(store, run)):
        assert "long is best; polite cannot be told from the best; 1 is worse." in text
    assert of_variants(store, imported(store, [row("c", True)])) is None


def test_a_wide_comparison_with_long_names_fits_a_comment_and_says_what_it_omits(store):
    name = "😀|`" * 100
    keys = [{"criterion": f"{n}{name}", "variant": f"{k}{name}"} for n in range(30) for k in range(8)]
    imported(store, [row("c", False, message=name, **key) for key in keys])
    markdown = evalpin.render(store, format="markdown")
    assert len(markdown.encode()) <= 65_535 and re.search(r"Omitted here: \d+ more metrics", markdown)


def test_hostile_names_stay_text_in_a_comparison(store):
    run = imported(store, [row("c", True, variant=text, criterion=HOSTILE[1]) for text in HOSTILE])
    assert "<img" not in evalpin.render(store)
    for text in (evalpin.render(store, format="markdown"), in_terminal(store, run)):
        assert not re.search(r"^\s*::|##\[|[\x00\x07\x1b]", text, re.MULTILINE)


@pytest.mark.slow
def test_four_shards_and_three_classes_make_one_full_confusion_matrix(teams):
    store, result = teams
    found = classifier_of(ReportEvidence(store, evalpin.show(store, "latest").log))
    assert found.rows == [("billing", [18, 2, 0, 0]), ("legal", [0, 20, 0, 0]), ("sales", [0, 7, 12, 1])]
    page, markdown = evalpin.render(store), evalpin.render(store, format="markdown")
    assert page.count('<table class="confusion">') == 1
    assert re.findall(r'<td class="good">\s*<b>(\d+)', page) == ["18", "20", "12"]
    assert "| sales | 0 | 7 | 12 | 1 |" in plain(markdown) and "sales 0 7 12 1" in plain(result.stdout)
    assert "Confusion for" not in page + markdown + result.stdout + result.stderr


def test_shards_add_up_to_what_one_attempt_would_have_found(teams):
    store, _ = teams
    found = classifier_of(ReportEvidence(store, evalpin.show(store, "latest").log))
    app = runpy.run_path(store.root.parent / "app.py")
    cases = map(json.loads, TEAMS["cases.jsonl"].splitlines())
    block = PredictiveBlock(positive="billing", thresholds=(0.3, 0.7), average="macro").model_dump()
    whole = reports.predictive(block, [(case["expected"], app["route"](case["input"])) for case in cases])
    assert (found.thresholds, found.average) == (whole["thresholds"], whole["average"])
    assert found.calibration == [pytest.approx(one) for one in whole["calibration"]]


def test_of_too_many_classes_the_commonest_mistakes_are_listed(teams, monkeypatch):
    store, _ = teams
    monkeypatch.setattr(Classifier, "fits", lambda *_: False)
    assert "| sales | legal | 7 | | billing | legal | 2 |" in plain(evalpin.render(store, format="markdown"))
    assert '<th scope="row">sales</th><td>legal</td><td>7</td>' in evalpin.render(store)


def test_withheld_classes_are_counted_and_not_named(teams):
    store, _ = teams
    for format in ("html", "markdown"):
        report = evalpin.render(store, format=format, content="none")
        assert "class 3" in report and not re.search("legal|sales|PRIVATE-OUTPUT", report)


def test_counts_of_the_first_release_are_added_up_and_their_mixed_cell_is_not_green(teams, monkeypatch):
    store, _ = teams
    stored = ReportEvidence.predictive

    def without_counts(evidence):
        return [{key: value for key, value in part.items() if key != "counts"} for part in stored(evidence)]

    monkeypatch.setattr(ReportEvidence, "predictive", without_counts)
    page = evalpin.render(store)
    assert re.findall(r'<td class="(\w*)">\s*<b>(\d+)', page) == [
        ("good", "18"),
        ("bad", "2"),
        ("", "0"),
        ("", "40"),
    ]
