"""How soon a served page is usable, with 10,000 runs in the store and 100,000 cases in one.

python benchmarks/site.py [RUNS CASES]
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import EVALPIN, ROOT, measure
from ledger import generate
from report import write_scores
from tables import header, line

import evalpin

sys.path.insert(0, str(ROOT / "tests" / "helpers"))
from browser_support import chromium

EVENTS_PER_RUN = 12
ROUNDS = 5


def make_store(folder, runs, cases):
    """Returns the id of the large run, which has a baseline as large."""
    store = generate(folder / ".evalpin", runs * EVENTS_PER_RUN)
    assert len(store.ledger.run_ids()) >= runs
    for failing_every, options in ((25, []), (10, ["--baseline", "latest"])):
        write_scores(folder / "scores.jsonl", cases, failing_every)
        measure([EVALPIN, "import", "scores.jsonl", "--format", "scores", *options], folder, ok=(1,))
    return evalpin.show(store, "latest").run_id


def visit(page, server, address, selector):
    """The seconds from asking for a page until its link can be clicked, and the server's share in CPU seconds."""
    page.goto("about:blank")
    used, start = sum(server.cpu_times()[:2]), time.perf_counter()
    page.goto(address)
    page.locator(selector).first.click(trial=True)
    return time.perf_counter() - start, sum(server.cpu_times()[:2]) - used


def benchmark(browser, folder, runs, cases):
    large = make_store(folder, runs, cases)
    process = subprocess.Popen(
        [EVALPIN, "serve", "--port", "0", "--json"], cwd=folder, stdout=subprocess.PIPE
    )
    try:
        start = time.perf_counter()
        url, server = json.loads(process.stdout.readline())["data"]["url"], psutil.Process(process.pid)
        started = time.perf_counter() - start
        page = browser.new_page()
        page.set_default_timeout(600_000)
        page.goto(f"{url}?workflow=command")
        history = page.locator(".aside-link").first.get_attribute("href")
        pages = [
            (f"the list of {runs:,} runs", "index.html", ".runs th a"),
            ("its blocked runs, page 20", "index.html?decision=block&page=20", ".runs th a"),
            ("a history of 100 runs", history, ".chart a"),
            (f"a run of {cases:,} cases, with a baseline", f"run-{large}.html", ".case-link"),
            ("its lost cases, searched", f"run-{large}.html?kind=lost&q=depot+case-99", ".case-link"),
            ("all its cases, searched", f"run-{large}.html?q=depot+case-99", ".case-link"),
            ("one case", f"case.html?run={large}&id=case-990", "[rel=next]"),
        ]
        header("Page", "First visit", "Later visits", "The server's CPU time in a later visit")
        for name, address, selector in pages:
            (first, _), *warm = (visit(page, server, url + address, selector) for _ in range(1 + ROUNDS))
            seconds, cpu = (statistics.median(column) for column in zip(*warm, strict=True))
            line(name, f"{first:.2f} s", f"{seconds:.2f} s", f"{cpu:.2f} s")
        megabytes = server.memory_info().rss / 2**20
        print(f"\nThe server starts in {started:.2f} s, and holds {megabytes:,.0f} MB after these visits.")
    finally:
        process.send_signal(signal.SIGINT)
        process.wait()


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or [10_000, 100_000]
    with chromium() as browser, tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CONFIG_HOME"] = f"{scratch}/config"
        benchmark(browser, Path(scratch), *sizes)
