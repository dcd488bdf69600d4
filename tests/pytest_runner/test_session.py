"""The pytest runner on real sessions: whole ones, and those that end before their time."""

import subprocess
import sys

import pytest

from evalpin.runners.readers import junit
from frameworks_support import tool
from pytest_support import execute, files_of, outcomes, succeeded
from support import SAMPLES

PASSING = {"test_a.py": "def test_a(): pass"}


@pytest.fixture(params=["newest", pytest.param("oldest", marks=pytest.mark.slow)])
def python(request):
    return None if request.param == "newest" else tool("old-pytest") / "bin/python"


@pytest.fixture(params=["deepeval", "old-pytest"])
def with_plugins(request):
    """A new and an old pytest, each with the plugins that retry, repeat and distribute tests."""
    return tool(request.param) / "bin/python"


def around(body):
    source = f"import os, sys, pytest\ndef test_a(): pass\ndef test_b(): {body}\ndef test_c(): pass\n"
    return {"test_x.py": source}


def test_the_cases_are_pytests_own_and_the_native_result_imports_alike(tmp_path, python):
    outcome = execute(tmp_path, files_of(SAMPLES / "pytest/suite"), python=python)
    native = next(file for file in outcome.files if file.name == "native_result")
    assert (outcome.exit_code, native.format) == (1, "junit")
    assert outcomes(succeeded(outcome)) == outcomes(junit.read([SAMPLES / "pytest/junit.xml"]))
    assert junit.read([native.file]).rows == outcome.results.rows


def test_sys_exit_is_the_error_of_its_case(tmp_path, python):
    found = outcomes(succeeded(execute(tmp_path, around("sys.exit(0)"), python=python)))
    assert found == {"test_x::test_a": "passed", "test_x::test_b": "missing", "test_x::test_c": "passed"}


@pytest.mark.parametrize("body", ["os._exit(0)", "pytest.exit('done', returncode=0)"])
def test_leaving_with_exit_code_0_is_missing_evidence(tmp_path, python, body):
    outcome = execute(tmp_path, around(body), python=python)
    assert (outcome.status, outcome.exit_code) == ("missing_evidence", 0)
    assert "during test_x.py::test_b: 2 of 3 collected tests have no result" in outcome.message


def test_a_crash_after_passing_tests_is_a_runner_error(tmp_path):
    outcome = execute(tmp_path, around("os.kill(os.getpid(), 9)"))
    assert outcome.status == "runner_error"
    assert "during test_x.py::test_b" in outcome.message


def test_stopping_at_the_first_failure_is_missing_evidence(tmp_path, python):
    outcome = execute(tmp_path, around("assert False"), "-x", python=python)
    assert outcome.status == "missing_evidence"
    assert "1 of 3 collected tests have no result, such as test_x.py::test_c; -x" in outcome.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "args", "cause"),
    [
        ({"test_a.py": ""}, [], "collected no tests"),
        (PASSING, ["--collect-only"], "1 of 1 collected tests have no result"),
        (PASSING, ["--setup-only"], "1 of 1 collected tests have no result"),
        (PASSING, ["--version"], "before it had collected"),
        ({"test_a.py": "import pytest\ndef test_a(): pytest.skip()"}, [], "every case was skipped"),
        (
            {**PASSING, "conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 1"},
            [],
            "with code 1 although no case failed",
        ),
    ],
)
def test_a_session_that_shows_nothing_never_succeeds(tmp_path, files, args, cause):
    outcome = execute(tmp_path, files, *args)
    assert outcome.status == "missing_evidence"
    assert cause in outcome.message


def test_sys_exit_while_importing_the_subject_is_the_subjects_error(tmp_path, python):
    files = {**PASSING, "test_b.py": "import app\ndef test_b(): pass"}
    outcome = execute(tmp_path, files, subject={"app.py": "import sys; sys.exit(0)"}, python=python)
    assert outcome.status == "subject_error"
    assert outcome.message == "pytest could not collect test_b.py (in app.py): SystemExit: 0"


