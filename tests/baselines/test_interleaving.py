"""Jobs whose steps interleave at random never fork a name, and never move it backwards."""

import random

import pytest


@pytest.mark.slow
def test_the_baseline_is_always_that_of_the_newest_commit_that_was_pushed(team):
    draw, commits = random.Random(0), team.commits(11)
    commit_of = {team.job(commits[0]): 0}
    watcher, pushed = team.machine(), {0}

    def job(number):
        machine = team.measure(commits[number], 190 + number % 2)
        commit_of[machine.run.run_id] = number
        yield
        assert team.promote(machine).outcome != "blocked"
        yield
        assert not machine.api.push().forks
        pushed.add(number)
        assert "forked_name" not in machine.findings()

    waiting = sorted([*range(1, 11), *draw.sample(range(11), 3)], key=lambda n: n + draw.uniform(0, 6))
    running = []
    while waiting or running:
        if waiting and len(running) < 4:
            running.append(job(waiting.pop(0)))
        if next(chosen := draw.choice(running), "ended") == "ended":
            running.remove(chosen)
            assert commit_of[watcher.api.show("main").run_id] == max(pushed)
    assert not watcher.api.pull().findings and watcher.findings() <= {"tombstone"}
    assert [commit_of[team.promoted_for(commit)[0]] for commit in commits] == list(range(11))
