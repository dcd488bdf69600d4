"""A lock approves the cases of a run, and later runs owe them."""

import json
import shutil

import pytest

import evalpin
from support import SCORES_WORKFLOW, Project, jsonl

WORKFLOW = SCORES_WORKFLOW.replace("[scores.jsonl]", "[notes.txt]") + "subject: [scores.jsonl]\n"


def results(ran, skipped=(), reason="no model"):
    rows = [{"case_id": name, "passed": True} for name in ran]
    rows += [{"case_id": name, "excluded": reason} for name in skipped]
    return {"scores.jsonl": jsonl(row | {"criterion": "passed"} for row in rows)}


def lock(store, **options):
    return evalpin.lock(store, free=["subject"], **options)


def listed(project):
    return json.loads((project.path / "evalpin.lock").read_text()).get("cases")


def notices(run):
    return "\n".join(run.to_json()["notices"])


@pytest.fixture
def locked(project, store):
    project.write({"evalpin.yaml": WORKFLOW, "notes.txt": "", **results(["a", "b", "c"], ["windows"])})
    project.git("init", "-b", "main")
    assert evalpin.run(store).allowed
    lock(store)
    project.git("add", ".")
    project.git("commit", "-m", "approve")
    return project


def test_a_fresh_clone_misses_approved_cases_and_welcomes_new_ones(locked):
    assert listed(locked) == {
        "evalpin.yaml": [
            {
                "ran": [{"criteria": ["passed"], "ids": ["a", "b", "c"]}],
                "skipped": [{"criteria": ["passed"], "ids": ["windows"]}],
            }
        ]
    }
    shutil.rmtree(locked.store)
    assert (
        locked.write(results(["a", "b", "c", "new"], ["windows"])).text("run", "--locked", code=0).stderr
        == ""
    )
    short = locked.write(results(["a"], ["b", "windows"])).text("run", "--lock-from", "main", code=3)
    assert "missing  b" in short.stdout and "missing  c" in short.stdout
    assert "2 cases skipped, against 1 when the lock was made:\n  2: no model" in short.stderr
    assert "evalpin lock --drop-cases" in short.stderr


@pytest.mark.slow
def test_the_advice_to_drop_cases_leaves_the_subject_free(locked):
    locked.write(results(["a", "b"], ["windows"])).text("run", "--locked", code=3)
    assert "all but the subject" in locked.text("lock", "--drop-cases", code=0).stdout
    locked.write(results(["b", "a"], ["windows"])).text("run", "--locked", code=0)
    assert "`evalpin lock --except subject` leaves it out again" in locked.text("lock", code=0).stderr


def test_the_approved_cases_stay_with_the_run(locked, store, tmp_path):
    locked.write(results(["a"]))
    run = evalpin.run(store, locked=True)
    assert evalpin.run(store).allowed
    assert not evalpin.run(store, locked=True, reuse=True).allowed
    (locked.path / "evalpin.lock").unlink()
    assert not evalpin.gate(store, run.run_id).allowed
    again = evalpin.replay(store, run.run_id)
    assert again.replay.reproduced and again.metrics[0].missing == 3
    evalpin.gc(store)
    evalpin.export(store, run.run_id, tmp_path / "run.bundle")
    for checked in (evalpin.verify(store), evalpin.verify_file(tmp_path / "run.bundle")):
        assert checked.to_json()["findings"] == []


@pytest.mark.slow
@pytest.mark.parametrize("spoil", ["", "<<<<<<< HEAD\n"])
def test_giving_up_a_case_takes_a_flag_and_each_is_named(locked, store, spoil):
    file = locked.path / "evalpin.lock"
    file.write_text(before := spoil + file.read_text())
    locked.write(results(["a"], ["b", "windows"]))
    evalpin.run(store)
    assert ":\n  b\n  c\n" in locked.json("lock", "--except", "subject", code=2).error
    assert file.read_text() == before
    assert (
        "gave up b\n  gave up c\n"
        in locked.text("lock", "--except", "subject", "--drop-cases", code=0).stdout
    )
    assert listed(locked)["evalpin.yaml"][0]["dropped"] == [{"criteria": ["passed"], "ids": ["b", "c"]}]
    assert evalpin.run(store, locked=True).allowed
    with pytest.raises(evalpin.DriftError, match="itself was rewritten"):
        evalpin.run(store, lock_from="main")


