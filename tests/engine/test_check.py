"""`evalpin check` finds each case that the pinned run has otherwise than the user's own, and says why."""

import os
import pty
import socket
import subprocess

import pytest

from support import SCORES_WORKFLOW, scores

KEY = "dummy-key-123456"
PYTEST = "runner: pytest\nframework_definition: [tests/test_it.py]\n"


def found(data):
    """Each difference as its kind and the mends, by the last part of the case's name."""
    return {
        one["case_id"].rpartition("::")[2]: (one["kind"], *(cause["mend"] for cause in one["causes"]))
        for one in data["differences"]
    }


@pytest.mark.slow
@pytest.mark.sandbox
def test_each_cause_is_named_with_the_line_that_mends_it(project, tmp_path):
    (tmp_path / "programs").mkdir()
    (tmp_path / "programs/grader").write_text("#!/bin/sh\n")
    (tmp_path / "programs/grader").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as server:
        tests = f"""
            import glob, os, shutil, socket, pytest
            def test_same(): pass
            def test_fails_on_both_sides(): assert False
            @pytest.mark.skipif("MODEL_KEY" not in os.environ, reason="no MODEL_KEY")
            def test_secret(): assert not os.environ["MODEL_KEY"]
            def test_variable(): os.environ["MODEL_SIZE"]
            def test_fails_only_bare(): assert os.environ.get("MODEL_SIZE") is None
            @pytest.mark.parametrize("path", [*glob.glob("data/*"), "always"])
            def test_listed(path): pass
            def test_file(): open("data/answers.txt")
            @pytest.mark.skipif(not shutil.which("grader"), reason="grader is not installed")
            def test_program(): pass
            def test_network(): socket.create_connection({server.getsockname()})
            def test_writes(): open("made", "w"); os.remove("made")
            """
        other = "def test_unpinned(): pass"
        files = {"tests/test_it.py": tests, "tests/test_other.py": other, "data/answers.txt": ""}
        project.write({"evalpin.yaml": PYTEST, **files})
        env = {
            "MODEL_KEY": KEY,
            "MODEL_SIZE": "enormous",
            "PATH": f"{tmp_path}/programs:{os.environ['PATH']}",
        }
        result = project.json("check", env=env, code=1)
    assert found(result.data) == {
        "test_secret": ("skipped", "environment: {secrets: [MODEL_KEY]}"),
        "test_variable": ("decided", "environment: {env: {MODEL_SIZE: VALUE}}"),
        "test_fails_only_bare": ("decided", "environment: {env: {MODEL_SIZE: VALUE}}"),
        "test_listed[data/answers.txt]": ("absent", "framework_definition: [data/answers.txt]"),
        "test_file": ("decided", "framework_definition: [data/answers.txt]"),
        "test_program": ("skipped", "runner: {requires: [grader]}"),
        "test_network": ("decided", "environment: {network: {allow: ['HOST:PORT']}}"),
        "test_writes": ("decided", "environment: {workspace: rw}"),
        "test_unpinned": ("absent", "framework_definition: [tests/test_other.py]"),
    }
    assert KEY not in result.stdout + result.stderr and "enormous" not in result.stdout + result.stderr


@pytest.mark.slow
def test_a_sound_suite_agrees_in_every_cell_and_leaves_only_its_pinned_runs(project):
    tests = """
        import os, pytest
        @pytest.mark.parametrize("path", [__file__])
        def test_path(path): pass
        def test_cell(): assert os.environ["SIZE"] == "small"
        """
    workflow = PYTEST + "shards: 2\nmatrix: {env: {SIZE: [small, large]}}"
    project.write({"evalpin.yaml": workflow, "tests/test_it.py": tests})
    data = project.json("check", env={"SIZE": "mine"}, code=0).data
    assert [(cell["bare"]["cases"], cell["pinned"]["cases"]) for cell in data["cells"]] == [(2, 2), (2, 2)]
    assert {run["run_id"] for run in project.json("runs").data["runs"]} == {
        c["run_id"] for c in data["cells"]
    }
    left = {str(path.relative_to(project.path)) for path in project.path.rglob("*")}
    assert {path for path in left if ".evalpin" not in path} == {"evalpin.yaml", "tests", "tests/test_it.py"}


