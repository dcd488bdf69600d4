"""The adapter for `npm test`. A preloaded script makes each known test tool log its tests."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalpin.errors import UnsupportedError
from evalpin.records.workflow import RunnerVersion
from evalpin.runners.frameworks.command import exit_code_result
from evalpin.runners.frameworks.diagnosis import output
from evalpin.runners.frameworks.settings import check_settings, check_version
from evalpin.runners.languages import npm_project, shims
from evalpin.runners.languages.common import (
    WRITABLE,
    answer_of,
    host_folder,
    matching,
    not_started,
    program,
    real_file,
)
from evalpin.runners.protocol import Exit, Job, Launch, Native, Places, Results, Runner
from evalpin.runners.readers.languages.outcomes import with_output
from evalpin.sandbox.programs import installation, locate
from evalpin.sandbox.toolchain.node import Node

_SHIMS = (
    *("node_wrapper.sh", "node_preload.cjs", "node_log.cjs"),
    *("node_reporter.cjs", "mocha_reporter.cjs", "vitest_reporter.cjs"),
)
_SCRIPT = """\
set -e
mkdir "$0/bin"
install -m 755 "$0/node_wrapper.sh" "$0/bin/node"
ln -s "$1" "$0/real-node"
shift
export PATH="$0/bin:$PATH" NODE_OPTIONS="${NODE_OPTIONS:-} --require \\"$0/node_preload.cjs\\""
exec npm test -- "$@"
"""
"""Its first arguments are the folder of the shims and the real Node."""
_REPORTS_TESTS = re.compile(r"(?<![\w./:-])(jest|vitest|mocha|--test)(?![\w./:-])")


class NpmRunner(Runner):
    contract = "npm/1"

    def configure(self, declared: RunnerVersion) -> RunnerVersion:
        return check_settings(declared, ["--outputFile", "--outputFile.json"])

    def definition_files(self, project: Path, runner: RunnerVersion, files: Collection[str]) -> Iterable[str]:
        tests = matching(npm_project.TESTS, runner, files)
        return {*tests, *npm_project.settings_files(project, runner.workdir, files)}

    def definition_settings(
        self, project: Path, runner: RunnerVersion, files: Collection[str]
    ) -> Mapping[str, Any]:
        below = (
            each for each in npm_project.package_folders(files) if Path(each).is_relative_to(runner.workdir)
        )
        return dict(entry for folder in below for entry in npm_project.settings(project, folder))

    def propose(self, project: Path) -> dict[str, Any] | None:
        script = npm_project.called_scripts(project).get("test", "")
        return {"runner": "npm", **WRITABLE} if script and "no test specified" not in script else None

    def programs(self, job: Job) -> Mapping[str, str]:
        npm = npm_project.manifest(real_file(program("npm", job), job).parent.parent)
        return {"node": _node(job).version, "npm": str(npm.get("version", "unknown"))}

    def launch(self, job: Job, places: Places) -> Launch:
        node = _node(job)
        check_version(job, "Node", node.version, node.program)
        words = set(re.findall(r"\w+", _commands(job)))
        named = () if job.toolchain.image else (name for name in ("pnpm", "yarn") if name in words)
        others = (locate(name, host_folder(job)) for name in named)
        managers = [program("npm", job), *filter(None, others)]
        folder = f"{places.scratch}/.evalpin"
        env = {
            "EVALPIN_WORKSPACE": places.workspace,
            "npm_config_update_notifier": "false",
            "npm_config_offline": "true",
        }
        packages = [
            each.resolve().parent.parent for each in managers if "node_modules" in each.resolve().parts
        ]
        programs = [path for each in managers for path in installation(each)]
        return Launch(
            ["sh", "-c", _SCRIPT, folder, str(node.program), *job.runner.args],
            env,
            ok_exit_codes=None,
            mounts=[*node.mounts, *programs, *packages],
            path=[node.program.parent, *(each.parent for each in managers)],
            files={f".evalpin/{name}": shims.source(name) for name in _SHIMS},
        )

    def collect(self, job: Job, exit: Exit) -> Native:
        if logs := sorted(exit.out.glob("tests-*.jsonl")):
            return Native("test-log", logs)
        if _REPORTS_TESTS.search(_commands(job)) or (exit.code and not _reached_tests(job, exit)):
            raise not_started("npm test", exit)
        return exit_code_result(job, exit, "npm test")

    def check(self, job: Job, exit: Exit, results: Results) -> Results:
        if not any(exit.out.glob("tests-*.jsonl")):
            return replace(results, exit_explained=True)
        gap = results.incomplete
        if gap and gap.endswith("all tests"):
            gap = with_output(gap, output(exit))
        elif not gap and exit.code and all(row.outcome in ("passed", "excluded") for row in results.rows):
            gap = with_output(f"npm test exited with code {exit.code} although no test failed", output(exit))
        return replace(results, incomplete=gap)


def _node(job: Job) -> Node:
    image = job.toolchain.image
    in_toolchain = shutil.which("node", path=os.pathsep.join(map(str, job.toolchain.path)))
    found = in_toolchain if job.toolchain.pinned and in_toolchain and not image else str(program("node", job))
    if (
        not image
        and job.project
        and Path(found).resolve().is_relative_to(job.project.resolve() / "node_modules")
    ):
        raise UnsupportedError(
            f"{found} lies in the project; put a Node that is installed outside it on PATH"
        )
    answer = answer_of((found, "-p", "process.versions.node + ' ' + process.execPath"), job)
    version, _, path = answer.partition(" ")
    return Node(Path(path), version)


def _commands(job: Job) -> str:
    return "\n".join(npm_project.called_scripts(job.workdir).values())


def _reached_tests(job: Job, exit: Exit) -> bool:
    """Whether npm began the script `test`. It announces each script, and stops at a `pretest` that fails."""
    scripts = npm_project.called_scripts(job.workdir)
    if "pretest" not in scripts:
        return "test" in scripts
    with exit.stdout.open(errors="replace") as lines:
        return any(re.fullmatch(r"> (\S+ )?test\n", line) for line in lines)
