"""Chooses an attempt's toolchain: the host's, an image's, a lockfile's, or the one that a replayed run recorded."""

import posixpath
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from evalpin.engine.pin import snapshot
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow
from evalpin.records.digest import Digest
from evalpin.records.workflow import Container, Lockfile, Tree
from evalpin.sandbox.job import Toolchain
from evalpin.sandbox.project.installed import declared_packages, installed_code
from evalpin.sandbox.project.packages import PinnedFiles, ProjectCode, ProjectPackage
from evalpin.sandbox.toolchain.host import find_toolchain

if TYPE_CHECKING:
    from evalpin.sandbox.image.unpacked import UnpackedImage
    from evalpin.sandbox.recorded_toolchain import RecordedToolchain


class ToolchainChooser(NamedTuple):
    store: Store
    workflow: Workflow
    project: Path
    python: str | None
    recorded: Digest | None = None
    """In a replay, the artifact `environment` of the run that is replayed."""
    build_recorded: bool = False

    def choose(self, stack: ExitStack) -> tuple[Toolchain, ProjectCode]:
        """The toolchain, which may have to be built first, and the project's own packages beside it.

        The runner's and the services' containers stay unpacked until `stack` is closed.
        """
        trees, runner = self.store.fetch_for(self.workflow.trees), self.workflow.runner
        subject = trees["subject"].files
        files = self._files(trees["framework_definition"].files | subject, subject)
        packages = [posixpath.dirname(path) for path in files.paths if f"/{path}".endswith("/package.json")]
        if runner.container:
            toolchain = self._from_image(runner.container, stack)
        else:
            cache = self.store.cache / "interpreters"
            toolchain = find_toolchain(self.python, self.project, cache, runner.workdir, packages)
        recorded = self._recorded(files)
        own = list(recorded.project_packages or ()) if recorded else []
        if recorded and not self.python and not runner.container and (runner.lockfile or self.build_recorded):
            toolchain = recorded.interpreter(toolchain)
        if runner.lockfile:
            toolchain, own = self._from_lockfile(runner.lockfile, toolchain, files)
        elif recorded and self.build_recorded and not runner.container:
            toolchain = recorded.build(toolchain, self.store.cache / "toolchains")

        code = installed_code(toolchain, self.project, files, builds=bool(self.workflow.environment.setup))
        code.packages = [*own, *(it for it in code.packages if it.name not in {known.name for known in own})]
        versions = {package.name: package.version for package in code.packages if package.name}
        code.without_metadata = {name for name, it in versions.items() if toolchain.packages.get(name) != it}
        if runner.container and self.python:
            code.notices.append("--python has no effect, since the runner's container brings the interpreter")
        if recorded:
            code.notices += self._differences(recorded, toolchain)
        services = self.workflow.environment.services
        images = {each.name: self._unpacked(each.container, stack) for each in services if each.container}
        for service in (each for each in services if each.container):
            from evalpin.sandbox.project.in_service_image import stale_copy_notices

            code.notices += stale_copy_notices(service, images[service.name], files)
        return replace(toolchain, packages={**toolchain.packages, **versions}, service_images=images), code

    def _from_image(self, container: Container, stack: ExitStack) -> Toolchain:
        from evalpin.sandbox.containers.inside import image_toolchain

        return image_toolchain(self._unpacked(container, stack))

    def _unpacked(self, container: Container, stack: ExitStack) -> "UnpackedImage":
        from evalpin.engine.containers import unpacked_image
        from evalpin.sandbox.containers.inside import require_sandbox

        require_sandbox()
        return stack.enter_context(unpacked_image(self.store, container))

    def _files(self, digests: Mapping[str, Digest], subject: Mapping[str, Digest]) -> PinnedFiles:
        def text(path: str) -> str:
            if path not in digests:
                return ""
            self.store.fetch([digests[path]])
            return self.store.cas.read(digests[path]).decode("utf-8-sig", errors="replace")

        return PinnedFiles(digests, subject, text)

    def _recorded(self, files: PinnedFiles) -> "RecordedToolchain | None":
        if not self.recorded:
            return None
        from evalpin.sandbox.recorded_toolchain import RecordedToolchain

        self.store.fetch([self.recorded])
        recorded = RecordedToolchain.read(self.store.cas.read(self.recorded))
        if recorded.project_packages is None:
            own = (package for package in declared_packages(files) if package.name in recorded.packages)
            return recorded.replace(project_packages=tuple(own))
        return recorded

    def _from_lockfile(
        self, lockfile: Lockfile, base: Toolchain, files: PinnedFiles
    ) -> tuple[Toolchain, list[ProjectPackage]]:
        from evalpin.sandbox.containers.lockfile import build_for_image
        from evalpin.sandbox.project.manifest import declared_package
        from evalpin.sandbox.toolchain.build import build_toolchain, console_scripts
        from evalpin.sandbox.toolchain.lockfile import parse
        from evalpin.sandbox.toolchain.locks.base import Choice, Member

        tree = self.store.fetch_record(Tree, lockfile.tree)
        # In version 1 the manifest may be pinned with the lockfile alone.
        with_manifest = files._replace(
            text=lambda path: files.text(path) or self._files(tree.files, {}).text(path)
        )
        with tempfile.TemporaryDirectory(prefix="evalpin-") as folder:
            snapshot.check_out(self.store, tree, Path(folder))
            lock = parse(Path(folder), lockfile.path)
            usual = dict.fromkeys(["", lock.folder, self.workflow.runner.workdir], Member())
            members = (
                {}
                if lock.for_node
                else {at: it for at, it in (usual | lock.members).items() if files.holds(at)}
            )
            found = (
                declared_package(with_manifest, at, it.name or "", it.version or "")
                for at, it in members.items()
            )
            own = list({package.name: package for package in found if package}.values())
            holds_members = not members.keys().isdisjoint(lock.members.keys() - {lock.folder})
            choice = Choice(lockfile.extras, lockfile.groups, members=holds_members)
            scripts = console_scripts(package.entry_points for package in own)
            build = build_for_image if base.image else build_toolchain
            return build(lock, choice, base, self.store.cache / "toolchains", scripts), own

    def _differences(self, recorded: "RecordedToolchain", toolchain: Toolchain) -> list[str]:
        differences = [] if self.workflow.runner.lockfile else recorded.differences(toolchain)
        can_build = differences and not self.build_recorded
        if recorded.python and toolchain.python_version not in (None, recorded.python):
            differences.append(f"has Python {toolchain.python_version} for {recorded.python}")
        if not differences:
            return []
        advice = ". To install the recorded versions and use those, replay with --build-toolchain"
        return [
            f"the toolchain is not the recorded one: it {'; it '.join(differences)}{advice if can_build else ''}"
        ]
