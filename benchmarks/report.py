"""How long a report of many cases takes to write, and how soon a browser can use it."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import EVALPIN, ROOT, alternate, describe, measure
from tables import header, line

sys.path.insert(0, str(ROOT / "tests" / "helpers"))
from browser_support import chromium

WORDS = "the parcel left our depot on Monday and should reach you within three working days".split()  # noqa: SIM905


def write_scores(file, cases, failing_every):
    def text(n, words):
        return " ".join(WORDS[(n + k * k) % len(WORDS)] for k in range(words))

    with file.open("w") as scores:
        for n in range(cases):
            passed = n % failing_every > 0
            content = {"input": text(n, 40), "expected": text(n + 1, 10), "output": text(n + passed, 60)}
            facts = {"case_id": f"case-{n}", "criterion": "passed", "passed": passed, "latency_ms": n % 900}
            print(json.dumps({**facts, **content, "metadata": {"topic": WORDS[n % 8]}}), file=scores)


def seconds_until_usable(browser, file):
    """From opening the file until a search has found a case, and that case is open."""
    with browser.new_context() as context:
        page = context.new_page()
        start = time.perf_counter()
        page.goto(file.as_uri())
        page.fill("#search", "case-9990")
        page.click(".case summary")
        page.wait_for_selector(".case .is mark")
        return time.perf_counter() - start


def benchmark(browser, folder, cases):
    env = {"XDG_CONFIG_HOME": str(folder / "config")}
    for failing_every, options in ((25, []), (10, ["--baseline", "latest"])):
        write_scores(folder / "scores.jsonl", cases, failing_every)
        measure([EVALPIN, "import", "scores.jsonl", "--format", "scores", *options], folder, env, ok=(1,))
    (cost,) = alternate(lambda: measure([EVALPIN, "report", "-o", "report.html"], folder, env), rounds=3)
    page = folder / "report.html"
    seconds = statistics.median(seconds_until_usable(browser, page) for _ in range(5))
    line(f"{cases:,}", describe(cost), f"{page.stat().st_size / 1e6:.1f} MB", f"{seconds:.2f} s")


if __name__ == "__main__":
    header("Cases", "Writing the report", "Size of the page", "Usable in Chromium after")
    with chromium() as browser:
        for cases in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as scratch:
                benchmark(browser, Path(scratch), cases)
