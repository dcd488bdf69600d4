"""A name moves forwards, and only to a run that passes against the one that it replaces."""

import pytest

import evalpin
from baselines_support import CASES, POLICY
from support import scores


def test_a_name_goes_back_only_with_a_reason(team):
    first, old, new = team.commits(3)
    team.job(first, 140)
    slow = team.measure(old, 141)
    newest = team.job(new, 190)
    with pytest.raises(evalpin.UsageError, match=f"an ancestor of {new[:12]}.*--reason"):
        slow.api.promote(slow.run, "main")
    slow.api.push()
    assert team.baseline() == newest
    slow.api.promote(slow.run, "main", reason="the last one was a fluke")
    slow.api.push()
    assert team.baseline() == slow.run.run_id
    assert team.promoted_for(new) == (slow.run.run_id, 1)


def test_shallow_clones_are_ordered_by_what_the_promotions_recorded(team):
    commits = team.commits(4)
    for commit in commits:
        team.shallow_clone(commit)
        team.job(commit)
    team.shallow_clone(commits[0])
    again = team.measure(commits[0])
    with pytest.raises(evalpin.UsageError, match="an ancestor"):
        again.api.promote(again.run, "main")


def test_a_person_is_told_when_the_checkout_cannot_order_the_commits(team, caplog):
    first, _, third = team.commits(3)
    team.job(first)
    team.shallow_clone(third)
    machine = team.measure(third)
    assert machine.api.promote(machine.run, "main").commit == third
    assert "lacks the history" in caplog.text


def test_a_late_run_counts_for_its_commit_and_leaves_the_name(team):
    first, old, between, new = team.commits(4)
    earliest = team.job(first, 140)
    slow, worse = team.measure(old, 160), team.measure(between, 135)
    newest = team.job(new)
    assert team.promoted_for(between) == (earliest, 2)
    assert team.promote(slow).outcome == "late"
    slow.api.push()
    assert worse.run.allowed and team.promote(worse).outcome == "blocked"
    assert team.promote(team.measure(old)).outcome == "left"
    assert team.baseline() == newest
    found = [team.promoted_for(commit) for commit in (first, old, between, new)]
    assert found == [(earliest, 0), (slow.run.run_id, 0), (slow.run.run_id, 1), (newest, 0)]


def test_a_first_baseline_is_no_reason_to_go_back_or_to_fall(team):
    old, middle, new = team.commits(3)
    slow, worse = team.measure(old, 140), team.measure(new, 140)
    first = team.job(middle)
    assert team.promote(slow).outcome == "late"
    assert team.promote(worse).outcome == "blocked"
    slow.api.push(), worse.api.push()
    assert team.baseline() == first


def test_a_run_that_was_compared_with_an_older_baseline_is_decided_again(team):
    first, better, last = team.commits(3)
    team.job(first, 140)
    worse, sound = team.measure(last, 141), team.measure(last, 190)
    holder = team.job(better, 190)
    with pytest.raises(evalpin.UsageError, match=f"does not pass against run {holder[:12]}"):
        worse.api.promote(worse.run, "main")
    promotion = sound.api.promote(sound.run, "main")
    assert promotion.run_id == sound.run.run_id
    assert sound.api.show(promotion.decided_again).log.run.source("baseline") == holder
    sound.findings()


def test_a_rule_s_own_baseline_is_decided_again_too(team):
    team.policy.write_text(
        "version: 2\nrules: [{id: same, metric: passed, kind: non_inferiority, margin: 0.1, baseline: main}]"
    )
    first, better, last = team.commits(3)
    team.job(first, 140)
    worse = team.measure(last, 141)
    better_machine = team.measure(better, 190)
    better_machine.api.promote("latest", "main"), better_machine.api.push()
    assert team.promote(worse).decided_again.log.run.rule_baselines == {"main": better_machine.run.run_id}
    assert worse.api.show("main").run_id == better_machine.run.run_id


def test_a_baseline_that_was_measured_anew_stands_in_for_the_promoted_one(team):
    old, new = team.commits(2)
    team.job(old, 190)
    machine = team.measure(old, 120)  # as under a stricter rubric
    team.measure(new, 120, machine, baseline=machine.run)
    result = team.promote(machine)
    assert (result.outcome, result.decided_again) == ("promoted", None)


def test_a_run_against_main_becomes_another_name_as_it_is(team):
    old, new = team.commits(2)
    team.job(old, 140)
    machine = team.measure(old, 190)
    machine.api.promote(machine.run, "release")
    team.measure(new, 141, machine)
    assert machine.api.promote(machine.run, "release").decided_again is None


def test_a_name_follows_a_rewritten_branch_but_not_an_unknown_commit_that_has_just_arrived(team):
    root, gone = team.commits(2)
    earliest = team.job(root)
    team.git("checkout", "--quiet", "-b", "rewritten", root)
    rewritten = team.commit()
    early = team.measure(rewritten)
    team.job(gone)
    assert team.promote(early).outcome == "left"
    assert team.promoted_for(rewritten) == (earliest, 1)
    assert team.job(rewritten) == team.baseline()


def test_a_run_that_was_compared_with_a_baseline_that_a_person_took_back_is_decided_again(team):
    first, low, last = team.commits(3)
    earliest, person = team.job(first, 190), team.measure(low, 140)
    person.api.promote(person.run, "main", reason="by mistake"), person.api.push()
    machine = team.measure(last, 141)
    person.api.promote(earliest, "main", reason="that was a mistake"), person.api.push()
    assert machine.run.allowed and team.promote(machine).outcome == "blocked"


@pytest.mark.slow
def test_every_cell_of_a_matrix_is_decided_again_against_its_own_counterpart(team):
    workflow = f"""\
        runner: {{name: command, command: [sh, check.sh], result: {{path: s.jsonl, format: scores}}}}
        framework_definition: [check.sh]
        subject: [a.jsonl, b.jsonl]
        matrix: {{env: {{PART: [a, b]}}}}
        gate_policy: {POLICY}"""

    def measure(**goods):
        files = {f"{part}.jsonl": scores(good, CASES - good) for part, good in goods.items()}
        team.repository.write(
            {"evalpin.yaml": workflow, "check.sh": "cp $PART.jsonl $EVALPIN_OUT/s.jsonl"} | files
        )
        team.commit()
        machine = team.machine()
        machine.run = machine.api.run_matrix(team.checkout)[0]
        return machine

    def finish(machine):
        result = team.promote(machine)
        machine.api.push()
        return result

    assert finish(measure(a=190, b=100)).outcome == "promoted"
    better, worse, sound = measure(a=190, b=150), measure(a=190, b=101), measure(a=191, b=151)
    assert finish(better).outcome == "promoted"
    assert finish(worse).decided_again.log.run.cell_values == {"env.PART": "b"}
    assert team.baseline() == better.run.run_id
    assert finish(sound).outcome == "promoted"
    sound.findings()
