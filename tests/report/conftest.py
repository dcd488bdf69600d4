import pytest

import evalpin
from report_pages import browser as browser
from report_pages import visit as visit


@pytest.fixture
def store(project):
    return evalpin.open_store(project.store)
