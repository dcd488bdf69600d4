"""Fixtures that drive the installed command as a user would."""

import compileall
import os
import shutil
import signal
import subprocess
import sys
from functools import cache

import pytest
from hypothesis import settings

import evalpin
from resume_support import Meter
from support import ROOT, Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

IN_CI = bool(os.environ.get("CI"))


@cache
def bubblewrap_works():
    probe = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return bool(shutil.which("bwrap")) and subprocess.run(probe, capture_output=True).returncode == 0


def pytest_sessionstart():
    # Where Python is told to write no bytecode, each command that a test starts would compile the source.
    compileall.compile_dir(ROOT / "src", quiet=2)
    # A background job has Ctrl-C ignored, and `nohup` ignores SIGHUP. The tests' processes would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda number, frame: None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("sandbox") and not IN_CI and not bubblewrap_works():
        pytest.skip("bubblewrap is absent or not permitted here, so isolation is not enforced")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path_factory):
    """No test sees the developer's store, signing key or CI context."""
    for name in list(os.environ):
        if name == "CI" or name.startswith(("EVALPIN_", "GITHUB_", "GITLAB_", "CI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))


@pytest.fixture
def project(tmp_path):
    """An empty project folder. Its store is `.evalpin` inside it."""
    return Project(tmp_path / "project")


@pytest.fixture
def store(project, monkeypatch):
    """The project's store, for tests that call the Python API from inside the project."""
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    return evalpin.open_store()


@pytest.fixture
def meter():
    yield (server := Meter())
    server.stop()
