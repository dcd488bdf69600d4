"""What a run records of its commit."""

import pytest

from evalpin.engine import git


def test_the_commit_is_the_one_that_is_checked_out(team, monkeypatch):
    first, second, third = team.commits(3)
    monkeypatch.setenv("GITHUB_SHA", first)
    monkeypatch.setenv("GITHUB_REF_NAME", "protected")
    context = git.context(team.checkout)
    assert (context.commit, context.branch, context.ancestors) == (third, "main", (second[:12], first[:12]))
    monkeypatch.setenv("GITHUB_SHA", third)
    assert git.context(team.checkout).branch == "protected"


def test_a_shallow_clone_records_both_parents_of_a_merge(team):
    root, tip = team.commits(2)
    team.git("checkout", "--quiet", "-b", "side", root)
    side = team.commit()
    team.git("checkout", "--quiet", "main")
    team.git("merge", "--quiet", "--no-ff", "--message", f"merge\n\nparent {root}", "side")
    team.shallow_clone(merge := team.git("rev-parse", "HEAD"))
    context = git.context(team.checkout)
    assert (context.commit, context.branch, context.ancestors) == (merge, None, (tip[:12], side[:12]))


@pytest.mark.parametrize("branch", ["a,b", "x(y)"])
def test_the_settings_of_git_and_odd_branches_change_nothing(team, branch):
    parent, commit = team.commits(2)
    team.git("checkout", "--quiet", "-b", branch)
    settings = {"color.ui": "always", "log.abbrevCommit": "true", "log.excludeDecoration": "refs/heads/*"}
    for setting in settings.items():
        team.git("config", *setting)
    context = git.context(team.checkout)
    assert (context.commit, context.branch, context.ancestors) == (commit, branch, (parent[:12],))


def test_a_new_decision_keeps_the_commit_of_its_evidence(team):
    old, new = team.commits(2)
    machine = team.measure(old)
    team.git("checkout", "--quiet", new)
    assert machine.api.gate(machine.run).to_json()["context"]["commit"] == old
