"""`evalpin ci`: which role, lock and baseline a commit gets."""

import pytest

import evalpin
from ci_support import WORKFLOW, Repository, grader
from sync_servers import free_ports, s3_environment

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]

WEAKER = {"evalpin.yaml": WORKFLOW.replace("margin: 0.1", "margin: 0.9")}
TRUSTING = "  version: 2\n  require_validated_evaluators: false\n"
FEATURE_TESTS = """\
for i in $(seq 30); do
  passed=false; [ ! -e app/feature ] || passed=true
  echo '{"case_id": "new'$i'", "criterion": "passed", "passed": '$passed'}'
done >>"$EVALPIN_OUT/scores.jsonl"
"""


@pytest.fixture
def repository(tmp_path):
    """Its first commit, which passes 80 cases, is the baseline."""
    made = Repository(tmp_path)
    assert made.job(made.first, code=3).data["job"]["promotion"] == "promoted"
    return made


def test_code_that_is_not_merged_is_neither_trusted_nor_promoted(repository):
    weaker = repository.commit(30, on="main", files=WEAKER, lock=True)
    better = repository.commit(90, on="main")
    comment = repository.github_event("issue_comment", sha=repository.first)
    assert "margin changed" in repository.job(weaker, env=comment, code=2).error
    job = repository.job(better, "--role=merged", env=comment, code=0)
    assert job.data["job"]["role"] == "proposal" and "is not on main" in job.stderr
    assert evalpin.show(repository.fresh_store(), job.data["run_id"]).log.run.context.commit == better

    on_top = repository.checkout(repository.first)
    repository.git("fetch", "origin", weaker, folder=on_top.path)
    repository.git("checkout", weaker, "--", ".", folder=on_top.path)
    assert "margin changed" in repository.job(None, machine=on_top, env=comment, code=2).error

    # Only the sum of a pull request's commits was approved, so a commit inside it never counts as merged.
    repository.merge(repository.commit(80, on=weaker, files={"evalpin.yaml": WORKFLOW}, lock=True))
    assert "the lock on main has changed" in repository.job(weaker, code=2).error
    assert repository.baseline_commit() == repository.first


def test_a_proposal_is_compared_with_the_commit_that_it_merges_into(repository):
    for _ in range(40):  # This is more than a job fetches at first.
        repository.git("commit", "--allow-empty", "--message", "Has no job")
    change = repository.commit(81, on="main")
    trial = repository.merge(change, trial=True)
    repository.job(repository.commit(100), code=0)

    reports = repository.root / "reports"
    repository.job(trial, "--reports", reports, code=0)
    assert f"{repository.first[:12]}, 40 commits behind" in (reports / "report.md").read_text().replace(
        "`", ""
    )
    queued = repository.github_event("merge_group", ref="refs/heads/gh-readonly-queue/main/pr-1", sha=change)
    assert repository.job(change, env=queued, code=0).data["job"]["role"] == "proposal"
    assert "lacks the newest of main" in repository.job(change, code=1).stderr


def test_an_old_job_that_runs_again_leaves_the_baseline_alone(repository):
    skipped = repository.commit(82)
    for _ in range(40):
        repository.git("commit", "--allow-empty", "--message", "Has no job")
    newest = repository.commit(100)
    repository.job(newest, code=0)
    assert repository.job(skipped, code=0).data["job"]["promotion"] == "late"
    assert repository.job(repository.first, code=0).data["job"]["promotion"] == "left"
    assert repository.baseline_commit() == newest


def test_a_fall_that_a_person_accepted_is_green_when_its_job_runs_again(repository):
    fallen = repository.commit(50)
    job = repository.job(fallen, code=1)
    assert job.data["job"]["promotion"] == "blocked"
    evalpin.promote(store := repository.fresh_store(), job.data["run_id"], "main", reason="it is cheaper")
    evalpin.push(store)
    repository.job(fallen, code=0)


