import sys

import pytest

from commits_support import Repository


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """An empty git repository, whose git reaches folders and nothing else."""
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    return Repository(tmp_path / "project")