def test_a_file_that_only_a_glob_names_is_a_cause(project):
    workflow = SCORES_WORKFLOW.replace("cp scores.jsonl", "sh find.sh && cp scores.jsonl")
    files = {"scores.jsonl": scores(1), "find.sh": 'find . -name "*.db" | grep -q .', "seed.db": ""}
    project.write({"evalpin.yaml": f"{workflow}subject: [find.sh]", **files})
    assert found(project.json("check", code=1).data) == {"c0": ("absent", "framework_definition: [seed.db]")}


def test_a_side_that_broke_is_never_the_same(project):
    project.write({"evalpin.yaml": SCORES_WORKFLOW, "scores.jsonl": ""})
    assert "NOT COMPARED" in project.text("check", code=5).stdout
    workflow = SCORES_WORKFLOW.replace("cp scores.jsonl", "cat extra.txt && cp scores.jsonl")
    project.write({"evalpin.yaml": workflow, "scores.jsonl": scores(1), "extra.txt": ""})
    assert found(project.json("check", code=1).data) == {
        "c0": ("absent", "framework_definition: [extra.txt]")
    }


def test_the_bare_run_shows_no_secret(project):
    script = 'echo "$DB_PASSWORD $API_TOKEN" >&2; exit 3'
    project.write(
        {"evalpin.yaml": SCORES_WORKFLOW.replace("cp scores.jsonl", f"{script};"), "scores.jsonl": ""}
    )
    result = project.text("check", "-v", env={"DB_PASSWORD": "hunter2222", "API_TOKEN": KEY}, code=5)
    assert "API_TOKEN" in result.stdout
    assert not any(value in result.stdout + result.stderr for value in ("hunter2222", KEY))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "files", "env", "asks"),
    [
        ("environment: {network: {allow: ['127.0.0.1:9']}}", {}, {}, True),
        ("environment: {secrets: [MODEL_KEY]}", {}, {"MODEL_KEY": KEY}, True),
        ("subject: [app.py]", {"app.py": "import openai"}, {"OPENAI_API_KEY": KEY}, True),
        ("subject: [app.py]", {"app.py": "import anthropic", ".env": f"ANTHROPIC_API_KEY={KEY}"}, {}, True),
        ("subject: [app.py]", {"app.py": "MODEL_KEY"}, {"OPENAI_API_KEY": KEY, "MODEL_KEY": KEY}, False),
    ],
    ids=["network", "secrets", "a provider's key", "a key in .env", "a key that is not used"],
)
def test_without_a_terminal_it_refuses_to_pay_twice(project, tmp_path, more, files, env, asks):
    workflow = SCORES_WORKFLOW.replace("cp scores", f"touch {tmp_path}/ran; cp scores") + more
    project.write({"evalpin.yaml": workflow, "scores.jsonl": scores(1), **files})
    result = project.text("check", env=env, code=2 if asks else 0)
    assert ("--yes" in result.stderr, (tmp_path / "ran").exists()) == (asks, not asks)


@pytest.mark.slow
def test_at_a_terminal_it_asks_unless_told_yes(project):
    workflow = SCORES_WORKFLOW + "environment: {secrets: [MODEL_KEY]}"
    project.write({"evalpin.yaml": workflow, "scores.jsonl": scores(1)})
    project.text("check", "--yes", env={"MODEL_KEY": KEY}, code=0)
    for answer, code in ((b"n\n", 2), (b"y\n", 0)):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        process = project.start("check", env={"MODEL_KEY": KEY}, stdin=terminal, stdout=subprocess.DEVNULL)
        assert "Go on?" in process.communicate()[1] and process.returncode == code
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.slow
def test_no_file_is_blamed_where_the_pinned_run_could_not_start(project):
    workflow = "runner: {name: pytest, lockfile: requirements.txt}\nframework_definition: [test_it.py]\n"
    requirements = "--no-index\nabsent==1.0\n"
    project.write(
        {"evalpin.yaml": workflow, "requirements.txt": requirements, "test_it.py": "def test_it(): pass"}
    )
    data = project.json("check", code=1).data
    assert data["cells"][0]["pinned"]["status"] == "unsupported"
    [cause] = data["differences"][0]["causes"]
    assert "could not start" in cause["message"] and cause["mend"] is None
