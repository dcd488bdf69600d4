"""Locks against their manifests: staleness, what is in the digest, the project's metadata, and proposals."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

import evalpin
from evalpin.errors import ConfigError
from evalpin.sandbox.project.manifest import declared_package
from evalpin.sandbox.project.packages import PinnedFiles
from evalpin.sandbox.toolchain.propose import propose_lockfile
from frameworks_support import tool
from support import Project

ROOT_MANIFEST = """
    [project]
    name = "app"
    version = "1.0"
    requires-python = ">=3.11"
    dependencies = ["Alpha >= 1, < 2 ; python_version >= '3.8' and platform_system != 'Windows'"]
    optional-dependencies = {fast = ["beta"], all = ["app[fast]"]}
    [dependency-groups]
    checks = ["gamma"]
    everything = [{include-group = "checks"}]
    [tool.uv]
    no-index = true
    find-links = ["wheels"]
    workspace = {members = ["packages/*"]}
"""
MEMBER_MANIFEST = """
    [project]
    name = "core"
    version = "7.0"
    dependencies = ["delta"]
    scripts = {core-cli = "core:main"}
    entry-points = {plugins = {one = "core:main"}}
    [tool.setuptools]
    package-dir = {"" = "lib"}
"""
CORE = """
    import delta, importlib.metadata as metadata, importlib.util
    def main():
        [plugin] = metadata.entry_points(group="plugins")
        chosen = [name for name in ("alpha", "beta", "gamma") if importlib.util.find_spec(name)]
        print(metadata.version("app"), metadata.version("core"), plugin.name, *chosen)
