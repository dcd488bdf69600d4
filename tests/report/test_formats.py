"""Markdown, JUnit, annotations and the terminal, each read as its real readers would."""

import json
import re
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import evalpin
from evalpin.report.formats.markdown import _prose, _table
from evalpin.report.html import cases
from report_support import HOSTILE, MATRIX, SUITE, compared, hostile, imported, regression, row, tickets
from support import jsonl

GFM = MarkdownIt("commonmark").enable(["table", "strikethrough"])
COMMAND = re.compile(r"^\s*::|##\[", re.MULTILINE)
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def inline_tokens(markdown):
    return [child for token in GFM.parse(markdown) for child in token.children or [token]]


def on_github(project, *args, code):
    summary = project.path / "summary.md"
    result = project.json(
        *args, env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}, code=code
    )
    annotations = [line for line in result.stderr.splitlines() if COMMAND.search(line)]
    return result, annotations, summary.read_text("utf-8") if summary.exists() else None


def test_markdown_leads_with_the_decision_and_the_lost_cases(store):
    regression(store)
    markdown = evalpin.render(store, format="markdown")
    assert markdown.startswith("### ❌ BLOCK: a rule failed · `router`\n")
    assert (
        "#### Cases: 20 lost, 1 gained, 2 more failed, 77 passed\n\n- **lost** `ticket-050`: `wrong team`"
        in markdown
    )
    assert markdown.index("`no-regression`") < markdown.index("`floor`")


def test_hostile_text_stays_text_in_markdown(store):
    hostile(store)
    markdown = evalpin.render(store, format="markdown")
    tokens = inline_tokens(markdown)
    assert not {token.type for token in tokens} & {
        "html_inline",
        "html_block",
        "link_open",
        "image",
        "s_open",
    }
    code = [token.content for token in tokens if token.type == "code_inline"]
    for text in HOSTILE[:5]:
        assert text in code and f"no_failures:{text}" in code  # in a list, and in a table
    # GitHub makes links, mentions and emoji of these, except in code.
    prose = " ".join(token.content for token in tokens if token.type == "text")
    assert not re.search(r"@|#\d|www\.|://|:\w+:", prose)
    assert not COMMAND.search(markdown) and not CONTROL.search(markdown)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(["`", "``", "a", " ", "<img>", "\\", "|", ".", "[a](b)", "*", "\n"])).map(
        "".join
    )
)
@example("`a`a`<img>")
def test_no_sentence_becomes_markup(sentence):
    table = _table("Title", ["x", "y"], [[_prose(sentence), "last"]], 1)
    tokens = inline_tokens("\n".join(table))
    assert not {token.type for token in tokens} & {"html_inline", "link_open", "em_open", "strong_open"}
    assert "last" in [token.content for token in tokens]


def test_markdown_of_5000_failures_fits_a_comment_and_says_what_it_omits(store):
    imported(store, [row(f"case-{n}", False, message="wrong " * 50) for n in range(5000)])
    markdown = evalpin.render(store, format="markdown")
    assert len(markdown) <= 65_535
    assert f"Omitted here: {5000 - markdown.count('- **failed**'):,} more rows" in markdown


def test_markdown_fits_however_long_and_many_its_names_are(store):
    def rows(passed):
        name = "😀|`" * 300
        return [row(f"{n}{name}", passed, criterion=f"{n}{name}", message=name) for n in range(60)]

    compared(store, rows(True), rows(False), policy=None)
    markdown = evalpin.render(store, format="markdown")
    assert len(markdown.encode()) <= 65_535 and markdown.count("Omitted here") == 3


def test_junit_has_the_gate_and_each_case(store):
    rows = [row("good", True, latency_ms=1500), row("bad", False, message="\x1b[1mwhy\x1b[0m\nand more")]
    imported(store, [*rows, row("crash", None, error="boom"), row("skip", None, excluded="later")])
    root = ElementTree.fromstring(evalpin.render(store, format="junit"))
    gate, suite = root
    endings = {test.get("name"): [(e.tag, e.get("message")) for e in test] for test in suite.iter("testcase")}
    assert endings == {
        "good": [],
        "bad": [("failure", "why")],
        "crash": [("error", "boom")],
        "skip": [("skipped", "later")],
    }
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert suite.find("*[@name='good']").get("time") == "1.500"
    assert gate.find("*[@name='decision']/failure").get("message") == "BLOCK: a rule failed"


