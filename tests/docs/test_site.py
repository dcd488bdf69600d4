"""The manual builds as a site, with no broken link and nothing from other hosts."""

import re
import subprocess
import sys

import pytest

import evalpin
from evalpin.cli.main import COMMANDS
from support import ROOT


@pytest.mark.slow
def test_the_site_builds_with_every_link_and_anchor_intact(tmp_path):
    argv = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for page in tmp_path.rglob("*.html"):
        assert not re.findall(r'<(?:script|link|img)[^>]+="(?:https?:)?//[^"]*', page.read_text("utf-8")), (
            page
        )
    commands = [name for section in COMMANDS.values() for name in section]
    functions = [name for name in dir(evalpin) if name.islower()]
    for page, names in (("cli", commands), ("python", functions)):
        headings = re.findall(
            r"<h3[^>]*>(\w+)<", (tmp_path / "reference" / f"{page}.html").read_text("utf-8")
        )
        assert set(names) <= set(headings)


@pytest.mark.parametrize("page", sorted(ROOT.glob("*.md")), ids=lambda page: page.name)
def test_the_pages_outside_the_site_link_to_files_that_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (ROOT / target).exists()] == []


@pytest.mark.parametrize(("page", "example"), [("ci.md", "github.yml"), ("start.md", "github-model.yml")])
def test_a_guide_quotes_the_ci_example_that_is_tested(page, example):
    assert (ROOT / "examples/ci" / example).read_text() in (ROOT / "docs" / page).read_text("utf-8")
