"""Fixtures that open the one-file report in Chromium. A `conftest.py` imports them."""

import os

import pytest
from playwright.sync_api import expect

import evalpin
from browser_support import CHROMIUM, chromium
from support import ROOT

AXE = ROOT / ".tools/axe/lib/node_modules/axe-core/axe.min.js"
IN_CI = bool(os.environ.get("CI"))
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (CHROMIUM and AXE.exists()) and not IN_CI:
        pytest.skip("run .ci/tools/chromium.sh and .ci/tools/axe.sh")
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, store, tmp_path):
    """Opens the latest run's report. The test fails on any request, dialog, error or console message."""
    file, incidents = tmp_path / "report.html", []

    def open_page(width=1200, scheme="light", **options):
        file.write_text(evalpin.render(store, **options), "utf-8")
        page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
        page.set_default_timeout(60_000)
        page.on("request", lambda request: request.url == file.as_uri() or incidents.append(request.url))
        page.on("dialog", lambda dialog: (incidents.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: incidents.append(message.text))
        page.on("pageerror", lambda error: incidents.append(error))
        page.goto(file.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not incidents


def accessibility_faults(page):
    """What axe finds in the cases, with the open one unfolded, and whether the page is wider than its window."""
    page.evaluate("document.querySelectorAll('.body details').forEach(details => details.open = true)")
    page.evaluate(AXE.read_text("utf-8"))
    faults = [
        (found["id"], found["nodes"][0]["html"]) for found in page.evaluate("axe.run('#cases')")["violations"]
    ]
    width = page.evaluate("document.documentElement.scrollWidth")
    return faults + [("too wide", width)] * (width > page.viewport_size["width"])
