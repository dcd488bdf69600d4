"""The order of commits, from git and from what runs recorded. Time plays no part in it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evalpin.engine import git
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import StoreReader
from evalpin.errors import UsageError

_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class CommitPlace(NamedTuple):
    """A commit, with the first digits of its nearest ancestors."""

    commit: str | None
    ancestors: Sequence[str] = ()


def place_of(store: StoreReader, log: RunLog) -> CommitPlace:
    """The commit that a run measured. A replay or a new decision has that of the run which it repeats."""
    while log.run.kind != "reuse" and (source := log.run.source("evidence") or log.run.source("replayed")):
        log = store.log(source)
    return CommitPlace(log.run.context.commit, log.run.context.ancestors)


class CommitOrder:
    """Says what is known of the order of commits. A checkout that is shallow, stale or absent knows less."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self._ancestors: dict[str, set[str]] = {}

    def learn(self, place: CommitPlace) -> None:
        if place.commit:
            self._ancestors.setdefault(place.commit[: git.ANCESTOR_DIGITS], set()).update(place.ancestors)

    def is_before(self, older: str | None, newer: str | None) -> bool:
        """Whether `older` is known to be an ancestor of `newer`. No commit is its own ancestor."""
        if not older or not newer or older == newer:
            return False
        if self._is_recorded_before(older, newer):
            return True
        if self._is_recorded_before(newer, older):
            return False
        return self._ask("merge-base", "--is-ancestor", commits=[older, newer]) is not None

    def distance(self, older: str, newer: str) -> int | None:
        """How many commits `newer` has that its ancestor lacks. None if the checkout does not link the two."""
        if older == newer:
            return 0
        if self._ask("merge-base", "--is-ancestor", commits=[older, newer]) is None:
            return None
        return int(git.git(self._project, "rev-list", "--count", f"{older}..{newer}", "--"))

    def sees_all_of(self, *commits: str) -> bool:
        """Whether the checkout has the whole history of these commits, so that no order means that there is none."""
        is_whole = self._ask("rev-parse", "--is-shallow-repository", commits=[]) == b"false\n"
        return is_whole and self._ask("rev-list", "--no-walk", commits=commits) is not None

    def resolve(self, reference: str) -> str:
        """The commit that a ref means. A full hash need not be in the checkout."""
        if _HASH.fullmatch(reference):
            return reference
        try:
            arguments = ("rev-parse", "--verify", "--end-of-options", f"{reference}^{{commit}}")
            return git.git(self._project, *arguments).decode().strip()
        except UsageError:
            raise UsageError(f"{reference!r} is not a commit of this checkout; fetch it first") from None

    def _is_recorded_before(self, older: str, newer: str) -> bool:
        seen, pending = set[str](), [newer[: git.ANCESTOR_DIGITS]]
        while pending:
            unseen = self._ancestors.get(pending.pop(), set()) - seen
            seen |= unseen
            pending += unseen
        return older[: git.ANCESTOR_DIGITS] in seen

    def _ask(self, *arguments: str, commits: Sequence[str]) -> bytes | None:
        """What git prints, or None if it fails. Recorded commits are anybody's text, so only hashes reach git."""
        if all(map(_HASH.fullmatch, commits)):
            with suppress(UsageError):
                return git.git(self._project, *arguments, *commits)
        return None
