"""Checks a commit out into a temporary folder, with its submodules. The user's own checkout is only read."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evalpin.engine.execute.scratch import attempt_folder
from evalpin.engine.git import git, repository_of
from evalpin.errors import NotFoundError, UnrestorableError, UsageError

_REDIRECTING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_SUBMODULE_MODE = "160000"
_SETTINGS = (
    *("core.sparseCheckout=false", "core.splitIndex=false", "core.fsmonitor=false"),
    *("submodule.recurse=false", "gc.auto=0", "maintenance.auto=false"),
)
"""A scratch checkout shares the repository's configuration, but is whole and starts nothing in the background."""


def answer(folder: Path, *arguments: str) -> str:
    """What git prints, without the line end."""
    return os.fsdecode(git(folder, *arguments)).removesuffix("\n")


def top_of(project: Path) -> Path:
    """The top of the checkout that holds `project`."""
    if name := next(filter(os.environ.get, _REDIRECTING_VARIABLES), None):
        raise UsageError(f"${name} would lead git from a scratch checkout back to your own; unset it")
    if not (top := repository_of(project.resolve())):
        raise UsageError(f"{project} is not in a git repository, so it has no commits to measure")
    return top


def commit_of(top: Path, reference: str) -> str:
    """The full id of the commit that `reference` means."""
    with suppress(UsageError, ValueError):
        commit = answer(
            top, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{reference}^{{commit}}"
        )
        if commit.isalnum():  # Git answers `^main` with an id that is negated.
            return commit
    raise NotFoundError(f"{reference!r} is no commit in {top}; fetch it first if the clone is shallow")


def changed_since(top: Path, commit: str) -> set[str]:
    """The paths in which the working tree may differ from `commit`. A submodule counts as one path."""
    committed = answer(
        top, "diff-tree", "-r", "-z", "--name-only", "--ignore-submodules=none", commit, "HEAD"
    )
    status = answer(top, "--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "-uall")
    return {*committed.split("\0"), *(entry[3:].rstrip("/") for entry in status.split("\0"))} - {""}


@contextmanager
def scratch_checkout(top: Path, commit: str, folder: str, left_out: Collection[str]) -> Iterator[Path]:
    """Yields the top of a checkout that holds `folder` as of `commit`. All paths start at the top."""
    with attempt_folder() as parent:
        scratch = parent / "checkout"
        _share_repository(scratch, top / ".git", commit)
        _check_out(scratch, top, commit, folder, left_out)
        yield scratch


def _share_repository(scratch: Path, repository: Path, commit: str) -> None:
    """Makes `scratch` a worktree of `repository` that the repository knows nothing of.

    It has a HEAD and an index of its own. Through `commondir`, which gitrepository-layout(5) describes, it shares
    the objects and the configuration, and so the filters of Git LFS and the source of a partial clone.
    """
    common = answer(repository.parent, f"--git-dir={repository}", "rev-parse", "--git-common-dir")
    (scratch / ".git").mkdir(parents=True)
    (scratch / ".git/commondir").write_bytes(os.fsencode(repository.parent / common) + b"\n")
    (scratch / ".git/HEAD").write_text(f"{commit}\n")


def _in_scratch(scratch: Path, *arguments: str) -> str:
    settings = (*_SETTINGS, f"core.hooksPath={scratch}/.git/hooks")
    options = (word for setting in settings for word in ("-c", setting))
    return answer(scratch, f"--git-dir={scratch}/.git", f"--work-tree={scratch}", *options, *arguments)


def _check_out(scratch: Path, present: Path, commit: str, folder: str, left_out: Collection[str]) -> None:
    paths = [f":(literal){folder}", *(f":(exclude,literal){path}" for path in left_out)]
    try:
        _in_scratch(scratch, "read-tree", commit)
        if entries := _in_scratch(scratch, "ls-files", "--stage", "-z", "--", *paths).split("\0")[:-1]:
            _in_scratch(scratch, "restore", "--quiet", "--", *paths)
    except UsageError as error:
        raise UnrestorableError(f"git cannot check it out: {error}") from None
    for entry in entries:
        if entry.startswith(_SUBMODULE_MODE):
            _check_out_submodule(scratch, present, entry.partition("\t")[2], entry.split(" ")[1])


def _check_out_submodule(scratch: Path, present: Path, path: str, commit: str) -> None:
    here, there = present / path, scratch / path
    if here.is_dir() and not any(here.iterdir()):
        return  # The present checkout runs without this submodule too.
    try:
        name = _submodule_name(scratch, path)
        kept = scratch / answer(scratch, "rev-parse", "--git-common-dir") / "modules" / (name or path)
        repository = next((each for each in (here / ".git", kept) if each.exists()), None)
        if repository:
            _share_repository(there, repository, commit)
        else:
            git(scratch, "init", "--quiet", "--template=", "--", str(there))
        # The present checkout's `origin` has the credentials that CI gave it, but the commit may name another.
        if not _has(there, commit) and not _fetched(there, "origin", commit):
            _fetch(there, _submodule_url(scratch, name), commit)
    except UsageError as error:
        raise UnrestorableError(
            f"its submodule {path} is at {commit[:12]}, which cannot be fetched ({error}); "
            f"fetch that with `git -C {path} fetch`"
        ) from None
    _check_out(there, here, commit, ".", ())


def _has(scratch: Path, commit: str) -> bool:
    with suppress(UsageError):
        return _in_scratch(scratch, "cat-file", "-t", commit) == "commit"
    return False


def _fetch(scratch: Path, source: str, commit: str) -> None:
    """Adds objects, and moves no branch."""
    _in_scratch(scratch, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--", source, commit)


def _fetched(scratch: Path, source: str, commit: str) -> bool:
    with suppress(UsageError):
        _fetch(scratch, source, commit)
    return _has(scratch, commit)


def _submodule_settings(scratch: Path) -> dict[str, str]:
    with suppress(UsageError):  # The commit has no `.gitmodules`.
        listed = _in_scratch(scratch, "config", "--blob", ":.gitmodules", "--list", "-z").split("\0")
        return {key: value for key, _, value in (entry.partition("\n") for entry in listed)}
    return {}


def _submodule_name(scratch: Path, path: str) -> str | None:
    for key, value in _submodule_settings(scratch).items():
        if key.endswith(".path") and value == path and ".." not in key.split("/"):
            return key.removeprefix("submodule.").removesuffix(".path")
    return None


def _submodule_url(scratch: Path, name: str | None) -> str:
    if not (url := _submodule_settings(scratch).get(f"submodule.{name}.url")):
        raise UsageError(".gitmodules gives no address for it")
    if not url.startswith(("./", "../")):
        return url
    base = answer(scratch, "remote", "get-url", "origin").rstrip("/")
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        base = re.sub(r"/?[^/:]*$", "", base) if step == ".." else base
    return base + url if base.endswith(":") else f"{base}/{url}"
