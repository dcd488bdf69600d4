"""Records this version in tests/fixtures, for all later ones to be tested against. Run it once per release.

PYTHONPATH=tests/helpers .venv/bin/python tests/compat/record.py

Between releases, `--unreleased` adds new functions, flags and keys to unreleased.txt.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import compat_surface as surface
import evalpin
from compat_team import TeamTour
from compat_tour import Tour
from support import ROOT

UV = Path(sys.executable).with_name("uv")


def record(target, scratch):
    # Evidence names the interpreter, so the runs get one that lies in nobody's home folder.
    venv = scratch / "venv"
    subprocess.run([UV, "venv", "--python", "/usr/bin/python3", venv], check=True)
    subprocess.run([UV, "pip", "install", "--python", venv, "pytest"], check=True)
    os.environ["XDG_CONFIG_HOME"] = str(scratch / "config")
    env = {"VIRTUAL_ENV": str(venv), "PATH": "/usr/bin:/bin"}
    tours = {"files": Tour(scratch / "release", env), "team": TeamTour(scratch / "team", env)}

    target.mkdir(parents=True)
    lines = surface.declared()
    for name, tour in tours.items():
        lines |= {*surface.documents(tour), *surface.sql(tour)}
        shown = surface.shown(evalpin.open_store(tour.folder / "store"))
        (tour.folder / "shown.json").write_text(json.dumps(shown))
        shutil.rmtree(tour.folder / "store/cache")
        shutil.make_archive(str(target / name), "xztar", tour.folder)
    (target / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
    surface.UNRELEASED.write_text("")


def record_unreleased():
    kept = set(surface.UNRELEASED.read_text("utf-8").splitlines())
    lines = kept | (surface.declared() - surface.promised())
    surface.UNRELEASED.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8")


if __name__ == "__main__":
    if sys.argv[1:] == ["--unreleased"]:
        record_unreleased()
    else:
        with tempfile.TemporaryDirectory() as folder:
            record(ROOT / "tests" / "fixtures" / evalpin.__version__, Path(folder))
