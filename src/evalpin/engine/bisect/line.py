"""The line of commits from a good one to a bad one."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evalpin.engine.commits.scratch import answer, commit_of
from evalpin.errors import UsageError


class Commit(NamedTuple):
    id: str
    parents: list[str]
    title: str


def line_between(top: Path, good: str, bad: str) -> list[Commit]:
    """The commits from `good` to `bad`, both included. At a merge it takes the first parent that leads to `good`."""
    start, end = commit_of(top, good), commit_of(top, bad)
    if start == end:
        raise UsageError(f"--good and --bad are both commit {start[:12]}")
    descendants = _listed(top, "--ancestry-path", f"{start}..{end}")
    if end not in descendants:
        raise UsageError(f"{good} is not an ancestor of {bad}; {_advice(top, start, end)}")
    known = descendants | _listed(top, "--max-count=1", start)
    line = [known[end]]
    while line[-1].id != start:
        line.append(next(known[parent] for parent in line[-1].parents if parent in known))
    return line[::-1]


def common_ancestor(top: Path, one: str, other: str) -> str | None:
    with suppress(UsageError):
        return answer(top, "merge-base", one, other)
    return None


def _advice(top: Path, start: str, end: str) -> str:
    if (base := common_ancestor(top, start, end)) == end:
        return "swap --good and --bad"
    return (
        f"the newest commit that both have is {base[:12]}"
        if base
        else "fetch more history if the clone is shallow"
    )


def _listed(top: Path, *arguments: str) -> dict[str, Commit]:
    lines = answer(top, "rev-list", "--format=%x00%H %P%x00%s%x00", *arguments, "--").split("\0")
    commits = (
        Commit(ids.split()[0], ids.split()[1:], title.encode(errors="replace").decode())
        for ids, title in zip(lines[1::3], lines[2::3], strict=True)
    )
    return {commit.id: commit for commit in commits}
