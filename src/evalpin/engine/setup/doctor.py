"""What this host can enforce and run, and how to mend the rest."""

import os
import shutil
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from evalpin.engine import plugins
from evalpin.engine.store import Store
from evalpin.errors import EvalpinError, NotFoundError, UnsupportedError
from evalpin.files.removal import temporary_folder
from evalpin.runners.frameworks import promptfoo_install
from evalpin.runners.protocol import Toolchain
from evalpin.sandbox.bubblewrap import obstacle
from evalpin.sandbox.containers import tools
from evalpin.sandbox.devices import clock
from evalpin.sandbox.devices.gpu import find_gpus
from evalpin.sandbox.image.root import has_overlays
from evalpin.sandbox.programs import locate
from evalpin.sandbox.services import loopback
from evalpin.sandbox.toolchain.host import find_toolchain

_PACKAGES = {
    "pytest": "pytest",
    "inspect": "inspect-ai",
    "deepeval": "deepeval",
    "pydantic-evals": "pydantic-evals",
    "lm-eval": "lm-eval",
}
"""The distribution that each runner needs in the project's interpreter."""
_EXTRAS = {"s3": ("botocore", "a remote on S3"), "cluster": ("distributed", "--executor dask")}
_NO_SANDBOX = "they run only in the sandbox; mend that first"


class Check(NamedTuple):
    group: str
    name: str
    ok: bool
    message: str
    """What was found. If it is not ok: what is lost, and the fix."""


def examine(project: Path, store: Path, python: str | None = None) -> list[Check]:
    """Checks the host, the frameworks and the extras. It leaves nothing behind, and runs none of the project's code."""
    toolchain = find_toolchain(python, project)
    host = [_sandbox(), _python(toolchain), _git(), _store(store)]
    return [
        *host,
        *_frameworks(toolchain, project),
        *_containers(),
        _services(),
        *_extras(),
        _clock(),
        _gpu(),
    ]


def _sandbox() -> Check:
    if why := obstacle():
        lost = "Until then, time and size limits hold, but files and the network are not confined, and CI runs exit 2"
        return Check("host", "sandbox", False, f"{why}. {lost}")
    return Check("host", "sandbox", True, "bubblewrap confines files, processes and the network")


def _python(toolchain: Toolchain) -> Check:
    if toolchain.python:
        return Check("host", "python", True, f"{toolchain.python_version} at {toolchain.python}")
    return Check("host", "python", False, "no interpreter for your code was found; name one with --python")


def _git() -> Check:
    found = shutil.which("git")
    return Check("host", "git", bool(found), found or "--lock-from needs it; install the package `git`")


def _store(root: Path) -> Check:
    try:
        Store(root, create=False)
        found = str(root)
    except NotFoundError:
        found = f"none yet; the first run makes {root}"
    except (EvalpinError, OSError) as error:
        return Check("host", "store", False, str(error))
    nearest = next(folder for folder in (root, *root.absolute().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        return Check("host", "store", False, f"cannot write in {nearest}; name another place with --store")
    return Check("host", "store", True, found)


def _frameworks(toolchain: Toolchain, project: Path) -> Iterator[Check]:
    for name in sorted(plugins.runner_names()):
        if package := _PACKAGES.get(name):
            version = toolchain.packages.get(package)
            message = version or f"install `{package}` for that interpreter"
            yield Check("frameworks", name, bool(version), message)
        elif name == "promptfoo":
            yield _promptfoo(toolchain)
        elif name in ("npm", "go", "cargo"):
            yield _program(name, project)
        else:
            yield Check("frameworks", name, True, "built in" if name in plugins.RUNNERS else "from a plugin")


def _promptfoo(toolchain: Toolchain) -> Check:
    try:
        install = promptfoo_install.find(toolchain)
    except UnsupportedError as error:
        return Check("frameworks", "promptfoo", False, str(error))
    return Check("frameworks", "promptfoo", True, f"{install.version} on Node {install.node.version}")


def _program(name: str, project: Path) -> Check:
    try:
        found = locate(name, project)
    except UnsupportedError as error:
        return Check("frameworks", name, False, str(error))
    return Check("frameworks", name, bool(found), str(found or f"install `{name}`, or put it on PATH"))


def _clock() -> Check:
    why = clock.obstacle()
    return Check("extras", "clock", not why, why or "for `environment.clock`")


def _gpu() -> Check:
    try:
        gpus = find_gpus()
    except EvalpinError as error:
        return Check("extras", "gpu", False, f"for `environment.gpu`: {error}")
    return Check("extras", "gpu", True, f"{', '.join(gpus.models)}, with the driver {gpus.driver}")


def _containers() -> Iterator[Check]:
    for program, purpose in tools.PURPOSES.items():
        absent = tools.absence(program)
        yield Check("containers", program, not absent, absent or f"{shutil.which(program)} {purpose}")
    if obstacle():
        yield Check("containers", "images", False, _NO_SANDBOX)
    else:
        with temporary_folder("evalpin-doctor-") as folder:
            works = has_overlays(folder)
        slow = (
            "each attempt copies its image first, which only takes longer; to spare that, "
            "install bubblewrap 0.11 or newer, on Linux 5.11 or newer"
        )
        yield Check("containers", "overlays", works, "an image starts without a copy" if works else slow)


def _services() -> Check:
    why = loopback.obstacle() or (obstacle() and _NO_SANDBOX)
    return Check("containers", "services", not why, why or "nsenter joins them on one loopback")


def _extras() -> Iterator[Check]:
    for extra, (module, purpose) in _EXTRAS.items():
        present = find_spec(module) is not None
        fix = f"for {purpose}, install Evalpin with the extra [{extra}] in {sys.prefix}"
        yield Check("extras", extra, present, f"for {purpose}" if present else fix)
