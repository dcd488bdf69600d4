"""What rules on cost and limits make of a run that needs resuming."""

import pytest

import evalpin
from evalpin.report.wording import next_steps
from resume_support import ASK, QUESTIONS, run, write

PRICING = [{"model": "m", "input_per_mtok": 1e5, "output_per_mtok": 0}]
"""Each call costs a dollar."""


WITH_AN_ID = ASK.replace('"content": question', '"content": question + " " + os.urandom(8).hex()')


def budget_of(decided):
    return next(rule.state for rule in decided.gate.rules if rule.id == "budget")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "app"),
    [("pytest", ASK), pytest.param("suite", WITH_AN_ID, marks=pytest.mark.slow)],
    ids=["pytest", "suite"],
)
def test_a_run_that_an_outage_made_cheap_passes_no_budget(project, meter, name, app):
    budget = {"rules": [{"id": "budget", "field": "usage.cost_usd", "op": "lte", "value": 9.5}]}
    write(project, meter, name, app, pricing=PRICING, gate_policy=budget)
    meter.down = {QUESTIONS[-1]}
    assert budget_of(run(project)) == "INSUFFICIENT_EVIDENCE"
    meter.down = set()
    assert budget_of(run(project, resume=True)) == "FAIL"
    assert meter.paid.total() == 10


def test_a_run_that_met_its_limit_asks_for_a_higher_one(project, meter):
    write(project, meter, "command", environment={"limits": {"max_cost_usd": 1.5}}, pricing=PRICING)
    *_, step = next_steps(evalpin.open_store(project.store), run(project))
    assert "--resume" in step[0] and "a higher limit" in step[1]