def test_under_a_new_suite_the_old_subject_is_measured_again_and_only_once(repository):
    lenient = {"grade.sh": grader(strictness=-20)}
    hidden_fall = repository.commit(60, on="main", files=lenient, lock=True)
    assert "is run first" not in repository.job(hidden_fall, code=2).stderr
    assert "the suite has changed" in repository.job(hidden_fall, "--approved", code=1).stderr

    stricter = repository.commit(on="main", files={"grade.sh": grader(strictness=30)}, lock=True)
    repository.job(stricter, "--approved", code=0)
    repository.job(repository.commit(files={"README": "The subject is the same."}), code=0)
    merged = repository.merge(stricter)
    assert repository.job(merged, code=0).data["job"]["promotion"] == "promoted"
    assert repository.baseline_commit() == merged
    evalpin.pull(store := repository.fresh_store())
    assert sum(store.log(run_id).run.measured for run_id in store.ledger.run_ids()) == 2
    assert "the suite has changed" not in repository.job(repository.commit(on="main"), code=0).stderr


def test_a_model_that_the_arguments_choose_is_not_compared_with_itself(tmp_path):
    grade = grader().replace("good=$(cat app/good)", "good=$1")
    choosing = {"evalpin.yaml": WORKFLOW.replace("grade.sh], result", "grade.sh, '80'], result")}
    repository = Repository(tmp_path, remote="off", files={"grade.sh": grade, **choosing})
    worse = {"evalpin.yaml": choosing["evalpin.yaml"].replace("'80'", "'40'")}
    repository.job(repository.commit(on="main", files=worse, lock=True), "--approved", code=1)


@pytest.mark.parametrize(
    ("command", "environment", "judge"),
    [("grade.sh, --grader, old]", "", "$2"), ("grade.sh]", "environment: {env: {JUDGE: old}}\n", "$JUDGE")],
)
def test_a_judge_that_a_setting_chooses_grades_the_old_subject_too(tmp_path, command, environment, judge):
    grade = grader().replace("$passed}", f'$passed, \\"judge\\": \\"{judge}\\"}}')
    workflow = environment + WORKFLOW.replace("grade.sh], result", f"{command}, result") + TRUSTING
    repository = Repository(tmp_path, files={"grade.sh": grade, "evalpin.yaml": workflow})
    repository.job(repository.first, code=3)
    merged = repository.commit(81, files={"evalpin.yaml": workflow.replace("old", "new")}, lock=True)
    assert repository.job(merged, code=0).data["job"]["promotion"] == "promoted"


def test_a_new_judge_does_not_hide_a_new_model(tmp_path):
    grade = grader().replace("$passed}", '$passed, \\"judge\\": \\"$2\\"}').replace("$(cat app/good)", "$3")
    workflow = WORKFLOW.replace("grade.sh], result", "grade.sh, --grader, old, '90'], result") + TRUSTING
    repository = Repository(tmp_path, remote="off", files={"grade.sh": grade, "evalpin.yaml": workflow})
    both = {"evalpin.yaml": workflow.replace("old, '90'", "new, '20'")}
    repository.job(repository.commit(on="main", files=both, lock=True), "--approved", code=3)


@pytest.mark.parametrize("remote", [None, "off"])
def test_the_tests_of_a_new_feature_offset_no_loss(tmp_path, remote):
    repository = Repository(tmp_path, good=100, remote=remote)
    repository.job(repository.first, code=3)
    files = {"grade.sh": grader() + FEATURE_TESTS, "app/feature": ""}
    machine = repository.checkout(repository.commit(75, on="main", files=files, lock=True))
    assert "leaves out 30 new cases" in repository.job(None, "--approved", machine=machine, code=1).stderr
    store = evalpin.open_store(machine.store, remote=repository.remote)
    assert evalpin.gate(store, "latest").gate.cause == "failed" and evalpin.verify(store).sound


@pytest.mark.parametrize("remote", [None, "off"])
def test_a_suite_that_the_old_subject_cannot_pass_hides_no_loss(tmp_path, remote):
    repository = Repository(tmp_path, good=100, remote=remote)
    repository.job(repository.first, code=3)
    renamed = grader().replace("$(cat app/good)", "$(cat app/renamed || echo 70)")
    for good, code in ((100, 0), (70, 1)):
        change = repository.commit(
            on="main", files={"grade.sh": renamed, "app/renamed": str(good)}, lock=True
        )
        job = repository.job(change, "--approved", code=code)
    assert "passed 30 cases under its own suite" in job.stderr


