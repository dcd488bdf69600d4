import sys

import pytest


@pytest.fixture(autouse=True)
def own_interpreter_and_no_proxy(monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.setenv("no_proxy", "*")
