"""`make demo` on a host without bubblewrap. CI runs it with the sandbox by itself."""

import os
import shutil
import subprocess

import pytest

from support import EVALPIN, ROOT

PROGRAMS = ["bash", "cat", "cp", "diff", "dirname", "git", "grep", "mkdir", "mkfifo", "mktemp", "rm", "sed"]


@pytest.mark.slow
def test_without_bubblewrap_the_demo_works_and_says_what_is_not_enforced(tmp_path):
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (programs := tmp_path / "bin").mkdir()
    for name in PROGRAMS:
        (programs / name).symlink_to(shutil.which(name))
    env = os.environ | {"PATH": f"{EVALPIN.parent}:{programs}", "TMPDIR": str(tmp_path), "CI": "true"}
    done = subprocess.run(
        ["bash", examples / "demo.sh"], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == 0, done.stdout
    chapters = done.stdout.split("\n== ")
    for number, text in {
        1: "Not enforced: filesystem, network",
        2: "tests/tickets.csv was changed",
        3: "lower_bound_meets_minimum",
        4: "REPRODUCED",
        6: "\nPASS\n",
        7: "BLOCK  a rule failed",
        9: "REPRODUCED",
        11: "of 1,000, in",
    }.items():
        assert text in chapters[number]
    assert "not run, which saved about $" in " ".join(chapters[10].split())
    assert "removed" not in chapters[10]  # as it would be beside the baseline of an earlier chapter
    assert "--live" not in done.stdout  # none of these runs needs a network to replay
    assert "Input\n  February 04, 2020" in chapters[7]
    assert "46 lost" in (examples / "demo-report.html").read_text("utf-8")
