"""What a resumed run must not forget: its lock, the cells of its matrix, and that an outage proves nothing."""

import pytest

import evalpin
from evalpin.policies.decisions import gate_notices
from resume_support import ASK, QUESTIONS, RUNNERS, WRONG_AT_FIRST, notices, run, tally, write

pytestmark = pytest.mark.slow

CHECK = RUNNERS["command"][1]["check.py"]


@pytest.fixture
def in_outage(meter):
    """The model answers rightly, but not the last question."""
    meter.paid[WRONG_AT_FIRST], meter.down = 1, {QUESTIONS[-1]}
    return meter


def test_a_change_that_only_a_count_ties_to_the_outage_is_missing_until_it_is_retried(project, in_outage):
    write(project, in_outage, "command")
    run(project.write({"check.py": CHECK.replace('{"error": str(error)}', '{"passed": False}')}))
    in_outage.down = set()
    resumed = run(project, resume=True)
    assert (tally(resumed), resumed.allowed) == ((9, 0, 1), False)
    assert "`--resume --retry-errors` takes the new result" in notices(resumed)
    retried = run(project, resume=True, retry_errors=True)
    assert retried.allowed and "second chance (--retry-errors): 1" in " ".join(gate_notices(retried.gate))
    assert in_outage.paid.total() == 11


def test_a_run_that_resumes_a_locked_one_owes_the_approved_cases(project, store, meter):
    meter.paid[WRONG_AT_FIRST] = 1
    write(project, meter, "command", ASK + "KEPT = 10\n")
    check = CHECK.replace("import ask", "import ask, KEPT").replace(f"{QUESTIONS}", f"{QUESTIONS}[:KEPT]")
    assert run(project.write({"check.py": check})).allowed
    evalpin.lock(store, free=["subject"])
    assert not run(project.write({"app.py": ASK + "KEPT = 9\n"}), locked=True).allowed
    assert [tally(run(project, resume=True)) for _ in range(2)] == [(9, 0, 1)] * 2


def test_each_cell_of_a_matrix_goes_on_from_its_own_run(project, store, meter):
    meter.down = {QUESTIONS[-1]}
    write(project, meter, "command", matrix={"env": {"SIZE": ["small", "large"]}})
    first = evalpin.run_matrix(store)
    meter.down = set()
    for reference in (True, first[1]):
        resumed = evalpin.run_matrix(store, resume=reference)
        assert [each.log.run.source("resumed") for each in resumed] == [each.run_id for each in first]
        assert [tally(each) for each in resumed] == [(10, 1, 0), (10, 0, 0)]
        assert not evalpin.gate(store, "latest").allowed
    assert meter.paid == dict.fromkeys(QUESTIONS, 2) | {QUESTIONS[-1]: 4}


def test_finishing_a_run_after_an_outage_is_not_called_a_second_try(project, in_outage):
    assert not run(write(project, in_outage, "command")).allowed
    in_outage.down = set()
    assert "blocked before" not in notices(run(project, resume=True))
    assert "blocked before" in notices(run(project))


def test_a_lock_says_that_it_approves_skips_of_a_run_with_an_outage(project, store, in_outage):
    write(project, in_outage, "command")
    run(project.write({"check.py": CHECK.replace('{"error": str(error)}', '{"excluded": "down"}')}))
    assert "if the outage made them skip" in " ".join(evalpin.lock(store).notices)
    in_outage.down = set()
    run(project, resume=True)
    assert "outage" not in " ".join(evalpin.lock(store).notices)
