"""Finds the project's own packages in a toolchain, however they were installed, and their places in the snapshot."""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path
from urllib.parse import unquote

from evalpin.phrases import some
from evalpin.sandbox.job import Toolchain
from evalpin.sandbox.project.packages import PinnedFiles, ProjectCode, ProjectPackage, place_in
from evalpin.sandbox.toolchain.host import distributions, sites_of

_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_NOT_THE_PROJECTS = re.compile(r"(^|/)(_?vendor(ed)?|third_?party|tests?|testing|fixtures|examples?|build)/")
_MAPPED = re.compile(r"""['"]([\w.]+)['"]\s*[:,]\s*['"](/[^'"]+)['"]""")
"""A module and its path, as the import hooks of setuptools, editables and scikit-build list them."""
_LINK_TREE = "__editable__."
"""How the folder of links begins that setuptools makes for a strict editable install."""
_COMPILED = (".so", ".pyd")


def installed_code(toolchain: Toolchain, project: Path, files: PinnedFiles, *, builds: bool) -> ProjectCode:
    """`builds` says whether the workflow has setup commands, which may compile what the snapshot lacks."""
    search = _Search(toolchain, project, files, builds)
    for site in search.sites:
        search.look_in(site)
    search.name_lookalikes()
    return search.code


class _Search:
    def __init__(self, toolchain: Toolchain, project: Path, files: PinnedFiles, builds: bool) -> None:
        self.toolchain, self.project, self.files, self.builds = toolchain, project.resolve(), files, builds
        self.code = ProjectCode()
        self.sites = sites_of(toolchain)
        if (
            image := toolchain.image
        ) and not self.sites:  # A lockfile takes the place of the image's packages.
            self.sites = [site for site in map(image.on_host, image.sites) if site.is_dir()]

    def look_in(self, site: Path) -> None:
        claimed: set[str] = set()
        for name, version, info in distributions(site):
            source = self._source(name, info)
            declared = self._declared.get(name)
            if source is not None or declared:
                recorded = [
                    line.rsplit(",", 2)[0].strip('"') for line in self._read(f"{info}/RECORD").splitlines()
                ]
                claimed.update(recorded)
                headers = (self._read(f"{info}/METADATA") or self._read(f"{info}/PKG-INFO")).partition(
                    "\n\n"
                )[0]
                package = ProjectPackage(
                    name,
                    version,
                    metadata=headers + "\n",
                    entry_points=self._read(f"{info}/entry_points.txt"),
                )
                self._add(package, site, recorded, source or "")
        # `setup.py develop` and `conda develop` leave a path file, and no metadata in the toolchain.
        unclaimed = [name for name in os.listdir(site) if name.endswith(".pth") and name not in claimed]
        for root in self._path_entries(site, unclaimed):
            declared = next((it for it in self._declared.values() if root in it.roots), None)
            package = replace(declared, roots=(root,)) if declared else ProjectPackage("", "", (root,))
            self.code.packages.append(package)

    def _source(self, name: str, info: str) -> str | None:
        """The project's folder from which a distribution was installed, if it was."""
        note = f"{info}/direct_url.json"
        if not self.toolchain.image and not os.path.exists(
            note
        ):  # Most have none, and this is the quick way to tell.
            return None
        if not (text := self._read(note)) or self._read(f"{info}/INSTALLER").strip() == "conda":
            return None
        try:
            origin = json.loads(text)
            path = unquote(origin["url"]).removeprefix("file://")
        except (LookupError, TypeError, ValueError):
            return None
        source = self._place(path) if "dir_info" in origin else None
        if source is None and name not in self._declared:
            self.code.not_from_an_index.append(name)
        return source

    def _add(self, package: ProjectPackage, site: Path, recorded: Sequence[str], folder: str) -> None:
        path_files = [name for name in recorded if name.endswith(".pth") and "/" not in name]
        hooks = [name for name in recorded if re.fullmatch(r"[^/]*editable[^/]*\.py|_[^/]*\.py", name)]
        hooks = [name for name in hooks if any(name[:-3] in self._read(site / file) for file in path_files)]
        modules = dict(self._mapped(site, hooks)) | dict(self._linked(site, path_files))
        roots = self._path_entries(site, path_files)
        code = [name for name in recorded if name.endswith((".py", *_COMPILED)) and name not in hooks]
        modules |= self._copies(package.name, site, [name for name in code if name[0] != "."], folder)
        # It is an editable install of another checkout, or its hook is of a kind that lists no paths.
        if path_files and not roots and not modules and (declared := self._declared.get(package.name)):
            roots, modules = list(declared.roots), dict(declared.modules)
            self._cover_in_image(declared, site, path_files, hooks)
        self.code.packages.append(replace(package, roots=tuple(roots), modules=modules))

    def _cover_in_image(
        self, package: ProjectPackage, site: Path, path_files: Sequence[str], hooks: Sequence[str]
    ) -> None:
        """An image holds the sources behind its editable install, and the snapshot must stand in for them."""
        if not (image := self.toolchain.image) or not image.inside(site):
            return
        folders = [image.inside(path) or path for path in self._entries(site, path_files)]
        mapped = (pair for hook in hooks for pair in _MAPPED.findall(self._read(site / hook)))
        folders += [Path(path).parent for module, path in mapped if "." not in module]
        for root in package.roots:
            names = {path.partition("/")[0] for path in self.files.below(root) if path.endswith(".py")}
            for folder, name in product(folders, names):
                # A folder such as `bin` or `lib` beside the sources may be the image's own.
                if name.endswith(".py") or place_in(root, name, "__init__.py") in self.files.paths:
                    self.code.stand_ins[image.on_host(folder / name)] = place_in(root, name)

    def _path_entries(self, site: Path, path_files: Iterable[str]) -> list[str]:
        paths = (path for path in self._entries(site, path_files) if not path.name.startswith(_LINK_TREE))
        places = map(self._place, paths)
        roots = [place for place in places if place is not None]
        for root in roots:
            names = {path.partition("/")[0] for path in self.files.below(root) if path.endswith(".py")}
            self.code.stand_ins |= {self.project / root / name: place_in(root, name) for name in names}
        return roots

    def _linked(self, site: Path, path_files: Iterable[str]) -> Iterator[tuple[str, str]]:
        for tree in (path for path in self._entries(site, path_files) if path.name.startswith(_LINK_TREE)):
            links = [link.relative_to(tree).as_posix() for link in tree.rglob("*.py")]
            for top, inside in _top_levels(links).items():
                if place := self._place(tree / top / "__init__.py" if inside else tree / top):
                    yield top.removesuffix(".py").replace("/", "."), place.removesuffix("/__init__.py")

    def _mapped(self, site: Path, hooks: Iterable[str]) -> Iterator[tuple[str, str]]:
        for module, path in (pair for hook in hooks for pair in _MAPPED.findall(self._read(site / hook))):
            is_module = path.endswith(".py") or os.path.isdir(path) or os.path.isfile(path := f"{path}.py")
            if is_module and (place := self._place(path.removesuffix("/__init__.py"))) is not None:
                self.code.stand_ins[self.project / place] = place
                yield module, place

    def _copies(self, name: str, site: Path, code: Sequence[str], folder: str) -> dict[str, str]:
        """Finds the sources of the installed files in `code`, and names what the snapshot cannot stand in for."""
        modules, absent = {}, []
        for top, inside in _top_levels(code).items():
            place = None if top.endswith(_COMPILED) else self._source_of(name, top, inside, folder)
            if place is None:
                absent.append(top)
                continue
            modules[top.removesuffix(".py").replace("/", ".")] = self.code.stand_ins[
                self._real(site / top)
            ] = place
            compiled = [path for path in inside if path.endswith(_COMPILED)]
            if not self.builds and (lacking := set(compiled).difference(self.files.below(place))):
                self.code.notices.append(
                    f"{name} is imported from the snapshot, which lacks the compiled {some(sorted(lacking))} "
                    "of its installed copy; build that with `environment.setup`, or install with `pip install -e`"
                )
        prefix = posixpath.join(folder, "")
        if absent and any(path.startswith(prefix) and path.endswith(".py") for path in self.files.subject):
            self.code.notices.append(
                f"{some(absent)} comes from the installed copy of {name}, which may be stale, since the "
                "snapshot does not hold it; add it to `subject`, or install with `pip install -e`"
            )
        return modules

    def _source_of(self, name: str, top: str, inside: Sequence[str], folder: str) -> str | None:
        """The pinned file or folder that was installed as `top`: where the manifest says, or else the most alike."""
        declared = self._declared.get(name) or ProjectPackage(name, "")
        if renamed := declared.modules.get(top.replace("/", ".")):
            return renamed if self.files.holds(renamed) else None
        marker = f"{top}/__init__.py" if inside else top
        expected = [place_in(root, marker) for root in declared.roots]
        found = [
            place_in(folder, path) for path in self.files.below(folder) if f"/{path}".endswith(f"/{marker}")
        ]
        places = [path for path in found if path in expected or self._is_top_level(path.removesuffix(marker))]
        if not places:
            return None
        best = min(places, key=lambda path: (path not in expected, path.count("/"), path))
        return best.removesuffix("/__init__.py")

    def _is_top_level(self, prefix: str) -> bool:
        """Whether the folder `prefix` could be on the import path."""
        folders = [prefix[: match.end()] for match in re.finditer("/", prefix)]
        is_in_package = any(f"{folder}__init__.py" in self.files.paths for folder in folders)
        return not is_in_package and not _NOT_THE_PROJECTS.search(prefix)

    def name_lookalikes(self) -> None:
        """Names installed packages that have the files of one in the subject, although nothing ties them to it."""
        led = {place for package in self.code.packages for place in package.modules.values()}
        roots = {"", "src", *(root for package in self.code.packages for root in package.roots)}
        for folder in (
            posixpath.dirname(path) for path in self.files.subject if path.endswith("/__init__.py")
        ):
            root, name = posixpath.split(folder)
            copies = [
                self._real(site / name) for site in self.sites if os.path.isdir(self._real(site / name))
            ]
            if copies and folder not in led and root not in roots and self._is_top_level(f"{root}/"):
                ours = {path for path in self.files.below(folder) if path.endswith(".py")}
                theirs = {file.relative_to(copies[0]).as_posix() for file in copies[0].rglob("*.py")}
                if 2 * len(ours & theirs) > len(ours | theirs):
                    self.code.notices.append(
                        f"an installed package {name} may be imported in place of the subject's {folder}; "
                        "uninstall it, or install the project with `pip install -e`"
                    )

    def _place(self, path: str | Path) -> str | None:
        """The place of a host path in the project. A virtual environment in the project does not count."""
        real = Path(os.path.realpath(path))
        if not os.path.isabs(path) or not real.is_relative_to(self.project):
            return None
        if any(real.is_relative_to(mount.resolve()) for mount in self.toolchain.mounts):
            return None
        return place_in(real.relative_to(self.project).as_posix())

    def _entries(self, site: Path, path_files: Iterable[str]) -> list[Path]:
        """The folders that path files add to `sys.path`."""
        lines = (line.strip() for name in path_files for line in self._read(site / name).splitlines())
        return [site / line for line in lines if line and not line.startswith(("#", "import ", "import\t"))]

    def _real(self, path: str | Path) -> Path:
        """A link in an image leads to a file of the image, and never to one of the host."""
        image = self.toolchain.image
        return image.on_host(inside) if image and (inside := image.inside(path)) else Path(path)

    def _read(self, file: str | Path) -> str:
        try:
            real = self._real(file)
            return real.read_text(encoding="utf-8-sig", errors="replace") if real.is_file() else ""
        except OSError:
            return ""

    @cached_property
    def _declared(self) -> dict[str, ProjectPackage]:
        """The packages that the pinned manifests declare, by name."""
        return {package.name: package for package in declared_packages(self.files)}


def declared_packages(files: PinnedFiles) -> list[ProjectPackage]:
    manifests = (
        path for path in files.paths if path.endswith(_MANIFESTS) and not _NOT_THE_PROJECTS.search(path)
    )
    if not (folders := sorted(set(map(posixpath.dirname, manifests)), key=len, reverse=True)):
        return []
    from evalpin.sandbox.project.manifest import declared_package

    return [package for folder in folders if (package := declared_package(files, folder))]


def _top_levels(code: Sequence[str]) -> dict[str, list[str]]:
    """Groups installed files by their outermost regular package. A module outside any stands alone."""
    packages = sorted((posixpath.dirname(path) for path in code if path.endswith("/__init__.py")), key=len)
    groups: dict[str, list[str]] = {}
    for path in code:
        package = next((package for package in packages if path.startswith(f"{package}/")), None)
        inside = groups.setdefault(package or path, [])
        if package:
            inside.append(path.removeprefix(f"{package}/"))
    return groups
