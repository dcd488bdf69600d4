import pytest

import evalpin


@pytest.fixture
def store(project):
    return evalpin.open_store(project.store)