@pytest.mark.parametrize(
    ("rows", "policy"),
    [([], None), ([row("c", True)], "rules: [{id: r, metric: passed, min: 0.9}]")],
    ids=["broken", "undecided"],
)
def test_junit_is_never_green_for_a_blocked_run(store, tmp_path, rows, policy):
    imported(store, rows, policy)
    (file := tmp_path / "junit.xml").write_text(evalpin.render(store, format="junit"))
    assert evalpin.import_results(store, [file], format="junit").gate.decision == "block"


def test_hostile_text_stays_text_in_junit(store):
    hostile(store)
    xml = evalpin.render(store, format="junit")
    root = ElementTree.fromstring(xml.encode())
    assert {element.tag for element in root.iter()} == {
        *("testsuites", "testsuite", "properties", "property", "testcase", "failure")
    }
    names = [test.get("name") for test in root.iter("testcase")]
    assert all(text in names for text in HOSTILE if not CONTROL.search(text))
    assert r"\x1b[31mred\x1b]0;title\x07" in names
    assert not COMMAND.search(xml) and not CONTROL.search(xml)


@pytest.mark.parametrize("columns", ["40", "200"])
def test_hostile_text_stays_text_in_the_terminal(project, store, columns):
    hostile(store)
    result = project.text("show", "latest", env={"COLUMNS": columns}, code=0)
    assert "forged" in result.stdout
    assert not COMMAND.search(result.stdout + result.stderr) and not CONTROL.search(result.stdout)


def test_on_github_a_run_writes_its_summary_and_annotations(project, store):
    result, annotations, summary = on_github(project, "gate", regression(store).run_id, code=1)
    assert result.data["gate"]["decision"] == "block"  # one document
    assert summary == evalpin.render(store, format="markdown") + "\n"
    assert len(annotations) == 10
    assert annotations[0].startswith("::error title=router%3A no-regression FAIL::passed changed by -0.19")
    assert annotations[1] == "::error title=lost%3A ticket-050::wrong team"


def test_hostile_text_forges_no_annotation(project):
    project.write({"scores.jsonl": jsonl(row(text, False, message=text) for text in HOSTILE[1:])})
    _, annotations, _ = on_github(project, "import", "scores.jsonl", "--format", "scores", code=1)
    assert len(annotations) == 10
    for annotation in annotations:
        assert re.fullmatch(r"::error title=(import|failed)%3A [^:,]+::.+", annotation)
        assert not re.search(r"%(?!25|3A|2C)|##\[", annotation) and not CONTROL.search(annotation)


def test_a_matrix_has_one_summary_and_its_blocked_cell_leads(project):
    _, annotations, summary = on_github(project.write(MATRIX), "run", code=1)
    assert summary.startswith("### ❌ BLOCK") and summary.count("\n### ") == 0 and "`MODEL=good`" in summary
    assert "MODEL=bad" in annotations[0]


def test_the_summary_honours_egress(project):
    project.write(SUITE).write({"app.py": "def classify(mail): raise ValueError('PRIVATE-ERROR')"})
    result, _, summary = on_github(project, "run", code=3)
    assert "mail-0" in summary and "PRIVATE-ERROR" not in summary + result.stderr
    assert "PRIVATE-ERROR" in project.text("report", code=0).stdout


def test_show_tells_github_nothing_and_a_lost_summary_keeps_the_exit_code(project, store):
    imported(store, [row("c", False)])
    assert on_github(project, "show", "latest", code=0)[1:] == ([], None)
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(project.path / "absent" / "summary.md")}
    assert "summary was not written" in project.text("gate", "latest", env=env, code=1).stderr


def test_above_its_limits_a_page_says_what_it_leaves_out(store, monkeypatch):
    monkeypatch.setattr(cases, "MAX_PAGE_CASES", 50)
    monkeypatch.setattr(cases, "MAX_CONTENT", 10_000)
    imported(store, [{**one, "output": "x" * 5000} for one in tickets(60, {59})])
    page = evalpin.render(store)
    listed = json.loads(re.search(r'id="case-data">(.*?)</script>', page)[1])
    assert len(listed) == 50 and listed[0]["id"] == "ticket-059"
    assert "x… (1,000 more characters)" in str(listed[0]) and "xxx" not in str(listed[2:])
    assert "The last 10 of 60 cases are left out" in page
    assert "of the last 48 listed cases are left out" in page
