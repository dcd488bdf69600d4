"""A pytest suite of ten seconds, under Evalpin and bare."""

import sys
import tempfile
from pathlib import Path

from harness import EVALPIN, alternate, compile_sources, describe, measure, row

SUITE = """\
import time

import pytest


@pytest.mark.parametrize("n", range(200))
def test_waits_for_a_model(n):
    time.sleep(0.05)
"""


def main():
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "test_suite.py").write_text(SUITE)
        (Path(folder) / "evalpin.yaml").write_text("runner: pytest\nframework_definition: [test_suite.py]\n")
        env = {"PYTHONDONTWRITEBYTECODE": ""}
        command = [EVALPIN, "run", "--isolation", "required", "--python", sys.executable]
        ours, bare = alternate(
            lambda: measure(command, folder, env),
            lambda: measure([sys.executable, "-m", "pytest"], folder, env),
            rounds=5,
        )
    # Nearly all of both times is sleep, which does not vary, so here a few percent are more than noise.
    extra = ours.seconds / bare.seconds - 1
    overhead = f"{extra:.0%} more" if extra >= 0.01 else "about the same"
    row("a 10 s pytest suite", describe(ours), f"bare pytest: {describe(bare)}", overhead)


if __name__ == "__main__":
    compile_sources()
    main()
