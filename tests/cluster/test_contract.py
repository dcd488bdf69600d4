"""What every executor promises. Each has four slots; Dask works through a shared folder, and through a remote."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import evalpin
from cluster_support import CASES, cases, latest, on, printed, tries, write
from evalpin.engine.execute.attempts.attempt import Task
from evalpin.engine.execute.attempts.executor import LocalExecutor

pytestmark = pytest.mark.slow


@pytest.fixture(params=["local", "dask", "dask with a remote"])
def scheduler(request, monkeypatch, tmp_path):
    if "remote" in request.param:
        monkeypatch.setenv("EVALPIN_REMOTE", (tmp_path / "remote").as_uri())
    return None if request.param == "local" else request.getfixturevalue("cluster").address


@pytest.fixture
def store(scheduler):
    return evalpin.open_store()


@pytest.fixture
def executor(scheduler, store):
    if scheduler:
        with evalpin.DaskExecutor(store, scheduler) as executor:
            yield executor
    else:
        yield LocalExecutor(store, 4)


def tasks(project, store, shards):
    first = Task("0" * 32, evalpin.resolve(store).digest, "best-effort", project.path, shards=shards)
    return [first._replace(attempt=shard + 1, shard=shard) for shard in range(shards)]


def test_tasks_run_side_by_side_and_come_back_as_they_end(project, store, executor, model):
    given = tasks(write(project, model=model), store, 4)
    for task in given:
        executor.start(task)
    for call in sorted(model.calls(4), key=lambda call: -call.shard):
        call.answer()
        evidence = executor.next()
        assert (evidence.task, evidence.attempt.status) == (given[call.shard], "succeeded")
        assert [row.case_id for row in evidence.results.rows] == CASES[call.shard :: 4]
        stored = {artifact.name: store.cas.read(artifact.object) for artifact in evidence.artifacts}
        assert stored["stdout"].startswith(b"shard %d" % call.shard)
    assert not store.ledger.run_ids(), "only the engine writes events"


def test_cancel_ends_the_processes_and_returns_each_task_with_its_log(project, store, executor, model):
    for task in tasks(write(project, model=model), store, 2):
        executor.start(task)
    calls = model.calls(2)
    executor.cancel()
    ended = [executor.next(), executor.next()]
    assert sorted((e.task.shard, e.attempt.status, e.results) for e in ended) == [
        (0, "cancelled", None),
        (1, "cancelled", None),
    ]
    assert all(a.size for e in ended for a in e.artifacts if a.name == "stdout") and ended[0].artifacts
    for call in calls:
        call.await_death()


def test_four_shards_give_the_cases_scores_and_decision_of_one(project, store, executor):
    write(project)
    whole = evalpin.run(store)
    write(project, shards=4)
    split = evalpin.run(store, executor=executor)
    assert tries(split) == [(shard, 1, "succeeded") for shard in range(4)]
    assert cases(store, split) == CASES
    assert (split.workflow, split.gate.facts.gate_input) == (whole.workflow, whole.gate.facts.gate_input)
    assert (split.gate.decision, split.gate.rules) == ("pass", whole.gate.rules)
    (project.path / "e.py").unlink()
    assert evalpin.replay(store, split.run_id, executor=executor).replay.reproduced
    assert evalpin.verify(store).sound


def test_more_attempts_than_slots_keep_their_cells_apart(project, store, executor):
    write(project, shards=3, matrix={"config": {"skill": [40, 5, 30]}})
    runs = evalpin.run_matrix(store, executor=executor)
    assert [run.gate.decision for run in runs] == ["pass", "block", "pass"]
    rows = [store.gate_input(run.gate.facts.gate_input).rows for run in runs]
    assert [(sum(row.passed for row in cell), len(cell)) for cell in rows] == [(40, 40), (5, 40), (30, 40)]


def test_only_the_shard_that_crashed_is_tried_again_and_it_breaks_the_run(project, store, executor):
    write(project, args=["--crash"], shards=2, retries=1)
    run = evalpin.run(store, executor=executor)
    assert tries(run) == [(0, 1, "succeeded"), (1, 1, "runner_error"), (1, 2, "runner_error")]
    assert (run.status, run.gate.cause) == ("runner_error", "broken")


def test_shards_that_collected_other_cases_break_the_run(project, store, executor):
    write(project, args=["--differ"], shards=2)
    run = evalpin.run(store, executor=executor)
    assert (run.status, run.gate.cause) == ("missing_evidence", "broken")
    assert "shards 0 and 1 did not collect the same cases (40 and 39)" in run.log.completion.message


def test_a_run_can_be_driven_from_another_thread(project, store, executor):
    write(project, shards=2)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(evalpin.run, store, executor=executor).result().allowed


def test_ctrl_c_cancels_running_and_waiting_shards(project, scheduler, model, start):
    write(project, model=model, shards=6, retries=2)
    command = start("run", *(on(scheduler) if scheduler else ["--jobs", 4]))
    calls = model.calls(4)
    command.send_signal(signal.SIGINT)
    output = command.communicate()
    assert command.returncode == 5, output
    for call in calls:
        call.await_death()
    store, run = latest(project)
    assert (run.status, run.allowed) == ("cancelled", False)
    assert {(try_, status) for _, try_, status in tries(run)} == {(1, "cancelled")}
    assert sorted(printed(store, run).splitlines()) == sorted(f"shard {c.shard} has None" for c in calls)


def test_a_killed_command_leaves_no_shard_running(project, scheduler, model, start):
    write(project, model=model, shards=2)
    command = start("run", *(on(scheduler) if scheduler else ["--jobs", 4]))
    calls = model.calls(2)
    command.kill()
    for call in calls:
        call.await_death()
    assert not latest(project)[1].allowed


def test_each_shard_runs_the_setup_and_a_replay_does_too(project, store, executor):
    parts = {"framework_definition": ["notes.txt"], "subject": ["e.py"]}
    environment = {"setup": [["sh", "-c", "echo 'print(7)' >>e.py"]]}
    write(project.write({"notes.txt": ""}), shards=2, environment=environment, **parts)
    run = evalpin.run(store, executor=executor)
    replayed = evalpin.replay(store, run, executor=executor)
    logs = [store.cas.read(a.object) for a in replayed.log.artifacts if a.name == "stdout"]
    assert [log.split()[-1] for log in logs] == [b"7", b"7"]
