"""The format of `evalpin.lock`: reading it, from a folder or from git, and writing it."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from evalpin.encoding import canonical
from evalpin.engine.git import git
from evalpin.errors import ConfigError, DriftError, StoreError, UsageError, writing
from evalpin.policies.cases.lists import check_groups
from evalpin.records.approved import ApprovedCases, CaseLists
from evalpin.records.base import Model
from evalpin.records.digest import Digest

LOCK_FILE = "evalpin.lock"


class LockedPart(Model):
    digest: Digest
    settings: dict[str, Any] = Field(default={})
    files: dict[str, str] = Field(default={})


class LockedCell(Model):
    values: dict[str, Any] = Field(default={})
    workflow: Digest | None = None
    """The workflow's digest. It is absent when the subject is free, since it then changes with the subject."""
    parts: dict[str, LockedPart]


class LockedWorkflow(Model):
    free: tuple[Literal["subject"], ...] = Field(default=(), alias="except")
    cells: tuple[LockedCell, ...]
    shards: int | None = None
    """The number of shards. A lock of version 1 does not cover it, and has None."""


class LockedCases(CaseLists):
    cells: tuple[dict[str, Any], ...] = ({},)
    """The values of the matrix cells that owe these cases. Most matrices need only one list for all cells."""

    @property
    def approved(self) -> ApprovedCases:
        return ApprovedCases(**{field: getattr(self, field) for field in CaseLists.model_fields})


class LockFile(Model):
    version: Literal[1, 2]
    workflows: dict[str, LockedWorkflow]
    """The entries by the name of their workflow file, since one folder may hold several."""
    cases: dict[str, tuple[LockedCases, ...]] = Field(default={})
    """The approved cases, also by the name of the workflow file."""

    def cases_of(self, name: str, values: Any) -> ApprovedCases | None:
        """The cases that one cell of a workflow owes. None if this lock lists none."""
        for listed in self.cases.get(name, ()):
            if canonical(values) in map(canonical, listed.cells):
                return listed.approved
        return None


def read_lock(folder: Path) -> LockFile:
    try:
        return _parse((folder / LOCK_FILE).read_bytes(), LOCK_FILE)
    except FileNotFoundError:
        raise DriftError(f"there is no {LOCK_FILE} in {folder}; `evalpin lock` writes one") from None


def read_lock_at(folder: Path, git_ref: str) -> LockFile:
    source = f"{LOCK_FILE} at {git_ref}"
    try:
        data = git(folder, "cat-file", "blob", "--end-of-options", f"{git_ref}:./{LOCK_FILE}")
    except UsageError as error:
        raise DriftError(f"cannot read {source}: {error} (a shallow clone must fetch it)") from None
    return _parse(data, source)


def write_lock(folder: Path, lock: LockFile) -> None:
    """Writes the lock file. The cases come last and are indented by single spaces, since there may be many."""
    document = lock.to_json()
    cases = document.pop("cases", None)
    text = json.dumps(document, indent=2, sort_keys=True, ensure_ascii=False)
    if cases:
        listed = json.dumps(cases, indent=1, sort_keys=True, ensure_ascii=False)
        text = text.removesuffix("\n}") + f',\n  "cases": {listed}\n}}'
    with writing(folder / LOCK_FILE):
        (folder / LOCK_FILE).write_text(text + "\n", "utf-8")


def _parse(data: bytes, source: str) -> LockFile:
    try:
        lock = LockFile.model_validate(document := json.loads(data))
        _check_values(document, lock)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"{source}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    except json.JSONDecodeError as error:
        cause = f"{source}:{error.lineno}: not valid JSON: {error.msg}"
    except UnicodeError:
        cause = f"{source}: not JSON in UTF-8"
    except (ValueError, RecursionError, StoreError):
        cause = f"{source}: holds a number out of range, or a value that is nested too deeply"
    else:
        for listed in (listed for lists in lock.cases.values() for listed in lists):
            check_groups([*listed.ran, *listed.skipped, *listed.dropped])
        return lock
    raise ConfigError(f"{cause}; `evalpin lock` writes it again")


def _check_values(document: Any, lock: LockFile) -> None:
    """Raises for what Python's JSON reader takes, and what could then be neither written back nor hashed."""
    json.dumps(document, ensure_ascii=False, allow_nan=False).encode()
    lock.to_json()  # It has a limit on nesting.
    canonical([cell.values for entry in lock.workflows.values() for cell in entry.cells])
    for listed in (listed for lists in lock.cases.values() for listed in lists):
        canonical(
            [listed.cells, [group.repeats for group in (*listed.ran, *listed.skipped, *listed.dropped)]]
        )
