"""A rule's own baseline, and the notice for a run that is clearly below an earlier one."""

import re

import pytest

import evalpin
from support import Project, scores

MARGIN = "metric: passed, kind: non_inferiority, margin: 0.06"
POLICY = f"version: 2\nbaseline: main\nrules:\n- {{id: no-regression, {MARGIN}}}\n"
WITH_RELEASE = POLICY + f"- {{id: no-slow-fall, {MARGIN}, baseline: release}}\n"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project").write({"main.yaml": POLICY, "release.yaml": WITH_RELEASE})


def imported(project, store, failed, policy):
    project.write({"scores.jsonl": scores(passed=300 - failed, failed=failed)})
    file, policy = project.path / "scores.jsonl", project.path / policy
    return evalpin.import_results(store, [file], format="scores", policy=policy)


@pytest.mark.slow
def test_small_steps_pass_against_main_but_are_noticed_and_fail_against_the_release(project):
    store = evalpin.open_store(project.store)
    first = imported(project, store, 15, "main.yaml")
    for name in ("main", "release"):
        evalpin.promote(store, first, name, reason="the first")
    notices = []
    for failed in range(20, 65, 5):
        run = imported(project, store, failed, "main.yaml")
        evalpin.promote(store, run, "main")
        notices.append([text for text in run.log.completion.notices if "earlier baseline" in text])
    assert notices[0] == [] and first.run_id[:12] in notices[-1][0]

    blocked = imported(project, store, 60, "release.yaml")
    assert [rule.state for rule in blocked.gate.rules] == ["PASS", "FAIL"]
    evalpin.promote(store, run, "release")
    assert evalpin.gate(store, blocked).gate == blocked.gate, "the name has moved, but not the run's baseline"
    assert evalpin.replay(store, blocked).replay.reproduced


@pytest.mark.slow
def test_a_baseline_of_a_rule_is_kept_pushed_and_bundled_with_its_run(project, tmp_path):
    store, remote = evalpin.open_store(project.store), {"EVALPIN_REMOTE": (tmp_path / "remote").as_uri()}
    release, main = (imported(project, store, failed, "main.yaml") for failed in (15, 16))
    evalpin.promote(store, release, "release", reason="the first")
    evalpin.promote(store, main, "main", reason="the first")
    run = imported(project, store, 17, "release.yaml")
    assert run.allowed and run.log.run.rule_baselines == {"release": release.run_id}
    project.text("push", env=remote, code=0)

    other = Project(tmp_path / "other").write({"release.yaml": WITH_RELEASE, "s.jsonl": scores(283, 17)})
    arguments = ("import", "s.jsonl", "--format", "scores", "--policy", "release.yaml")
    sources = other.json(*arguments, env=remote, code=0).data["sources"]
    assert {"role": "baseline", "name": "release", "run_id": release.run_id} in sources

    evalpin.promote(store, main, "release", reason="the next")
    project.text("gc", "--keep-days", 0, "--keep-last", 1, code=0)
    assert store.cas.has(run.gate.facts.baselines["release"])
    project.text("export", run.run_id, "-o", "run.evalpin", code=0)
    project.text("verify", "run.evalpin", code=0)
    project.text("verify", code=0)


def test_the_policy_that_init_proposes_works_once_its_comment_signs_are_gone(tmp_path):
    project = Project(tmp_path).write({"test_it.py": "import pytest\ndef test_it(): pass"})
    [workflow] = evalpin.init(project.path)
    workflow.write_text(re.sub(r"(?m)^# (?=gate_policy:|  )", "", workflow.read_text()))
    [(_, resolved)] = evalpin.resolve(evalpin.open_store(project.store), project.path).cells
    policy = resolved.gate_policy
    assert (policy.version, policy.sequential, policy.baseline) == (2, True, "main")
    assert [rule.baseline for rule in policy.rules] == [None, "release"]
