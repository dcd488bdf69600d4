"""A third party's runner and reader, found through the entry points that `examples/plugin` declares."""

import shutil
import tomllib

import pytest

from support import ROOT, Project

PLUGIN = ROOT / "examples" / "plugin"


@pytest.fixture
def installed(tmp_path):
    """The variables under which the plugin is installed. It is laid out by hand, since a build needs a registry."""
    declared = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]
    points = [
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in declared["entry-points"].items()
    ]
    site = Project(shutil.copytree(PLUGIN / "src", tmp_path / "site"))
    site.write({"evalpin_tap-1.0.0.dist-info/entry_points.txt": "".join(points)})
    site.write({"evalpin_tap-1.0.0.dist-info/METADATA": f"Name: {declared['name']}\nVersion: 1.0.0\n"})
    return {"PYTHONPATH": str(site.path)}


@pytest.mark.slow
def test_its_runner_runs_and_replays_and_is_unknown_without_it(project, installed):
    shutil.copytree(PLUGIN / "demo", project.path, dirs_exist_ok=True)
    assert "tap" in project.json("run", code=2).error
    assert project.json("check", env=installed, code=0).data["cells"][0]["bare"]["cases"] == 3
    [metric] = project.stays_green(env=installed)["metrics"]
    assert (metric["id"], metric["observed"], metric["excluded"]) == ("passed", 2, 1)
    assert project.json("replay", "latest", env=installed, code=0).data["replay"]["reproduced"]


@pytest.mark.parametrize(("tap", "code"), [("1..2\nok 1 - a\nnot ok 2 - b\n", 1), ("1..2\nok 1 - a\n", 5)])
def test_its_reader_serves_import(project, installed, tap, code):
    imported = project.write({"out.tap": tap}).json(
        "import", "out.tap", "--format", "tap", env=installed, code=code
    )
    assert imported.data["gate"]["decision"] == "block"
