"""Finds where the host's installed packages would stand in for those of another commit."""

import json
import os
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from evalpin.engine.commits.declarations import Kind, dependencies_in, included_by, kind_of
from evalpin.engine.commits.present import Present
from evalpin.engine.commits.workflow_keys import Keys, lockfile_of, names_one_image
from evalpin.engine.git import git
from evalpin.engine.pin.files import folders_of
from evalpin.errors import UsageError
from evalpin.files.mentions import text_of
from evalpin.sandbox.toolchain.host import distributions, sites_of

_NOT_INSTALLED = re.compile(r"(^|/)(docs?|examples?|fixtures|testdata|website|\.[^/]+)/")
"""Folders whose manifests belong to something else than the suite's environment."""
_WITHOUT_PYTHON = ("npm", "go", "cargo")


def changed_declarations(
    present: Present, commit: str, scratch: Path, changed: Collection[str], keys: Keys, old: Keys
) -> list[str]:
    """The files that ask for other packages in `commit`, of the kinds that Evalpin does not build for it.

    `keys` are those of the workflow that would measure it, and `old` those of its own.
    """

    def then(path: str) -> bytes:
        with suppress(OSError):
            return (scratch / path).read_bytes()
        with suppress(UsageError):  # It lies above the project, or the commit has no such file.
            return git(present.top, "cat-file", "blob", f"{commit}:{path}")
        return b""

    def now(path: str) -> bytes:
        return (present.top / path).read_bytes() if (present.top / path).is_file() else b""

    kinds = _taken_from_the_host(present, keys, old)
    # Git names a submodule as a whole, and its manifests lie at its top.
    inside = {
        f"{path}/{name}" for path in changed for top in (scratch, present.top) for name in _names(top / path)
    }
    paths = {path for path in (*changed, *inside) if kind_of(path) in kinds and _concerns(present, path)}
    if "python" in kinds:
        files = [path for folder in _way_up(present) for path in _requirements_in(present.top, folder)]
        for path in files:
            files += [each for each in included_by(path, now(path)) if each not in files and each[:2] != ".."]
        paths |= set(files).intersection(changed)
    return sorted(
        path for path in paths if dependencies_in(path, then(path)) != dependencies_in(path, now(path))
    )


def _taken_from_the_host(present: Present, keys: Keys, old: Keys) -> set[Kind]:
    runner, services = present.workflow.runner, present.workflow.environment.services
    kinds: set[Kind] = {"other"}
    if runner.container:
        own = old["runner"].get("container") if isinstance(old.get("runner"), dict) else None
        kinds = set() if names_one_image(own) else {"python", "node", "image", "other"}
    else:
        kinds |= set() if runner.name in _WITHOUT_PYTHON else {"python"}
        kinds |= {"node"} if present.toolchain.node_modules or runner.name in ("npm", "promptfoo") else set()
    if lockfile := lockfile_of(keys):
        kinds.discard("node" if kind_of(lockfile["path"]) == "node" else "python")
    if any(service.container for service in services) and isinstance(
        environment := keys["environment"], dict
    ):
        images = [each["container"] for each in environment["services"].values() if "container" in each]
        kinds |= set() if all(map(names_one_image, images)) else {"image"}
    return kinds


def _way_up(present: Present) -> set[str]:
    """The workflow's folder and all above it, from the top of the repository, which is the empty path."""
    return {"", *folders_of([present.file.relative_to(present.top).as_posix()])}


def _concerns(present: Present, path: str) -> bool:
    folder = posixpath.dirname(path)
    if posixpath.basename(folder) == "requirements":
        folder = posixpath.dirname(folder)
    if folder in _way_up(present):
        return True
    below = os.path.relpath(present.top / path, present.file.parent).replace("../", "")
    return folder in present.pinned_folders and not _NOT_INSTALLED.search(below)


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() and not folder.is_symlink() else []


def _requirements_in(top: Path, folder: str) -> Iterator[str]:
    for place in (folder, posixpath.join(folder, "requirements")):
        paths = (posixpath.join(place, name) for name in _names(top / place))
        yield from (path for path in paths if kind_of(path) == "python" and path.endswith((".txt", ".in")))


def installed_from_the_checkout(
    present: Present, changed: Collection[str], pinned: Collection[str]
) -> list[str]:
    """The installed Python packages that would run the working tree's code in place of the commit's.

    A run imports the subject before any installed copy, but only as far as the subject holds it. `pinned` are
    the files that the commit's run has. All paths start at the top of the repository.
    """
    stale = []
    for name, info, source in _installed_from(present):
        modules = _modules(name, info)
        held = {module for path in pinned if path.startswith(source) for module in _steps(path) & modules}
        for path in (each for each in changed if each.startswith(source) or f"{each}/" == source):
            touched = modules if f"{path}/" == source else _steps(path.removeprefix(source)) & modules
            is_covered = path in pinned or path in present.pinned or path in present.pinned_folders
            if touched and not (is_covered and touched & held):
                stale.append(name)
                break
    return stale


def _installed_from(present: Present) -> Iterator[tuple[str, str, str]]:
    """Each distribution that came from the repository, its metadata folder, and the prefix of its sources."""
    for site in sites_of(present.toolchain):
        for name, _, info in distributions(site):
            with suppress(LookupError, TypeError, ValueError):  # It came from elsewhere.
                origin = json.loads(text_of(f"{info}/direct_url.json"))
                folder = Path(unquote(origin["url"]).removeprefix("file://")).resolve()
                if "dir_info" in origin:
                    yield name, info, "".join(f"{step}/" for step in folder.relative_to(present.top).parts)


def _modules(name: str, info: str) -> set[str]:
    recorded = (line.partition(",")[0] for line in text_of(f"{info}/RECORD").splitlines())
    tops = {path.partition("/")[0].removesuffix(".py") for path in recorded if path.endswith(".py")}
    return {name.replace("-", "_"), *tops, *text_of(f"{info}/top_level.txt").split()} - {
        "tests",
        "test",
        "docs",
    }


def _steps(path: str) -> set[str]:
    return set(path.removesuffix(".py").split("/"))
