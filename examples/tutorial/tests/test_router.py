import csv
from pathlib import Path

import pytest
from router import route

with Path(__file__).with_name("tickets.csv").open(newline="", encoding="utf-8") as file:
    TICKETS = list(csv.DictReader(file))


@pytest.fixture
def answer(ticket):
    """The call is made in a fixture, so that an outage is an error of the test and not a wrong answer."""
    return route(ticket["text"])


@pytest.mark.parametrize("ticket", TICKETS, ids=lambda ticket: ticket["id"])
def test_team(ticket, answer):
    assert answer == ticket["team"]