def test_a_proposal_cannot_delete_the_lock_and_a_stale_one_is_told_to_merge(repository):
    stale = repository.commit(on="main")
    repository.project.path.joinpath("evalpin.lock").unlink()
    deletion = repository.commit(on="main")
    assert "lacks the evalpin.lock" in repository.job(deletion, code=2).error
    repository.merge(deletion)
    weaker = repository.commit(on="main", files=WEAKER, lock=True)
    assert "main has lost its evalpin.lock" in repository.job(weaker, code=2).error
    repository.commit(files={"grade.sh": grader(1)}, lock=True)
    assert "merge main first" in repository.job(stale, code=2).error


def test_a_fall_does_not_become_the_first_baseline(tmp_path):
    repository = Repository(tmp_path)
    assert repository.job(repository.commit(70), code=3).data["job"]["promotion"] == "blocked"
    assert repository.baseline_commit() == repository.first
    repository.job(repository.commit(), code=3)


def test_without_a_remote_a_push_is_compared_with_where_the_branch_was(tmp_path):
    repository = Repository(tmp_path, remote="off")
    repository.commit(40)
    pushed = repository.commit()
    repository.job(pushed, env=repository.github_event("push", sha=pushed, before=repository.first), code=1)


def test_a_late_job_fails_if_a_later_commit_has_undone_its_gain(repository):
    gain, loss = repository.commit(100), repository.commit(80)
    repository.job(loss, code=0)
    late = repository.job(gain, code=1)
    assert f"the later commit {loss[:12]}" in late.stderr and late.data["job"]["promotion"] == "late"
    repository.job(loss, code=1)


def test_old_scores_serve_beside_other_dependencies_only_if_the_suite_has_only_grown(tmp_path):
    repository = Repository(tmp_path, files={"requirements.txt": "click==8.1.0\n"})
    repository.job(repository.first, code=3)
    bump = {"requirements.txt": "click==8.2.0\n"}
    lenient = repository.commit(50, on="main", files={"grade.sh": grader(-30), **bump}, lock=True)
    assert "in a pull request of its own" in repository.job(lenient, "--approved", code=2).error
    grown = repository.commit(on="main", files={"grade.sh": grader() + FEATURE_TESTS, **bump}, lock=True)
    assert "with its old scores" in repository.job(grown, "--approved", code=0).stderr


def test_a_checkout_with_other_code_than_its_commit_is_not_promoted(repository):
    merged = repository.commit(files={"notes.txt": "Nothing pins this."})
    for file, role in (("app/good", "proposal"), ("notes.txt", "merged")):
        machine = repository.checkout(merged).write({file: "99"})
        assert repository.job(None, machine=machine, code=0).data["job"]["role"] == role


def test_a_fork_goes_on_without_a_remote_whose_variables_are_empty(repository):
    empty = dict.fromkeys(["AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE"], "")
    local = (
        s3_environment(*free_ports(1))
        | empty
        | {"AWS_CONFIG_FILE": "/dev/null", "EVALPIN_REMOTE": "s3://b/p"}
    )
    job = repository.job(repository.commit(81, on="main"), "--role=guest", env=local, code=0)
    assert "goes on without it" in job.stderr


@pytest.mark.parametrize("first_to_push", [0, 1])
def test_the_later_of_two_racing_commits_wins_whichever_pushes_first(repository, first_to_push):
    commits = [repository.commit(85), repository.commit(90)]
    machines = [repository.checkout(commit) for commit in commits]
    for arguments in (["run"], ["promote", "latest", "--as=main"]):
        for machine in machines:
            machine.text(*arguments, env=machine.variables | {"EVALPIN_REMOTE": repository.remote}, code=0)
    for machine in (machines[first_to_push], machines[1 - first_to_push]):
        machine.text("push", repository.remote, env=machine.variables, code=0)
    assert repository.baseline_commit() == commits[1]
    assert not evalpin.pull(store := repository.fresh_store()).findings and evalpin.verify(store).sound


