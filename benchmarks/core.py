"""Running and pinning, beside DVC and `cp`; and the same at ten times the size."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from harness import EVALPIN, TOOLS, alternate, compare, compile_sources, measure, tenfold

DVC = TOOLS / "dvc/bin/dvc"
QUIET = {"DVC_NO_ANALYTICS": "1"}

TRIVIAL = """\
runner: {name: command, command: [sh, check.sh], result: {path: scores.csv, format: scores}}
framework_definition: [check.sh, scores.csv]
"""

FOUR_COPIES = (
    "mkdir ../copies && for n in 1 2 3 4; do cp data ../copies/$n; done && cd ../copies && sync 1 4 && rm 2 3"
)
"""As many copies as a run makes of a large file: the pinned one, the workspace's, the runner's and the artifact."""


def dvc_project(folder):
    folder.mkdir()
    for command in (["init", "--no-scm"], ["config", "core.check_update", "false"]):
        measure([DVC, *command], folder, QUIET)
    return folder


def project(folder, files):
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def settle():
    """No trial pays for what an earlier one left unwritten."""
    os.sync()


def settled(argv, folder, env=None):
    settle()
    return measure(argv, folder, env)


def trivial_run(scratch):
    cases = "case_id,criterion,passed\n" + "".join(f"c{n},passed,true\n" for n in range(20))
    files = {"check.sh": 'cp scores.csv "$EVALPIN_OUT"\n', "scores.csv": cases}
    plain = project(scratch / "plain", {**files, "evalpin.yaml": TRIVIAL})
    rule = "gate_policy: {rules: [{id: floor, metric: passed, min: 0.5}]}\n"
    ruled = project(scratch / "ruled", {**files, "evalpin.yaml": TRIVIAL + rule})
    peer = dvc_project(scratch / "dvc")
    (peer / "scores.csv").write_text(cases)
    stage = "stages: {check: {cmd: cp scores.csv out.csv, deps: [scores.csv], outs: [out.csv]}}\n"
    (peer / "dvc.yaml").write_text(stage)
    for folder in (plain, ruled):  # The lock approves the cases of the run before it.
        measure([EVALPIN, "run"], folder)
        measure([EVALPIN, "lock"], folder)
    run = [EVALPIN, "run", "--locked", "--isolation", "required"]
    ours, with_rule, theirs = alternate(
        lambda: settled(run, plain),
        lambda: settled(run, ruled),
        lambda: settled([DVC, "repro", "-f"], peer, QUIET),
        rounds=51,
    )
    compare("trivial `run --locked`, sandboxed and durable", ours, "`dvc repro -f`", theirs)
    compare("the same with a rate rule", with_rule, "`dvc repro -f`", theirs)


def with_small_files(folder, count):
    for n in range(count):
        file = folder / "data" / str(n // 500) / f"{n}.bin"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(os.urandom(4096))
    return folder


def pinning_project(folder):
    return project(
        folder, {"evalpin.yaml": "runner: {name: command, command: ['true']}\nframework_definition: [data]"}
    )


def pin_cold(folder):
    shutil.rmtree(folder / ".evalpin", ignore_errors=True)
    return settled([EVALPIN, "resolve"], folder)


def run_once(folder):
    return settled([EVALPIN, "run"], folder)


def copy_and_remove(folder):
    """What the file system alone asks for a workspace of these files."""
    return settled(["sh", "-c", "cp -r data ../copy && rm -r ../copy"], folder)


def small_files(scratch):
    ours, peer = with_small_files(pinning_project(scratch / "ours"), 10_000), dvc_project(scratch / "dvc")
    shutil.copytree(ours / "data", peer / "data")
    state = {**QUIET, "DVC_SITE_CACHE_DIR": str(scratch / "dvc-state")}

    def add_cold():
        for leftover in (peer / ".dvc/cache", scratch / "dvc-state"):
            shutil.rmtree(leftover, ignore_errors=True)
        (peer / "data.dvc").unlink(missing_ok=True)
        return settled([DVC, "add", "data"], peer, state)

    time.sleep(2)  # the stat cache does not trust a file that has only just changed
    cold, added = alternate(lambda: pin_cold(ours), add_cold, rounds=9)
    compare("pin 10,000 files of 4 KB, cold", cold, "`dvc add`", added)
    warm, status = alternate(
        lambda: measure([EVALPIN, "resolve"], ours), lambda: measure([DVC, "status"], peer, state), rounds=21
    )
    compare("pin them again, unchanged", warm, "`dvc status`", status)

    [run] = alternate(lambda: run_once(ours))
    larger = with_small_files(pinning_project(scratch / "larger"), 100_000)
    [large_cold] = alternate(lambda: pin_cold(larger), rounds=3)
    tenfold("pin 100,000 files, cold", large_cold, "10,000", cold)
    large_run, copied = alternate(lambda: run_once(larger), lambda: copy_and_remove(larger), rounds=3)
    tenfold("run on 100,000 files", large_run, "10,000", run)
    compare("the same run", large_run, "`cp -r` and `rm -r`", copied)


def large_file(scratch):
    ours = pinning_project(scratch / "ours")
    with (ours / "data").open("wb") as file:
        for _ in range(1024):
            file.write(os.urandom(2**20))

    def afresh(*argv):
        """All results go, so that each trial finds the same free memory and disk blocks."""
        shutil.rmtree(ours / ".evalpin", ignore_errors=True)
        shutil.rmtree(scratch / "copies", ignore_errors=True)
        return settled(argv, ours)

    pinned, copied = alternate(
        lambda: afresh(EVALPIN, "resolve"),
        lambda: afresh("sh", "-c", "mkdir ../copies && cp data ../copies && sync ../copies/data"),
        rounds=5,
    )
    compare("pin one 1 GB file", pinned, "`cp` and `sync`", copied)
    (ours / "evalpin.yaml").write_text(
        "runner: {name: command, command: [sh, -c, '(echo; cat data) >$EVALPIN_OUT/copy']}\n"
        "framework_definition: [data]\nenvironment: {limits: {max_result_mb: 2048}}"
    )
    run, copied = alternate(
        lambda: afresh(EVALPIN, "run"),
        lambda: afresh("sh", "-c", FOUR_COPIES),
        rounds=3,
    )
    compare("run with a 1 GB input and a 1 GB artifact, cold", run, "four `cp`, two with `sync`", copied)


if __name__ == "__main__":
    compile_sources()
    subprocess.run([DVC, "--version"], check=True, capture_output=True)
    for benchmark in (trivial_run, small_files, large_file):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CONFIG_HOME"] = scratch
            benchmark(Path(scratch))
