"""The little that Evalpin asks of git and of CI."""

import getpass
import os
import re
import subprocess
from pathlib import Path

from evalpin.errors import UsageError
from evalpin.records.run import CiContext

ANCESTOR_DIGITS = 12
_RECORDED_GENERATIONS = 32
"""A run records the parents of this many commits, along the first parents from its own."""


def git(folder: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise UsageError(done.stderr.decode(errors="replace").strip().removeprefix("fatal: "))
    return done.stdout


def repository_of(folder: Path) -> Path | None:
    """The top of the checkout that holds `folder`, which is a real path. It starts no process."""
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)


def ignores(file: Path) -> bool:
    """Whether git ignores a file that it does not track, so that a fresh clone lacks it."""
    try:
        return bool(git(file.parent, "check-ignore", "--", file.name))
    except UsageError:  # It is not ignored, or there is no repository.
        return False


def actor() -> str:
    """The user's name, as the environment claims it. Only the signature on an event proves who acted."""
    try:
        return _variable("EVALPIN_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN") or getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def context(project: Path) -> CiContext:
    """Where a run comes from. The commit is the one that is checked out; only without one is CI's word taken."""
    claimed = _variable("GITHUB_SHA", "CI_COMMIT_SHA")
    commit, branch, ancestors = _checked_out(project.resolve()) or (claimed, None, ())
    if claimed in (None, commit):  # Otherwise the ref that started the job is not what it checked out.
        branch = _variable("GITHUB_REF_NAME", "CI_COMMIT_REF_NAME") or branch
    return CiContext(
        actor=actor(),
        commit=commit,
        branch=_variable("GITHUB_HEAD_REF") or branch,
        job=_variable("GITHUB_RUN_ID", "CI_JOB_ID"),
        ancestors=ancestors,
    )


def _checked_out(folder: Path) -> tuple[str, str | None, tuple[str, ...]] | None:
    """The commit, the branch and the nearest ancestors, from one process.

    The raw format names a commit's parents even where a shallow clone lacks them.
    """
    if not repository_of(folder):
        return None
    try:
        answer = git(
            folder,
            *("log", "--pretty=raw", "--first-parent", f"--max-count={_RECORDED_GENERATIONS}", "--no-patch"),
            *("--decorate=short", "--decorate-refs=HEAD", "--decorate-refs=refs/heads/"),
            *("--no-abbrev-commit", "--no-color", "--no-notes", "--no-show-signature", "--encoding=UTF-8"),
            *("HEAD", "--"),
        )
    except UsageError:  # There is no commit yet, or no git.
        return None
    heading, *lines = answer.decode(errors="replace").split("\n")
    branch = re.search(r"HEAD -> (\S+?)(?:, |\)$)", heading)
    parents = (line.split()[1][:ANCESTOR_DIGITS] for line in lines if line.startswith("parent "))
    return heading.split()[1], branch[1] if branch else None, tuple(parents)


def _variable(*names: str) -> str | None:
    value = next(filter(None, map(os.environ.get, names)), None)
    return value and os.fsencode(value).decode(errors="replace")