def test_a_rules_own_baseline_follows_the_suite_too(tmp_path):
    workflow = WORKFLOW.replace("margin: 0.1}", "margin: 0.1, baseline: release}") + "  version: 2\n"
    repository = Repository(tmp_path, files={"evalpin.yaml": workflow})
    repository.job(repository.first, "--baseline=release", code=3)
    repository.job(repository.commit(files={"grade.sh": grader(strictness=30)}, lock=True), code=0)
    repository.job(repository.commit(60, on="main"), code=1)


def test_an_old_subject_that_breaks_under_the_new_suite_keeps_its_old_scores(repository):
    files = {"grade.sh": "test -e app/new || exit 9\n" + grader(), "app/new": ""}
    job = repository.job(repository.commit(files=files, lock=True), code=0)
    assert (
        "the comparison is with its old scores" in job.stderr and job.data["job"]["promotion"] == "promoted"
    )


def test_a_dependency_bump_is_not_compared_with_itself(tmp_path):
    repository = Repository(tmp_path, remote="off", files={"requirements.txt": "click==8.1.0\n"})
    bump = repository.commit(on="main", files={"requirements.txt": "click==8.2.0\n"})
    assert "requirements.txt" in repository.job(bump, code=2).error
    repository.job(bump, "--installed-dependencies", code=0)
    assert "there is no baseline" in repository.job(repository.merge(bump), code=3).stderr


def test_a_change_cannot_bring_its_own_remote_or_store(tmp_path):
    repository = Repository(tmp_path, remote="off")
    own = Repository(tmp_path / "own", good=10)
    own.job(own.first, code=3)
    change = repository.commit(40, on="main", files={"evalpin.yaml": f"{WORKFLOW}remote: {own.remote}\n"})
    machine = repository.checkout(change)
    evalpin.pull(evalpin.open_store(machine.path / ".evalpin"), own.remote)
    machine.json("ci", env={"TMPDIR": str(tmp_path)}, code=1)


def test_a_push_that_fails_keeps_the_decision_and_the_reports(repository, tmp_path):
    (tmp_path / "remote/executions").rename(tmp_path / "moved")
    (tmp_path / "remote/executions").write_text("A file is in the way.")
    job = repository.job(repository.commit(90), "--reports", tmp_path / "reports", code=5)
    assert job.data["gate"]["decision"] == "pass" and "the run was not published" in job.stderr
    assert (tmp_path / "reports/junit.xml").exists()


@pytest.mark.parametrize(("old_commit_loads", "code"), [(True, 1), (False, 3)])
def test_renamed_cases_hide_no_loss(tmp_path, old_commit_loads, code):
    repository = Repository(tmp_path, good=100)
    repository.job(repository.first, code=3)
    renamed = grader().replace("c$i", "c$i$([ $i -le 70 ] || echo -renamed)") + FEATURE_TESTS
    files = {"grade.sh": renamed if old_commit_loads else f"test -e app/feature || exit 9\n{renamed}"}
    repository.git("checkout", "-b", "renamed")
    repository.project.write(files | {"app/feature": ""})
    for arguments in (["pull"], ["run", "--no-gate"], ["lock", "--except", "subject", "--drop-cases"]):
        variables = {"EVALPIN_STORE": str(tmp_path / "laptop"), "EVALPIN_REMOTE": repository.remote}
        repository.project.text(*arguments, env=variables, code=0)
    sound = repository.commit()
    repository.job(sound, "--approved", "--reports", tmp_path / "reports", code=0)
    assert "has no score" not in (tmp_path / "reports/report.md").read_text()
    job = repository.job(repository.commit(70, on=sound), "--approved", code=code)
    assert ("they are paired too" if old_commit_loads else "30 given-up cases as missing") in job.stdout


def test_a_setup_that_changes_with_the_suite_is_not_compared_with_itself(repository):
    setup = "environment: {setup: [[sh, -c, 'echo 40 >app/good']]}\n"
    files = {"evalpin.yaml": WORKFLOW + setup, "grade.sh": grader() + FEATURE_TESTS}
    repository.job(repository.commit(on="main", files=files, lock=True), "--approved", code=1)
