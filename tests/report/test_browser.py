"""The HTML report in a real Chromium."""

import pytest
from playwright.sync_api import expect

import evalpin
from comparison_support import MODELS, TEAMS
from report_pages import AXE
from report_support import HOSTILE, MATRIX, SUITE, compared, hostile, imported, regression, row, tickets

pytestmark = pytest.mark.slow


def test_a_reviewer_filters_opens_a_lost_case_and_follows_the_baseline(store, visit):
    run = regression(store)
    page = visit()
    expect(page.get_by_role("heading", level=1)).to_have_text("BLOCK a rule failed")
    expect(page.locator(".answers code")).to_have_text(["no-regression", "passed"])
    names, count = page.locator(".case .name"), page.get_by_role("status")
    expect(names.first).to_have_text("ticket-050")

    page.get_by_role("button", name="gained").click()
    expect(names).to_have_text(["ticket-000"])
    page.get_by_role("button", name="lost").click()
    page.get_by_role("button", name="Show more").click()
    expect(count).to_have_text("Showing 20 of 20")
    page.get_by_role("combobox", name="Slice").select_option("metadata.channel=chat")
    expect(count).to_have_text("Showing 10 of 10")
    page.get_by_role("searchbox").fill("parcels")
    expect(count).to_have_text("No case matches")
    page.get_by_role("searchbox").fill("REFUNDS 57")
    expect(names).to_have_text(["ticket-057"])

    names.click()
    before, after = page.locator(".was"), page.locator(".is")
    expect(before.locator("mark")).to_have_text("billing")
    expect(after.locator("pre")).to_have_text("Sent to general")
    assert before.bounding_box()["y"] == after.bounding_box()["y"]

    page.get_by_role("link", name="the baseline main").click()
    expect(page.locator("#baseline")).to_be_in_viewport()
    expect(page.locator("#baseline")).to_contain_text(run.log.run.source("baseline")[:12])