"""


def workflow(lockfile, command=("true",), version=2):
    runner = {"name": "command", "command": command, "lockfile": lockfile}
    return {
        "evalpin.yaml": json.dumps({"version": version, "runner": runner, "framework_definition": ["a"]}),
        "a": "",
    }


def call(project, *argv):
    done = subprocess.run(argv, cwd=project.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def uv_lock(project):
    call(project, find_uv_bin(), "lock", "--offline", "--python", sys.executable)


def edit(project, path, old, new):
    text = (project.path / path).read_text()
    assert old in text
    (project.path / path).write_text(text.replace(old, new))


def runner_digest(project):
    return evalpin.resolve(evalpin.open_store(project.store), project.path).to_json()["parts"]["runner"]


def printed(project, *args):
    """What the runner printed in a run or a replay that must be green."""
    run = project.json(*args, code=0).data
    store = args[args.index("--store") :][:2] if "--store" in args else ()
    return project.text("cat", run["attempts"][0]["artifacts"]["stdout"], *store, code=0).stdout.strip()


@pytest.fixture
def workspace(project, wheel):
    files = {"packages/core/pyproject.toml": MEMBER_MANIFEST, "packages/core/lib/core/__init__.py": CORE}
    wheels = wheel("alpha") | wheel("beta") | wheel("gamma") | wheel("delta")
    uv_lock(project.write({"pyproject.toml": ROOT_MANIFEST, **files, **wheels, **workflow("uv.lock")}))
    return project


@pytest.mark.slow
def test_a_uv_workspace_has_its_members_metadata_and_choices_also_in_a_replay(workspace, tmp_path):
    assert printed(workspace.write(workflow("uv.lock", ["core-cli"])), "run") == "1.0 7.0 one alpha"
    workspace.write(workflow({"path": "uv.lock", "extras": ["all"], "groups": ["Checks"]}, ["core-cli"]))
    assert printed(workspace, "run", "--store", tmp_path / "store") == "1.0 7.0 one alpha beta gamma"
    for folder in (workspace.path, tmp_path / "store/cache"):
        shutil.rmtree(folder)
    replayed = printed(Project(tmp_path / "elsewhere"), "replay", "latest", "--store", tmp_path / "store")
    assert replayed == "1.0 7.0 one alpha beta gamma"


def test_an_unknown_extra_is_refused(workspace):
    with pytest.raises(ConfigError, match=r"uv.lock has no extra 'fats'.*fast"):
        runner_digest(workspace.write(workflow({"path": "uv.lock", "extras": ["fats"]})))


@pytest.mark.parametrize(
    ("path", "old", "new", "difference"),
    [
        ("pyproject.toml", "< 2", "< 3", "requirement alpha"),
        ("pyproject.toml", "'Windows'", "'Linux'", "requirement alpha"),
        ("pyproject.toml", '["beta"]', "[]", "requirement beta"),
        ("pyproject.toml", '["gamma"]', '["gamma", "beta"]', "beta of the group checks"),
        ("pyproject.toml", ">=3.11", ">=3.12", "requires-python"),
        ("pyproject.toml", ">=3.11", ">=3.9", "requires-python"),
        ("pyproject.toml", "no-index = true", "constraint-dependencies = ['beta<1']", "requirement beta"),
        ("packages/core/pyproject.toml", '["delta"]', '["delta[x]"]', "requirement delta"),
        ("packages/core/pyproject.toml", '"core"', '"kernel"', "project kernel"),
    ],
)
def test_a_stale_uv_lock_is_refused(workspace, path, old, new, difference):
    edit(workspace, path, old, new)
    with pytest.raises(ConfigError, match=rf"uv.lock is stale: it and {path} .*{difference}; run `uv lock`"):
        runner_digest(workspace)


@pytest.mark.parametrize("version", [1, 2])
def test_only_version_1_drifts_by_a_version_bump_or_a_comment(workspace, version):
    before = runner_digest(workspace.write(workflow("uv.lock", version=version)))
    edit(workspace, "pyproject.toml", '"1.0"', '"1.1"  # released\ndescription = "new"')
    edit(workspace, "packages/core/pyproject.toml", "7.0", "8.0")
    uv_lock(workspace)
    assert (runner_digest(workspace) == before) == (version == 2)
    edit(workspace, "packages/core/pyproject.toml", '"delta"', '"delta", "beta"')
    uv_lock(workspace)
    assert runner_digest(workspace) != before


def test_a_requirements_file_is_held_against_its_source_and_its_comments_do_not_count(project):
    project.write({"requirements.txt": "a==1.0", "requirements.in": "A<2", **workflow("requirements.txt")})
    assert runner_digest(project) == runner_digest(
        project.write({"requirements.txt": "# why\na==1.0  # via"})
    )
    for source, name in (("a>=2", "a"), ("a\nb", "b")):
        with pytest.raises(ConfigError, match=f"stale.*requirement {name};"):
            runner_digest(project.write({"requirements.in": source}))


@pytest.mark.slow
def test_the_refusal_of_a_second_index_names_the_setting_that_allows_it(project, wheel, tmp_path):
    for index, version in (("first", "1.0"), ("extra", "2.0")):
        [(path, content)] = wheel("alpha", version).items()
        name = path.removeprefix("wheels/")
        Project(tmp_path / index / "alpha").write(
            {name: content, "index.html": f'<a href="{name}">{name}</a>'}
        )
    indexes = f"--index-url {tmp_path.as_uri()}/first\n--extra-index-url {tmp_path.as_uri()}/extra"
    project.write({"requirements.txt": f"{indexes}\nalpha==1.0", **workflow("requirements.txt")})
    assert "set UV_INDEX_STRATEGY=unsafe-best-match" in project.json("run", code=2).stdout
    project.text("run", env={"UV_INDEX_STRATEGY": "unsafe-best-match"}, code=0)


def test_the_proposal_is_the_workspaces_lock_with_the_group_that_brings_the_framework(workspace):
    workspace.git("init")
    proposal = propose_lockfile(workspace.path / "packages/core", ["gamma"])
    assert proposal.root == workspace.path
    assert proposal.value(workspace.path) == {"path": "uv.lock", "groups": ["checks"]}
    assert propose_lockfile(workspace.path, ["delta"]).value(workspace.path) == "uv.lock"
    assert propose_lockfile(workspace.path, ["absent"]) is None
    assert propose_lockfile(workspace.write({"other/pyproject.toml": ""}).path / "other", ["delta"]) is None
    edit(workspace, "pyproject.toml", "< 2", "< 3")
    assert propose_lockfile(workspace.path, ["delta"]) is None


@pytest.mark.parametrize(
    ("text", "works"),
    [
        ("pytest==8.0\n  # via -r x\nsix==1", True),
        ("pytest==8.0", False),
        ("pytest\n# via", False),
        ("six==1\n# via", False),
        ("pytest==8.0\n  # via -r x\n# setuptools\n", False),
    ],
)
def test_a_requirements_file_is_proposed_only_if_it_is_whole(project, text, works):
    assert bool(propose_lockfile(project.write({"requirements.txt": text}).path, ["pytest"])) == works


def test_of_several_requirements_files_the_one_for_tests_is_proposed(project):
    files = {f"requirements/{name}.txt": "pytest==8.0\n  # via -r x" for name in ("dev", "tests")}
    project.write({**files, "pyproject.toml": '[project]\nname = "app"\nversion = "1"'})
    assert propose_lockfile(project.path, ["pytest"]).file.name == "tests.txt"


@pytest.mark.slow
def test_poetry_installs_its_lock(project, wheel, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tool('poetry')}/bin")
    monkeypatch.setenv("POETRY_CACHE_DIR", str(tmp_path / "poetry"))
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    manifest = """
        [tool.poetry]
        name = "app"
        version = "1.0"
        [tool.poetry.dependencies]
        python = ">=3.11"
        alpha = {path = "wheels/alpha-1.0-py3-none-any.whl"}
        [tool.poetry.group.checks]
        optional = true
        dependencies = {beta = {path = "wheels/beta-1.0-py3-none-any.whl"}}
    """
    call(project.write({"pyproject.toml": manifest, **wheel("alpha"), **wheel("beta")}), "poetry", "lock")
    lockfile = propose_lockfile(project.path, ["beta"]).value(project.path)
    assert lockfile == {"path": "poetry.lock", "groups": ["checks"]}
    script = "import alpha, beta, importlib.metadata as m; print(m.version('app'))"
    before = runner_digest(project.write(workflow(lockfile, ["python", "-c", script])))
    edit(project, "pyproject.toml", '"1.0"', '"1.1"')
    assert (runner_digest(project), printed(project, "run")) == (before, "1.1")
    edit(project, "pyproject.toml", ">=3.11", ">=3.10")
    assert "poetry lock" in project.json("run", code=2).stdout


@pytest.mark.slow
@pytest.mark.parametrize(("manager", "lockfile"), [("npm", "package-lock.json"), ("pnpm", "pnpm-lock.yaml")])
def test_a_node_workspace_has_its_members_and_a_version_bump_is_no_drift(
    project, npm_package, monkeypatch, tmp_path, manager, lockfile
):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tool('pnpm')}/bin")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))

    def locked_at(version):
        wanted = "workspace:*" if manager == "pnpm" else f"^{version}"
        manifests = {
            "package.json": {"name": "app", "version": version, "workspaces": ["packages/*"]},
            "packages/a/package.json": {"name": "a", "version": version, "dependencies": {"@my/b": wanted}},
            "packages/b/package.json": {
                "name": "@my/b",
                "version": version,
                "dependencies": {"greet": "file:../../g.tgz"},
            },
        }
        project.write({path: json.dumps(manifest) for path, manifest in manifests.items()})
        call(project, manager, "install", "--offline", "--ignore-scripts")
        return runner_digest(project)

    command = ["node", "packages/a/index.js"]
    sources = {
        "packages/a/index.js": "console.log(require('@my/b'))",
        "packages/b/index.js": "module.exports = require('greet') + ' from b'",
    }
    project.write({"g.tgz": npm_package, "pnpm-workspace.yaml": "packages: [packages/*]", **sources})
    project.write(workflow(lockfile, command))
    assert locked_at("1.0.0") == locked_at("2.0.0")
    assert printed(project, "run") == "hello from b"
    assert printed(project.write(workflow(None, command)), "run") == "hello from b"
    edit(project, "packages/a/package.json", '"@my/b"', '"@my/c"')
    with pytest.raises(ConfigError, match=f"{lockfile} is stale: it and packages/a/package.json"):
        runner_digest(project.write(workflow(lockfile)))


DYNAMIC = "[project]\nname = 'My.Pkg'\ndynamic = ['version']\n"


@pytest.mark.parametrize(
    ("files", "root"),
    [
        ({"pyproject.toml": DYNAMIC, "my_pkg.py": "__version__: str = '2.1'"}, ""),
        ({"pyproject.toml": DYNAMIC, "src/other/_version.py": "__version__ = version = '2.1'"}, "src"),
        ({"pyproject.toml": DYNAMIC, "python/my_pkg/__init__.py": "", "PKG-INFO": "Version: 2.1"}, "python"),
        ({"pyproject.toml": DYNAMIC + "[tool.setuptools.dynamic]\nversion = {file = 'V'}", "V": "2.1\n"}, ""),
        (
            {
                "pyproject.toml": DYNAMIC + "[tool.hatch]\nversion.path = 'v.py'\nbuild.packages = ['x/y']",
                "v.py": "VERSION = '2.1'",
            },
            "x",
        ),
        (
            {
                "setup.cfg": "[metadata]\nname = my_pkg\nversion = attr: a.V\n[options]\npackage_dir =\n =x",
                "x/a.py": "__version__ = '2.1'",
            },
            "x",
        ),
        (
            {"setup.py": "NAME = 'my-pkg'\nsetup(name=NAME, version='2.1', package_dir={'': 'lib'}, x=f())"},
            "lib",
        ),
    ],
)
def test_a_manifest_gives_the_version_and_the_layout_without_being_run(files, root):
    package = declared_package(PinnedFiles(files, files, lambda path: files.get(path, "")), "")
    assert (package.name, package.version, package.roots) == ("my-pkg", "2.1", (root,))


@pytest.mark.parametrize("ignored", [False, True])
def test_init_names_no_lockfile_that_a_fresh_clone_lacks(project, ignored):
    files = {"requirements.txt": "pytest==8.0\n  # via -r x", "test_it.py": "def test_it(): pass"}
    project.write({**files, ".gitignore": "requirements.txt" if ignored else ""}).git("init")
    project.text("init", code=0)
    assert ("lockfile:" in (project.path / "evalpin.yaml").read_text()) != ignored
