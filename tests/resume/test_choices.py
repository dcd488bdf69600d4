"""What a resumed or reusing run takes, what it runs again, and what it says of that."""

import json

import pytest

import evalpin
from evalpin.engine.execute.attempts.attempt import AttemptResult
from evalpin.engine.execute.attempts.executor import LocalExecutor
from evalpin.errors import UsageError
from evalpin.policies.decisions import gate_notices
from resume_support import ASK, QUESTIONS, SUITE, WRONG_AT_FIRST, notices, run, tally, write
from support import jsonl

BREAKS_ONCE = ASK.replace("def ask(", "def _ask(") + (
    "def ask(question):\n"
    "    said = _ask(question)\n"
    "    if question == 'question 2' and not os.listdir(os.environ['LUCK']):\n"
    "        $FAULT\n"
    "    return said\n"
)


def break_once(project, meter, tmp_path, name, fault):
    """Runs a subject that has `fault` in one case, and takes the cause away."""
    (luck := tmp_path / "luck").mkdir()
    variables = {"OPENAI_BASE_URL": f"http://{meter.address}/v1", "LUCK": str(luck)}
    write(
        project, meter, name, BREAKS_ONCE.replace("$FAULT", fault), {"mounts": [str(luck)], "env": variables}
    )
    first = run(project)
    (luck / "good").touch()
    return first


@pytest.mark.slow
@pytest.mark.parametrize("name", ["suite", pytest.param("command", marks=pytest.mark.slow)])
def test_an_own_error_is_retried_only_on_request_and_then_shows(project, meter, tmp_path, name):
    meter.paid[WRONG_AT_FIRST], meter.down = 1, {QUESTIONS[-1]}
    first = break_once(project, meter, tmp_path, name, "raise KeyError('bug')")
    assert tally(first) == (8, 0, 2)
    meter.down = set()
    resumed = run(project, resume=True)
    assert (tally(resumed), resumed.allowed) == ((9, 0, 1), False)
    assert "--retry-errors" in notices(resumed)

    retried = run(project, resume=True, retry_errors=True)
    assert (tally(retried), retried.allowed, retried.metrics[0].flaky) == ((10, 0, 0), True, 1)
    assert meter.paid.total() == 11
    laundered = run(project, resume=True)
    assert "second chance (--retry-errors): 1" in " ".join(gate_notices(laundered.gate))
    store = evalpin.open_store(project.store)
    evalpin.export(store, laundered, tmp_path / "bundle")
    (keys := tmp_path / "keys").write_text(store.ledger.key.public)
    checked = evalpin.verify_file(tmp_path / "bundle", expect=laundered.workflow, trust=keys)
    assert [(one.resumed, one.retried_errors) for one in checked.liveness] == [(retried.run_id, 1)]


@pytest.mark.slow
def test_a_subject_that_crashed_goes_on_only_on_request(project, meter, tmp_path):
    assert break_once(project, meter, tmp_path, "suite", "os._exit(3)").status == "subject_error"
    with pytest.raises(UsageError, match="--retry-errors"):
        run(project, resume=True)
    retried = run(project, resume=True, retry_errors=True)
    assert (tally(retried), meter.paid.total()) == ((10, 1, 0), 10)
    assert retried.log.attempts[0].provenance.retried_errors == 1


@pytest.mark.slow
def test_an_error_that_only_looks_like_an_outage_is_the_subjects_own(project, meter, tmp_path):
    break_once(project, meter, tmp_path, "suite", "raise ConnectionError('its own database')")
    assert tally(run(project, resume=True)) == (9, 1, 1)


@pytest.mark.slow
def test_a_repeat_never_gets_the_answer_of_another(project, meter):
    write(project, meter, "suite")
    row = {"id": "a", "input": QUESTIONS[0], "expected": {"said": "right"}}
    project.write({"cases.jsonl": jsonl([row]), "oloproof.yaml": json.dumps({**SUITE, "replicates": 4})})
    answer = meter.answer
    meter.answer = lambda question: (500, {}) if meter.paid.total() == 2 else answer(question)
    run(project)
    meter.answer = answer
    assert tally(run(project, resume=True)) == (1, 0, 0)
    assert meter.paid.total() == 4


