"""The GitHub action and the GitLab recipe: their own steps, against a local git remote and a `file://` store."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import pytest
import yaml

import evalpin
from ci_support import GitHub
from frameworks_support import tool
from support import EVALPIN, ROOT, Project

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
RECIPE = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())["evalpin"]
HARMLESS = ("dates.py", "strptime(text,", "strptime(text.strip(),")
REGRESSION = ("dates.py", '"%B %d, %Y", ', "")
WEAKER_GATE = ("release.yaml", "margin: 0.03", "margin: 0.5")


class Job(NamedTuple):
    code: int
    log: str
    summary: str
    reports: Path


class Forge:
    """A repository with `examples/regression` in its folder `evals`, a shared store, and throw-away runners."""

    def __init__(self, root):
        self.root, self.remote = root, (root / "remote").as_uri()
        self.project = Project(root / "origin")
        self.project.git("init", "--initial-branch", "main")
        self.project.git("commit", "--allow-empty", "--message", "Start")

    def adopt(self, branch):
        shutil.copytree(ROOT / "examples/regression", self.project.path / "evals")
        self.commit(branch, lock=True)

    def commit(self, branch, edit=None, *, lock=False):
        self.project.git("checkout", "-B", branch, "main")
        if edit:
            file, old, new = self.project.path / "evals" / edit[0], *edit[1:]
            assert old in file.read_text()
            file.write_text(file.read_text().replace(old, new))
        if lock:
            evalpin.lock(
                evalpin.open_store(self.root / "laptop"), self.project.path / "evals", free=["subject"]
            )
        self.project.git("add", ".")
        self.project.git("commit", "--message", "Change")

    def merge(self, branch):
        self.project.git("checkout", "main")
        self.project.git("merge", branch)

    def baseline(self):
        store = evalpin.open_store(Path(mkdtemp(dir=self.root)), remote=self.remote)
        return evalpin.show(store, "main").run_id

    def checkout(self, branch):
        machine = Project(Path(mkdtemp(dir=self.root)))
        machine.git("clone", "--depth=1", "--branch", branch, self.project.path.as_uri(), "work")
        machine.git("-C", "work", "checkout", "--detach")
        return machine.path

    def github(self, branch, *, fork=False, install=False, api_url="", **inputs):
        """Runs the action's `run` steps as GitHub does. Its one `uses` step uploads the reports."""
        machine = self.checkout(branch)
        if not install:
            (machine / "evalpin/bin").mkdir(parents=True)
            (machine / "evalpin/bin/evalpin").symlink_to(EVALPIN)
        proposed = "" if branch == "main" else "guest/project" if fork else "team/project"
        values = {"github.event.repository.default_branch": "main", "github.token": "the-job's-token"}
        event = {"repository": {"default_branch": "main"}}
        if proposed:
            event["pull_request"] = {"number": 1, "head": {"sha": "a" * 40, "repo": {"full_name": proposed}}}
        (machine / "event.json").write_text(json.dumps(event))

        def expand(text):
            return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: values[match[1]], text)

        given = {"directory": "evals", "remote": self.remote, **inputs}
        for name, declared in ACTION["inputs"].items():
            values[f"inputs.{name}"] = given.get(name, expand(declared["default"]))
        files = {name: machine / name for name in ("GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        env = os.environ | {
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": ROOT,
            "GITHUB_ACTOR": "author",
            "GITHUB_API_URL": api_url,
            "GITHUB_EVENT_NAME": "pull_request" if proposed else "push",
            "GITHUB_EVENT_PATH": machine / "event.json",
            "GITHUB_REPOSITORY": "team/project",
            "GITHUB_REF": "refs/pull/1/merge" if proposed else "refs/heads/main",
            "RUNNER_TEMP": machine,
            "XDG_CONFIG_HOME": machine / "config",
            **files,
        }
        for file in files.values():
            file.touch()
        for step in filter(lambda step: "run" in step, ACTION["runs"]["steps"]):
            path = os.pathsep.join([*files["GITHUB_PATH"].read_text().split(), env["PATH"]])
            own = {name: expand(value) for name, value in step.get("env", {}).items()}
            folder = machine / "work" / expand(step.get("working-directory", "."))
            done = _bash(step["run"], folder, env | own | {"PATH": path})
            assert done.returncode == 0 or step.get("id") == "gate", done.stdout
        outputs = dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())
        assert outputs.keys() == ACTION["outputs"].keys() and outputs["exit-code"] == str(done.returncode)
        return Job(
            done.returncode, done.stdout, files["GITHUB_STEP_SUMMARY"].read_text(), Path(outputs["reports"])
        )


