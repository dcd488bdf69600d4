"""What a workflow of version 2 pins, and what both versions say of the rest."""

import os
import shutil
import socket

import pytest

import evalpin
from evalpin.engine.pin.project import products
from evalpin.engine.pin.project.root import propose_root
from evalpin.errors import ConfigError, DriftError
from support import Project

PYTEST = "version: 2\nrunner: pytest\n"
TEST = "def test_it(): pass\n"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12345\n"


def commit(project, *forced):
    project.git("init", "-q")
    project.git("add", ".")
    if forced:
        project.git("add", "-f", *forced)
    project.git("commit", "-qm", "change")


def parts(store):
    """The paths of the definition, and those of the subject."""
    trees = evalpin.resolve(store).cells[0][1].trees(store)
    return [{*tree.files, *tree.links, *tree.folders} for tree in trees.values()]


def notices(store):
    return "\n".join(evalpin.resolve(store).notices)


@pytest.mark.parametrize(
    ("definition", "subject"),
    [
        (
            {
                "tests/test_a.py": "# see CHANGELOG.md and 'notes.txt'\nopen('cases.jsonl'); open('prompt.txt')",
                "tests/data/in.txt": "",
                "conftest.py": "pytest_plugins = ['support.fixtures']",
                "support/fixtures.py": "",
                "cases.jsonl": "",
            },
            {"CHANGELOG.md": "", "notes.txt": "", "prompt.txt": "", "app/__init__.py": ""},
        ),
        (
            {"tests/test_a.py": "import app\nfrom testutil import same", "testutil.py": ""},
            {"app.py": "", "testing_support.py": ""},
        ),
        (
            {"app/test_a.py": TEST, "app/__snapshots__/test_a.ambr": "", "app/testing/tests/a_test.py": ""},
            {"app/__init__.py": "", "app/core.py": "", "app/testing/tools.py": "", "app/words.txt": ""},
        ),
        (
            {
                "README.md": "",
                "docs/use.md": ">>> 1\n1",
                "qa/check_a.py": "",
                "qa/in.bin": "",
                "extra.py": "",
            },
            {
                "tox.ini": """
                    [pytest]
                    testpaths = qa docs README.md src
                    python_files = check_*.py
                    addopts = --doctest-modules --doctest-glob *.md -p extra --cov src
                """,
                "docs/history.md": "",
                "src/app.py": "'''>>> 1\n1'''",
                "scripts/test_by_hand.py": "",
            },
        ),
        (
            {
                "evals/test_a.py": "import graders",
                "evals/judge_prompt.txt": "",
                "graders.py": "",
                "pytest.ini": "",
            },
            {"evals/prompts/system.txt": "", "app.py": ""},
        ),
    ],
    ids=["tests folder", "a helper beside the tests", "among the code", "settings", "evaluations"],
)
def test_the_definition_is_what_pytest_collects_with_its_data(project, store, definition, subject):
    project.write({"evalpin.yaml": PYTEST, **definition, **subject})
    assert parts(store) == [set(definition), set(subject)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "section"),
    [
        ("pyproject.toml", "[tool.pytest.ini_options]"),
        ("setup.cfg", "[tool:pytest]"),
        ("tox.ini", "[pytest]"),
    ],
)
def test_only_pytests_section_of_a_shared_file_is_locked(project, store, name, section):
    project.write({"evalpin.yaml": PYTEST, "test_a.py": TEST, name: "[other]\nversion = 1\n"})
    evalpin.lock(store, free=["subject"])
    project.write({name: "[other]\nversion = 2\n", "new_module.py": ""})
    project.text("lock", "--check", code=0)
    project.write({name: f"[other]\nversion = 2\n{section}\naddopts = '-x'\n", "test_b.py": TEST})
    with pytest.raises(DriftError, match=rf"(?s){name}: .*addopts was added.*test_b.py was added"):
        evalpin.run(store, locked=True)


