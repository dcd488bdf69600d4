"""`run --merges-into`: which run a name means for a commit, and what the reports say of it."""

import pytest

import evalpin
from baselines_support import CASES, POLICY
from evalpin.records.acts import Promotion
from support import scores
from sync_support import WORKFLOW

SLOW_FALL = "{id: slow, metric: passed, kind: non_inferiority, margin: 0.1, baseline: release}"
OWN_BASELINE = POLICY.replace("]", f", {SLOW_FALL}], version: 2")


def propose(team, good, policy=POLICY, **options):
    files = {"evalpin.yaml": f"{WORKFLOW}gate_policy: {policy}", "data/x": "x"}
    team.repository.write(files | {"scores.jsonl": scores(good, CASES - good)})
    machine = team.machine()
    return machine, machine.api.run(team.checkout, **options)


@pytest.mark.slow
def test_every_name_means_the_newest_promoted_ancestor_and_the_reports_say_how_far_that_is(team):
    first, second, _, target, later = team.commits(5)
    release = team.job(first, 180)
    ancestor = team.job(second, 190)
    person = team.measure(later, 120)
    person.api.promote(person.run, "main", reason="we accept the fall")
    person.api.promote(release, "release", reason="shipped")
    person.api.push()
    machine, run = propose(team, 120, OWN_BASELINE, merges_into="main~")
    assert not run.allowed
    assert (run.log.run.source("baseline"), run.log.run.rule_baselines) == (ancestor, {"release": release})
    assert run.to_json()["merges_into"] == {
        "commit": target,
        "baselines": [
            {"name": "main", "commit": second, "behind": 2, "measured": False},
            {"name": "release", "commit": first, "behind": 3, "measured": False},
        ],
    }
    texts = [evalpin.render(machine.open(), run, format=format) for format in ("markdown", "html")]
    for text in (*texts, machine.text("show", run.run_id).stdout):
        assert "2 commits behind" in " ".join(text.split())
    machine.findings()


def test_with_no_promoted_ancestor_a_name_means_its_present_run(team):
    root, target = team.commits(2)
    assert team.promoted_for(target) is None
    team.git("checkout", "--quiet", "-b", "other", root)
    for commit in team.commits(2):
        present = team.job(commit)
    assert team.promoted_for(target) == (present, None)


def test_a_person_s_override_from_another_branch_holds_until_the_next_promotion(team):
    root, target, later = team.commits(3)
    team.job(root, 140)
    team.git("checkout", "--quiet", "-b", "other", root)
    person = team.measure(team.commit(), 190)
    person.api.promote(person.run, "main", reason="the bar from now on"), person.api.push()
    assert team.promoted_for(target) == (person.run.run_id, None)
    newest = team.job(later, 190)
    assert [team.promoted_for(target), team.promoted_for(later)] == [(person.run.run_id, None), (newest, 0)]


def test_promotions_of_the_first_release_have_their_runs_commits(team):
    first, second, third = team.commits(3)
    machine, runs = team.machine(), []
    for commit, reason in ((first, "the first baseline"), (third, None)):
        runs.append(team.measure(commit, machine=machine).run.run_id)
        machine.open().ledger.act(Promotion(name="main", run_id=runs[-1], actor="ci", reason=reason))
    machine.api.push()
    assert [team.promoted_for(second), team.promoted_for(third)] == [(runs[0], 1), (runs[1], 0)]


@pytest.mark.parametrize(("commit", "message"), [("", "cannot be empty"), ("--all", "not a commit")])
def test_what_is_no_commit_is_refused(team, commit, message):
    team.commit()
    with pytest.raises(evalpin.UsageError, match=message):
        propose(team, 190, merges_into=commit)
