"""What the adapters do before anything runs: propose a workflow, check its settings, find the framework."""

import json
import shutil
from dataclasses import replace

import pytest

from evalpin.engine import plugins
from evalpin.errors import UnsupportedError
from evalpin.files.document import Document
from evalpin.records.workflow import EnvironmentVersion, RunnerVersion, SubjectVersion, Tree
from evalpin.runners.frameworks import promptfoo_install
from evalpin.runners.protocol import Job, Places, Toolchain
from support import SAMPLES


def settings(name, **fields):
    runner = plugins.runner(name)
    return runner.configure(RunnerVersion(contract=runner.contract, **fields))


@pytest.mark.parametrize(
    ("name", "runner"),
    [
        ("promptfoo", "promptfoo"),
        ("inspect", {"name": "inspect", "args": ["task.py"]}),
        ("pydantic-evals", {"name": "pydantic-evals", "args": ["run.py", "$EVALPIN_OUT/report.json"]}),
    ],
)
def test_init_detects_the_framework(project, name, runner):
    shutil.copytree(SAMPLES / name / "suite", project.path, dirs_exist_ok=True)
    project.text("init", code=0)
    assert Document.read(project.path / "evalpin.yaml").data["runner"] == runner


@pytest.mark.parametrize(
    ("name", "args", "pinned"),
    [
        ("promptfoo", [], ["promptfooconfig.yaml"]),
        ("promptfoo", ["eval", "-c", "./a.yaml", "b.yaml", "--repeat", "2"], ["a.yaml", "b.yaml"]),
        ("promptfoo", ["--config=*.yaml"], ["a.yaml", "b.yaml", "promptfooconfig.yaml"]),
        ("inspect", ["task.py@one", "--task-config=a.yaml", "--model", "x/y"], ["task.py", "a.yaml"]),
        ("pydantic-evals", ["task.py", "a.yaml"], ["task.py"]),
    ],
)
def test_the_files_that_configure_a_framework_are_pinned_unasked(project, name, args, pinned):
    project.write(dict.fromkeys(["promptfooconfig.yaml", "a.yaml", "b.yaml", "task.py"], ""))
    assert list(plugins.runner(name).config_files(project.path, settings(name, args=args), ())) == pinned


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("promptfoo", {"args": ["-o", "x.json"]}),
        ("inspect", {"args": ["--log-dir=x"]}),
        ("pydantic-evals", {"command": ["x"]}),
    ],
)
def test_settings_that_would_lose_the_result_are_refused(name, fields):
    with pytest.raises(ValueError, match="`args`"):
        settings(name, **fields)


@pytest.fixture
def installed(project, monkeypatch):
    """A project's own promptfoo, and a Node on the path that only tells its version."""
    manifest = {"version": "0.9.0", "bin": {"promptfoo": "main.js"}, "engines": {"node": ">=22.22.0"}}

    def installed(node_version):
        scripts = {"host/node": f'#!/bin/sh\necho {node_version} "$0"', "node_modules/promptfoo/main.js": ""}
        project.write({**scripts, "node_modules/promptfoo/package.json": json.dumps(manifest)})
        for script in scripts:
            (project.path / script).chmod(0o755)
        programs = project.path / "node_modules" / ".bin"
        programs.mkdir()
        (programs / "promptfoo").symlink_to("../promptfoo/main.js")
        monkeypatch.setenv("PATH", str(project.path / "host"))
        return Toolchain(python=None, path=(programs,))

    return installed


def test_the_probe_tells_the_versions_of_promptfoo_and_node(installed):
    probed = plugins.runner("promptfoo").probe(installed("22.100.1"), settings("promptfoo"))
    assert probed == {"node": "22.100.1", "promptfoo": "0.9.0"}


def test_a_node_that_is_too_old_is_unsupported(installed):
    with pytest.raises(UnsupportedError, match=r"needs Node 22\.22\.0 or newer, but .* is 22\.9\.0"):
        promptfoo_install.find(installed("22.9.0"))


def test_the_hosts_promptfoo_never_stands_in_for_a_lockfiles(installed, monkeypatch, tmp_path):
    beside_node = installed("26.0.0").path[0].rename(tmp_path / "project" / "node_modules" / "bin")
    monkeypatch.setenv("PATH", str(beside_node), prepend=":")
    toolchain = Toolchain(python=None, path=(tmp_path / "node_modules" / ".bin", beside_node))
    assert promptfoo_install.find(toolchain).version == "0.9.0"
    with pytest.raises(UnsupportedError, match="the lockfile holds no promptfoo"):
        promptfoo_install.find(replace(toolchain, pinned=True))


def launch_of(name, toolchain, workspace, *args):
    runner = plugins.runner(name)
    job = Job(
        runner=RunnerVersion(contract=runner.contract, args=args),
        environment=EnvironmentVersion(),
        subject=SubjectVersion(tree=Tree().digest()),
        definition_tree=Tree(),
        subject_tree=Tree(),
        workspace=workspace,
        toolchain=toolchain,
    )
    return runner.launch(job, Places("/workspace", "/out", "/scratch"))


@pytest.mark.parametrize("args", [["--use_cache", "old"], ["--use_cache=old"], ["--config", "run.yaml"]])
def test_the_harness_never_answers_from_a_pinned_cache(tmp_path, args):
    toolchain = Toolchain(python=tmp_path / "python", packages={"lm-eval": "0.4.13"})
    assert launch_of("lm-eval", toolchain, tmp_path, *args).argv[-2:] == [
        "--use_cache",
        "/scratch/lm-eval-cache",
    ]