@pytest.mark.parametrize("in_git", [True, False])
def test_needed_products_are_pinned_but_no_credentials_or_litter(project, store, in_git):
    own = {
        ".gitignore": "*.so\n*.mo\n_version.py\ndist/\nbuild/\n.env\n*.json\n*.log\nconfig.py\nlogs/\nscratch.py\n",
        "app/__init__.py": "import config  # build/\nopen('logs/new.log'); open('secrets.json')",
        "web/use.js": "require('../dist/index.js') // 'build'",
    }
    needed = dict.fromkeys(["app/_c.so", "app/_version.py", "app/locale/de/app.mo", "dist/index.js"], "")
    litter = dict.fromkeys(["build/lib/a.py", "app/debug.log", "logs/old.log", "scratch.py", ".env"], "")
    keys = {"secrets.json": "{}", "config.py": "API_KEY = 'abcdefgh1234'"}
    project.write({"evalpin.yaml": PYTEST, "tests/test_a.py": TEST, **own, **needed, **litter, **keys})
    project.write({"env/pyvenv.cfg": "", "env/lib/a.py": ""})
    (project.path / "tests/mail/spam").mkdir(parents=True)
    if in_git:
        commit(project)
    assert parts(store) == [{"tests/test_a.py"}, {*own, *needed, "logs", "tests/mail/spam"}]
    assert "look like credentials and are left out: config.py, secrets.json" in notices(store)


