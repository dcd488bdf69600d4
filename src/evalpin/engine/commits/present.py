"""The present checkout, whose suite other commits are measured under."""

import os
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from evalpin.engine.commits.scratch import answer, top_of
from evalpin.engine.commits.workflow_keys import Keys, read_keys, service_image
from evalpin.engine.pin.files import folders_of
from evalpin.engine.pin.resolve import Target, find_file, resolve
from evalpin.engine.store import Store
from evalpin.errors import UsageError
from evalpin.sandbox.job import Toolchain
from evalpin.sandbox.project.in_service_image import workspace_places
from evalpin.sandbox.toolchain.host import find_toolchain


class Present:
    """The workflow of the working tree, pinned once. Make and use it inside one lease of the CAS."""

    def __init__(
        self, store: Store, target: Target = None, secrets: Sequence[str] = (), python: str | None = None
    ) -> None:
        if not (file := find_file(target)):
            raise UsageError(f"{target} is no workflow file; a stored workflow has no commits to measure")
        self.store, self.secrets, self.python = store, secrets, python
        self.file = file.parent.resolve() / file.name
        self.top = top_of(self.file.parent)
        self.resolution = resolve(store, file, secrets=secrets)
        self.project = self.resolution.project.resolve()
        if not self.project.is_relative_to(self.top):
            raise UsageError(
                f"the workflow's root lies above its repository, {self.top}, so no commit holds it"
            )
        self.workflow = self.resolution.cells[0][1]
        """The first cell. All cells have the same files."""
        self.trees = store.fetch_for(self.workflow.trees)
        self.keys: Keys = read_keys(self.file)

    def from_top(self, path: str) -> str:
        """A path of the project, as git spells it."""
        return posixpath.normpath(os.path.relpath(self.project / path, self.top))

    @cached_property
    def mounts(self) -> list[str]:
        """The mounts that lie in the repository, from its top."""
        places = (self.from_top(os.path.expanduser(mount)) for mount in self.workflow.environment.mounts)
        return [place for place in places if place.split("/")[0] not in ("..", ".")]

    @cached_property
    def pinned(self) -> set[str]:
        """The files of the definition and the subject, from the top of the repository."""
        trees = (self.trees["framework_definition"], self.trees["subject"])
        return {self.from_top(path) for tree in trees for path in (*tree.files, *tree.links)}

    @cached_property
    def pinned_folders(self) -> set[str]:
        return folders_of(self.pinned)

    @cached_property
    def ignored(self) -> set[str]:
        """What git ignores here, from the top of the repository. A folder stands for all that it holds."""
        options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory", "--full-name")
        listed = answer(self.project, "ls-files", *options)
        return {path.rstrip("/") for path in listed.split("\0")} - {""}

    @cached_property
    def products(self) -> list[str]:
        """The subject's files that git ignores, and that no commit holds."""
        subject = self.trees["subject"]
        named = (path for path in (*subject.files, *subject.links) if self.is_ignored(self.from_top(path)))
        return sorted({*subject.ignored, *named})

    @property
    def services_in_present_images(self) -> list[str]:
        """The services that run the code of an image on disk, which no commit holds or names by its digest."""
        services = (each for each in self.workflow.environment.services if not workspace_places(each))
        images = {each.name: service_image(self.keys, each.name, self.project) for each in services}
        places = {name: self.from_top(it.place) for name, it in images.items() if it and not it.digest}
        return [name for name, place in places.items() if place.startswith("..") or self.is_ignored(place)]

    def is_ignored(self, path: str) -> bool:
        return not self.ignored.isdisjoint({path, *folders_of([path])})

    @cached_property
    def toolchain(self) -> Toolchain:
        """What the host has installed for this project."""
        files = (*self.trees["framework_definition"].files, *self.trees["subject"].files)
        packages = [posixpath.dirname(path) for path in files if posixpath.basename(path) == "package.json"]
        with suppress(UsageError):  # The attempt meets the same fault, and records it.
            cache, workdir = self.store.cache / "interpreters", self.workflow.runner.workdir
            return find_toolchain(self.python, self.project, cache, workdir, packages)
        return Toolchain(python=None)
