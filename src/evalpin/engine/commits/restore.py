"""Pins the subject of another commit under the present suite."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from evalpin.engine.commits import dependencies, obstacles, shared_files
from evalpin.engine.commits.declarations import kind_of
from evalpin.engine.commits.present import Present
from evalpin.engine.commits.scratch import changed_since, commit_of, scratch_checkout
from evalpin.engine.commits.workflow_keys import (
    Keys,
    combined_keys,
    lockfile_of,
    read_keys,
    what_stays,
    with_own_arguments,
)
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.pin.resolve import resolve
from evalpin.engine.pin.runner_lockfile import RunnerLockfile
from evalpin.engine.pin.snapshot import StatCache
from evalpin.engine.pin.workflow_file import LockfileKeys
from evalpin.engine.workflow import Workflow
from evalpin.errors import UnrestorableError, UsageError
from evalpin.files.removal import remove
from evalpin.phrases import some
from evalpin.records.workflow import FrameworkDefinition, Tree

Keeps = Literal["subject", "arguments", "suite"]
"""How much of its own a commit keeps: its subject, also its runner's `command` and `args`, or its whole suite."""


class PinnedCommit(NamedTuple):
    commit: str
    resolution: Resolution
    obstacles: Sequence[str]
    """Why it cannot run here. A run that was made when it was checked out can still stand for it."""
    has_other_dependencies: bool
    """Whether the host's packages are among the obstacles."""


def refusal(commit: str, reason: object) -> UnrestorableError:
    return UnrestorableError(f"commit {commit[:12]} cannot be measured: {reason}")


def pin_commit(
    present: Present, reference: str, *, installed_dependencies: bool = False, keeps: Keeps = "subject"
) -> PinnedCommit:
    """Stores all that a run of the commit needs. The scratch checkout is gone when it returns.

    With `installed_dependencies`, the host's packages serve even where the commit declares others.
    """
    commit = commit_of(present.top, reference)
    try:
        if reason := next(obstacles.build_products(present), None):
            raise UnrestorableError(reason)
        with scratch_checkout(present.top, commit, present.from_top("."), present.mounts) as scratch:
            return _Restorer(present, commit, scratch, keeps).pin(installed_dependencies)
    except UsageError as error:
        raise refusal(commit, error) from None


