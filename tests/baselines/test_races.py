"""Promotions that race settle by themselves, as far as history orders them."""

import itertools

import pytest

import evalpin
from baselines_support import POLICY
from evalpin.records.acts import Promotion
from evalpin.sync.remote.bucket import Bucket
from evalpin.sync.remote.name_entries import NameSteps

pytestmark = pytest.mark.slow


def racing(team, *results):
    """Machines that have each run and promoted a commit, and know nothing of each other."""
    machines = [team.measure(commit, good) for commit, good in results]
    for machine in machines:
        assert team.promote(machine).outcome == "promoted"
    return machines


def pulled(team):
    """What `main` is in a store that has pulled everything, and that verifies."""
    reader = team.machine()
    transfer = reader.api.pull()
    assert not transfer.forks and not transfer.findings and not transfer.notices
    assert reader.findings() <= {"tombstone"}
    return reader.open().promoted("main")


@pytest.mark.parametrize("later_is_first", [True, False])
@pytest.mark.parametrize(("good", "passes"), [(191, True), (141, False)])
def test_the_later_commit_wins_only_if_it_passes_against_the_earlier(team, later_is_first, good, passes):
    first, second, third = team.commits(3)
    team.job(first, 140)
    earlier, later = racing(team, (second, 190), (third, good))
    transfers = [machine.api.push() for machine in ([later, earlier] if later_is_first else [earlier, later])]
    winner = (later if passes else earlier).run.run_id
    [notice] = transfers[1].notices
    assert f"it is now run {winner[:12]}" in notice and not transfers[1].forks
    assert team.baseline() == pulled(team) == winner
    assert team.promoted_for(second) == (earlier.run.run_id, 0)
    assert team.promoted_for(third) == (winner, 0 if passes else 1)
    earlier.findings(), later.findings()


def test_a_machine_that_lacks_the_later_commit_settles_the_race_and_exits_0(team):
    first, second, _, fourth = team.commits(4)
    team.job(first)
    earlier, later = racing(team, (second, 190), (fourth, 190))
    later.api.push()
    assert "raced" in earlier.text("push", code=0).stderr  # from a folder with no repository
    assert team.baseline() == later.run.run_id


def test_first_baselines_that_race_are_no_reason_to_fall(team):
    first, second = team.commits(2)
    earlier, later = racing(team, (first, 190), (second, 140))
    later.api.push(), earlier.api.push()
    assert pulled(team) == earlier.run.run_id


@pytest.mark.parametrize(("good", "passes"), [(191, True), (141, False)])
def test_people_s_promotions_race_like_those_of_jobs_even_if_only_an_option_names_the_baseline(
    team, good, passes
):
    first, second, third, fourth = team.commits(4)
    team.policy.write_text(POLICY.replace("baseline: main, ", ""))
    starter = team.measure(first, 140)
    starter.api.promote(starter.run, "main", reason="the first"), starter.api.push()
    later, between = team.measure(fourth, good, baseline="main"), team.measure(second, 140, baseline="main")
    between.api.promote(between.run, "main"), between.api.push()
    earlier = team.measure(third, 190, baseline="main")
    for machine in (earlier, later):
        machine.api.promote(machine.run, "main")
    later.api.push(), earlier.api.push()
    assert pulled(team) == (later if passes else earlier).run.run_id


def test_a_rerun_leaves_no_fork(team):
    first, second = team.commits(2)
    team.job(first)
    machines = racing(team, (second, 190), (second, 191))
    assert not any(machine.api.push().forks for machine in machines)
    assert pulled(team) in {machine.run.run_id for machine in machines}


def test_a_fall_that_a_person_accepted_survives_an_older_rival(team):
    first, second, third = team.commits(3)
    team.job(first)
    [job], person = racing(team, (second, 190)), team.measure(third, 120)
    person.api.promote(person.run, "main", reason="a cheaper model")
    person.api.push(), job.api.push()
    assert team.baseline() == person.run.run_id


def test_the_note_of_a_late_run_does_not_undo_a_person_s_step_back(team):
    first, second, third = team.commits(3)
    earliest = team.job(first)
    team.job(third)
    late, person = team.measure(second), team.machine()
    assert team.promote(late).outcome == "late"
    person.api.promote(earliest, "main", reason="the last one was a fluke")
    person.api.push()
    assert not late.api.push().forks
    assert team.baseline() == earliest


def test_commits_of_two_branches_are_left_to_people(team):
    root, one = team.commits(2)
    team.job(root)
    team.git("checkout", "--quiet", "-b", "other", root)
    ours, theirs = racing(team, (one, 190), (team.commit(), 190))
    theirs.api.push()
    assert len(ours.api.push().forks[0]["rivals"]) == 2
    with pytest.raises(evalpin.UsageError, match="forked"):
        team.baseline()
    ours.api.promote(ours.run, "main"), ours.api.push()
    assert pulled(team) == ours.run.run_id


def test_a_fork_of_the_first_release_is_left_to_people(team):
    machines = [team.measure(commit) for commit in team.commits(2)]
    for machine in machines:
        machine.open().ledger.act(Promotion(name="main", run_id=machine.run.run_id, actor="ci"))
    assert [bool(machine.api.push().forks) for machine in machines] == [False, True]
    person = team.machine()
    assert person.api.pull().forks
    person.api.promote(machines[0].run.run_id, "main", reason="the older one is right")
    assert not person.api.push().forks and team.baseline() == machines[0].run.run_id


@pytest.mark.parametrize("command", ["pull", "show"])
def test_a_store_that_meets_its_rival_before_it_pushes_settles_the_same(team, command):
    first, second, third = team.commits(3)
    team.job(first, 140)
    earlier, later = racing(team, (second, 190), (third, 141))
    earlier.api.push()
    later.api.pull() if command == "pull" else later.api.show("main")
    assert later.open().promoted("main") == earlier.run.run_id
    assert not later.api.push().forks and team.baseline() == earlier.run.run_id


def test_a_push_that_is_overtaken_while_it_settles_settles_again(team, monkeypatch):
    first, *commits = team.commits(4)
    team.job(first)
    oldest, middle, newest = racing(team, *((commit, 190) for commit in commits))
    middle.api.push()
    extend = NameSteps.extend

    def overtaken(*arguments):
        monkeypatch.setattr(NameSteps, "extend", extend)
        newest.api.push()
        return extend(*arguments)

    monkeypatch.setattr(NameSteps, "extend", overtaken)
    assert not oldest.api.push().forks
    assert pulled(team) == newest.run.run_id
    assert [team.promoted_for(commit)[0] for commit in commits] == [
        m.run.run_id for m in (oldest, middle, newest)
    ]


def test_a_push_that_dies_at_any_write_leaves_no_fork(team, monkeypatch):
    team.job(team.commit())
    for dies_at in itertools.count():
        earlier, later = racing(team, *((commit, 190) for commit in team.commits(2)))
        earlier.api.push()
        writes = itertools.count()

        def dying(write):
            def wrapper(*arguments, **options):
                if next(writes) >= dies_at:  # noqa: B023
                    raise KeyboardInterrupt
                return write(*arguments, **options)

            return wrapper

        with monkeypatch.context() as patch:
            for method in ("create", "write"):
                patch.setattr(Bucket, method, dying(getattr(Bucket, method)))
            try:
                later.api.push()
                break
            except KeyboardInterrupt:
                pass
        assert team.baseline() in (earlier.run.run_id, later.run.run_id)
    assert dies_at > 3 and pulled(team) == later.run.run_id
