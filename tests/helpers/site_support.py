"""Stores with a history, and `evalpin serve` on them."""

import html
import http.client
import json
import re
import signal
import tempfile
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

import evalpin
from report_support import NO_REGRESSION, imported, tickets


class Page(NamedTuple):
    status: int
    headers: dict
    text: str

    def links(self, start=""):
        return links_in(self.text, start)


def links_in(text, start=""):
    found = map(html.unescape, re.findall(r'<a\b[^>]* href="([^"]*)"', text))
    return [address for address in dict.fromkeys(found) if address.startswith(start)]


def run_page(run):
    return f"run-{run.run_id}.html"


class Server(NamedTuple):
    url: str

    def get(self, address="", method="GET", **headers):
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=120)
        try:
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method, "/" + address.partition("#")[0], headers=named)
            response = connection.getresponse()
            return Page(response.status, dict(response.headers), response.read().decode())
        finally:
            connection.close()


@contextmanager
def serving(project, *options, env=None):
    """Runs `evalpin serve`. Ctrl-C must end it with exit 0, and it must have printed no complaint."""
    process = project.start("serve", "--port", 0, "--json", *options, env=env)
    try:
        announced = json.loads(process.stdout.readline())
        assert announced["ok"], announced
        yield Server(announced["data"]["url"])
    finally:
        process.send_signal(signal.SIGINT)
        rest = process.communicate()
    assert (process.returncode, *rest) == (0, "", "")


@contextmanager
def on_branch(branch, commit):
    """Runs that are made inside say that they are of this branch and commit, as in CI."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tempfile.gettempdir())  # Inside a checkout, its own commit would count.
        patch.setenv("GITHUB_REF_NAME", branch)
        patch.setenv("GITHUB_SHA", commit.ljust(40, "0"))
        yield


def team_runs(store):
    """Three runs of `router` on trunk, the last of them promoted; a regression on a branch; another workflow."""
    runs = {}
    for commit, wrong in (("a1", {1}), ("a2", {1, 2}), ("a3", {2})):
        with on_branch("trunk", commit):
            runs[commit] = imported(
                store, tickets(120, wrong), "rules: [{id: floor, metric: passed, min: 0.5}]", name="router"
            )
    evalpin.promote(store, runs["a3"].run_id, "release", reason="the first")
    with on_branch("new-prompt", "b1"):
        rows = tickets(120, {2, *range(50, 110)})
        runs["b1"] = imported(store, rows, NO_REGRESSION, name="router", baseline="release")
    with on_branch("trunk", "a4"):
        runs["a4"] = imported(store, tickets(5, set()), name="search")
    return runs
