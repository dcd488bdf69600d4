import csv
from pathlib import Path

import pytest
from router import route

with Path(__file__).with_name("tickets.csv").open(newline="", encoding="utf-8") as file:
    TICKETS = list(csv.DictReader(file))


@pytest.mark.parametrize("ticket", TICKETS, ids=lambda ticket: ticket["id"])
def test_ticket_reaches_its_team(ticket, record_property):
    team = route(ticket["text"])
    for name, value in {"input": ticket["text"], "expected": ticket["team"], "output": team}.items():
        record_property(name, value)  # A report shows these three with the case.
    assert team == ticket["team"]


def test_letter_case_does_not_matter():
    assert route("REFUND ME NOW") == "refunds"


def test_an_empty_ticket_goes_to_the_general_queue():
    assert route("") == "general"
