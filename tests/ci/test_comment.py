"""The one comment on a pull request, against a stand-in for GitHub's API."""

import pytest

from ci_support import WORKFLOW, GitHub, Repository
from evalpin.ci.comment import TOKEN_VARIABLE, keep_comment
from evalpin.errors import RemoteError


@pytest.fixture
def github(monkeypatch):
    with GitHub("token", head="newest") as server:
        monkeypatch.setenv("GITHUB_API_URL", server.url)
        monkeypatch.setenv("GITHUB_REPOSITORY", "team/project")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv(TOKEN_VARIABLE, "token")
        yield server


def texts(github):
    return [
        comment["body"].partition("\n")[2] for comment in github.comments if comment["user"]["type"] == "Bot"
    ]


def test_each_job_keeps_one_comment_also_among_many(github):
    for number in range(150):
        github.add(f"Remark {number}", "someone", "User")
    for key, text in (("gate", "first"), ("other gate", "other"), ("gate", "second")):
        keep_comment(1, ["newest"], key, text)
    assert texts(github) == ["second", "other"]


def test_a_comment_that_copies_the_mark_is_not_taken_over(github):
    keep_comment(1, ["newest"], "gate", "red")
    copied = github.comments.pop()["body"]
    github.add(copied, "someone", "User")
    keep_comment(1, ["newest"], "gate", "still red")
    assert github.comments[0]["body"] == copied and texts(github) == ["still red"]


def test_the_job_of_an_older_commit_leaves_the_comment_alone(github):
    keep_comment(1, ["newest"], "gate", "red")
    assert keep_comment(1, ["older"], "gate", "green") is None
    assert texts(github) == ["red"]


def test_a_missing_token_is_named(github, monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE)
    with pytest.raises(RemoteError, match=TOKEN_VARIABLE):
        keep_comment(1, ["newest"], "gate", "red")


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_refusal_replaces_the_verdict_and_a_failed_comment_changes_no_exit_code(github, tmp_path):
    repository = Repository(tmp_path, remote="off")

    def job(commit, code):
        github.head = commit
        proposed = {"number": 1, "head": {"sha": commit, "repo": {"full_name": "team/project"}}}
        event = repository.github_event(
            "pull_request", ref="refs/pull/1/merge", sha=commit, pull_request=proposed
        )
        return repository.job(commit, "--comment", env=event, code=code)

    job(harmless := repository.commit(81, on="main"), 0)
    assert texts(github)[0].startswith("### ✅ PASS")
    job(repository.commit(on="main", files={"evalpin.yaml": WORKFLOW.replace("0.1", "0.9")}, lock=True), 2)
    (text,) = texts(github)
    assert "NOT RUN" in text and "needs approval" in text
    # A comment starts a job that checks out the default branch, whose verdict is not the pull request's.
    remark = repository.github_event(
        "issue_comment", sha=repository.first, issue={"number": 1, "pull_request": {}}
    )
    repository.job(repository.first, "--comment", env=remark, code=3)
    assert texts(github) == [text]
    github.can_write = False
    assert "the job needs `pull-requests: write`" in job(harmless, 0).stderr
