"""The adapter for `python -m unittest`. The native result is the log that our shim writes."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from evalpin.errors import UnsupportedError
from evalpin.records.workflow import RunnerVersion
from evalpin.runners.frameworks import shims as framework_shims
from evalpin.runners.frameworks.references import imports, python_files, text_of
from evalpin.runners.frameworks.settings import check_settings, check_version
from evalpin.runners.languages import shims
from evalpin.runners.languages.common import WRITABLE, matching, not_started
from evalpin.runners.protocol import Exit, Job, Launch, Native, Places, Runner

_SHIM = ".evalpin/unittest_main.py"
_DEFINITION = re.compile(r"(^|/)(tests?|testdata|test_data|fixtures)/|(^|/)test[^/]*\.py$|_test\.py$")
_TEST_FILE = re.compile(r"(^|/)test[^/]*\.py$|_test\.py$")
_PYTEST_STYLE = re.compile(r"(?m)^(?:async )?def test|^class Test\w*(?:\(object\))?:")
_MAY_NAME_PYTEST = ("*.toml", "*.ini", "*.cfg", "setup.py", "noxfile.py", "Makefile", "*requirements*.txt")


class UnittestRunner(Runner):
    contract = "unittest/1"

    def configure(self, declared: RunnerVersion) -> RunnerVersion:
        return check_settings(declared)

    def definition_files(self, project: Path, runner: RunnerVersion, files: Collection[str]) -> Iterable[str]:
        return matching(_DEFINITION, runner, files)

    def propose(self, project: Path) -> dict[str, Any] | None:
        """Proposes unittest only where the project does not use pytest, and one discovery finds every test."""
        sources = list(python_files(project))
        texts = {path: text_of(project / path) for path in sources if _TEST_FILE.search(path)}
        if not any("unittest" in imports(text) for text in texts.values()):
            return None
        if _uses_pytest(project, sources, texts.values()):
            return None
        tests = [PurePosixPath(path) for path, text in texts.items() if re.search(r"(?m)^class ", text)]
        starts = {_start_folder(project, test) for test in tests}
        patterns = [each for each in ("test*.py", "*test*.py") if all(test.match(each) for test in tests)]
        if len(starts) != 1:
            return None
        args = [] if starts == {"."} else ["-s", *starts]
        args += [] if patterns[0] == "test*.py" else ["-p", patterns[0]]
        return {
            "runner": {"name": "unittest", "args": ["discover", *args]} if args else "unittest",
            **WRITABLE,
        }

    def launch(self, job: Job, places: Places) -> Launch:
        image = job.toolchain.image
        if not (python := job.toolchain.python or (image and image.require("python3"))):
            raise UnsupportedError("no interpreter for your code was found; name one with --python")
        check_version(job, "Python", job.toolchain.python_version or "", python)
        return Launch(
            [str(python), f"{places.scratch}/{_SHIM}", *job.runner.args],
            ok_exit_codes=None,
            files={
                _SHIM: shims.source("unittest_main.py"),
                ".evalpin/evalpin_lazy_tests.py": framework_shims.source("lazy_tests.py"),
            },
        )

    def collect(self, job: Job, exit: Exit) -> Native:
        log = exit.out / "tests.jsonl"
        if not log.is_file() or log.read_bytes().count(b"\n") < 2:
            raise not_started("unittest", exit)
        return Native("test-log", [log])


def _uses_pytest(project: Path, sources: list[str], tests: Iterable[str]) -> bool:
    settings = (file for pattern in _MAY_NAME_PYTEST for file in project.glob(pattern))
    return (
        any(path.endswith("conftest.py") for path in sources)
        or any("pytest" in imports(text) or _PYTEST_STYLE.search(text) for text in tests)
        or (
            any("pytest" in file.name + text_of(file) for file in settings)
            and not _does_without_pytest(project)
        )
    )


def _does_without_pytest(project: Path) -> bool:
    """Whether the project's own environment lacks pytest, which its settings may name only for tox or CI."""
    sites = [site for name in (".venv", "venv") for site in project.glob(f"{name}/lib/python*/site-packages")]
    return bool(sites) and not any((site / "pytest").exists() for site in sites)


def _start_folder(project: Path, test: PurePosixPath) -> str:
    """The folder from which discovery reaches a test, since it enters only packages."""
    outside = (folder for folder in test.parents if not (project / folder / "__init__.py").is_file())
    return str(next(outside, "."))