USES_APP = {"tests/test_app.py": "from app import answer\ndef test_a(): pass"}
APP = "src/app/__init__.py"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "subject", "args", "status", "cause"),
    [
        (PASSING, {}, ["--no-such-flag"], "invalid_input", "unrecognized arguments: --no-such-flag"),
        (PASSING, {}, ["absent/"], "invalid_input", "not found: absent/"),
        ({"test_a.py": "def ("}, {APP: ""}, [], "invalid_input", "collect test_a.py: SyntaxError"),
        (USES_APP, {APP: "def ("}, [], "subject_error", "SyntaxError"),
        (USES_APP, {APP: ""}, [], "subject_error", "cannot import name 'answer'"),
        ({**PASSING, "conftest.py": "import app"}, {APP: "1 / 0"}, [], "subject_error", "ZeroDivisionError"),
        (USES_APP | PASSING, {APP: "1 / 0"}, ["--continue-on-collection-errors"], "subject_error", "Zero"),
    ],
)
def test_a_fault_while_loading_is_blamed_on_its_part(tmp_path, files, subject, args, status, cause):
    outcome = execute(tmp_path, files, *args, subject=subject)
    assert outcome.status == status
    assert cause in outcome.message


def test_the_version_must_be_the_installed_one(tmp_path):
    outcome = execute(tmp_path, PASSING, version="7.0")
    assert outcome.status == "unsupported"
    assert f"needs pytest 7.0, but {sys.executable} has {pytest.__version__}" in outcome.message
    succeeded(execute(tmp_path, PASSING, version=pytest.__version__.rpartition(".")[0]))


