"""A job takes only the end of a name's history, and loses nothing by it."""

from collections import Counter

import pytest

import evalpin
from evalpin.ledger import chain
from evalpin.records.acts import Promotion
from evalpin.records.event import Event
from evalpin.sync.remote.bucket import Bucket
from evalpin.sync.remote.layout import Remote
from evalpin.sync.remote.name_entries import name_folder

pytestmark = pytest.mark.slow
FOLDER = name_folder("baseline.promoted", "main")


def append(team, count, run_id, previous=None, *, marked=True):
    """Writes promotions to the remote. Without the mark, they are what release 0.1.0 writes."""
    key, steps = team.machine().key, Remote(team.url).name_entries.steps(FOLDER)
    event = previous or steps.tail([])[-1]
    for _ in range(count):
        event = chain.sign(Event.create(Promotion(name="main", run_id=run_id, actor="ci"), None, event), key)
        assert steps.extend([event])
    if marked:
        steps.mark()


def promotions(machine):
    return machine.open().ledger.acts_of(Promotion, "main")


def counting(method, requests):
    """A method of `Bucket` that counts what it is asked about names."""
    call = getattr(Bucket, method)

    def counted(bucket, key, *more):
        requests[method] += "names" in key
        return call(bucket, key, *more)

    return counted


def test_a_job_asks_and_keeps_no_more_after_many_promotions(team, monkeypatch):
    run_id, costs = team.job(team.commit()), []
    for count in (63, 191):
        append(team, count, run_id)
        requests = Counter()
        with monkeypatch.context() as patch:
            for method in ("read", "keys"):
                patch.setattr(Bucket, method, counting(method, requests))
            machine = team.measure(team.commit())
            assert team.promote(machine).outcome == "promoted"
            machine.api.push()
        costs.append((requests["read"], requests["keys"], len(promotions(machine))))
    assert costs[0] == costs[1] and costs[0][1:] == (0, 2)
    machine.findings()
    machine.api.pull()
    assert len(promotions(machine)) == 257 and machine.findings() == set()


def test_a_store_that_comes_back_takes_all_that_it_missed(team):
    run_id = team.job(team.commit())
    append(team, 5, run_id)
    reader = team.machine()
    reader.api.show("main")
    append(team, 20, run_id)
    newest = team.job(team.commit())
    assert reader.api.show("main").run_id == newest
    assert len(promotions(reader)) >= 22 and "forked_name" not in reader.findings()
    assert reader.api.push().acts == 0


@pytest.mark.parametrize("count", [1, 12])
def test_what_the_first_release_writes_after_the_mark_is_not_missed(team, count):
    first, second = (team.job(commit) for commit in team.commits(2))
    append(team, count, first, marked=False)
    assert team.baseline() == first
    append(team, 1, second, previous=Remote(team.url).read_name(FOLDER)[0], marked=False)
    append(team, count, second, marked=False)
    with pytest.raises(evalpin.UsageError, match="forked"):
        team.baseline()


@pytest.mark.parametrize(
    "mark", [None, b"", b"9 blake3:" + b"0" * 64 + b"\n", b"1 blake3:" + b"0" * 64 + b"\n"]
)
def test_a_mark_that_is_absent_or_wrong_changes_nothing(team, mark):
    _, newest = (team.job(commit) for commit in team.commits(2))
    file = team.path / "remote" / "hints" / FOLDER.replace("/", "-")
    file.unlink() if mark is None else file.write_bytes(mark)
    assert team.baseline() == newest


def test_an_old_commit_finds_its_run_far_back(team):
    first, second = team.commits(2)
    earliest, newest = team.job(first), team.job(second)
    append(team, 20, newest)
    assert team.promoted_for(first) == (earliest, 0)


def test_a_slow_fall_is_noticed_against_promotions_that_the_store_does_not_hold(team):
    earliest = team.job(team.commit(), 200)
    for good in (192, 184, 176, 168):
        newest = team.job(team.commit(), good)
    append(team, 60, newest)
    machine = team.measure(team.commit(), 162)
    assert machine.run.allowed and len(promotions(machine)) == 1
    assert any(earliest[:12] in notice for notice in machine.run.to_json()["notices"])


def test_the_end_of_a_history_is_not_sent_to_another_remote(team):
    for commit in team.commits(2):
        team.job(commit)
    machine, other = team.machine(), (team.path / "other").as_uri()
    machine.api.show("main")
    assert any("pull all of its history" in notice for notice in machine.api.push(other).notices)
    assert not Remote(other).names()
    machine.api.pull()
    assert machine.api.push(other).acts == 2


def test_an_earlier_event_needs_a_tombstone_to_be_absent(team):
    for commit in team.commits(2):
        team.job(commit)
    with pytest.raises(evalpin.StoreError, match="absent"):
        team.machine().open().ledger.merge(Remote(team.url).read_name(FOLDER)[1:])