@pytest.mark.parametrize("change", ["matrix", "name"])
def test_a_new_cell_or_file_name_does_not_lose_the_list(locked, store, change):
    locked.write(results(["a"], ["windows"]))
    if change == "matrix":
        locked.write({"evalpin.yaml": WORKFLOW + "matrix: {env: {MODEL: [small, large]}}"})
    else:
        (locked.path / "evalpin.yaml").rename(locked.path / "evalpin.yml")
    evalpin.run_matrix(store)
    with pytest.raises(evalpin.DriftError, match=":\n  b\n  c\n"):
        lock(store)


def test_the_deploy_check_names_a_run_that_owed_no_cases(locked, store, tmp_path):
    (keys := tmp_path / "keys.txt").write_text(store.ledger.key.public)
    for held in (True, False):
        run = evalpin.run(store, locked=held)
        evalpin.export(store, run.run_id, bundle := tmp_path / f"{held}.bundle")
        checked = evalpin.verify_file(bundle, trust=keys, expect=run.workflow)
        assert checked.deployable and checked.without_approved_cases == ([] if held else [run.run_id])


def test_without_a_fitting_run_the_earlier_list_stays(locked, store):
    before = listed(locked)
    locked.write(results(["a"], reason="x") | {"notes.txt": "another suite"})
    assert "keeps its earlier list" in lock(store, drop_cases=True).notices[0]
    locked.write({"scores.jsonl": "broken"})
    assert evalpin.run(store).status == "missing_evidence"
    assert lock(store).approvals[0].run_id is None and listed(locked) == before


def test_a_lock_without_cases_says_so(project, store):
    project.write({"evalpin.yaml": WORKFLOW, "notes.txt": "", **results(["a"])})
    for command in (["lock"], ["lock", "--check"], ["run", "--locked"]):
        assert "approves no cases" in project.text(*command, code=0).stderr


def test_check_tells_of_cases_that_the_newest_run_adds_or_lacks(locked, store):
    assert locked.text("lock", "--check", code=0).stderr == ""
    locked.write(results(["a", "b", "c", "d"], ["windows"]))
    evalpin.run(store)
    assert "does not list yet" in locked.text("lock", "--check", code=0).stderr


def test_a_new_lock_covers_shards_and_an_old_one_holds_as_it_did(locked, store):
    locked.write({"evalpin.yaml": WORKFLOW + "shards: 2"})
    assert "shards changed from 1 to 2" in locked.json("lock", "--check", code=2).error
    file = locked.path / "evalpin.lock"
    old = {"version": 1, "workflows": json.loads(file.read_text())["workflows"]}
    del old["workflows"]["evalpin.yaml"]["shards"]
    file.write_text(json.dumps(old))
    locked.text("lock", "--check", code=0)


def test_each_cell_of_a_matrix_owes_its_own_cases(project, store):
    matrix = "matrix: {env: {SET: [one, two, other]}}\n"
    workflow = WORKFLOW.replace("cp scores.jsonl", 'cp "$SET/scores.jsonl"').replace("[scores.jsonl]", "[.]")
    project.write({"evalpin.yaml": workflow + matrix, "notes.txt": ""})
    for name, cases in {"one": "ab", "two": "ab", "other": "xyz"}.items():
        Project(project.path / name).write(results(cases))
    evalpin.run_matrix(store)
    lock(store)
    assert [len(cases["cells"]) for cases in listed(project)["evalpin.yaml"]] == [2, 1]
    Project(project.path / "two").write(results("a"))
    assert [run.allowed for run in evalpin.run_matrix(store, locked=True)] == [True, False, True]


def test_the_reasons_for_skips_are_shown_when_their_count_changed(locked, store):
    assert notices(evalpin.run(store)) == ""
    locked.write(results(["a", "b"], ["c", "windows"], "no key"))
    assert notices(evalpin.run(store)) == "2 cases skipped, against 1 in the previous run:\n  2: no key"
    assert notices(evalpin.run(store)) == ""
