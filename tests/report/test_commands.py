"""`report`, `view`, `doctor`, `completion`, `lock --check`, the help, and how a terminal shows them."""

import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import click
import pytest
import yaml

from evalpin.cli.main import evalpin as group
from report_support import imported, regression, row
from support import EVALPIN, ROOT, SCORES_WORKFLOW, scores


def program(folder, name, script):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return folder / name


def in_terminal(project, *args, env):
    ours, theirs = pty.openpty()
    process = project.start(*args, env=env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    output = b""
    with suppress(OSError):  # Linux ends a terminal's output with an error
        while chunk := os.read(ours, 65536):
            output += chunk
    os.close(ours)
    process.wait()
    return output.decode()


@pytest.mark.slow
def test_report_takes_its_format_from_the_file_and_exits_0(project, store):
    imported(store, [row("c", False)])
    for name, start in {"new/r.html": "<!doctype html>", "r.XML": "<?xml"}.items():
        assert project.json("report", "latest", "-o", name, code=0).data["file"] == name
        assert (project.path / name).read_text("utf-8").startswith(start)
    assert project.json("report", "--history", code=0).data["text"].startswith("### History")
    assert "no JUnit form" in project.json("report", "--history", "--format", "junit", code=2).error
    assert "cannot write" in project.json("report", "-o", "r.XML/below", code=2).error


def test_view_hands_the_page_to_the_browser(project, store, tmp_path):
    run = imported(store, [row("c", False)])
    browser = program(tmp_path / "bin", "browser", f'echo "$1" >{tmp_path}/opened')
    file = Path(project.json("view", env={"BROWSER": str(browser)}, code=0).data["file"])
    assert (tmp_path / "opened").read_text().strip() == file.as_uri()
    assert run.run_id in file.read_text("utf-8")


def test_doctor_names_what_is_absent_with_its_fix_and_writes_nothing(project, tmp_path):
    program(tmp_path / "bin", "bwrap", "echo 'No permissions to create new namespace' >&2; exit 1")
    answer = project.json("doctor", env={"PATH": str(tmp_path / "bin")}, code=0)
    checks = {check["name"]: check for check in answer.data["checks"]}
    assert checks["pytest"]["ok"] and checks["pytest"]["message"] == pytest.__version__
    assert not any(checks[name]["ok"] for name in ("sandbox", "git", "promptfoo", "deepeval"))
    assert ("sysctl" if sys.platform == "linux" else "needs Linux") in checks["sandbox"]["message"]
    assert "npm install" in checks["promptfoo"]["message"]
    assert not list(project.path.iterdir())


@pytest.mark.sandbox
def test_doctor_finds_a_working_sandbox_and_a_store_that_it_cannot_open(project):
    text = project.write({".evalpin/format": "evalpin store 99"}).text("doctor", code=0).stdout
    assert "ok         sandbox" in text and "upgrade Evalpin" in " ".join(text.split())


@pytest.mark.slow
def test_the_pre_commit_hook_checks_the_lock_and_never_writes_it(project):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    _, *check = hook["entry"].split()
    project.write({"evalpin.yaml": SCORES_WORKFLOW, "scores.jsonl": scores(passed=1)})
    assert "there is no evalpin.lock" in project.text(*check, code=2).stderr
    project.text("lock", code=0)
    project.text(*check, code=0)
    approved = (project.path / "evalpin.lock").read_bytes()
    project.write({"scores.jsonl": scores(passed=2)})
    assert "scores.jsonl was changed" in project.text(*check, code=2).stderr
    assert (project.path / "evalpin.lock").read_bytes() == approved


def test_bash_completes_commands_options_and_choices(project):
    script = """
        eval "$(evalpin completion bash 2>/dev/null)"
        function=$(complete -p evalpin | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        for line in "evalpin rep" "evalpin report --for" "evalpin report --format j"; do
            COMP_WORDS=($line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); COMPREPLY=()
            $function evalpin; echo "${COMPREPLY[*]}"
        done
    """
    if int(subprocess.check_output(["bash", "-c", "echo $BASH_VERSINFO"])) < 5:
        pytest.skip("completion needs a newer bash than the one that macOS ships")
    env = {**os.environ, "PATH": f"{EVALPIN.parent}:{os.environ['PATH']}"}
    output = subprocess.check_output(["bash", "-c", script], env=env, cwd=project.path, text=True)
    assert output.splitlines() == ["replay report", "--format", "junit"]


@pytest.mark.parametrize("name", group.list_commands(click.Context(group)))
def test_the_help_of_each_command_has_an_example_that_parses(name):
    root = click.Context(group)
    command = group.get_command(root, name)
    _, _, examples = command.get_help(click.Context(command, root, name)).partition("Example:")
    calls = [
        shlex.split(call)
        for call in examples.replace("$(", "\n").replace(')"', "").splitlines()[1:]
        if "evalpin" in call
    ]
    assert any(name in words for words in calls)
    for words in calls:
        for call in _simple_commands(words):
            called = group.get_command(root, call[1])
            parser = called.make_parser(click.Context(called, root))
            values, rest, _ = parser.parse_args(call[2:])  # it opens no file, unlike a whole context
            assert not rest
            for parameter in called.params:
                given = values.get(parameter.name)
                assert not parameter.required or (isinstance(given, str | tuple) and given), parameter.name
                assert (
                    not isinstance(parameter.type, click.Choice)
                    or not isinstance(given, str)
                    or given in parameter.type.choices
                )


def _simple_commands(words):
    """The calls of evalpin in a line, without the shell's operators and what follows them."""
    call = []
    for word in [*words, ";"]:
        if word in ("&&", "|", ";") or word.startswith((">", "#")):
            if call[:1] == ["evalpin"]:
                yield call
            call = []
        else:
            call.append(word)


@pytest.mark.slow
def test_a_terminal_gets_colour_unless_no_color_is_set(project, store):
    regression(store)
    assert "\x1b[31m" in in_terminal(project, "show", "latest", env={"NO_COLOR": ""})
    for args in (["show", "latest"], ["doctor"], ["show", "absent"]):
        assert "\x1b" not in in_terminal(project, *args, env={"NO_COLOR": "1"})


def test_a_narrow_terminal_folds_and_cuts_no_digest(project, store):
    run = regression(store)
    lines = project.text("show", "latest", env={"COLUMNS": "50"}, code=0).stdout.splitlines()
    assert [line.split()[-1] for line in lines if len(line) > 50] == [run.workflow]
    assert lines[lines.index("Cases: 20 lost, 1 gained, 2 more failed, 77") + 2] == "  lost     ticket-050"


def test_outside_github_a_run_loads_no_report_writer(project):
    project.write({"evalpin.yaml": SCORES_WORKFLOW, "scores.jsonl": scores(passed=1)})
    probe = "import sys\ntry: import evalpin.__main__\nfinally: print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", probe, "run"], cwd=project.path, text=True)
    loaded = {name.removeprefix("evalpin.report.") for name in output.split() if "evalpin.report." in name}
    assert loaded == {"figures", "formats", "formats.terminal", "looks", "text", "wording"}
