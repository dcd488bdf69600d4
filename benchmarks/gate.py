"""The gate's speed: exact intervals, large result files, and what a rate rule adds to a trivial run."""

import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from harness import EVALPIN, alternate, describe, measure, row, verdict

RATE = "rules:\n- {id: floor, metric: passed, min: 0.5}\n"
PAIRED = RATE + "- {id: keep, metric: passed, kind: non_inferiority, margin: 0.05}\n"
WORKFLOW = """\
runner:
  name: command
  command: [sh, -c, 'cp scores.jsonl "$EVALPIN_OUT"']
  result: {path: scores.jsonl, format: scores}
framework_definition: [scores.jsonl]
"""


def intervals():
    # Imported late: a child process starts with its parent's size, which would count as its peak.
    from scipy.stats import barnard_exact

    from evalpin.policies.intervals.paired import exact_lower, exact_paired

    def milliseconds(work, *arguments):
        samples = []
        for _ in range(5):
            exact_lower.cache_clear()
            start = time.perf_counter()
            work(*arguments)
            samples.append(time.perf_counter() - start)
        return 1000 * statistics.median(samples)

    peer = milliseconds(barnard_exact, [[113, 115], [7, 5]])
    for pairs in 120, 1000, 10_000:
        ours = milliseconds(exact_paired, pairs // 17, pairs // 21, 0, pairs, 0.05)
        beside = (f"one p-value of scipy's barnard_exact: {peer:.0f} ms", f"{ours / peer:.2f}x its time")
        row(f"exact paired interval, {pairs:,} pairs", f"{ours:.0f} ms", *(beside if pairs == 120 else ()))


def write_scores(file, cases, seed=0, rate=0.95):
    rng = random.Random(seed)
    rows = ({"case_id": f"c{n}", "criterion": "passed", "passed": rng.random() < rate} for n in range(cases))
    file.write_text("".join(json.dumps(entry) + "\n" for entry in rows))


def gate_rows(folder, cases):
    """The cost of importing and gating so many rows, alone and against a baseline."""
    folder.mkdir()
    write_scores(folder / "old.jsonl", cases, seed=1)
    write_scores(folder / "new.jsonl", cases, seed=2)
    (folder / "rate.yaml").write_text(RATE)
    (folder / "paired.yaml").write_text(PAIRED)

    def import_(file, *options):
        return measure([EVALPIN, "import", file, "--format", "scores", *options], folder)

    import_("old.jsonl", "--policy", "rate.yaml")
    measure([EVALPIN, "promote", "latest", "--as", "main"], folder)
    return alternate(
        lambda: import_("new.jsonl", "--policy", "rate.yaml"),
        lambda: import_("new.jsonl", "--policy", "paired.yaml", "--baseline", "main"),
        rounds=3,
    )


def large_results(folder):
    few, many = gate_rows(folder / "few", 10_000), gate_rows(folder / "many", 100_000)
    for name, small, large in zip(("", " against a baseline"), few, many, strict=True):
        ratio = f"{large.seconds / small.seconds:.1f}x its time"
        row(f"import and gate 100,000 rows{name}", describe(large), f"10,000 rows: {describe(small)}", ratio)


def trivial_run(folder):
    write_scores(folder / "scores.jsonl", 20, rate=1)
    (folder / "rate.yaml").write_text(RATE)
    (folder / "plain.yaml").write_text(WORKFLOW)
    (folder / "ruled.yaml").write_text(WORKFLOW + "gate_policy: rate.yaml\n")
    plain, ruled = alternate(
        lambda: measure([EVALPIN, "run", "plain.yaml"], folder),
        lambda: measure([EVALPIN, "run", "ruled.yaml"], folder),
        rounds=9,
    )
    ratio = verdict(ruled.seconds, plain.seconds)
    row("trivial `run` with a rate rule", describe(ruled), f"the default gate: {describe(plain)}", ratio)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        large_results(Path(scratch))
        trivial_run(Path(scratch))
    intervals()