def test_an_interpreter_without_pytest_is_unsupported(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    outcome = execute(tmp_path, PASSING, python=tmp_path / "bare")
    assert outcome.status == "unsupported"
    assert "has no pytest" in outcome.message


def test_a_broken_pinned_package_fails_beside_a_good_installed_one(tmp_path):
    files = {"tests/test_a.py": "import click\ndef test_a(): assert click.unstyle('a') == 'a'"}
    outcome = execute(tmp_path, files, subject={"src/click/__init__.py": "def unstyle(text): return ''"})
    assert outcomes(succeeded(outcome)) == {"tests.test_a::test_a": "failed"}


@pytest.mark.sandbox
def test_the_workspace_is_read_only_and_pytests_own_folders_still_work(tmp_path):
    source = """
        import pytest
        def test_a(tmp_path, cache):
            (tmp_path / "file").write_text("")
            cache.set("key", 1)
            assert cache.get("key", None) == 1
            with pytest.raises(OSError):
                open("file", "w")
    """
    files = {"test_a.py": source, "pytest.ini": "[pytest]\nfilterwarnings = error\naddopts = --strict-config"}
    assert outcomes(succeeded(execute(tmp_path, files))) == {"test_a::test_a": "passed"}


def test_the_projects_own_options_do_not_move_the_report(tmp_path, python):
    options = "--junitxml=own.xml -p no:cacheprovider --strict-config -W error"
    files = {**PASSING, "pytest.ini": f"[pytest]\naddopts = {options}"}
    assert outcomes(succeeded(execute(tmp_path, files, python=python))) == {"test_a::test_a": "passed"}


SHARDED = {
    "test_a.py": "import pytest\n@pytest.mark.parametrize('n', range(4))\ndef test_a(n): assert n",
    "test_b.py": "import pytest\npytest.skip('not here', allow_module_level=True)",
    "conftest.py": "import random\ndef pytest_collection_modifyitems(items): random.shuffle(items)",
}


def test_shards_hold_each_case_once_whatever_the_order(tmp_path, python):
    shards = [
        outcomes(succeeded(execute(tmp_path, SHARDED, shard=n, shards=2, python=python))) for n in (0, 1)
    ]
    assert shards == [
        {"test_a::test_a[0]": "failed", "test_a::test_a[2]": "passed", "test_b": "excluded"},
        {"test_a::test_a[1]": "passed", "test_a::test_a[3]": "passed"},
    ]


def test_a_shard_may_be_empty(tmp_path):
    assert succeeded(execute(tmp_path, PASSING, shard=1, shards=2)).rows == []


@pytest.mark.slow
class TestPlugins:
    def test_xdist_gives_the_same_cases(self, tmp_path, with_plugins):
        outcome = execute(tmp_path, files_of(SAMPLES / "pytest/suite"), "-n2", python=with_plugins)
        assert outcomes(succeeded(outcome)) == outcomes(junit.read([SAMPLES / "pytest/junit.xml"]))

    def test_xdist_runs_one_shard(self, tmp_path, with_plugins):
        files = {name: source for name, source in SHARDED.items() if name != "conftest.py"}
        outcome = execute(tmp_path, files, "-n2", python=with_plugins, shard=1, shards=2)
        assert set(outcomes(succeeded(outcome))) == {"test_a::test_a[1]", "test_a::test_a[3]"}

    def test_a_dead_xdist_worker_is_the_error_of_its_case(self, tmp_path, with_plugins):
        found = outcomes(succeeded(execute(tmp_path, around("os._exit(0)"), "-n1", python=with_plugins)))
        assert found == {"test_x::test_a": "passed", "test_x::test_b": "missing", "test_x::test_c": "passed"}

    @pytest.mark.parametrize("args", [[], ["-n1"]])
    def test_a_pass_on_a_later_try_is_flaky(self, tmp_path, with_plugins, args):
        source = """
            tries = []
            def test_flaky():
                tries.append(1)
                assert len(tries) > 1
            def test_broken(): assert False
            def test_sound(): pass
        """
        results = succeeded(
            execute(tmp_path, {"test_x.py": source}, "--reruns=2", *args, python=with_plugins)
        )
        assert sorted((row.case_id, row.outcome, row.flaky) for row in results.rows) == [
            ("test_x::test_broken", "failed", False),
            ("test_x::test_flaky", "passed", True),
            ("test_x::test_sound", "passed", False),
        ]

    def test_repeats_are_replicates_and_stay_in_one_shard(self, tmp_path, with_plugins):
        source = (
            "import pytest\n@pytest.mark.parametrize('n', [1, 2])\ndef test_a(n): pass\ndef test_b(): pass"
        )
        outcome = execute(
            tmp_path, {"test_x.py": source}, "--count=2", python=with_plugins, shard=0, shards=2
        )
        assert sorted((row.case_id, row.replicate) for row in succeeded(outcome).rows) == [
            (f"test_x::{name}", replicate) for name in ("test_a[1]", "test_b") for replicate in (0, 1)
        ]


@pytest.mark.slow
def test_a_subtest_that_passes_on_a_later_try_is_flaky(tmp_path):
    source = """
        tries = []
        def test_flaky(subtests):
            tries.append(1)
            with subtests.test(): assert len(tries) > 1
        def test_broken(subtests):
            with subtests.test(): assert False
            with subtests.test(): pass
    """
    python = tool("deepeval") / "bin/python"
    args = ["--reruns=1", "-p", "no:deepeval"]
    results = succeeded(execute(tmp_path, {"test_x.py": source}, *args, python=python))
    assert sorted((row.case_id, row.outcome, row.flaky) for row in results.rows) == [
        ("test_x::test_broken", "failed", False),
        ("test_x::test_flaky", "passed", True),
    ]


@pytest.mark.slow
def test_a_failed_subtest_fails_its_test(tmp_path):
    source = "def test_a(subtests):\n    for n in range(3):\n        with subtests.test(n=n): assert n"
    assert outcomes(succeeded(execute(tmp_path, {"test_x.py": source}))) == {"test_x::test_a": "failed"}


def test_a_skipped_subtest_excludes_a_test_only_if_no_other_passed(tmp_path):
    source = """
import pytest

@pytest.mark.parametrize("skipped", ["a", "ab"])
def test_parts(subtests, skipped):
    for part in "ab":
        with subtests.test(part):
            if part in skipped:
                pytest.skip("not here")

@pytest.mark.xfail
def test_known(subtests):
    with subtests.test():
        pass
    assert False
"""
    assert outcomes(succeeded(execute(tmp_path, {"test_x.py": source}))) == {
        "test_x::test_parts[a]": "passed",
        "test_x::test_parts[ab]": "excluded",
        "test_x::test_known": "excluded",
    }