def _bash(script, folder, env):
    argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    return subprocess.run(
        argv, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


@pytest.fixture
def forge(tmp_path):
    return Forge(tmp_path)


def test_the_action_passes_promotes_and_blocks_a_regression(forge):
    forge.adopt("adopt")
    job = forge.github("adopt")
    assert job.code == 3 and "has no evalpin.lock here yet" in job.log, job.log
    forge.merge("adopt")
    job = forge.github("main")
    assert job.code == 3 and "is the first baseline 'main'" in job.log, job.log
    first = forge.baseline()

    forge.commit("harmless", HARMLESS)
    job = forge.github("harmless")
    assert job.code == 0 and job.summary.startswith("### ✅ PASS") and first[:12] in job.summary, job.log
    assert forge.baseline() == first
    forge.merge("harmless")
    assert forge.github("main").code == 0
    assert (second := forge.baseline()) != first

    forge.commit("regression", REGRESSION)
    head = (forge.project.path / ".git/refs/heads/regression").read_text().strip()
    with GitHub("the-job's-token", head) as github:
        job = forge.github("regression", comment="true", api_url=github.url)
    assert [comment["body"].partition("\n")[2].strip() for comment in github.comments] == [
        job.summary.strip()
    ]
    assert job.code == 1 and "::error title=date-parser%3A no-regression FAIL::" in job.log, job.log
    assert "**lost**" in job.summary and "dates.py was changed" in job.summary
    assert sorted(file.name for file in job.reports.iterdir()) == ["junit.xml", "report.html", "report.md"]
    assert "-FORMATS = " in (job.reports / "report.html").read_text()
    forge.merge("regression")
    assert forge.github("main").code == 1
    assert forge.baseline() == second


def test_only_a_proposal_stops_early(forge):
    shutil.copytree(ROOT / "examples/sequential", forge.project.path / "evals")
    forge.commit("main", ("test_sums.py", "range(1000)", "range(200)"), lock=True)
    forge.commit("harmless", ("assistant.py", "int(left) + int(right)", "int(right) + int(left)"))
    proposed = forge.github("harmless", remote="")
    assert proposed.code == 0 and "stopped after" in proposed.summary, proposed.log
    forge.merge("harmless")
    merged = forge.github("main")
    assert merged.code == 0 and "stopped after" not in merged.summary, merged.log
    assert "is the first baseline 'main'" in merged.log


def test_a_change_cannot_weaken_its_gate_until_it_is_approved(forge):
    forge.adopt("main")
    forge.commit("weaker", WEAKER_GATE, lock=True)
    job = forge.github("weaker")
    assert job.code == 2 and "margin changed from 0.03 to 0.5" in job.log, job.log
    assert not job.summary and not job.reports.exists()
    assert forge.github("weaker", approved="true").code == 0


def test_a_fork_is_gated_without_the_remote_and_pushes_nothing(forge):
    forge.adopt("main")
    forge.commit("regression", REGRESSION)
    (forge.root / "locked" / "format").mkdir(parents=True)
    (forge.root / "locked" / "format" / "loop").symlink_to("loop")
    closed = (forge.root / "locked" / "format" / "loop").as_uri()
    job = forge.github("regression", fork=True, remote=closed)
    assert job.code == 1 and "goes on without it" in job.log and job.summary.count("### ❌") == 1, job.log
    assert forge.github("regression", remote=closed).code == 5
    assert forge.github("regression", fork=True).code == 1
    assert not (forge.root / "remote").exists()


def test_without_a_remote_a_merge_is_compared_with_its_parent(forge):
    forge.adopt("main")
    forge.commit("main", REGRESSION)
    job = forge.github("main", remote="", install=True)
    assert job.code == 1 and "**lost**" in job.summary, job.log


def test_inputs_are_never_shell_text(forge):
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
    forge.adopt("main")
    command = f"$(touch${{IFS}}{forge.root}/evaluated)"
    assert forge.github("main", baseline=command, args=f"--python {command}").code == 2
    assert not (forge.root / "evaluated").exists()


def test_the_gitlab_recipe_promotes_and_blocks(forge):
    forge.adopt("main")
    forge.commit("regression", REGRESSION)
    source = Project(forge.root / "evalpin")  # its install.sh links the installed command, which is quicker
    source.write({"action/install.sh": f'mkdir "$1/bin" && ln -s {EVALPIN} "$1/bin"'})
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Start"]):
        source.git(*arguments)
    (forge.root / "origin.git").symlink_to(forge.project.path)
    predefined = {"GITLAB_CI": "true", "CI_DEFAULT_BRANCH": "main", "CI_PROJECT_ID": "1"}
    merged = {"CI_PIPELINE_SOURCE": "push", "CI_COMMIT_BRANCH": "main"}
    merge_request = {"CI_PIPELINE_SOURCE": "merge_request_event", "CI_MERGE_REQUEST_PROJECT_ID": "1"}
    upstream = {"CI_PROJECT_ID": "2", "CI_MERGE_REQUEST_PROJECT_URL": forge.project.path.as_uri()}
    own = {"EVALPIN_GIT_URL": str(source.path), "EVALPIN_COMMIT": "HEAD"}
    assert own.keys() == RECIPE["variables"].keys()
    for branch, event, code in (
        ("main", merged, 3),
        ("regression", merge_request, 1),
        ("regression", merge_request | upstream, 1),
    ):
        folder = forge.checkout(branch) / "work" / "evals"
        if "CI_MERGE_REQUEST_PROJECT_URL" in event:
            Project(folder).git("remote", "remove", "origin")
        variables = predefined | event | own
        env = os.environ | variables | {"EVALPIN_REMOTE": forge.remote, "TMPDIR": str(forge.root)}
        done = _bash("\n".join(RECIPE["script"]), folder, env)
        assert done.returncode == code, done.stdout
        assert (folder / RECIPE["artifacts"]["reports"]["junit"]).exists()
        assert forge.baseline()[:12] in (folder / "evalpin-report/report.md").read_text()


def test_actionlint_and_shellcheck_accept_the_workflows_and_scripts(project):
    programs = tool("actionlint") / "bin"
    project.git("init")
    project.write({"evalpin/action.yml": (ROOT / "action.yml").read_bytes()})
    for example in (ROOT / "examples/ci").glob("github*.yml"):
        # With the action in the repository, actionlint checks its metadata and the inputs given to it too.
        local = example.read_text().replace("uses: OWNER/REPOSITORY@COMMIT", "uses: ./evalpin")
        project.write({f".github/workflows/{example.name}": example.read_bytes()})
        project.write({f".github/workflows/local-{example.name}": local})
    project.write({f"step{n}.sh": step.get("run", "") for n, step in enumerate(ACTION["runs"]["steps"])})
    scripts = [*project.path.glob("*.sh"), *(ROOT / "action").glob("*.sh")]
    for argv in (["actionlint"], ["shellcheck", "--shell=bash", *scripts]):
        env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
        done = subprocess.run(argv, cwd=project.path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