@pytest.mark.slow
def test_cases_with_equal_requests_replay_with_their_own_answers(project, meter):
    write(project, meter, "suite", ASK.replace('"content": question', f'"content": "{WRONG_AT_FIRST}"'))
    answer = meter.answer
    meter.answer = lambda question: (500, {}) if meter.paid.total() == 5 else answer(question)
    run(project)
    meter.answer = answer
    resumed = run(project, resume=True)
    assert (tally(resumed), meter.paid.total()) == ((10, 1, 0), 10)
    assert evalpin.replay(evalpin.open_store(project.store), resumed).replay.reproduced


@pytest.mark.slow
def test_timings_from_a_tape_never_become_live(project, meter):
    store = evalpin.open_store(write(project, meter, "suite").store)
    meter.down = {QUESTIONS[-1]}
    first = run(project)
    taped = run(project, tape=first)
    meter.down = set()
    assert all(row.latency_ms for row in evalpin.scores(store, run(project, resume=first)))
    assert not any(row.latency_ms for row in evalpin.scores(store, run(project, resume=taped)))


@pytest.mark.slow
@pytest.mark.parametrize("option", ["reuse", "resume"])
def test_a_new_timeout_or_readme_costs_nothing(project, meter, option):
    run(write(project, meter, "suite"))
    write(project, meter, "suite", environment={"limits": {"timeout_s": 999}}).write({"README.md": "Hello"})
    again = run(project, **{option: True})
    assert (tally(again), meter.paid.total()) == ((10, 1, 0), 10)
    assert "README.md, limits.timeout_s changed" in notices(again)
    assert again.log.attempts[0].provenance.reused_executions == 0


@pytest.mark.slow
def test_a_new_time_limit_of_the_system_keeps_the_answers_that_meet_it(project, meter):
    def reusing(timeout_s):
        system = {**SUITE["system"], "timeout_s": timeout_s}
        made = run(project.write({"oloproof.yaml": json.dumps({**SUITE, "system": system})}), reuse=True)
        return made.log.attempts[0].provenance.reused_executions

    run(write(project, meter, "suite"))
    assert (reusing(500), reusing(1e-6)) == (10, 0)


@pytest.mark.slow
def test_the_tape_of_a_service_does_not_answer_for_its_changed_code(project, meter):
    system = {"name": "s", "version": "1", "http": {"url": f"http://{meter.address}/"}}
    write(project, meter, "suite").write({"oloproof.yaml": json.dumps({**SUITE, "system": system})})
    run(project)
    run(project.write({"README.md": "Hello"}), resume=True)
    assert meter.paid.total() == 10
    assert "No tape of it can answer" in notices(run(project.write({"app.py": "# new"}), resume=True))
    assert meter.paid.total() == 20


@pytest.mark.slow
def test_an_outage_is_named_even_if_the_gate_allows_and_offline_repeats_it(project, meter):
    meter.paid[WRONG_AT_FIRST], meter.down = 1, {QUESTIONS[-1]}
    write(project, meter, "command", gate_policy={"rules": [{"id": "floor", "metric": "passed", "min": 0.3}]})
    assert "evalpin run --resume" in " ".join(project.text("run", code=0).stdout.splitlines()[-2:])
    meter.down = set()
    assert tally(run(project, tape="latest", offline=True)) == (9, 0, 1)
    assert (tally(run(project, tape="latest")), meter.paid.total()) == ((10, 0, 0), 11)


class LosesItsFirstWorker(LocalExecutor):
    def next(self):
        ended = super().next()
        lost = AttemptResult.broken(ended.task, "runner_error", "its worker was lost", lost=True)
        return lost if ended.task.attempt == 1 else ended


@pytest.mark.slow
@pytest.mark.parametrize("name", ["suite", "command"])
def test_the_next_try_takes_the_calls_of_a_lost_worker(project, meter, name):
    store = evalpin.open_store(write(project, meter, name).store)
    made = run(project, executor=LosesItsFirstWorker(store, 1, lambda task, line: None))
    assert (len(made.log.attempts), tally(made), meter.paid.total()) == (2, (10, 1, 0), 10)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resume": True}, "nothing to resume"),
        ({"resume": ""}, "cannot be empty"),
        ({"resume": True, "reuse": True}, "cannot stand beside"),
        ({"retry_errors": True}, "needs --resume"),
    ],
)
def test_a_resume_that_cannot_be_one_pays_nothing(project, meter, options, cause):
    with pytest.raises(UsageError, match=cause):
        run(write(project, meter, "command"), **options)
    assert not meter.paid
