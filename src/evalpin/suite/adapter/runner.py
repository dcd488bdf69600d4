"""Starts the built-in suite. The suite is checked here, and its driver is handed the result as JSON."""

import json
import os
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evalpin.errors import ConfigError
from evalpin.files.document import Document
from evalpin.records.digest import Digest
from evalpin.records.scores import Outline
from evalpin.records.workflow import AllowList, EnvironmentVersion, RunnerVersion, Tree
from evalpin.runners.frameworks.listing import read_listing
from evalpin.runners.protocol import (
    COLLECTED,
    LISTING,
    AttemptError,
    Exit,
    Job,
    Launch,
    ListedCase,
    Native,
    Places,
    Runner,
)
from evalpin.suite.config.implied import SUITE_FILE, beside, definition_files, implied_workflow, is_outside
from evalpin.suite.config.load import Suite, read_spec
from evalpin.suite.config.spec import Options
from evalpin.suite.evaluators import to_entry
from evalpin.suite.runtime.driver import FAILURE
from evalpin.suite.runtime.evaluation import JOURNAL, RESULTS
from evalpin.suite.values import fingerprint, ordered

OLDEST_PYTHON = (3, 9)
OLDEST_DRIVER_PYTHON = (3, 11)

_START = (
    "import sys; sys.path.insert(0, sys.argv[2]); import evalpin; del sys.path[0]; sys.path += sys.argv[2:];"
    "from evalpin.suite.runtime.driver import main; main(sys.argv[1])"
)
"""This very package is imported first, since an image may have another release of Evalpin installed."""


class SuiteRunner(Runner):
    """The runner of the built-in suite. `args` may name a suite file other than `oloproof.yaml`."""

    contract = "suite/1"
    shardable = True
    journal = JOURNAL

    def configure(self, declared: RunnerVersion) -> RunnerVersion:
        if declared.command or declared.result or declared.ok_exit_codes or declared.version:
            raise ValueError("the built-in suite takes no command, result, ok_exit_codes or version")
        if len(declared.args) > 1:
            raise ValueError(f"args may only name the suite file, such as [evals/{SUITE_FILE}]")
        if is_outside(suite_file(declared)):
            raise ValueError(
                "the suite file should lie below the workflow file's folder, or below its `root`"
            )
        name = os.path.normpath(declared.args[0]) if declared.args else SUITE_FILE
        return declared.replace(args=() if name == SUITE_FILE else (name,))

    def config_files(self, project: Path, runner: RunnerVersion, pinned: Collection[str]) -> Iterable[str]:
        name = suite_file(runner)
        if not (project / name).is_file():
            return ()  # `outline` reports it, unless the definition is a stored one
        return definition_files(name, Suite.read(project / name, name))

    def outline(self, project: Path, runner: RunnerVersion) -> Outline:
        name = suite_file(runner)
        return Suite.read(project / name, name).outline()

    def propose(self, project: Path) -> dict[str, Any] | None:
        return implied_workflow(project / SUITE_FILE, ()) if (project / SUITE_FILE).is_file() else None

    def obstacle_to_waves(self, runner: RunnerVersion) -> str | None:
        return None

    def listed_cases(self, job: Job, exit: Exit) -> Sequence[ListedCase]:
        return [ListedCase(case_id, case_id) for case_id in read_listing(exit)]

    def launch(self, job: Job, places: Places) -> Launch:
        name = suite_file(job.runner)
        driver = _driver_in_image(job) if job.toolchain.image else None
        try:
            suite = Suite.read(job.workspace / name, name)
        except ConfigError as error:
            raise AttemptError("invalid_input", str(error)) from None
        options = suite.spec.model_dump(include=set(Options.model_fields))
        options["pricing"] = [price.model_dump() for price in (*job.environment.pricing, *suite.spec.pricing)]
        orders = {
            "folder": os.path.join(places.workspace, os.path.dirname(name)),
            "out": places.out,
            "scratch": places.scratch,
            "python": None if suite.spec.system.http else _python(job),
            "system": suite.spec.system.model_dump(),
            "dataset": suite.dataset,
            "evaluators": [to_entry(evaluator) for evaluator in suite.evaluators],
            "options": options,
            "shard": [job.shard, job.shards],
            "collected": f"{places.out}/{COLLECTED}" if job.shards > 1 else None,
            "listing": f"{places.out}/{LISTING}" if job.listing else None,
            "selection": None if job.selection is None else list(job.selection),
            "round": job.round,
            "past": _earlier_attempts(job, suite, name),
        }
        own, orders_file = Path(__file__).parents[2], f"{places.scratch}/suite.json"
        if driver:
            argv, mounts = [driver, "-I", "-c", _START, orders_file, own.parent], []
        else:
            # -I -S: the driver sees neither the project's modules nor the packages of the project's interpreter.
            interpreter, packages = Path(sys.executable).resolve(), _own_packages()
            argv = [interpreter, "-I", "-S", "-c", _START, orders_file, own.parent, *packages]
            mounts = [Path(sys.base_prefix), interpreter, *packages]
        return Launch(
            list(map(str, argv)),
            mounts=mounts,
            own_mounts=[own, *job.journals],
            files={"suite.json": json.dumps(orders).encode()},
        )

    def diagnose(self, job: Job, exit: Exit) -> AttemptError | None:
        try:
            failure = json.loads((exit.out / FAILURE).read_bytes())
            if package := failure.get("lacks"):
                where = (
                    "the lockfile"
                    if job.toolchain.pinned
                    else job.toolchain.image or "Evalpin's installation"
                )
                return AttemptError(
                    "unsupported", f"this suite needs the package {package}; add it to {where}"
                )
            status = "invalid_input" if failure["status"] == "invalid_input" else "subject_error"
            return AttemptError(status, str(failure["message"]))  # type: ignore[arg-type]
        except (OSError, AttributeError, ValueError, LookupError, RecursionError, TypeError):
            return None

    def collect(self, job: Job, exit: Exit) -> Native:
        if not (exit.out / RESULTS).is_file():
            raise AttemptError("missing_evidence", f"the suite wrote no {RESULTS}")
        return Native("suite", [exit.out / RESULTS])


