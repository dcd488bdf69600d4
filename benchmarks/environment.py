"""A run in a cached image beside a trivial one, and a second run on many unchanged files beside their pinning.

python benchmarks/environment.py [FILES]
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from core import pin_cold, pinning_project, project, settle, with_small_files
from harness import EVALPIN, NOISE, TOOLS, alternate, compare, compile_sources, describe, measure, row

RUN = [EVALPIN, "run", "--isolation", "required"]
FILES = int(sys.argv[1]) if sys.argv[1:] else 50_000


def build_image(layout, layers):
    """Makes an OCI layout from tar files, and returns what a workflow writes for it."""
    image = ["--image", f"{layout}:latest"]
    for step in (
        ["init", "--layout", layout],
        ["new", *image],
        *(["raw", "add-layer", *image, layer] for layer in layers),
        ["config", *image, "--config.env", "PATH=/opt/python/bin:/bin"],
    ):
        subprocess.run(["umoci", *step], check=True)
    return f"oci:{layout}@{json.loads((layout / 'index.json').read_bytes())['manifests'][0]['digest']}"


def cached_image(scratch):
    """Both images hold busybox, and the Python that `.ci/tools/containers.sh` packs."""
    (scratch / "shell/bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", scratch / "shell/bin/sh")
    with_small_files(scratch / "more", FILES)
    shell, more = (shutil.make_archive(scratch / name, "tar", scratch / name) for name in ("shell", "more"))
    with gzip.open(TOOLS / "containers/python.tar.gz") as packed, open(scratch / "python.tar", "wb") as plain:
        shutil.copyfileobj(packed, plain)
    runner = {"name": "command", "command": ["sh", "-c", ":"]}
    runners = {
        "host.yaml": runner,
        "small.yaml": runner | {"container": build_image(scratch / "small", [shell, plain.name])},
        "large.yaml": runner | {"container": build_image(scratch / "large", [shell, plain.name, more])},
    }
    files = {name: json.dumps({"version": 2, "runner": keys}) for name, keys in runners.items()}
    folder = project(scratch / "project", files)
    trials = [partial(measure, [*RUN, name], folder) for name in runners]
    _, *first_runs = (trial() for trial in trials)
    settle()
    host, *cached_runs = alternate(*trials, rounds=21)
    images = ("a cached image with Python", f"that image with {FILES:,} more files")
    for image, first, cached in zip(images, first_runs, cached_runs, strict=True):
        is_slower = cached.seconds > host.seconds * NOISE
        added = f"adds {cached.seconds - host.seconds:.2f} s" if is_slower else "about the same"
        row(f"a trivial run in {image}", describe(cached), f"no image: {describe(host)}", added)
        row("its first run, which stores and unpacks the image", describe(first))


def unchanged_files(scratch):
    folder = with_small_files(pinning_project(scratch / "files"), FILES)
    (folder / "writable.yaml").write_text(
        "runner: {name: command, command: [sh, -c, 'echo >made && echo >>data/0/0.bin']}\n"
        "framework_definition: [data]\nenvironment: {workspace: rw}"
    )
    time.sleep(2)  # the stat cache does not trust a file that has only just changed
    [cold] = alternate(lambda: pin_cold(folder), rounds=3)
    measure(RUN, folder)
    settle()
    warm, read_only, writable = alternate(
        lambda: measure([EVALPIN, "resolve"], folder),
        lambda: measure(RUN, folder),
        lambda: measure([*RUN, "writable.yaml"], folder),
    )
    for work, cost in (
        (f"a second run on {FILES:,} unchanged files", read_only),
        ("the same with `workspace: rw`, and a runner that writes", writable),
    ):
        compare(work, cost, "pinning them, cold", cold)
        compare("the same run", cost, "pinning them again", warm)


if __name__ == "__main__":
    compile_sources()
    for benchmark in (cached_image, unchanged_files):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CONFIG_HOME"] = scratch
            benchmark(Path(scratch))
