"""What a command leaves out at its start is still there for the code that needs it."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "use",
    [
        "import importlib.metadata; version = importlib.metadata.version",
        "from importlib.metadata import version",
        "from importlib import metadata; version = metadata.version",
        "from importlib.metadata import entry_points; [found] = entry_points(name='evalpin'); "
        "version = lambda name: found.dist.version",
    ],
    ids=["import", "from", "submodule", "entry points"],
)
def test_package_metadata_is_imported_when_it_is_used(use):
    start = "import sys; from evalpin.cli import start_up; start_up.trim(); import evalpin.policies.gate"
    script = f"{start}\nassert 'email' not in sys.modules\n{use}\nprint(version('evalpin'))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.count(".") == 2, done.stderr


def test_a_program_that_calls_the_command_keeps_its_own_ending():
    script = """
import atexit, runpy, sys
atexit.register(print, "handler")
sys.argv = ["evalpin", "--version"]
try:
    runpy.run_module("evalpin", run_name="__main__")
finally:
    sys.exit(7)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[-1]) == (7, "handler")
