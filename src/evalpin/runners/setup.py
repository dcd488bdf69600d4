"""Watches a workflow's setup commands: why one ended an attempt, and what they wrote or did not write."""

import hashlib
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from evalpin.phrases import some
from evalpin.runners.protocol import AttemptError, Job
from evalpin.sandbox.logs import OutputLog, last_line, last_lines
from evalpin.sandbox.watch import Ending

_LONG_AGO = 631_152_000
"""The start of 1990: before the time of any pinned file, and still one that a zip archive can hold."""


def setup_failure(
    argv: Sequence[str], ending: Ending, logs: tuple[OutputLog, OutputLog]
) -> AttemptError | None:
    command = _named(argv)
    shown = last_lines(logs)
    if ending.stopped:
        return AttemptError(ending.stopped.status, f"during {command}: {ending.stopped}{shown}")
    if ending.code is None:
        return AttemptError("unsupported", f"the sandbox did not start: {last_line(logs[1].file)}")
    if ending.code:
        return AttemptError("runner_error", f"{command} exited with code {ending.code}{shown and ':'}{shown}")
    return None


class DefinitionGuard:
    """Notices a build that rewrites the tests or their expected answers. The run would not be of the pinned suite."""

    def __init__(self, job: Job) -> None:
        self._workspace = job.workspace.resolve()
        self._before = {path: _content(self._workspace / path) for path in job.definition_tree.files}

    def failure(self, argv: Sequence[str]) -> AttemptError | None:
        changed = [path for path, was in self._before.items() if _content(self._workspace / path) != was]
        if not changed:
            return None
        return AttemptError(
            "runner_error",
            f"{_named(argv)} changed the pinned definition: {some(changed)}; "
            "commit what it writes, or name each such file under `subject`",
        )


class EarlierBuild:
    """The ignored files that came from the working tree, where an earlier build may have left them.

    They are made older than their sources, or `make` would take them for current.
    """

    def __init__(self, job: Job) -> None:
        tree = job.subject_tree
        self._files = {path: job.workspace / path for path in tree.ignored if path in tree.files}
        for file in self._files.values():
            os.utime(file, (_LONG_AGO, _LONG_AGO))

    def notices(self) -> list[str]:
        kept = [path for path, file in self._files.items() if _time_of(file) == _LONG_AGO]
        if not kept:
            return []
        return [
            f"`environment.setup` did not write {some(kept)}, which git ignores, so the run used what was built "
            "here earlier; delete that to test the build, or name it under `subject` if the setup is not to make it"
        ]


def _time_of(file: Path) -> float | None:
    try:
        return file.lstat().st_mtime
    except OSError:
        return None


def _named(argv: Sequence[str]) -> str:
    return f"the setup command `{shlex.join(argv)[:200]}`"


def _content(file: Path) -> bytes | None:
    """A hash of a plain file. A link is not followed, since a setup command may have pointed it at the host."""
    try:
        if file.resolve() != file or not file.is_file():
            return None
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()
    except (OSError, RuntimeError):  # The second is a loop of links.
        return None