class _Restorer:
    """Lays the present suite over a scratch checkout, and resolves the result like any other workflow."""

    def __init__(self, present: Present, commit: str, scratch: Path, keeps: Keeps) -> None:
        self.present, self.store, self.commit, self.scratch = present, present.store, commit, scratch
        self.project = scratch / present.from_top(".")
        self.file = scratch / present.file.relative_to(present.top)
        if not self.project.is_dir() or self.project.resolve() != self.project:
            raise UnrestorableError(f"it has no folder {present.from_top('.')}")
        self.old_keys = read_keys(self.file)
        suite = with_own_arguments(present.keys, self.old_keys) if keeps == "arguments" else present.keys
        self.keys: Keys = {}
        if suite:
            self.keys = combined_keys(suite, present.project, self.file, self.project)
        self.shared = shared_files.subject_keys(present.project, present.workflow.runner)
        self.keeps_suite = keeps == "suite"
        self.notices = [] if self.keeps_suite else list(what_stays(suite, self.old_keys))
        self.has_same_system = True

    def pin(self, installed_dependencies: bool) -> PinnedCommit:
        present = self.present
        changed = changed_since(present.top, self.commit)
        declarations = dependencies.changed_declarations(
            present, self.commit, self.scratch, changed, self.keys, self.old_keys
        )
        if self.keeps_suite:
            resolution = resolve(self.store, self.file, secrets=present.secrets)
            StatCache(self.store, self.file).discard()
        else:
            self._lay_suite_over()
            resolution = self._resolve()
        workflow = resolution.cells[0][1]
        trees = self.store.fetch_for(workflow.trees)
        if reason := next(obstacles.absent_content(present, self.project, trees["subject"]), None):
            raise UnrestorableError(reason)

        found = [
            *obstacles.mounts(present, changed),
            *obstacles.live_subject(present, workflow, has_same_system=self.has_same_system),
            *self._installed_copies(workflow, changed, trees),
        ]
        if declarations and installed_dependencies:
            self.notices.append(
                f"it runs with the installed packages, not with those of its {some(declarations)}"
            )
        elif declarations:
            found.append(
                f"it has other dependencies than those installed here, by {some(declarations)}; name a lockfile "
                "under `runner.lockfile`, from which each commit's own are built, or compare with a run of that commit"
            )
        if present.products:
            self.notices.append(
                f"it runs without {some(present.products)}, unless `environment.setup` builds that"
            )
        resolution = replace(
            present.resolution, cells=resolution.cells, notices=self.notices, commit=self.commit
        )
        return PinnedCommit(self.commit, resolution, found, bool(declarations) and not installed_dependencies)

    def _lay_suite_over(self) -> None:
        """Writes the definition and the files that were parsed, but leaves the commit its subject and its lock."""
        present, definition = self.present, self.present.trees["framework_definition"]
        subject, lock = present.trees["subject"], present.trees.get("runner", Tree())
        parsed = set(present.resolution.sources).difference(
            *(files for tree in (definition, subject, lock) for files in (tree.files, tree.links))
        )
        own_lock = self._lock_inputs()
        self.store.fetch(definition.files.values())
        for path in definition.files.keys() - self.shared.keys() - own_lock:
            self.store.cas.copy_to(definition.files[path], self._place(path))
        for path, target in definition.links.items():
            self._place(path).symlink_to(posixpath.relpath(f"/{target}", f"/{posixpath.dirname(path)}"))
        for path in parsed:
            self._place(path).write_bytes((present.project / path).read_bytes())
        for path in self.shared:
            self._write_shared(path)
        for folder in subject.folders:
            with suppress(OSError):  # The commit has a file there.
                if (self.project / folder).resolve().is_relative_to(self.project):
                    (self.project / folder).mkdir(parents=True, exist_ok=True)
        if self.keys:
            self._place(self.file.relative_to(self.project)).write_bytes(shared_files.as_yaml(self.keys))

    def _lock_inputs(self) -> set[str]:
        if not (keys := lockfile_of(self.keys)):
            return set()
        try:
            lockfile = LockfileKeys.model_validate(keys)
        except ValueError:
            raise UnrestorableError("its `runner.lockfile` is not valid") from None
        if not (self.project / lockfile.path).is_file():
            raise UnrestorableError(f"it has no {lockfile.path}, from which its dependencies could be built")
        return set(RunnerLockfile.read(self.project, lockfile, self.keys.get("version", 1)).inputs)

    def _write_shared(self, path: str) -> None:
        if not (self.present.project / path).is_file():
            return  # The definition is a stored one.
        content, keys = (self.present.project / path).read_bytes(), self.shared[path]
        if not (self.project / path).is_file():
            self.notices.append(f"the commit has no {path}, so it runs with the present `{next(iter(keys))}`")
        elif (old := (self.project / path).read_bytes()) != content:
            subjects = [shared_files.halves(path, each, keys)[1] for each in (old, content)]
            self.has_same_system &= subjects[0] == subjects[1]
            content = shared_files.with_old_subject(path, content, old, keys)
        self._place(path).write_bytes(content)

    def _place(self, path: str | Path) -> Path:
        """Makes room for a file. A link of the commit must not lead the write out of the scratch checkout."""
        for folder in reversed(Path(path).parents[:-1]):
            if (place := self.project / folder).is_symlink() or not place.is_dir():
                remove(place)
                place.mkdir()
        remove(self.project / path)
        return self.project / path

    def _resolve(self) -> Resolution:
        """Resolves the scratch checkout. The commit's own tests drop out with the definition that it finds there."""
        resolution = resolve(self.store, self.file, secrets=self.present.secrets)
        if sections := self._other_sections(resolution):
            for path, names in sections.items():
                content = shared_files.with_present_sections(
                    self.present.project / path, self.project / path, names
                )
                self._place(path).write_bytes(content)
            resolution = resolve(self.store, self.file, secrets=self.present.secrets)
        StatCache(self.store, self.file).discard()
        if sections := self._other_sections(resolution):
            raise UnrestorableError(
                f"the suite's settings in {some(list(sections))} cannot be carried into it"
            )

        with self.store.cas.batch() as batch:
            tree = self.present.trees["framework_definition"]
            own = {
                path: batch.add_file(self.project / path)[0]
                for path in self.shared.keys() & tree.files.keys()
                if (self.project / path).is_file()
            }
            definition = self.present.workflow.framework_definition.replace(
                tree=batch.add(tree.replace(files=tree.files | own).encode())
            )
            subject = batch.add(self._subject_beside(tree, resolution).encode())
            cells = [(values, _with(flow, definition, subject)) for values, flow in resolution.cells]
            resolution = replace(resolution, cells=cells)
            for record in (*(each for _, flow in cells for each in flow.records), resolution.matrix):
                if record:
                    batch.add(record.encode())
        return resolution

    def _other_sections(self, resolution: Resolution) -> dict[str, list[str]]:
        """The framework's sections of the commit's manifests that are not as the present suite has them."""
        old = resolution.cells[0][1].framework_definition.settings
        sections = shared_files.differing_sections(self.present.workflow.framework_definition.settings, old)
        # A package that the commit does not have needs no settings.
        is_of_package = ("package.json", "Cargo.toml")
        return {
            path: names
            for path, names in sections.items()
            if (self.project / path).is_file() or not path.endswith(is_of_package)
        }

    def _subject_beside(self, definition: Tree, resolution: Resolution) -> Tree:
        """The commit's subject without the files that the present definition holds."""
        tree = self.store.fetch_record(Tree, resolution.cells[0][1].subject.tree)
        held = {*definition.files, *definition.links}
        return tree.replace(
            files={path: digest for path, digest in tree.files.items() if path not in held},
            executables=tuple(path for path in tree.executables if path not in held),
            links={path: target for path, target in tree.links.items() if path not in held},
        )

    def _installed_copies(
        self, workflow: Workflow, changed: set[str], trees: dict[str, Tree]
    ) -> Iterator[str]:
        lockfile = workflow.runner.lockfile
        has_own_python = workflow.runner.container or (lockfile and kind_of(lockfile.path) != "node")
        parts = (trees["framework_definition"], trees["subject"])
        pinned = {self.present.from_top(path) for tree in parts for path in tree.files}
        if not has_own_python and (
            names := dependencies.installed_from_the_checkout(self.present, changed, pinned)
        ):
            yield (
                f"{some(names)} is installed from the working tree, and the commit's subject does not hold all of "
                "it, so the present code would run; add its sources to `subject`, or uninstall it"
            )


def _with(workflow: Workflow, definition: FrameworkDefinition, subject: str) -> Workflow:
    return replace(workflow, framework_definition=definition, subject=workflow.subject.replace(tree=subject))
