"""What every runner promises, shown on the real framework. A new runner adds its suite to `SUITES`."""

import re
import subprocess
import sys

import pytest

from evalpin.engine import plugins
from frameworks_support import CASES, REAL, SUITES, attempt, observations, rows_of, verdicts
from languages_support import LANGUAGE_RUNNERS

BROKEN = "{{ this is no program and no configuration ("
RUNNERS = [pytest.param(name, marks=REAL if suite.real else ()) for name, suite in SUITES.items()]


@pytest.fixture(scope="module", params=RUNNERS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def run(name, tmp_path_factory):
    suite = SUITES[name]

    def run(cases=CASES, definition=None, subject=None, **options):
        files = suite.files(cases) | (definition or {})
        root = tmp_path_factory.mktemp(name)
        return attempt(root, name, files, subject or suite.subject, **suite.settings | options)

    return run


@pytest.fixture(scope="module")
def first(run):
    return run()


def test_every_built_in_runner_is_held_to_this_contract():
    """lm-eval starts slowly, so `faults/test_lm_eval.py` holds it to a part of the contract."""
    assert set(plugins.RUNNERS) == {*SUITES, *LANGUAGE_RUNNERS, "lm-eval"}


@pytest.mark.parametrize("runner", plugins.RUNNERS)
def test_the_contract_is_named_after_the_runner(runner):
    assert re.fullmatch(rf"{runner}/[1-9]\d*", plugins.runner(runner).contract)


@pytest.mark.parametrize("runner", plugins.RUNNERS)
def test_nothing_is_proposed_for_a_folder_without_a_suite(runner, project):
    project.write({"README.md": "Nothing to run here.", "tool.py": "print('hello')"})
    assert plugins.runner(runner).propose(project.path) is None


def test_passed_failed_and_errored_are_told_apart(first):
    found = verdicts(rows_of(first))
    expected = {"refund": "passed", "billing": "failed", "boom": "missing", "caf": "passed"}
    assert len(found) == len(expected)
    assert {name: next(found[case] for case in found if name in case) for name in expected} == expected


def test_the_native_result_is_evidence_that_its_reader_reads_alike(first):
    native = [file for file in first.files if file.format]
    assert native[0].name == "native_result"
    again = plugins.reader(native[0].format)([file.file for file in native])
    assert observations(again.rows) == observations(rows_of(first))


def test_rows_have_their_own_keys_and_hold_no_content(first):
    rows = rows_of(first)
    assert len({row.key for row in rows}) == len(rows)
    assert "BOOM" not in repr(rows)


@pytest.mark.slow
def test_reordered_cases_in_any_number_of_shards_give_the_same_rows(name, run, first):
    shards = 2 if plugins.runner(name).shardable else 1
    outcomes = [run(CASES[::-1], shard=shard, shards=shards) for shard in range(shards)]
    parts = list(map(rows_of, outcomes))
    assert all(parts)
    if shards > 1 and name != "command":
        [collected] = {outcome.results.collected for outcome in outcomes}
        assert collected.cases == len(CASES)
    assert observations(row for part in parts for row in part) == observations(rows_of(first))


def test_a_suite_without_cases_never_succeeds(run):
    assert run([]).status in ("missing_evidence", "invalid_input")


def test_a_definition_that_the_framework_refuses_is_invalid_input(name, run):
    outcome = run(definition=dict.fromkeys(SUITES[name].definition, BROKEN))
    assert outcome.status == ("invalid_input" if SUITES[name].diagnoses else "runner_error"), outcome.message


def test_a_subject_that_does_not_load_is_a_subject_error(name, run):
    outcome = run(subject=dict.fromkeys(SUITES[name].subject, BROKEN))
    assert outcome.status == ("subject_error" if SUITES[name].diagnoses else "runner_error"), outcome.message


@pytest.mark.parametrize("runner", [each for each in RUNNERS if each.values[0] not in ("command", "suite")])
def test_another_version_than_the_installed_one_is_unsupported(runner, tmp_path):
    suite = SUITES[runner]
    outcome = attempt(tmp_path, runner, suite.files(CASES), version="0.0.1", **suite.settings)
    assert outcome.status == "unsupported"
    assert re.search(r"0\.0\.1, but .*\d+\.\d+", outcome.message)


@pytest.mark.parametrize("runner", ["pytest", "inspect", "deepeval", "pydantic-evals"])
def test_an_interpreter_without_the_framework_is_unsupported(runner, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    suite = SUITES[runner]
    python = tmp_path / "bare" / "bin" / "python"
    outcome = attempt(
        tmp_path, runner, suite.files(CASES), python=python, isolation="best-effort", **suite.settings
    )
    assert outcome.status == "unsupported"
    assert runner in outcome.message
