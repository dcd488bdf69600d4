"""The cases of the one-file report, in a real Chromium."""

import re

import pytest
from playwright.sync_api import expect

import case_support
import evalpin
from evalpin.report.html import cases
from report_pages import accessibility_faults
from report_support import compared, imported, regression, row, tickets
from suite_servers import Server
from support import SAMPLES

pytestmark = pytest.mark.slow


def opened(page, name):
    case = page.locator(".case", has=page.get_by_text(name, exact=True))
    if case.get_attribute("open") is None:
        case.locator("summary").first.click()
    return case


def test_what_differs_is_shown_as_different(store, visit):
    pairs = {
        "far": ({"output": "word " * 2000 + "yes"}, {"output": "word " * 2000 + "no"}),
        "typed": ({"output": "1"}, {"output": 1}),
        "asked": ({"input": "two and two", "output": "4"}, {"input": "two and three", "output": "4"}),
        "nothing": ({"output": "some"}, {"output": None}),
        "lines": ({"output": {"text": "one\ntwo"}}, {"output": '{"text": "one\\ntwo", "path": "C:\\\\new"}'}),
    }
    compared(store, *([row(name, True, **pair[side]) for name, pair in pairs.items()] for side in (0, 1)))
    page = visit()
    shown = {name: opened(page, name) for name in pairs}
    expect(shown["far"].locator("mark")).to_have_text(["yes", "no"])
    expect(shown["far"].locator(".is pre")).to_contain_text("(9,800 equal characters)")
    expect(shown["typed"].locator("pre")).to_have_text(['"1"', "1"])
    expect(shown["asked"].locator("mark")).to_have_text(["two", "three"])
    expect(shown["nothing"].locator(".is pre")).to_have_text("null")
    text = shown["lines"].locator(".is pre").text_content()
    assert re.search(r'"one\n +two"', text) and r"C:\\new" in text
    expect(page.get_by_text("Output, as in the baseline")).to_have_count(0)


def test_the_blocking_case_is_open_on_top_and_criteria_can_be_filtered(store, visit):
    style = [{"case_id": f"a{n}", "criterion": "style", "passed": False} for n in range(40)]
    rows = [*style, {"case_id": "z", "criterion": "safe", "passed": False}]
    imported(store, rows, "rules: [{id: safety, metric: safe, max_failures: 0}]")
    page = visit()
    expect(page.locator(".case[open] .name")).to_have_text(["z"])
    expect(page.locator(".case .name").first).to_have_text("z")
    for criterion, count in (("style", "12 of 40"), ("safe", "1 of 1")):
        page.get_by_role("combobox", name="Criterion").select_option(criterion)
        expect(page.get_by_role("status")).to_have_text(f"Showing {count}")


def test_filters_and_a_case_survive_a_reload_and_back(store, visit):
    regression(store)
    page = visit()
    count, is_open = page.get_by_role("status"), page.locator(".case[open] .name")
    page.get_by_role("button", name="lost").click()
    page.get_by_role("searchbox").press_sequentially("refunds")
    opened(page, "ticket-057")
    assert page.url.endswith("#kind=lost&q=refunds&case=ticket-057")
    page.reload()
    expect(is_open).to_have_text(["ticket-057"])
    expect(is_open).to_be_in_viewport()
    expect(page.get_by_role("searchbox")).to_have_value("refunds")
    page.get_by_role("link", name="Evidence", exact=True).click()
    expect(count).to_have_text("Showing 10 of 10")
    for expected in ("10 of 10", "10 of 10", "12 of 20", "12 of 100"):
        page.go_back()
        expect(count).to_have_text(f"Showing {expected}")
    page.goto(page.url + "#case=ticket-099")
    expect(is_open).to_have_text(["ticket-099"])
    page.get_by_role("link", name="Link to this case").click()
    expect(is_open).to_have_text(["ticket-099"])
    page.goto(page.url + "0")
    expect(page.get_by_text("is not in this page")).to_be_visible()


