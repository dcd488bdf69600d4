"""Which interpreter is taken, and that the snapshot wins over what it has installed."""

import json
import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from evalpin.errors import UnsupportedError
from evalpin.sandbox.toolchain.host import describe, find_toolchain, fingerprint
from sandbox_support import attempt, printed, python, text, write

BASE = Path(sys.executable).resolve()
SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)
HOOK = """
    import sys
    from importlib.machinery import PathFinder
    class Editable:
        def find_spec(self, name, path, target=None):
            return PathFinder.find_spec(name, [sys.prefix + "/source"]) if name == "pkg" else None
    sys.meta_path.insert(0, Editable())
"""
INSTALLS = {
    "copy": {f"{SITE}/pkg/__init__.py": "", f"{SITE}/pkg/mod.py": "WHO = 'installed'"},
    "path": {f"{SITE}/pkg.pth": "../../../source"},
    "front of the path": {f"{SITE}/pkg.pth": "import sys; sys.path.insert(0, sys.prefix + '/source')"},
    "hook": {f"{SITE}/pkg.pth": "import hook", f"{SITE}/hook.py": HOOK},
}


@pytest.fixture(autouse=True)
def nothing_active(monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONUSERBASE"):
        monkeypatch.delenv(name, raising=False)


def make_venv(path, files=()):
    venv.create(path, symlinks=True)
    write(path, dict(files))
    return path


def test_the_flag_then_the_active_then_the_projects_environment(tmp_path, monkeypatch):
    own, active = make_venv(tmp_path / ".venv"), make_venv(tmp_path / "active")
    assert find_toolchain(None, tmp_path).python == own / "bin/python"
    monkeypatch.setenv("VIRTUAL_ENV", str(active))
    assert find_toolchain(None, tmp_path).python == active / "bin/python"
    assert find_toolchain(str(own), tmp_path).python == own / "bin/python"


@pytest.mark.parametrize("name", ["/no/such/python", "true", "false"])
def test_a_flag_that_names_no_python_is_refused(name):
    with pytest.raises(UnsupportedError, match=name):
        find_toolchain(name, None)


def test_a_host_without_python_still_runs_commands(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        toolchain = find_toolchain(None, tmp_path)
    assert toolchain.python is None
    assert printed(attempt(tmp_path, "echo 1", job={"toolchain": toolchain})) == "1"


def test_packages_are_evidence_and_move_the_fingerprint_but_the_place_does_not(tmp_path):
    places = [
        make_venv(tmp_path / name, {f"{SITE}/My_Pkg-{v}.dist-info/x": ""}) for name, v in ("a1", "b1", "c2")
    ]
    toolchains = [find_toolchain(str(place), None) for place in places]
    a, b, c = (fingerprint(describe(t, {})) for t in toolchains)
    outcome = attempt(tmp_path, "true", job={"toolchain": toolchains[0]})
    evidence = json.loads(text(outcome, "environment"))
    assert outcome.toolchain == a == b != c
    assert (evidence["python"], evidence["packages"]) == (platform.python_version(), {"my-pkg": "1"})
    assert (evidence["interpreter"], evidence["os"]["system"]) == (
        str(places[0] / "bin/python"),
        platform.system(),
    )


def test_a_shim_and_a_chain_of_links_lead_to_the_real_interpreter(tmp_path, isolation, monkeypatch):
    write(tmp_path, {"shims/python3": '#!/bin/sh\nexec "$(cat .python-version)" "$@"', "links/bin/x": ""})
    (tmp_path / "shims/python3").chmod(0o755)
    (tmp_path / "minor").symlink_to(BASE.parent.parent)
    (tmp_path / "links/bin/python3").symlink_to(f"../../minor/bin/{BASE.name}")
    write(tmp_path, {"project/.python-version": str(tmp_path / "links/bin/python3"), "project/os.py": "1/0"})
    monkeypatch.setenv("PATH", f"{tmp_path}/shims:{os.environ['PATH']}")
    job = {"toolchain": find_toolchain(None, tmp_path / "project")}
    outcome = attempt(
        tmp_path, ["python3", "-c", "import ssl, sys; print(sys.version)"], job=job, isolation=isolation
    )
    assert printed(outcome) == sys.version


def test_packages_installed_for_the_user_are_found(tmp_path, isolation, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    ask = [BASE, "-c", "import site; print(site.getusersitepackages())"]
    write(Path(subprocess.check_output(ask, text=True).strip()), {"mine.py": "print('found')"})
    job = {"toolchain": find_toolchain(str(BASE), None)}
    assert printed(attempt(tmp_path, [str(BASE), "-m", "mine"], job=job, isolation=isolation)) == "found"


@pytest.mark.sandbox
def test_an_environment_made_in_the_projects_root_does_not_show_the_project(tmp_path):
    project = make_venv(tmp_path / "project", {".env": ""})
    job = {"toolchain": find_toolchain(str(project), project), "project": project}
    assert printed(attempt(tmp_path, f"test ! -e {project}/.env && python -c 'print(1)'", job=job)) == "1"


@pytest.mark.slow
@pytest.mark.parametrize("install", INSTALLS)
def test_the_subject_wins_over_an_installed_copy(tmp_path, isolation, install):
    source = {"source/pkg/__init__.py": "", "source/pkg/mod.py": "WHO = 'installed'"}
    job = {"toolchain": find_toolchain(str(make_venv(tmp_path / "env", source | INSTALLS[install])), None)}

    def who(subject):
        command = python("from pkg.mod import WHO; print(WHO)")
        return printed(attempt(tmp_path, command, subject=subject, job=job, isolation=isolation))

    assert who({}) == "installed"
    assert who({"pkg/__init__.py": "", "pkg/mod.py": "WHO = 'root'"}) == "root"
    assert who({"src/pkg/__init__.py": "", "src/pkg/mod.py": "WHO = 'src'"}) == "src"
    assert who({"src/pkg/mod.py": "WHO = 'no init'"}) == "no init"


def test_the_subject_hides_nothing_that_it_does_not_hold(tmp_path):
    installed = {
        f"{SITE}/tools/__init__.py": "print('installed')",
        f"{SITE}/sitecustomize.py": "print('site')",
    }
    job = {"toolchain": find_toolchain(str(make_venv(tmp_path / "env", installed)), None)}
    files = {"tests/run.py": "import tools, helper", "tests/helper.py": "print('beside')"}
    subject = {"tools/script.py": "", "src/helper.py": "print('subject')"}
    outcome = attempt(tmp_path, ["python", "tests/run.py"], files=files, subject=subject, job=job)
    assert printed(outcome).split()[-2:] == ["installed", "beside"]


@pytest.mark.slow
def test_an_environment_made_by_uv_works(tmp_path, isolation):
    uv = shutil.which("uv", path=Path(sys.executable).parent)
    subprocess.run([uv, "venv", "--quiet", "--offline", "--python", BASE, tmp_path / ".venv"], check=True)
    job = {"toolchain": find_toolchain(None, tmp_path), "project": tmp_path}
    outcome = attempt(tmp_path, python("import sys; print(sys.prefix)"), job=job, isolation=isolation)
    assert printed(outcome) == str(tmp_path / ".venv")


def test_the_projects_node_modules_belong_to_the_toolchain(tmp_path, isolation):
    write(
        tmp_path,
        {"project/node_modules/.bin/tool": "#!/bin/sh\ncat node_modules/a", "project/node_modules/a": "1"},
    )
    (tmp_path / "project/node_modules/.bin/tool").chmod(0o755)
    job = {"toolchain": find_toolchain(sys.executable, tmp_path / "project"), "project": tmp_path / "project"}
    assert printed(attempt(tmp_path, ["tool"], job=job, isolation=isolation)) == "1"


def test_pyenvs_choice_is_read_and_its_shim_is_asked_only_when_in_doubt(tmp_path, monkeypatch):
    one, two, asked = (
        make_venv(tmp_path / "pyenv/versions" / name) / "bin/python3" for name in ("1", "2", "3.0")
    )
    write(
        tmp_path,
        {"pyenv/shims/python3": f'#!/bin/sh\nexec {asked} "$@"', "pyenv/version": "1\n", "a/b/c": ""},
    )
    (tmp_path / "pyenv/shims/python3").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "pyenv/shims"))
    monkeypatch.delenv("PYENV_VERSION", raising=False)
    assert find_toolchain(None, tmp_path / "a/b").python == one
    write(tmp_path, {"a/.python-version": "2\r\n"})
    assert find_toolchain(None, tmp_path / "a/b").python == two
    monkeypatch.setenv("PYENV_VERSION", "3")
    assert find_toolchain(None, tmp_path / "a/b").python == asked
