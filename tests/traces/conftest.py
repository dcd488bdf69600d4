import sys

import pytest

from resume_support import Meter


@pytest.fixture(autouse=True)
def own_interpreter_and_no_proxy(monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def meter():
    yield (server := Meter())
    server.stop()