def declared_system(
    runner: RunnerVersion, tree: Tree, read: Callable[[Digest], bytes], environment: Digest
) -> dict[str, Any]:
    """The settings of a stored suite that say which system answers, where its requests do not show that."""
    name = suite_file(runner)
    if (digest := tree.files.get(tree.links.get(name, name))) is None:
        return {}
    try:
        system = read_spec(Document.parse(read(digest), name)).system
    except ConfigError:
        return {}  # the attempt reports it
    is_pinned = system.http and _is_own_service(system.http.url, EnvironmentVersion.decode(read(environment)))
    # A service's files run in the sandbox, as a function's do. Only the model calls that it makes are on a tape.
    http = "system.service" if is_pinned else "system.http"
    return {
        "system.version": system.version,
        "system.config": system.config,
        "system.rag.index_version": system.rag.index_version if system.rag else None,
        http: system.http and {"version": system.http.version, "headers": system.http.headers},
    }


def _is_own_service(url: str, environment: EnvironmentVersion) -> bool:
    """Whether `url` leads to one of the workflow's services, and not through the gateway to the host."""
    parts, local = urlsplit(url), ("127.0.0.1", "localhost")
    port = parts.port or (443 if parts.scheme == "https" else 80)
    listed = environment.network.allow if isinstance(environment.network, AllowList) else ()
    is_listed = any(f"{host}:{port}" in listed for host in local)
    return bool(environment.services) and parts.hostname in local and not is_listed


def _earlier_attempts(job: Job, suite: Suite, name: str) -> dict[str, Any]:
    """The fields of `EarlierAttempts`. A changed schema always prevents reuse, since systems often read it too."""
    tree = job.definition_tree
    own = {path: beside(name, path) for path in (os.path.basename(name), suite.dataset, *suite.rubrics)}
    watched = {path: tree.files[file] for path, file in own.items() if file in tree.files}
    others = {file: digest for file, digest in tree.files.items() if file not in own.values()}
    settings, http = suite.spec.system, suite.spec.system.http
    timeless = settings.model_dump(mode="json", exclude={"timeout_s": True, "http": {"timeout_s"}})

    def with_files(system: Any) -> str:
        return fingerprint(ordered([job.runner.to_json(), system, others, tree.executables, tree.links]))

    return {
        "journals": list(map(str, job.journals)),
        "resume": job.resume and vars(job.resume),
        "system": with_files(settings.to_json()),
        "timeless": with_files(timeless),
        "timeout_s": http.timeout_s if http else settings.timeout_s,
        "watched": watched,
    }


def _driver_in_image(job: Job) -> Path:
    """In a container the driver runs in the image's interpreter, so the host lends only Evalpin's own sources."""
    toolchain = job.toolchain
    version = tuple(map(int, (toolchain.python_version or "0").split(".")[:2]))
    if not toolchain.python or version < OLDEST_DRIVER_PYTHON:
        has = f"has Python {toolchain.python_version}" if toolchain.python else "has no python3 on its PATH"
        raise AttemptError(
            "unsupported",
            f"the built-in suite needs Python 3.11 or newer in its container, but {toolchain.image} {has}",
        )
    return toolchain.python


def _python(job: Job) -> str:
    toolchain = job.toolchain
    if toolchain.python is None:
        raise AttemptError("unsupported", "this host has no Python for the system; name one with --python")
    if toolchain.python_version and tuple(map(int, toolchain.python_version.split(".")[:2])) < OLDEST_PYTHON:
        message = f"the system needs Python 3.9 or newer, not {toolchain.python_version}"
        raise AttemptError("unsupported", message)
    return str(toolchain.python)


def _own_packages() -> list[Path]:
    """The folders that hold the driver's dependencies."""
    specs = filter(None, map(find_spec, ("aiohttp", "jsonschema")))
    return sorted({Path(spec.origin).parent.parent for spec in specs if spec.origin})


def suite_file(runner: RunnerVersion) -> str:
    """The suite file's path from the project's root."""
    return os.path.normpath(os.path.join(runner.workdir, runner.args[0] if runner.args else SUITE_FILE))