def test_the_cases_work_by_keyboard(store, visit):
    regression(store)
    page = visit()
    gained = page.get_by_role("button", name="gained")
    page.get_by_role("link", name="the baseline main").focus()
    for key in ["Tab", "Tab", "Tab", "Space"]:
        page.keyboard.press(key)
    expect(gained).to_have_attribute("aria-pressed", "true")
    page.get_by_role("searchbox").focus()
    for key in ["Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_text("Output in the baseline")).to_be_visible()


def test_an_interval_is_drawn_on_its_side_of_the_limit(store, visit):
    regression(store)
    failed, passed = visit().locator(".rule").all()
    for rule, inside in ((failed, True), (passed, False)):
        zone, interval = (rule.locator(part).bounding_box() for part in (".forbidden", ".now"))
        edge = zone["x"] + zone["width"]
        assert interval["x"] + interval["width"] < edge if inside else interval["x"] > edge
    assert (
        passed.locator(".before circle").bounding_box()["x"]
        > passed.locator(".now circle").bounding_box()["x"]
    )


def test_hostile_text_stays_text(store, visit):
    hostile(store)
    page = visit()
    for summary in page.locator(".case:not([open]) summary").element_handles():
        summary.click()
    expect(page.locator(".case .body")).to_have_count(len(HOSTILE) + 1)
    names = page.locator(".case .name").all_text_contents()
    assert set(HOSTILE[:5]) < set(names) and r"\x1b[31mred\x1b]0;title\x07" in names
    assert f"{HOSTILE[0]} False" in page.locator(".is pre").all_text_contents()
    assert HOSTILE[0] in page.locator(".verdict").text_content()
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2


def test_a_long_number_in_an_output_is_not_rounded(store, visit):
    text = '{"id": 12345678901234567891, "note": "a, [b] {c}", "more": [], "padding": "to fill a line"}'
    imported(store, [row("c", False, output=text)])
    lines = visit().locator(".body pre").text_content().splitlines()
    assert lines[1:4] == ['  "id": 12345678901234567891,', '  "note": "a, [b] {c}",', '  "more": [],']


def test_ten_thousand_cases_are_searched_without_being_drawn(store, visit):
    compared(store, tickets(10_000, set()), tickets(10_000, set(range(0, 10_000, 10))))
    page = visit()
    assert page.locator("*").count() < 1000
    page.get_by_role("searchbox").fill("ticket-9999")
    expect(page.locator(".case .name")).to_have_text(["ticket-9999"])


def _suite(project, store):
    baseline = evalpin.run(store, project.write(SUITE).path)
    project.write({"app.py": SUITE["app.py"].replace(">= 50", ">= 80")})
    evalpin.run(store, project.path, baseline=baseline.run_id)
    return {}, "Calibration"


def _history(project, store):
    for wrong in ({1}, {2}, {1}, set(range(30)), set()):
        imported(store, tickets(40, wrong), f"rules: [{{id: r, metric: passed, min: 0.{5 + bool(wrong)}}}]")
    return {"history": True}, "ticket-001"


def _matrix(project, store):
    evalpin.run_matrix(store, project.write(MATRIX).path)
    return {}, "MODEL=good"


def _teams(project, store):
    evalpin.run(store, project.write(TEAMS).path)
    return {}, "another answer"


def _variants(project, store):
    rows = [row(f"c{n}", n < 9 * k, variant=text) for k, text in enumerate(HOSTILE[:4]) for n in range(30)]
    imported(
        store, [*rows, row("c0", None, variant="partial", error="boom"), row("c1", True, variant="partial")]
    )
    return {}, "is best"


def _broken(project, store):
    imported(store, [])
    return {}, "What broke"


def _hostile(project, store):
    hostile(store)
    return {}, "forged"


@pytest.mark.parametrize("make", [_suite, _history, _matrix, _teams, _variants, _broken, _hostile])
def test_a_page_is_accessible_and_fits_in_light_and_dark_on_a_desktop_and_a_phone(
    project, store, visit, make
):
    options, text = make(project, store)
    backgrounds = set()
    for width, scheme in ((1200, "light"), (360, "dark")):
        page = visit(width, scheme, **options)
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        expect(page.locator("main")).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.evaluate(AXE.read_text("utf-8"))
        findings = page.evaluate("axe.run()")["violations"]
        assert [(found["id"], found["impact"], found["nodes"][0]["html"]) for found in findings] == []
    assert len(backgrounds) == 2


def test_on_a_phone_the_failed_rule_is_on_the_first_screen(store, visit):
    regression(store)
    page = visit(390)
    page.set_viewport_size({"width": 390, "height": 560})  # what a browser's own bars leave of a small phone
    rule = page.locator(".verdict").get_by_text("it must not fall by more than 0.02")
    expect(rule).to_be_in_viewport(ratio=1)
    rule.get_by_role("link", name="no-regression").press("Enter")
    expect(page.locator("#rules .rule").first).to_be_in_viewport()


def test_a_wide_matrix_shows_that_it_scrolls_and_prints_whole(project, store, visit):
    evalpin.run_matrix(store, project.write(MODELS).path)
    page = visit(390)
    table = page.get_by_role("group", name="Matrix cells")
    table.scroll_into_view_if_needed()
    box = table.bounding_box()

    def strip(x):
        """A few pixels of the header's padding, where there is no text."""
        return page.screenshot(clip={"x": x, "y": table.bounding_box()["y"] + 7, "width": 2, "height": 2})

    def shaded_edges():
        plain = strip(box["x"] + box["width"] / 2)
        return [strip(x) != plain for x in (box["x"] + 8, box["x"] + box["width"] - 10)]

    assert shaded_edges() == [False, True]
    table.press("ArrowRight")
    page.wait_for_function("table => table.scrollLeft > 0", arg=table.element_handle())
    table.evaluate("table => table.scrollTo(table.scrollWidth, 0)")
    assert shaded_edges() == [True, False]

    page.set_viewport_size({"width": 700, "height": 1000})  # A4 without its margins
    page.emulate_media(media="print")
    right_ends = "parts => parts.map(part => part.getBoundingClientRect().right)"
    parts = page.locator("#matrix tbody :is(.badge, .figure)")
    assert (
        parts.count() > 50
        and 0 < min(parts.evaluate_all(right_ends)) < max(parts.evaluate_all(right_ends)) < 700
    )
    assert table.evaluate("table => table.scrollWidth == table.clientWidth")
    last = page.locator("#matrix td").last
    assert last.evaluate("cell => getComputedStyle(cell, '::before').content") == '"total cost (USD)"'
