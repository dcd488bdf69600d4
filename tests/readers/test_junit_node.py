"""JUnit XML in the shapes that Node's test runner writes."""

import pytest

from evalpin.runners.readers import junit

FAILURE = '<failure type="testCodeFailure" message="no"/>'


@pytest.fixture
def read(tmp_path):
    def read(*parts, fail=0, cancelled=0):
        totals = f"<!-- pass 9 --><!-- fail {fail} --><!-- cancelled {cancelled} -->"
        (file := tmp_path / "junit.xml").write_text(f"<testsuites>{''.join(parts)}{totals}</testsuites>")
        return junit.read([file])

    return read


def case(name, inside=""):
    return f'<testcase name="{name}" classname="test">{inside}</testcase>'


def suite(name, *parts, failures=0):
    return f'<testsuite name="{name}" failures="{failures}">{"".join(parts)}</testsuite>'


@pytest.mark.parametrize("totals", [{"fail": 2}, {"fail": 1, "cancelled": 1}])
def test_a_parent_that_fails_after_its_subtests_does_not_hide_behind_another_failure(read, totals):
    results = read(case("known", FAILURE), suite("parent", case("setup")), **totals)
    assert "counts 2 failed tests, but its cases explain only 1" in results.incomplete


@pytest.mark.parametrize(("fail", "is_whole"), [(1, True), (3, True), (4, False)])
def test_a_failed_subtest_explains_the_failure_of_each_parent_around_it(read, fail, is_whole):
    results = read(suite("outer", suite("inner", case("t", FAILURE))), case("other"), fail=fail)
    assert (results.incomplete is None) == is_whole


def test_a_failing_todo_is_an_expected_failure(read):
    todo = case("bug", f'<skipped type="todo" message="true"/>{FAILURE}')
    results = read(
        suite("block", todo, failures=1), case("plain", f'<skipped type="skipped"/>{FAILURE}'), fail=1
    )
    assert results.incomplete is None
    assert {row.case_id: row.outcome for row in results.rows} == {
        "test::bug": "excluded",
        "test::plain": "failed",
    }
    assert read(suite("block", todo, failures=1), fail=1).incomplete


def test_namesakes_are_named_by_their_suites_so_a_lost_one_cannot_hide_behind_a_new_one(read):
    def ids(*drivers):
        blocks = [suite(driver, case("connects")) for driver in drivers]
        return {row.case_id for row in read(suite("db", *blocks, case("unique"))).rows}

    approved = ids("mysql", "sqlite")
    assert approved == {"test::connects [db > mysql]", "test::connects [db > sqlite]", "test::unique"}
    assert approved - ids("redis", "sqlite") == {"test::connects [db > mysql]"}
    assert ids("sqlite") == {"test::connects", "test::unique"}


def test_only_namesakes_of_one_path_are_numbered(read):
    rows = read(case("t"), suite("a", case("t")), suite("a", case("t"))).rows
    assert {row.case_id for row in rows} == {"test::t", "test::t [a]", "test::t [a] #2"}


def test_a_report_that_could_hide_a_hooks_failure_says_what_sees_it(read):
    [notice] = read(suite("block", case("t")), case("known", FAILURE), fail=1).notices
    assert "runner: npm" in notice
    assert not read(suite("block", case("t"))).notices
    assert not read(case("known", FAILURE), fail=1).notices
