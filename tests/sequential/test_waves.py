"""Runs in waves and rounds, through the public functions, with the built-in suite and a plain command."""

import json
import shutil
from base64 import b64decode

import pytest

import evalpin
from evalpin.errors import NotFoundError, UsageError
from evalpin.policies.sequential.schedule import EARLY_SHARES, plan_sampling
from evalpin.report import html
from evalpin.report.formats import markdown, terminal
from evalpin.report.run_report import RunReport
from support import ROOT, Project, jsonl

CASES = 120
POLICY = """\
version: 2
sequential: true
baseline: main
rules: [{id: no-regression, metric: right, kind: non_inferiority, margin: 0.2}]
"""
SUITE = {
    "oloproof.yaml": """\
        project: echoes
        dataset: cases.jsonl
        system: {name: echo, callable: "app:answer"}
        evaluators: [{type: exact_match, criterion: right, field: text}]
        """,
    "app.py": "def answer(asked): return {'text': asked['text']}",
    "release.yaml": POLICY,
    "evalpin.yaml": """\
        runner: suite
        subject: [app.py]
        environment: {network: "off"}
        gate_policy: release.yaml
        shards: 2
        """,
}


def dataset(numbers):
    rows = ({"id": f"c{n}", "input": {"text": str(n)}, "expected": {"text": str(n)}} for n in numbers)
    return {"cases.jsonl": jsonl(rows)}


def ids_of(store, run):
    return {row.case_id for row in evalpin.scores(store, run)}


