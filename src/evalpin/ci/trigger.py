"""What GitHub Actions or GitLab CI says about why this job was started.

All of it is only a claim. Whether a commit is really on the protected branch is for git to say.
"""

import json
import os
from pathlib import Path
from typing import Any, Literal, NamedTuple

from evalpin.errors import UsageError

Role = Literal["merged", "proposal", "guest"]
"""A job is for a commit of the protected branch, for any other commit, or for one that gets no secrets."""


class Trigger(NamedTuple):
    """The facts of a known CI system. Elsewhere all of them are unknown."""

    default_branch: str | None = None
    origin: str = "origin"
    """The git remote, or the address, that has the protected branch."""
    ref: str | None = None
    """The git ref that the job was started for."""
    role: Role | None = None
    """The role, where the event settles it."""
    trial_merge: str | None = None
    """The commit in which the forge has merged the change on trial, as a merge queue does."""
    pushed_from: str | None = None
    """Where the branch was before the push that started the job."""
    pull_request: int | None = None
    """The number of the pull request that the event is about."""

    def role_for(self, branch: str) -> Role:
        """The role to try. Where nothing is known, that is `merged`, and git then decides."""
        return self.role or ("merged" if self.ref in (None, f"refs/heads/{branch}") else "proposal")


def read_trigger() -> Trigger:
    if os.environ.get("GITHUB_ACTIONS") == "true":
        return _github()
    if os.environ.get("GITLAB_CI") == "true":
        return _gitlab()
    return Trigger()


def _github() -> Trigger:
    event = _github_event()
    name = os.environ.get("GITHUB_EVENT_NAME")
    role: Role | None = None
    pull_request = None
    if proposed := event.get("pull_request"):
        source = (proposed["head"].get("repo") or {}).get("full_name")  # A deleted fork has no name.
        role = "proposal" if source == os.environ.get("GITHUB_REPOSITORY") else "guest"
        pull_request = proposed["number"]
    elif "pull_request" in event.get("issue", {}):  # A comment on a pull request started the job.
        pull_request = event["issue"]["number"]
    if os.environ.get("GITHUB_ACTOR") == "dependabot[bot]":
        role = "guest"
    return Trigger(
        default_branch=event.get("repository", {}).get("default_branch"),
        ref=os.environ.get("GITHUB_REF"),
        role=role,
        trial_merge=os.environ.get("GITHUB_SHA") if name in ("pull_request", "merge_group") else None,
        pushed_from=event.get("before") if name == "push" else None,
        pull_request=pull_request,
    )


def _github_event() -> dict[str, Any]:
    if not (path := os.environ.get("GITHUB_EVENT_PATH")):
        return {}
    try:
        event: dict[str, Any] = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read GitHub's event in {path}: {error}") from None
    return event


def _gitlab() -> Trigger:
    variable = os.environ.get
    default_branch = variable("CI_DEFAULT_BRANCH")
    if variable("CI_PIPELINE_SOURCE") != "merge_request_event":
        branch = variable("CI_COMMIT_BRANCH")  # The pipeline of a tag has none.
        return Trigger(
            default_branch,
            ref=f"refs/heads/{branch}",
            role=None if branch else "proposal",
            pushed_from=variable("CI_COMMIT_BEFORE_SHA"),
        )
    # A fork's pipeline runs in the fork, whose own default branch proves nothing.
    in_fork = variable("CI_PROJECT_ID") != variable("CI_MERGE_REQUEST_PROJECT_ID")
    is_trial = variable("CI_MERGE_REQUEST_EVENT_TYPE") in ("merged_result", "merge_train")
    return Trigger(
        default_branch,
        origin=f"{variable('CI_MERGE_REQUEST_PROJECT_URL')}.git" if in_fork else "origin",
        role="guest",  # Protected variables do not reach a merge request.
        trial_merge=variable("CI_COMMIT_SHA") if is_trial else None,
    )