def test_a_replicate_is_chosen_by_keyboard_and_has_an_address(store, visit):
    imported(store, [row("a&b=#c", n != 1, variant="v 1", replicate=n, output=f"try {n}") for n in range(3)])
    page = visit()
    expect(page.locator(".body pre")).to_have_text("try 1")
    page.locator(".case summary").focus()
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="2 passed")).to_be_focused()
    page.reload()
    expect(page.locator(".body pre")).to_have_text("try 2")


def test_printing_gives_every_lost_case(store, visit):
    compared(store, tickets(100, set()), tickets(100, set(range(46))))
    page = visit()
    page.get_by_role("button", name="lost").click()
    page.evaluate(
        "addEventListener('beforeprint', () => window.printed = document.querySelector('#cases').innerText)"
    )
    page.pdf()
    printed = page.evaluate("printed")
    assert len(set(re.findall(r"ticket-\d+", printed))) == 46 and "Showing 46 of 46" in printed
    expect(page.get_by_role("status")).to_have_text("Showing 12 of 46")


def test_a_page_says_whose_steps_it_has_no_room_for(store, visit, monkeypatch):
    monkeypatch.setattr(cases, "MAX_FULL_CASES", 2)
    evalpin.import_results(store, [SAMPLES / "inspect/log.eval"], format="inspect")
    page = visit()
    page.evaluate("document.querySelectorAll('.case').forEach(details => details.open = true)")
    expect(page.locator(".trail")).to_have_count(2)
    rest = page.locator(".case").count() - 2
    expect(page.get_by_text("This page has no room for its steps")).to_have_count(rest)
    expect(page.locator("#cases")).to_contain_text(f"further replicates of {rest} cases are left out")


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("make", "kinds", "was", "now"),
    [
        (case_support.promptfoo, ["model", "judge"], "kind", "brief"),
        (case_support.inspect, ["model", "tool", "model", "judge"], "has shipped with", "is unknown"),
    ],
)
def test_a_reviewer_finds_where_a_real_run_parts_from_its_baseline(
    project, store, visit, make, kinds, was, now
):
    with Server(case_support.shop_model) as server:
        _, run = make(project, server)
    whole = evalpin.case(store, run, "Where is order 2?")
    assert [step.kind for step in whole.now.steps] == kinds
    assert whole.now.steps[0].cost_usd == pytest.approx(whole.now.steps[0].input_tokens / 1000 + 0.01)
    assert "leaves the customer guessing" in whole.now.steps[-1].output
    assert "named no case" in whole.notes[0] and not re.search("rder [13]", str(whole.now.steps))
    # promptfoo's prompt changed for every case. Inspect's other cases went as before.
    assert (evalpin.case(store, run, "Where is order 1?").first_difference is None) == (
        make is case_support.inspect
    )
    for width, scheme in ((1280, "light"), (390, "dark")):
        page = visit(width, scheme)
        expect(page.locator(".case .name").first).to_contain_text("Where is order 2?")
        first = page.locator(".trail .first")
        expect(first).to_contain_text("First difference")
        expect(first.locator(".was mark").first).to_contain_text(was)
        expect(first.locator(".is mark").first).to_have_text(now)
        assert accessibility_faults(page) == []


def test_passages_that_moved_or_are_gone_are_marked(project, store, visit):
    _, run = case_support.example(project, "rag", "app.py", "{4,}", "{7,}")
    before = evalpin.case(store, run, "gifts-1").baseline.steps[0].passages
    facts = [(one.rank, one.id, one.cited, one.dropped) for one in before[:3]]
    assert facts == [(1, "gifts", True, None), (2, "returns", False, None), (3, "shipping", False, "top_k")]
    for width, scheme in ((1280, "dark"), (390, "light")):
        page = visit(width, scheme)
        expect(page.locator(".was .passages mark")).to_have_text(["gifts", "2", "3", "4", "5"])
        assert accessibility_faults(page) == []
