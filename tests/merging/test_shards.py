"""The shards of a run make one result only if together they are whole."""

from pathlib import Path

import pytest

from evalpin.engine.execute.attempts.attempt import AttemptResult, Task
from evalpin.engine.execute.merge import merge_attempts
from evalpin.records.digest import digest_of
from evalpin.records.run import EvidenceArtifact
from evalpin.records.scores import Criterion, Outline
from evalpin.runners.protocol import Collected, Results
from policies_support import verdicts


def shard(number, letters="PP", status="succeeded", reproducibility="hermetic", try_=1, prefix=None, **more):
    """An attempt that has ended, with a native result, a tape and a log. Only one that succeeded has rows."""
    task = Task(
        "run", digest_of(b"workflow"), "required", Path(), attempt=10 * try_ + number, shard=number, try_=try_
    )
    message = None if status == "succeeded" else "it broke"
    attempt = task.started.replace(status=status, message=message, reproducibility=reproducibility)
    artifacts = [
        EvidenceArtifact(name=name, object=named(name, task.attempt), size=1, media_type="", format=format)
        for name, format in (("result", "scores"), ("tape", None), ("stdout", None))
    ]
    results = Results(verdicts(letters, prefix=prefix or f"s{number}-"), **more)
    return AttemptResult(task, attempt, artifacts, results if status == "succeeded" else None)


def named(name, attempt):
    return digest_of(f"{name} {attempt}".encode())


def merged(*ended, shards=2):
    return merge_attempts(shards, {one.task.place: one for one in ended}, ended)


def refusal(result):
    assert result.gate_input is None
    return result.status, result.message


def test_the_last_try_of_each_shard_counts_in_the_order_of_the_shards():
    result = merged(shard(1, "F"), shard(0, status="timed_out"), shard(0, "PX", try_=2))
    assert (result.status, result.message, result.notices) == ("succeeded", None, [])
    assert [row.outcome for row in result.gate_input.rows] == ["passed", "excluded", "failed"]
    assert ([one.attempt for one in result.attempts], result.accepted) == ([10, 20, 11], [20, 11])
    assert result.native_results == [named("result", 20), named("result", 11)]
    assert result.tapes == [named("tape", 20), named("tape", 11)]


def test_a_shard_that_broke_or_never_ended_leaves_no_rows():
    assert refusal(merged(shard(0), shard(1, status="subject_error"))) == (
        "subject_error",
        "shard 1: it broke",
    )
    assert refusal(merged(shard(0, status="timed_out"), shards=1)) == ("timed_out", "it broke")
    assert refusal(merged(shard(0))) == refusal(merged()) == ("cancelled", "the run was interrupted")


@pytest.mark.parametrize(("other", "expected"), [("hermetic", "hermetic"), ("live", "live"), (None, "live")])
def test_a_run_is_as_reproducible_as_its_weakest_shard(other, expected):
    assert merged(shard(0), shard(1, reproducibility=other)).reproducibility == expected


def test_one_incomplete_shard_spoils_the_run():
    expected = "missing_evidence", "it was cut (cases read: 2 passed, 1 failed)"
    assert refusal(merged(shard(0), shard(1, "F", incomplete="it was cut"))) == expected
    assert refusal(merged(shard(0, "", incomplete="it was cut"), shards=1))[1] == "it was cut"


def test_a_shard_may_be_empty_but_not_all_of_them():
    assert merged(shard(0, ""), shard(1, "XP")).status == "succeeded"
    assert refusal(merged(shard(0, ""), shard(1, ""))) == ("missing_evidence", "the result holds no cases")
    assert refusal(merged(shard(0, ""), shard(1, "X")))[1] == "every case was skipped or excluded"


def test_a_case_may_not_run_in_two_shards():
    result = merged(shard(0), shard(1, prefix="c"), shard(2, "P", prefix="c"), shards=3)
    assert refusal(result) == ("missing_evidence", "the case 'c0' ran in shards 1 and 2")


@pytest.mark.parametrize(
    ("other", "sizes"), [(Collected(digest_of(b"others"), 5), "(4 and 5)"), (None, "(4 and no list)")]
)
def test_all_shards_must_have_collected_the_same_cases(other, sizes):
    alike = [shard(number, collected=Collected(digest_of(b"cases"), 4)) for number in range(2)]
    assert merged(*alike).status == "succeeded"
    status, message = refusal(merged(*alike, shard(2, collected=other), shards=3))
    assert (
        status == "missing_evidence" and f"shards 0 and 2 did not collect the same cases {sizes}" in message
    )


def test_no_shards_native_result_speaks_for_the_run():
    outline = Outline(criteria=(Criterion(id="ok", kind="rate"),))
    first = shard(0, native={"failures": 0}, outline=outline)
    alone, split = merged(first, shards=1), merged(first, shard(1))
    assert (alone.gate_input.header.native, alone.notices) == ({"failures": 0}, [])
    assert split.gate_input.header.native == {} and "find no value" in split.notices[0]
    assert split.gate_input.header.outline == outline
