"""Times whole commands side by side, and prints each result as a row of a Markdown table."""

import compileall
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EVALPIN = str(Path(sys.executable).with_name("evalpin"))
TOOLS = ROOT / ".tools"
NOISE = 1.2
"""Two times within this factor of each other do not tell which is quicker."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    """The peak resident size of the largest process."""


def measure(argv, cwd, env=None, ok=(0,)):
    """Runs one command to its end. A command that fails is an error, never a fast result."""
    with open(os.devnull, "w") as null:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, argv)),
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdout=null,
            stderr=subprocess.PIPE,
        )
        stderr = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in ok:
        sys.exit(f"{argv} exited {process.returncode}:\n{stderr.decode()}")
    return Cost(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def alternate(*trials, rounds=5):
    """Calls each trial in turn, `rounds` times, so that all meet the same noise. Returns their medians."""
    samples = [[trial() for trial in trials] for _ in range(rounds)]
    return [
        Cost(statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        for costs in zip(*samples, strict=True)
    ]


def compare(work, ours, peer_name, peer):
    row(work, describe(ours), f"{peer_name}: {describe(peer)}", verdict(ours.seconds, peer.seconds))


def verdict(ours, theirs):
    """Puts two times into words."""
    if theirs > ours * NOISE:
        return f"{theirs / ours:.1f}x faster"
    if ours > theirs * NOISE:
        return f"{ours / theirs:.1f}x its time"
    return "about the same"


def tenfold(work, large, size, small):
    """Sets a cost beside that of a tenth of the work, whose `size` is given in words."""
    row(work, describe(large), f"{size}: {describe(small)}", f"{large.seconds / small.seconds:.1f}x the time")


def compile_sources():
    """An installed Evalpin has its bytecode, as the peers do. A checkout may have none."""
    compileall.compile_dir(ROOT / "src", quiet=1)


def describe(cost):
    return f"{cost.seconds:.2f} s, {cost.megabytes:.0f} MB"


def row(work, ours, beside="", result=""):
    print(f"| {work} | {ours} | {beside} | {result} |", flush=True)
