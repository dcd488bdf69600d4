"""Without a lockfile: the snapshot is tested however the project was installed, and a replay knows the packages."""

import json
import shutil
import subprocess
import sys
import venv

import pytest
from uv import find_uv_bin

from support import Project

SITE = ".venv/lib/python{}.{}/site-packages".format(*sys.version_info)
INFO = f"{SITE}/my_pkg-1.0.dist-info"
STALE = {f"{SITE}/pkg/__init__.py": "WHO = 'stale'"}


def workflow(*command):
    runner = {"name": "command", "command": command}
    return {
        "evalpin.yaml": json.dumps({"runner": runner, "framework_definition": ["a"], "subject": ["code"]}),
        "a": "",
    }


def install(project, files, *, origin=True):
    """Leaves what an installer would, for the project's package `my-pkg`."""
    venv.create(project.path / ".venv", symlinks=True)
    record = "".join(f"{path.removeprefix(SITE + '/')},,\n" for path in files)
    metadata = {
        f"{INFO}/RECORD": record,
        f"{INFO}/METADATA": "Metadata-Version: 2.1\nName: my-pkg\nVersion: 1.0\n",
        f"{INFO}/entry_points.txt": "[console_scripts]\nmy-cli = pkg:main\n",
        f"{INFO}/direct_url.json": json.dumps({"url": project.path.as_uri(), "dir_info": {}})
        if origin
        else "",
    }
    return project.write(metadata | files)


def run(project, *args, code=0):
    return project.json(*args, env={"VIRTUAL_ENV": ""}, code=code).data


def layouts(project):
    """By the kind of install: where the package lies, and what the installer left."""
    lib = project.path / "code/lib"
    finder = {
        f"{SITE}/x.pth": "import __editable___x",
        f"{SITE}/__editable___x.py": f"MAPPING = {{'pkg': '{lib}'}}",
    }
    editables = {
        f"{SITE}/x.pth": "import _x",
        f"{SITE}/_x.py": f"# F.map_module('pkg', '{lib}/pkg/__init__.py')",
    }
    return {
        "copy": ("code/lib/pkg", STALE),
        "path file": ("code/lib/pkg", {f"{SITE}/x.pth": str(lib)}),
        "setuptools finder": ("code/lib", finder),
        "editables finder": ("code/lib/pkg", editables),
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["copy", "path file", "setuptools finder", "editables finder"])
def test_any_install_leads_to_the_snapshot(project, kind):
    folder, files = layouts(project)[kind]
    script = f"import os, pkg; assert pkg.__file__ == os.path.abspath('{folder}/__init__.py')"
    install(project.write({f"{folder}/__init__.py": "", **workflow("python", "-c", script)}), files)
    assert run(project, "run")["notices"] == []


@pytest.mark.sandbox
@pytest.mark.parametrize("kind", ["copy", "path file"])
def test_the_sandbox_leads_even_an_isolated_python_there(project, kind):
    folder, files = layouts(project)[kind]
    command = ("python", "-I", "-c", "import pkg; assert pkg.WHO == 'pinned'")
    run(
        install(project.write({f"{folder}/__init__.py": "WHO = 'pinned'", **workflow(*command)}), files),
        "run",
    )


def test_a_copy_from_a_wheel_is_known_by_the_manifests_name(project):
    manifest = "setup(name='My_Pkg', package_dir={'pkg': 'lib'})"
    files = {"code/setup.py": manifest, "code/lib/__init__.py": "WHO = 'pinned'"}
    install(
        project.write(files | workflow("python", "-c", "import pkg; assert pkg.WHO == 'pinned'")),
        STALE,
        origin=False,
    )
    run(project, "run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pinned", "installed", "origin", "notice"),
    [
        ("code/other.py", STALE, True, "pkg comes from the installed copy of my-pkg, which may be stale"),
        ("code/pkg/__init__.py", {**STALE, f"{SITE}/pkg/fast.so": ""}, True, "lacks the compiled fast.so"),
        ("code/pkg/__init__.py", STALE, False, "may be imported in place of the subject's code/pkg"),
    ],
)
def test_what_the_snapshot_cannot_stand_in_for_is_named(project, pinned, installed, origin, notice):
    install(project.write({pinned: "", **workflow("true")}), installed, origin=origin)
    assert notice in " ".join(run(project, "run")["notices"])


@pytest.mark.slow
def test_a_replay_names_the_difference_and_builds_the_recorded_versions(
    project, wheel, tmp_path, monkeypatch
):
    index = Project(tmp_path / "index").write(wheel("alpha") | wheel("alpha", "2.0"))
    monkeypatch.setenv("UV_FIND_LINKS", str(index.path / "wheels"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("EVALPIN_STORE", str(tmp_path / "store"))
    source = """
        import alpha, importlib.metadata
        def main():
            assert (alpha.VERSION, importlib.metadata.version("my-pkg")) == ("1.0", "1.0")
    """
    install(
        project.write({"code/lib/pkg/__init__.py": source, **workflow("my-cli")}),
        layouts(project)["path file"][1],
    )
    project.write({".venv/bin/my-cli": "#!/bin/sh\npython -c 'import pkg; pkg.main()'"})
    (project.path / ".venv/bin/my-cli").chmod(0o755)
    subprocess.run(
        [find_uv_bin(), "pip", "install", "alpha==1.0", "--python", ".venv"], cwd=project.path, check=True
    )
    run(project, "run")
    original = project.json("show", "latest").data["run_id"]
    assert run(project, "replay", original)["notices"] == []
    shutil.rmtree(project.path)
    elsewhere = Project(tmp_path / "elsewhere")
    [notice] = run(elsewhere, "replay", original, code=2)["notices"]
    assert ("it lacks alpha 1.0" in notice, "--build-toolchain" in notice) == (True, True)
    rebuilt = run(elsewhere, "replay", original, "--build-toolchain")
    assert (rebuilt["replay"]["reproduced"], "toolchain" in str(rebuilt["notices"])) == (True, False)


@pytest.mark.slow
def test_a_replay_builds_the_recorded_node_modules(project, tmp_path, monkeypatch):
    monkeypatch.setenv("EVALPIN_STORE", str(tmp_path / "store"))
    manifest = {"workspaces": ["code/b"], "dependencies": {"numeric": "npm:is-number@6.0.0"}}
    files = {
        "package.json": json.dumps(manifest),
        "code/b/package.json": '{"name": "b", "version": "1.0.0"}',
        "code/b/index.js": "require('assert').equal(require('numeric/package.json').version, '6.0.0')",
    }
    subprocess.run(
        ["npm", "install"], cwd=project.write(files | workflow("node", "-r", "b", "-e", "0")).path, check=True
    )
    venv.create(project.path / ".venv", symlinks=True)
    run(project, "run")
    shutil.rmtree(project.path)
    rebuilt = run(Project(tmp_path / "elsewhere"), "replay", "latest", "--build-toolchain")
    assert (rebuilt["replay"]["reproduced"], rebuilt["notices"]) == (True, [])
