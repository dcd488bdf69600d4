"""The cases that waves are drawn from, and the joining of waves and rounds."""

from evalpin.engine.execute.waves import rounds
from evalpin.engine.execute.waves.draw import Listing, owed_cases, surprise
from evalpin.records.approved import ApprovedCases, CaseGroup
from evalpin.records.scores import ScoreRow
from evalpin.runners.protocol import ListedCase, Results
from policies_support import evidence, verdicts


def group(*ids):
    return (CaseGroup(criteria=("ok",), ids=ids),)


def ids_of(results):
    return [row.case_id for row in results.rows]


def test_a_run_owes_what_ran_for_the_lock_or_a_baseline_unless_the_lock_gave_it_up():
    baselines = [evidence(verdicts("PFMX")), evidence(verdicts("P", prefix="other"))]
    assert owed_cases(None, baselines) == {"c0", "c1", "c2", "other0"}
    approved = ApprovedCases(ran=group("c0", "new"), skipped=group("c3"), dropped=group("c0", "c1"))
    assert owed_cases(approved, baselines) == {"c0", "c2", "other0", "new"}


def test_a_wave_must_return_exactly_its_cases():
    selection = {"key 0": "c0", "key 1": "c1"}
    assert surprise(Results(verdicts("PX")), selection) is None
    assert "'c1', and then did not return it" in surprise(Results(verdicts("P")), selection)
    assert "'c2', which it had not listed" in surprise(Results(verdicts("PPP")), selection)


def test_a_guessed_id_is_the_known_one_or_else_of_the_kind_that_fits_most():
    listed = [ListedCase(f"key {n}", f"test {n}", [f"name {n}"]) for n in range(4)]
    listing = Listing([*listed, ListedCase("key 4", "test 4")], {"test 0", "name 1", "name 2"})
    assert list(listing.cases) == ["test 0", "name 1", "name 2", "name 3", "test 4"]
    assert listing.selection(["name 3", "unlisted"]) == {"key 3": "name 3"}
    assert list(Listing(listed[:1], ()).cases) == ["test 0"]


def test_only_a_case_that_did_not_pass_is_given_its_listed_id():
    listing = Listing([ListedCase(f"key {n}", f"name {n}", [f"c{n}"]) for n in range(3)], ())
    selection = listing.selection(listing.cases)
    assert ids_of(listing.with_listed_ids(Results(verdicts("PMX")), selection)) == ["c0", "name 1", "name 2"]


def test_the_repeats_of_a_round_count_on_from_the_round_before():
    given = [("a", "", 7), ("a", "", 3), ("a", "v", 5), ("b", "", 1)]
    results = Results([ScoreRow(case, "ok", variant, number, passed=True) for case, variant, number in given])
    assert (rounds.repeats_in(results), rounds.repeats_in(Results([]))) == (2, 1)
    assert [row.replicate for row in rounds.numbered_from(2, results).rows] == [3, 2, 2, 2]


def test_joined_parts_have_all_rows_and_no_parts_native_result():
    first, second = Results(verdicts("P"), native={"failures": 0}), Results(verdicts("F", prefix="d"))
    both = rounds.joined([first, second])
    assert (ids_of(both), both.native, rounds.joined([first]).native) == (["c0", "d0"], None, first.native)