def test_products_move_the_digest_but_not_the_lock(project, store, tmp_path):
    check = "runner: {name: command, command: [sh, -c, 'test -d spool && test ! -s app/_c.so']}"
    project.write(
        {"evalpin.yaml": f"version: 2\n{check}", ".gitignore": "*.so", "app/a.py": "", "app/_c.so": ""}
    )
    (project.path / "spool").mkdir()
    first = evalpin.run(store)
    assert first.allowed
    assert "no lock covers: app/_c.so" in "".join(evalpin.lock(store).notices)
    commit(project)
    project.write({"app/_c.so": "built elsewhere"})
    second = evalpin.run(store, locked=True)
    assert not second.allowed and second.workflow != first.workflow
    project.git("clone", "-q", ".", tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    clone.text("lock", "--check", code=0)
    clone.write({"app/a.py": "changed"}).text("lock", "--check", code=2)


def test_tracked_files_are_pinned_in_version_2_and_named_in_version_1(project, store):
    tracked = ["tests/crash.log", "tests/out/a.txt"]
    project.write(dict.fromkeys([*tracked, "tests/test_a.py", "tests/new.log", "tests/_c.so"], ""))
    project.write(
        {".gitignore": "*.log\nout/\n*.so", "evalpin.yaml": "runner: pytest\nframework_definition: tests"}
    )
    commit(project, *tracked)
    assert parts(store) == [{"tests/test_a.py"}, set()]
    assert "not pinned: tests/crash.log, tests/out/a.txt;" in notices(store)
    assert "not pinned: tests/_c.so;" in notices(store)
    project.write(
        {"evalpin.yaml": "runner: pytest\nframework_definition: [tests, tests/out, '**/*.log', '*/*.so']"}
    )
    assert notices(store) == ""
    project.write({"evalpin.yaml": PYTEST})
    assert parts(store) == [{"tests/test_a.py", *tracked}, {".gitignore", "tests/_c.so"}]


def test_without_git_the_ignore_files_decide(project, store, monkeypatch):
    commit(project.write({"evalpin.yaml": PYTEST, ".gitignore": "*.log", "test_a.py": "", "a.log": ""}))
    monkeypatch.setenv("PATH", "")
    assert parts(store) == [{"test_a.py"}, {".gitignore"}]
    assert "git could not list the files" in notices(store)


def test_a_glob_names_ignored_files(project, store):
    project.write(
        {".gitignore": "*.bin\nbuild/", "a.bin": "", "b/c.bin": "", "build/d.bin": "", "test_a.py": ""}
    )
    project.write({"evalpin.yaml": PYTEST + "subject: ['**/*.bin']"})
    assert parts(store)[1] == {"a.bin", "b/c.bin"}
    project.write({"evalpin.yaml": PYTEST + "subject: ['b/**/*.bin']", "b/notes.txt": "", "b/more/e.bin": ""})
    commit(project)
    assert parts(store)[1] == {"b/c.bin", "b/more/e.bin"}


def test_version_1_names_the_ignored_data_and_empty_folders_that_version_2_pins(project, store):
    project.write(dict.fromkeys(["app/__init__.py", "app/locale/de.mo", "app/table.bin", "app/old.log"], ""))
    project.write({".gitignore": "locale/\n*.bin\n*.log", "tests/test_a.py": "listdir('tests/spool')"})
    project.write({"evalpin.yaml": "runner: pytest\nframework_definition: tests\nsubject: app"})
    for folder in ("tests/spool", "tests/unused"):
        (project.path / folder).mkdir()
    commit(project)
    assert "ignored and so not pinned: app/locale, app/table.bin;" in notices(store)
    assert "empty and so not pinned: tests/spool;" in notices(store)
    project.write({"evalpin.yaml": PYTEST, "tests/spool/.DS_Store": ""})
    assert {"app/locale/de.mo", "app/table.bin", "tests/spool"} <= parts(store)[1]


@pytest.mark.parametrize("keys", ["version: 2", "framework_definition: [.]"])
def test_stand_ins_that_only_git_can_tell(project, store, keys):
    project.write(
        {
            "evalpin.yaml": f"{keys}\nrunner: pytest\nenvironment: {{mounts: [big]}}",
            ".gitattributes": "*.bin filter=lfs\n*.key filter=git-crypt\n",
            ".gitmodules": '[submodule "removed long ago"]\n\tpath = stale\n',
            "test_a.py": TEST,
            "big/model.bin": LFS_POINTER.replace("oid", f"ext-0-zip sha256:{'b' * 64}\noid"),
            "answers.key": "\0GITCRYPT\0" + "x" * 2000,
            "movie.avi": f"#$# git-fat {'a' * 40} {12345:20}\n",
        }
    )
    for link in ("as_text", "replaced"):
        (project.path / link).symlink_to("test_a.py")
    commit(project)
    for link in ("as_text", "replaced"):
        (project.path / link).unlink()
    project.write({"as_text": "test_a.py", "replaced": "real content\n", "littered/.DS_Store": ""})
    for submodule in ("gone", "littered"):
        project.git("update-index", "--add", "--cacheinfo", f"160000,{'a' * 40},{submodule}")
    said = notices(store)
    for names in ("gone, littered", "big/model.bin", "answers.key", "movie.avi", "as_text"):
        assert f"lacks their content: {names};" in said


def test_what_cannot_be_pinned_is_named_and_can_be_mounted(project, store, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(products, "MAX_PRODUCT_BYTES", 10)
    project.write(
        {"evalpin.yaml": PYTEST, ".gitignore": "big/", "big/a": "x" * 11, "test_a.py": "open('big/a')"}
    )
    (project.path / "outside").symlink_to(tmp_path_factory.mktemp("outside"))
    (project.path / "dangling").symlink_to("nothing")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("app.sock")
    assert parts(store)[1] == {".gitignore", "dangling"}
    assert all(
        name in notices(store) for name in ("left out: outside;", "left out: app.sock;", "unasked: big/;")
    )
    project.write({"evalpin.yaml": PYTEST + "environment: {mounts: [big, outside]}", ".gitignore": "*.sock"})
    assert notices(store) == ""


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["version: 2", "framework_definition: [.]"])
def test_stand_ins_are_named_before_the_run(project, keys):
    project.write(
        {
            "evalpin.yaml": f"{keys}\nrunner: {{name: command, command: [echo, STARTED]}}",
            ".gitmodules": '[submodule "spec"]\n\tpath = vendor/spec\n',
            "model.bin": LFS_POINTER,
            "data.csv.dvc": "outs:\n- md5: 0a\n  path: data.csv\n",
            "scan.nii": f"/annex/objects/MD5E-s9--{'a' * 32}.nii\n",
            "far/away.txt": "",
        }
    )
    commit(project)
    project.git("sparse-checkout", "set", "vendor")
    for folder in ("vendor/spec", ".git/annex"):
        (project.path / folder).mkdir(parents=True)
    said = project.text("run", "--verbose", code=0).stderr
    for name in ("vendor/spec", "model.bin", "data.csv", "scan.nii", "far/away.txt"):
        assert said.count(f"lacks their content: {name};") == 1
        assert said.index(name) < said.index("STARTED")


@pytest.mark.parametrize(
    ("files", "root"),
    [
        ({"tox.ini": "[pytest]", "a/b/test_a.py": ""}, "../.."),
        ({"tox.ini": "[pytest]", "a/b/test_a.py": "", "a/b/pytest.ini": ""}, None),
        ({"package.json": '{"workspaces": ["a/*"]}', "a/b/package.json": "{}"}, "../.."),
        ({"a/b/Cargo.toml": 'util = { path = "../util" }\n# ../../c', "a/util/x": "", "c": ""}, ".."),
        ({"a/pyproject.toml": "", "a/b/promptfooconfig.yaml": ""}, ".."),
        ({"Cargo.toml": "[workspace]", "a/b/pyproject.toml": ""}, None),
    ],
)
def test_a_root_is_proposed_where_the_suite_needs_one(project, files, root):
    project.write(files).git("init", "-q")
    proposed = propose_root(project.path / "a/b")
    assert (proposed and proposed.path) == root


@pytest.mark.parametrize(
    "keys", ["root: ..", "version: 2\nroot: tests", "version: 2\nroot: /", "version: 2\nroot: 3"]
)
def test_a_root_must_lie_above_in_version_2(project, store, keys):
    project.write({"evalpin.yaml": f"{keys}\nrunner: pytest"})
    with pytest.raises(ConfigError, match="root: "):
        evalpin.resolve(store)


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_workflow_in_a_monorepo(project, tmp_path):
    project.write(
        {
            "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['shared']\ntestpaths = ['tests']",
            ".gitignore": "big/",
            "big/a.txt": "",
            "shared/util.py": "",
            "tests/test_other.py": "def test_other(): assert False",
            "svc/tests/test_a.py": "import util\ndef test_a(): open('../big/a.txt').close()",
            "svc/test_b.py": "import os\ndef test_b(): assert sorted(os.listdir()) == ['test_b.py', 'tests']",
            "svc/evalpin.yaml": PYTEST,
        }
    )
    service = Project(project.path / "svc")
    commit(project)
    assert "write `root: ..`" in service.text("resolve", code=0).stderr
    service.write({"evalpin.yaml": PYTEST + "root: ..\nenvironment: {mounts: [big]}"})
    run = service.stays_green()
    lock = (service.path / "evalpin.lock").read_text()
    assert "svc.tests.test_a::test_a" in lock and "svc.test_b::test_b" in lock
    commit(project)
    project.text("run", "svc", "--lock-from", "HEAD", code=0)
    shutil.rmtree(project.path / "shared")
    service.text("replay", run["run_id"], code=0)
    service.text("checkout", run["run_id"], tmp_path / "out", code=0)
    assert os.listdir(tmp_path / "out/workspace/shared") == ["util.py"]


@pytest.mark.slow
def test_the_built_in_suite_below_a_root(project):
    suite = """
        project: p
        dataset: ../shared/cases.jsonl
        system: {name: s, version: '1', callable: 'app:answer'}
        evaluators: [{type: exact_match, criterion: passed, field: y}]
    """
    project.write({"shared/cases.jsonl": '{"id": "a", "input": 1, "expected": {"y": 1}}\n'})
    service = Project(project.path / "svc").write(
        {"oloproof.yaml": suite, "app.py": "def answer(x): return {'y': x}"}
    )
    service.write({"evalpin.yaml": "version: 2\nroot: ..\nrunner: suite"}).stays_green()
    project.write({"shared/cases.jsonl": '{"id": "a", "input": 2, "expected": {"y": 2}}\n'})
    assert (
        "framework_definition: shared/cases.jsonl was changed"
        in service.json("run", "--locked", code=2).error
    )


def test_version_1_keeps_its_digest_beside_all_that_version_2_pins(project, store):
    files = [
        "tests/test_a.py",
        "tests/crash.log",
        "app/__init__.py",
        "app/_c.so",
        "app/_version.py",
        "README.md",
    ]
    project.write(
        dict.fromkeys(files, "") | {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-q'\n"}
    )
    project.write({".gitignore": "*.log\n*.so\n_version.py\n"})
    project.write({"evalpin.yaml": "runner: pytest\nframework_definition: [tests/]\nsubject: [., 'app/*']\n"})
    (project.path / "tests/empty").mkdir()
    commit(project, "tests/crash.log")
    assert (
        evalpin.resolve(store).digest
        == "blake3:6a8c90547c72092a211887c3d36ee665744e567bcef8508f962b87ab88d008c9"
    )
