"""The protected branch, and where the commit that is checked out stands to it."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evalpin.engine.git import git
from evalpin.engine.pin.lock.file import LOCK_FILE
from evalpin.errors import UsageError
from evalpin.phrases import without_login

_DEPTHS = (32, 512, 8192, 2**31 - 1)
"""A shallow clone is deepened in these steps, as far as a question needs. Git takes the last to mean all."""


def commit_and_parents(folder: Path) -> list[str]:
    """The commit that is checked out, and then its parents. It names them even where a clone is shallow."""
    try:
        commit = git(folder, "rev-parse", "--verify", "HEAD^{commit}").decode().strip()
    except UsageError as error:
        raise UsageError(f"a CI job needs a git checkout with a commit: {error}") from None
    header = git(folder, "cat-file", "commit", commit).decode(errors="replace").partition("\n\n")[0]
    return [commit, *re.findall(r"^parent (\w+)$", header, re.MULTILINE)]


class ProtectedBranch:
    """Fetches the branch as it is now. Nothing but git's objects and `FETCH_HEAD` changes in the checkout."""

    def __init__(self, folder: Path, origin: str, name: str | None) -> None:
        self._folder, self._origin = folder, origin
        self._depths = iter(_DEPTHS)
        self.checked_out, *self.parents = commit_and_parents(folder)
        self.name = name or self._default_name()
        self._fetch(f"refs/heads/{self.name}", next(self._depths))
        self.tip = self._git("rev-parse", "--verify", "FETCH_HEAD^{commit}")
        self._fetch_own_history(_DEPTHS[0])

    def has_checkout(self) -> bool:
        """Whether the branch itself has been at the commit that is checked out.

        The commits inside a merged pull request are its ancestors too, but only their sum was approved.
        """
        if self.fork_point() != self.checked_out:
            return False
        while self.checked_out not in self._git("rev-list", "--first-parent", self.tip).split():
            if not self.deepen():
                return False
        return True

    def changed_file(self, pinned: Iterable[Path]) -> Path | None:
        """One of these files that git tracks and that is not as the commit has it, also through a submodule."""
        top = Path(self._git("rev-parse", "--show-toplevel"))
        options = ["--name-only", "-z", "--no-relative", "--no-renames", "--ignore-submodules=untracked"]
        names = git(self._folder, "diff", *options, "HEAD", "--").split(b"\0")
        changed = {top / os.fsdecode(name) for name in names if name}
        if not changed:
            return None
        # A file that was deleted is not among the pinned ones, so its neighbours speak for it.
        deleted = {path.parent: path for path in changed if not os.path.lexists(path)}
        for file in pinned:
            if not changed.isdisjoint([file, *file.parents]):
                return file.relative_to(top)
            if file.parent in deleted:
                return deleted[file.parent].relative_to(top)
        return None

    def fork_point(self) -> str | None:
        """The newest commit of the branch that the checkout holds, or None if they share no history."""
        while True:
            with suppress(UsageError):
                return self._git("merge-base", self.checked_out, self.tip)
            if not self.deepen():
                return None

    def merge_target(self, trial_merge: str | None) -> str:
        """The commit that a proposal merges into: the branch's tip, unless the checkout is a merge already."""
        is_merge_into_branch = len(self.parents) > 1 and self.parents[0] == self.fork_point()
        if is_merge_into_branch or trial_merge == self.checked_out:
            return self.fork_point() or self.tip
        return self.tip

    def before_push(self, pushed_from: str | None) -> str | None:
        """The commit before the checkout's push: `pushed_from` if that is an ancestor, else its parent."""
        while pushed_from and pushed_from.strip("0"):  # A new branch is pushed from a commit of zeros.
            if pushed_from in self._git("rev-list", self.checked_out).split()[1:]:
                return pushed_from
            if not self.deepen():
                break
        if self.parents:
            self.require(self.parents[0])
        return next(iter(self.parents), None)

    def has_lock_at(self, commit: str) -> bool:
        return bool(self._git("ls-tree", "--name-only", commit, "--", LOCK_FILE))

    def has_had_lock(self) -> bool:
        """Whether the branch has had a lock in this folder at any time."""
        while not self._git("rev-list", "--max-count=1", self.tip, "--", LOCK_FILE):
            if not self.deepen():
                return False
        return True

    def has_other_lock(self, commit: str) -> bool:
        """Whether a commit's lock differs from the checkout's, so that it may have had another suite."""
        return bool(self._git("diff", "--name-only", commit, "--", LOCK_FILE))

    def require(self, commit: str) -> None:
        """Fetches a commit that lies beyond what the clone has."""
        try:
            self._git("cat-file", "-e", f"{commit}^{{commit}}")
        except UsageError:
            self._fetch(commit, 1)

    def deepen(self) -> bool:
        """Fetches more of a shallow clone's history. Returns False if there is no more."""
        if not self._is_shallow() or (depth := next(self._depths, None)) is None:
            return False
        self._fetch(f"refs/heads/{self.name}", depth)
        self._fetch_own_history(depth)
        return True

    def _fetch_own_history(self, depth: int) -> None:
        if self.checked_out != self.tip and self._is_shallow():
            with suppress(UsageError):  # The origin lacks a commit that was made in this job, or in a fork.
                self._fetch(self.checked_out, depth)

    def _fetch(self, ref: str, depth: int) -> None:
        limit = [f"--depth={depth}"] if self._is_shallow() else []  # A full clone stays full.
        options = ["--quiet", "--no-tags", "--no-recurse-submodules", *limit]
        try:
            self._git("fetch", *options, "--", self._origin, ref)
        except UsageError as error:
            raise UsageError(f"cannot fetch {ref} from {without_login(self._origin)}: {error}") from None

    def _default_name(self) -> str:
        answer = self._git("ls-remote", "--symref", "--", self._origin, "HEAD")
        if not (match := re.match(r"ref: refs/heads/(\S+)", answer)):
            raise UsageError(f"{without_login(self._origin)} has no default branch; name one with --branch")
        return match[1]

    def _is_shallow(self) -> bool:
        return self._git("rev-parse", "--is-shallow-repository") == "true"

    def _git(self, *arguments: str) -> str:
        return git(self._folder, *arguments).decode(errors="replace").strip()