def places(run):
    return [(one["listing"], one["wave"], one["round"]) for one in run.to_json()["attempts"]]


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A project with a full run as its baseline `main`, and a run of it that stopped early."""
    project = Project(tmp_path_factory.mktemp("waves")).write(SUITE | dataset(range(CASES)))
    store = evalpin.open_store(project.store)
    full = evalpin.run(store, project.path, full=True)
    evalpin.promote(store, full, "main", reason="the first")
    return project, store, full, evalpin.run(store, project.path)


def test_a_settled_run_stops_and_has_run_only_its_waves(stopped):
    _, store, full, run = stopped
    look = run.gate.looks[-1]
    waves = range(1, len(run.gate.looks) + 1)
    assert run.allowed and len(ids_of(store, full)) == CASES
    assert len(ids_of(store, run)) == look.cases < CASES / 2
    assert places(run) == [(True, 0, 0), *((False, wave, 0) for wave in waves for _ in range(2))]
    assert run.log.completion.saving.cases == run.gate.not_run == CASES - look.cases


def test_a_stopped_run_is_no_baseline_and_approves_no_cases(stopped):
    project, store, full, run = stopped
    with pytest.raises(UsageError, match="cannot be a baseline; `evalpin run --full`"):
        evalpin.promote(store, run, "main", reason="all the same")
    with pytest.raises(UsageError, match="cannot be a baseline"):
        evalpin.run(store, project.path, baseline=run)
    [approval] = project.json("lock", code=0).data["cases"]
    assert (approval["run_id"], approval["ran"]) == (full.run_id, CASES)


def test_a_replay_stops_at_the_same_place_and_the_store_verifies(stopped):
    project, store, _, run = stopped
    again = evalpin.replay(store, run)
    assert again.replay.reproduced and again.gate.looks == run.gate.looks
    project.text("verify", code=0)


def test_under_another_policy_the_cases_not_run_are_missing(stopped, tmp_path):
    _, store, _, run = stopped
    (tmp_path / "other.yaml").write_text(POLICY.replace("0.2", "0.3"))
    assert evalpin.gate(store, run).allowed
    other = evalpin.gate(store, run, policy=tmp_path / "other.yaml")
    assert not other.allowed and other.metrics[0].missing == run.gate.not_run
    assert "`evalpin run --full` runs them" in other.log.completion.notices[0]


def test_an_attestation_counts_the_cases_not_run(stopped):
    _, store, full, run = stopped
    statements = [json.loads(b64decode(evalpin.attest(store, one)["payload"])) for one in (full, run)]
    assert [one["predicate"]["cases_not_run"] for one in statements] == [0, CASES - len(ids_of(store, run))]


def test_another_store_has_no_rows_of_the_run_and_says_so(stopped, tmp_path):
    *_, run = stopped
    with pytest.raises(NotFoundError):
        evalpin.scores(evalpin.open_store(tmp_path / "other"), run)


def test_the_deploy_check_says_that_a_run_stopped_early(stopped, tmp_path):
    project, store, _, run = stopped
    evalpin.export(store, run, tmp_path / "bundle")
    (tmp_path / "keys").write_text("\n".join(evalpin.verify_file(tmp_path / "bundle").signers))
    check = ["verify", str(tmp_path / "bundle"), "--trust", str(tmp_path / "keys")]
    said = project.text(*check, "--expect", run.to_json()["workflow"], code=0).stdout
    assert f"stopped early, with {run.gate.not_run} of its cases not run" in said


@pytest.mark.slow
def test_a_suite_that_has_lost_owed_cases_does_not_stop_before_them(stopped, tmp_path):
    _, store, _, _ = stopped
    project = Project(tmp_path).write(SUITE | dataset(range(CASES - 8)))
    project.write({"release.yaml": POLICY.replace("0.2", "0.9")})
    run = evalpin.run(store, project.path)
    assert (run.gate.not_run, run.gate.rules[0].evidence[0].missing) == (0, 8)
    assert "no longer lists 8 owed cases" in run.log.completion.notices[0]


@pytest.mark.slow
def test_a_lock_takes_no_cases_from_a_run_that_a_stopped_one_has_outdated(project, store):
    floor = "{version: 2, sequential: true, rules: [{id: floor, metric: right, min: 0.5}]}"
    parts = "framework_definition: [oloproof.yaml]\nsubject: [app.py, cases.jsonl]"
    workflow = f"version: 2\nrunner: suite\n{parts}\ngate_policy: {floor}"
    project.write(SUITE | {"evalpin.yaml": workflow} | dataset(range(30)))
    evalpin.run(store, full=True)
    evalpin.lock(store, free=["subject"])
    project.write(dataset(range(20)))
    evalpin.run(store, full=True)
    project.write(dataset(range(30)))
    assert evalpin.run(store).gate.not_run
    for drop_cases in (False, True):
        lock = evalpin.lock(store, free=["subject"], drop_cases=drop_cases)
        assert lock.to_json()["cases"][0]["ran"] == 30
        assert "use `evalpin run --full`" in " ".join(lock.notices)


@pytest.mark.slow
def test_waves_do_not_hide_a_test_that_another_one_breaks_from_max_failures(tmp_path):
    tests = """\
        import pytest
        ran = []
        @pytest.mark.parametrize("n", range(100))
        def test_it(n):
            ran.append(n)
            assert len(ran) < 100
        """
    policy = "{version: 2, sequential: true, rules: [{id: a, metric: passed, max_failures: 0}]}"
    workflow = f"runner: pytest\nframework_definition: [test_it.py]\ngate_policy: {policy}"
    project = Project(tmp_path).write({"test_it.py": tests, "evalpin.yaml": workflow})
    assert "waves would hide" in project.json("run", code=1).data["notices"][0]


@pytest.mark.slow
def test_dropped_cases_are_missing_and_new_ones_run(stopped, tmp_path):
    _, store, _, _ = stopped
    project = Project(tmp_path).write(SUITE | dataset(range(CASES // 2, CASES + CASES // 2)))
    run = evalpin.run(store, project.path)
    first = run.gate.looks[0].rules[0].evidence[0]
    assert not run.allowed and first.missing == CASES // 2
    assert {f"c{n}" for n in range(CASES, CASES + CASES // 2)} <= ids_of(store, run)


COMMAND = {
    "evalpin.yaml": """\
        runner:
          name: command
          command: [sh, -c, 'cp "round${EVALPIN_ROUND:-0}.jsonl" "$EVALPIN_OUT/scores.jsonl"']
          result: {path: scores.jsonl, format: scores}
        framework_definition: ["round*.jsonl"]
        gate_policy:
          version: 2
          sequential: true
          max_replicates: 3
          rules: [{id: floor, metric: passed, min: 0.8}]
        """
}


def rounds(*failures):
    """A result for each round, of 100 cases of which the first few fail."""
    return {
        f"round{number}.jsonl": jsonl(
            {"case_id": f"c{n}", "criterion": "passed", "passed": n >= failed} for n in range(100)
        )
        for number, failed in enumerate(failures)
    }


def test_a_runner_that_cannot_be_split_says_so_and_gets_rounds_while_undecided(tmp_path):
    project = Project(tmp_path).write(COMMAND | rounds(15, 0, 0))
    store = evalpin.open_store(project.store)
    run = evalpin.run(store, project.path)
    assert run.allowed and "the command runner cannot be told" in run.log.completion.notices[0]
    assert [look.repeats for look in run.gate.looks] == [1, 2]
    assert {row.replicate: row.passed for row in evalpin.scores(store, run) if row.case_id == "c0"} == {
        0: False,
        1: True,
    }
    assert evalpin.replay(store, run).replay.reproduced

    project.write(rounds(0, 0, 0))
    assert places(evalpin.run(store, project.path)) == [(False, 0, 0)]
    assert places(evalpin.run(store, project.path, full=True)) == [(False, 0, n) for n in range(3)]
    project.text("lock", code=0)
    assert "repeats" not in (project.path / "evalpin.lock").read_text()


def test_rounds_follow_the_last_wave_while_a_rule_is_undecided(tmp_path):
    files = {
        "app.py": "def answer(asked): return {'text': asked['text'] * (int(asked['text']) % 2)}",
        "release.yaml": "{version: 2, sequential: true, max_replicates: 2, rules: [{id: a, metric: right, min: 0.5}]}",
        "evalpin.yaml": SUITE["evalpin.yaml"].replace("shards: 2", "shards: 1"),
    }
    project = Project(tmp_path).write(SUITE | dataset(range(30)) | files)
    store = evalpin.open_store(project.store)
    run = evalpin.run(store, project.path)
    assert places(run) == [(True, 0, 0), (False, 1, 0), (False, 2, 0), (False, 0, 1)]
    assert [(look.cases, look.repeats) for look in run.gate.looks] == [(20, 1), (30, 1), (30, 2)]
    assert (len(evalpin.scores(store, run)), run.metrics[0].missing, run.allowed) == (60, 0, False)


def test_a_round_may_not_repeat_a_case_more_often_than_the_first(tmp_path):
    files = rounds(15, 0)
    files["round1.jsonl"] += jsonl([{"case_id": "c0", "criterion": "passed", "passed": True, "replicate": 1}])
    run = evalpin.run(
        evalpin.open_store(tmp_path / "store"), Project(tmp_path / "p").write(COMMAND | files).path
    )
    assert (run.status, run.allowed) == ("missing_evidence", False)
    assert "round 2 repeated some case more often" in run.log.completion.message


def test_a_round_that_breaks_leaves_no_result(tmp_path):
    project = Project(tmp_path).write(COMMAND | rounds(15))
    store = evalpin.open_store(project.store)
    run = evalpin.run(store, project.path)
    assert (run.status, run.allowed, evalpin.scores(store, run)) == ("runner_error", False, [])


@pytest.mark.slow
def test_a_suite_whose_names_change_from_start_to_start_runs_in_full(tmp_path):
    tests = """\
        import os, pytest
        @pytest.mark.parametrize("n", range(100), ids=lambda n: f"{n}-{os.urandom(4).hex()}")
        def test_it(n): pass
        """
    policy = json.dumps(
        {"version": 2, "sequential": True, "rules": [{"id": "a", "metric": "passed", "min": 0.7}]}
    )
    workflow = f"runner: pytest\nframework_definition: [test_it.py]\ngate_policy: {policy}"
    project = Project(tmp_path).write({"test_it.py": tests, "evalpin.yaml": workflow})
    run = project.json("run", code=0).data
    assert run["metrics"][0]["observed"] == 100 and "did not return it" in run["notices"][0]
    project.text("verify", code=0)


@pytest.mark.slow
def test_looks_at_waves_that_were_given_up_keep_their_share_of_the_risk(tmp_path):
    tests = """\
        import json, os, pytest
        wave = json.load(open(os.environ["EVALPIN_SELECTION"])) if "EVALPIN_SELECTION" in os.environ else {}
        is_first = len(wave) == 20
        @pytest.mark.parametrize("n", range(100 if is_first or not wave else 1))
        def test_it(n): assert not (is_first and f"[{n}]" in "".join(list(wave)[:5]))
        """
    policy = "{version: 2, sequential: true, rules: [{id: a, metric: passed, min: 0.7}]}"
    workflow = f"runner: pytest\nframework_definition: [test_it.py]\ngate_policy: {policy}"
    project = Project(tmp_path).write({"test_it.py": tests, "evalpin.yaml": workflow})
    store = evalpin.open_store(project.store)
    run = evalpin.run(store, project.path)
    assert places(run) == [(True, 0, 0), (False, 1, 0), (False, 2, 0), (False, 0, 0)]
    [look] = run.gate.looks
    assert run.allowed and look.cases == 100 and 1 - look.level <= 0.05 * (1 - EARLY_SHARES[0])
    assert evalpin.replay(store, run).replay.reproduced
    project.text("verify", code=0)


def test_verify_finds_a_run_that_chose_its_own_order(tmp_path, monkeypatch):
    project = Project(tmp_path).write(COMMAND | rounds(0))
    monkeypatch.setattr(
        "evalpin.engine.execute.waves.sampler.plan_sampling",
        lambda policy, seed, **rest: plan_sampling(policy, "a seed that suits", **rest),
    )
    assert evalpin.run(evalpin.open_store(project.store), project.path).allowed
    found = project.text("verify", code=5)
    assert "not drawn from its execution digest" in found.stdout + found.stderr


def test_the_reports_say_what_was_saved_and_draw_each_look(stopped):
    _, store, _, run = stopped
    report, ran = RunReport(store, run), run.gate.looks[-1].cases
    page = html.run(report)
    assert page.count('class="row rule look"') == len(run.gate.looks)
    for text in (page, markdown.run(report), " ".join(terminal.run(store, run))):
        assert f"stopped after {ran} of {CASES}" in text
    assert report.tally == {"passed": ran}


@pytest.mark.slow
def test_a_run_that_stopped_early_is_not_reused_but_says_what_it_saved(tmp_path):
    project = Project(shutil.copytree(ROOT / "examples/sequential", tmp_path / "sums"))
    project.write(
        {"release.yaml": "{version: 2, sequential: true, rules: [{id: a, metric: passed, min: 0.6}]}"}
    )
    project.text("run", code=0)
    run = project.json("run", "--reuse", code=0).data
    assert run["kind"] == "execute"
    assert run["saving"]["cost_usd"] == pytest.approx(0.004 * run["saving"]["cases"])
    assert "use `evalpin run --full`" in project.text("lock", code=0).stderr
