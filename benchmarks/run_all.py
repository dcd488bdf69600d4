"""Runs the benchmarks, and rewrites their tables in docs/performance.md.

    python benchmarks/run_all.py [NAME...]

The page lists them: each table stands between `<!-- bench: NAME -->` and `<!-- end -->`. A script prints rows
for the four usual columns, or whole tables with `tables.py`.
"""

import compileall
import os
import platform
import re
import subprocess
import sys

import psutil
from harness import ROOT

PAGE = ROOT / "docs" / "performance.md"
HEADER = "| Work | Evalpin | Beside | Result |\n|---|---|---|---|\n"


def machine():
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"Measured on {os.cpu_count()} {platform.machine()} cores with {memory:.0f} GB of memory, "
        f"{platform.system()} and Python {platform.python_version()}.\n"
    )


def table(name):
    print(f"{name}:", flush=True)
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks" / f"{name}.py"], stdout=subprocess.PIPE, text=True, check=True
    )
    print(done.stdout, flush=True)
    has_header = "\n|---" in done.stdout
    return done.stdout.lstrip() if has_header else HEADER + done.stdout


def rewrite(name, text):
    place = re.compile(rf"(?<=<!-- bench: {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    PAGE.write_text(place.sub(lambda _: f"\n{text}\n", PAGE.read_text(), count=1))


if __name__ == "__main__":
    compileall.compile_dir(ROOT / "src", quiet=1)
    for name in sys.argv[1:] or re.findall(r"<!-- bench: (\w+) -->", PAGE.read_text()):
        rewrite(name, machine() if name == "machine" else table(name))
