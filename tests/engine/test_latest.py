"""The run that a command acts on is the one that the user meant."""

from datetime import UTC, datetime, timedelta

import pytest

import evalpin
from evalpin.errors import UsageError
from evalpin.records import event
from support import SCORES_WORKFLOW, Project, scores


def test_latest_is_this_stores_own_run_whatever_was_pulled(project, store, run_scores, tmp_path):
    remote = (tmp_path / "remote").as_uri()
    mine = run_scores(failed=1)
    other = evalpin.open_store(tmp_path / "other")
    theirs = evalpin.run(
        other,
        Project(tmp_path / "theirs").write({"evalpin.yaml": SCORES_WORKFLOW, "scores.jsonl": scores(1)}).path,
    )
    evalpin.push(other, remote)
    evalpin.pull(store, remote)
    assert evalpin.show(store, "latest").run_id == mine.run_id

    evalpin.pull(evalpin.open_store(tmp_path / "empty"), remote)
    shown = project.json("show", "latest", "--store", tmp_path / "empty")
    assert shown.data["run_id"] == theirs.run_id
    assert shown.stderr.count("this store has made no run") == 1


def test_latest_goes_by_the_stores_order_and_not_by_the_clock(store, run_scores, monkeypatch):
    class Ahead(datetime):
        @classmethod
        def now(cls, zone=UTC):
            return datetime.now(zone) + timedelta(days=1)

    with monkeypatch.context() as patch:
        patch.setattr(event, "datetime", Ahead)
        early = run_scores(passed=1)
    late = run_scores(failed=1)
    assert evalpin.runs(store)[0]["run_id"] == early.run_id
    assert evalpin.show(store, "latest").run_id == late.run_id


@pytest.mark.slow
def test_comparing_a_run_with_itself_says_so(project, store, run_scores):
    run_scores(passed=3)
    evalpin.promote(store, "latest", "main")
    assert "compared with itself" in project.text("diff", "main", "latest").stderr
    assert (
        "compared with itself"
        in project.text("compare", "--baseline", "main", "--candidate", "latest").stderr
    )
    assert "compared with itself" in project.text("run", "--reuse", "--baseline", "main").stderr


def test_gate_latest_decides_every_cell_of_a_matrix(project, store):
    workflow = "runner: {name: command, command: [sh, t.sh]}\nframework_definition: [t.sh]\n"
    project.write({"t.sh": "exit $CODE", "evalpin.yaml": workflow + "matrix: {env: {CODE: [1, 0]}}"})
    bad, good = evalpin.run_matrix(store)
    assert evalpin.show(store, "latest").run_id == good.run_id
    data = project.json("gate", "latest", code=1).data
    assert [cell["gate"]["decision"] for cell in data["cells"]] == ["block", "pass"]
    assert data["cell"] == bad.log.run.cell.values
    assert evalpin.gate(store, good.run_id).allowed
    assert not evalpin.gate(store, "latest").allowed
    assert evalpin.verify(store).findings == []


def test_a_green_run_says_if_the_same_execution_was_blocked_before(store, run_scores):
    blocked = run_scores(passed=9, failed=1)
    assert run_scores(passed=10).to_json()["notices"] == []
    tolerant = run_scores(
        passed=9, failed=1, more="gate_policy: {rules: [{id: r, metric: passed, max_failures: 1}]}"
    )
    assert tolerant.allowed
    assert tolerant.to_json()["notices"] == [
        f"the same execution was blocked before in this store (once, last in run {blocked.run_id[:12]})"
    ]


@pytest.fixture
def runs(project, store):
    """An older run that passed, and the newest, which failed."""
    project.write({"good.jsonl": scores(passed=2), "bad.jsonl": scores(passed=1, failed=1)})
    return [evalpin.import_results(store, [name], format="scores") for name in ("good.jsonl", "bad.jsonl")]


def test_nothing_is_decided_on_a_replay_of_an_older_run_as_latest(store, runs, tmp_path):
    good, bad = runs
    replay = evalpin.replay(store, good)
    for decide in (
        lambda: evalpin.gate(store, "latest"),
        lambda: evalpin.compare(store, baseline=good, candidate="latest"),
        lambda: evalpin.promote(store, "latest", "main"),
        lambda: evalpin.signoff(store, "latest", reason="read"),
        lambda: evalpin.attest(store, "latest"),
        lambda: evalpin.export(store, "latest", tmp_path / "bundle"),
    ):
        with pytest.raises(UsageError, match=f"the newest result is run {bad.run_id[:12]}"):
            decide()
    assert evalpin.show(store, "latest").run_id == replay.run_id
    assert evalpin.gate(store, replay).allowed


def test_a_replay_that_hides_no_red_result_gets_only_a_notice(project, store, runs):
    good, _ = runs
    project.write({"mended.jsonl": scores(passed=3)})
    newest = evalpin.import_results(store, ["mended.jsonl"], format="scores")
    evalpin.replay(store, good)
    assert f"the newest result is run {newest.run_id[:12]}" in project.text("gate", "latest", code=0).stderr


def test_a_replay_of_the_newest_run_may_be_decided_as_latest(store, runs):
    evalpin.replay(store, "latest")
    assert [evalpin.gate(store, "latest").allowed for _ in range(2)] == [False, False]


def test_a_new_decision_on_an_older_run_names_the_newest(project, store, runs):
    good, bad = runs
    evalpin.gate(store, good)
    assert f"the newest result is run {bad.run_id[:12]}" in project.text("gate", "latest", code=0).stderr
