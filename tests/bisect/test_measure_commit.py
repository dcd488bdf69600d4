"""Another commit's subject runs under the present suite, and is really that commit's."""

import json
import shutil
import subprocess
import sys

import pytest

import evalpin
from commits_support import CHECK, RUNNER, Repository, graded, passed
from evalpin.engine.commits import UnrestorableError, suite_differs
from evalpin.engine.commits.present import Present
from evalpin.engine.commits.restore import pin_commit
from evalpin.report.history import history_of
from support import jsonl, wheel

CONFIGURED = "echo $EVALPIN_SUBJECT_CONFIG | tr -dc 0-9"


def suite(system="{name: s, callable: 'app:old'}", field="y"):
    evaluators = f"[{{type: exact_match, criterion: passed, field: {field}}}]"
    return f"project: p\ndataset: cases.jsonl\nsystem: {system}\nevaluators: {evaluators}\n"


CASES = jsonl({"id": f"c{n}", "input": n, "expected": {"y": n, "z": 0}} for n in range(4))
APP = "def old(n): return {'y': n, 'z': n % 2}\ndef new(n): return {'y': -1, 'z': -1}\n"


@pytest.mark.parametrize("keys", [{"subject": ["parts/"]}, {"version": 2, "subject": None}])
def test_the_files_are_the_commits_and_the_checkout_is_left_alone(repository, keys):
    old = repository.commit(
        {**graded("echo 0", **keys), "parts/a": "a\n", "parts/b": "b\n", "parts/c": "c\n"}
    )
    repository.commit({**graded("cat parts/* | wc -l", **keys), "parts/b": None, "parts/new": "1\n2\n3\n4\n"})
    repository.write({"parts/a": "edited\n" * 5, "parts/untracked": "u\n"}).git("add", "parts/a")
    before = repository.state()
    run = repository.measure(old)
    assert (passed(run), run.gate, run.log.run.context.commit) == (3, None, old)
    assert repository.state() == before


def test_the_run_is_not_latest_nor_in_the_history_nor_a_source_of_approved_cases(repository):
    old = repository.commit({**graded(), "good": "5"})
    repository.commit({"good": "20"})
    store = repository.open()
    measured = repository.measure(old)
    with pytest.raises(evalpin.NotFoundError):
        evalpin.show(store, "latest")
    with pytest.raises(evalpin.UsageError):
        evalpin.run(store, repository.path, resume=True)
    evalpin.lock(store, repository.path)
    assert '"c1"' not in (repository.path / "evalpin.lock").read_text()
    own = evalpin.run(store, repository.path)
    assert repository.measure(old, reuse=False).run_id != measured.run_id
    assert evalpin.show(store, "latest").run_id == own.run_id

    assert [run["measured_commit"] for run in evalpin.runs(store)] == [old, None, old]
    assert [point.run.run_id for point in history_of(store, own, 10).points] == [own.run_id]


@pytest.mark.slow
def test_settings_variables_and_a_matrix_in_a_subfolder_of_a_shallow_clone(repository, tmp_path):
    def files(config, variable):
        keys = {"version": 2, "root": "..", "framework_definition": ["evals/check.sh"]}
        keys |= {
            "subject": {"version": variable, "config": {"n": config}},
            "matrix": {"env": {"M": ["0", "1"]}},
        }
        command = f"expr $(cat ../good) + $({CONFIGURED}) + $V + $M"
        return {
            f"evals/{name}": it
            for name, it in graded(command, **keys, environment={"env": {"V": variable}}).items()
        }

    repository.commit({"good": "0"})
    old = repository.commit({**files(2, "4"), "good": "8"})
    repository.commit({**files(0, "0"), "good": "1"})
    clone = repository.clone(tmp_path / "clone", "--depth=2")
    run = clone.measure(old, "evals")
    assert [passed(evalpin.show(clone.open(), cell)) for cell in run.log.run.cell.runs] == [14, 15]
    assert clone.measure(old, "evals").run_id == run.run_id
    with pytest.raises(evalpin.NotFoundError, match="fetch it first"):
        clone.measure("HEAD~2", "evals")


def test_a_file_that_has_moved_from_the_definition_to_the_subject_is_the_commits(repository):
    old = repository.commit({**graded(framework_definition=["check.sh", "good"], subject=None), "good": "7"})
    repository.commit({**graded(subject=["good", "later"]), "good": "9", "later": ""})
    assert passed(repository.measure(old)) == 7


def test_a_link_of_the_commit_leads_no_write_out_of_the_scratch_checkout(repository, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (repository.path / "data").symlink_to(outside)
    old = repository.commit({**graded(), "good": "7"})
    repository.commit({"data": None, **graded(framework_definition=["check.sh", "data/"]), "data/x": ""})
    assert passed(repository.measure(old)) == 7
    assert not list(outside.iterdir())


@pytest.mark.slow
def test_a_suites_system_is_the_commits_and_its_evaluators_are_the_present_ones(repository):
    old = repository.commit({"oloproof.yaml": suite(), "cases.jsonl": CASES, "app.py": APP})
    promoted = evalpin.run(store := repository.open(), repository.path)
    repository.commit({"oloproof.yaml": suite("{name: s, callable: 'app:new'}")})
    assert not suite_differs(store, repository.path, promoted)
    assert repository.measure(old).run_id == promoted.run_id
    repository.commit({"oloproof.yaml": suite("{name: s, callable: 'app:new'}", field="z")})
    assert suite_differs(store, repository.path, promoted)
    assert passed(repository.measure(old)) == 2


@pytest.mark.slow
def test_pytest_runs_the_present_tests_and_settings_and_none_of_the_commits(repository):
    manifest = (
        "[project]\nname = 'app'\nversion = '{}'\n\n[tool.pytest.ini_options]\npython_functions = '{}'\n"
    )
    files = {"evalpin.yaml": "version: 2\nrunner: pytest\n", "app.py": "N = 1\n"}
    files |= {"pyproject.toml": manifest.format(1, "test_*"), "tests/test_old.py": "def check_old(): pass\n"}
    old = repository.commit(files)
    tests = "import app\ndef check_one(): assert app.N == 1\ndef check_two(): assert app.N == 2\n"
    files = {"pyproject.toml": manifest.format(2, "check_*"), "tests/test_old.py": None, "app.py": "N = 2\n"}
    repository.commit({**files, "tests/test_new.py": tests})
    rows = evalpin.scores(repository.open(), repository.measure(old))
    outcomes = {row.case_id.rpartition(":")[2]: row.passed for row in rows if row.criterion == "passed"}
    assert outcomes == {"check_one": True, "check_two": False}


@pytest.mark.parametrize("version", [1, 2])
def test_promptfoo_has_the_commits_prompts_and_the_present_tests(repository, version):
    def config(prompt, word):
        return {
            "prompts": [prompt],
            "providers": ["echo"],
            "tests": [{"assert": [{"type": "contains", "value": word}]}],
        }

    workflow = f"version: {version}\nrunner: promptfoo\nframework_definition: []\n"
    old = repository.commit(
        {"evalpin.yaml": workflow, "promptfooconfig.yaml": json.dumps(config("old", "a"))}
    )
    repository.commit({"promptfooconfig.yaml": json.dumps(config("new", "b"))})
    store = repository.open()
    trees = pin_commit(Present(store, repository.path), old).resolution.cells[0][1].trees(store)
    digest = (trees["framework_definition"].files | trees["subject"].files)["promptfooconfig.yaml"]
    assert json.loads(store.read(digest)) == config("old", "b")


@pytest.mark.slow
def test_nested_submodules_are_the_commits_also_where_the_clone_lacks_them(repository, tmp_path):
    inner, outer = Repository(tmp_path / "inner"), Repository(tmp_path / "outer")
    inner.commit({"good": "19"})
    outer.git("submodule", "add", inner.path.as_uri(), "inner")
    outer.commit()
    repository.git("submodule", "add", outer.path.as_uri(), "data")
    repository.git("submodule", "update", "--init", "--recursive")
    old = repository.commit(graded("cat data/inner/good", subject=["data/"]))
    inner.commit({"good": "10"})
    outer.git("submodule", "update", "--remote")
    outer.commit()
    repository.git("submodule", "update", "--remote", "--recursive")
    repository.commit()
    before = repository.state()
    assert passed(repository.measure(old)) == 19
    assert repository.state() == before

    shallow = ("--depth=2", "--recurse-submodules", "--shallow-submodules")
    first, second = (repository.clone(tmp_path / name, *shallow) for name in ("first", "second"))
    assert passed(first.measure(old)) == 19
    shutil.rmtree(inner.path)
    with pytest.raises(UnrestorableError, match="its submodule inner"):
        second.measure(old)


@pytest.mark.slow
def test_a_submodule_that_was_removed_since_is_fetched_from_its_relative_address(repository, tmp_path):
    Repository(tmp_path / "data").commit({"good": "19"})
    repository.git("submodule", "add", "../data", "data")
    old = repository.commit(graded("cat data/good", subject=["data/"]))
    repository.git("rm", "data")
    repository.commit({"data/good": "3"})
    assert passed(repository.clone(tmp_path / "clone").measure(old)) == 19


def test_a_pointer_without_its_content_is_refused(repository):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 2\n"
    old = repository.commit({**graded(), "good": pointer})
    repository.commit({"good": "20"})
    with pytest.raises(UnrestorableError, match="Git LFS pointers"):
        repository.measure(old)


@pytest.mark.slow
def test_files_in_git_lfs_are_the_commits(repository, tmp_path):
    repository.git("lfs", "install", "--local")
    repository.git("lfs", "track", "good")
    old = repository.commit({**graded(), "good": "19"})
    repository.commit({"good": "3"})
    assert repository.answer("show", f"{old}:good").startswith("version https://git-lfs")
    assert passed(repository.measure(old)) == 19
    shutil.rmtree(repository.path / ".git/lfs/objects")
    with pytest.raises(UnrestorableError, match="git cannot check it out"):
        repository.measure(old)


@pytest.mark.parametrize(
    ("name", "before", "harmless", "after"),
    [
        ("requirements.txt", "a==1\nb==1", "b==1  # why\na==1", "a==2\nb==1"),
        ("requirements/dev.in", "a==1", "a==1\n", "a==2"),
        ("pinned.txt", "a==1", "# included\na==1", "a==2"),
        (
            "pyproject.toml",
            "project.dependencies = ['a<2']",
            "project = {version = '2', dependencies = ['a<2']}",
            "",
        ),
        (
            "setup.py",
            "A = ['a']\nsetup(install_requires=A)",
            "A = ['a']\nsetup(version='2', install_requires=A)",
            "A = ['b']\nsetup(install_requires=A)",
        ),
        (
            "setup.cfg",
            "[options]\ninstall_requires = a",
            "[options]\ninstall_requires = a\n[flake8]",
            "[options]\ninstall_requires = b",
        ),
        (
            "package.json",
            '{"dependencies": {"a": "1"}}',
            '{"version": "2", "dependencies": {"a": "1"}}',
            '{"dependencies": {"a": "2"}}',
        ),
    ],
)
def test_other_dependencies_than_the_installed_ones_are_refused(repository, name, before, harmless, after):
    (repository.path / "node_modules").mkdir()
    old = repository.commit({**graded(), "good": "5", "requirements-ci.txt": "-r pinned.txt", name: before})
    repository.commit({name: harmless, "docs/requirements.txt": "sphinx"})
    assert not pin_commit(Present(repository.open(), repository.path), old).obstacles
    repository.write({name: after})
    with pytest.raises(UnrestorableError, match=f"other dependencies .* by {name}; .*runner.lockfile"):
        repository.measure(old)


@pytest.mark.slow
def test_the_commits_own_lockfile_is_built(repository):
    def files(version):
        return {
            "requirements.txt": f"--no-index\n--find-links wheels\ngrade=={version}\n",
            **wheel("grade", version),
        }

    command = "python -c 'import grade; print(grade.VERSION)'"
    old = repository.commit(
        {**graded(command, runner={**RUNNER, "lockfile": "requirements.txt"}, subject=None), **files("19")}
    )
    promoted = evalpin.run(repository.open(), repository.path)
    repository.commit({"wheels/grade-19-py3-none-any.whl": None, **files("3")})
    assert not suite_differs(repository.open(), repository.path, promoted)
    assert passed(repository.measure(old, reuse=False)) == 19


@pytest.fixture
def site(tmp_path, monkeypatch, repository):
    """The `site-packages` of an empty virtual environment, which is the active one."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "venv"))
    return next((tmp_path / "venv/lib").glob("*/site-packages"))


def install(site, source, files, editable):
    """Writes what pip writes for a package `app` from the folder `source`."""
    origin = {"url": source.as_uri(), "dir_info": {"editable": editable}}
    files = {
        **files,
        "app-1.dist-info/direct_url.json": json.dumps(origin),
        "app-1.dist-info/METADATA": "Name: app",
    }
    files["app-1.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
    for path, text in files.items():
        (site / path).parent.mkdir(exist_ok=True)
        (site / path).write_text(text)


@pytest.mark.parametrize("editable", [True, False])
@pytest.mark.slow
def test_an_install_of_the_working_tree_never_runs_for_the_commit(repository, site, editable):
    command = "python -c 'import app; print(app.N)'"
    before_it = repository.commit({**graded(command, subject=["lib/"]), "lib/other.py": ""})
    unpinned = repository.commit({**graded(command), "good": "", "lib/app/__init__.py": "N = 19"})
    old = repository.commit(graded(command, subject=["lib/"]))
    repository.commit({"lib/app/__init__.py": "N = 3"})
    files = {"app.pth": f"{repository.path}/lib\n"} if editable else {"app/__init__.py": "N = 3"}
    install(site, repository.path, files, editable)
    assert passed(repository.measure(old)) == 19
    with pytest.raises(UnrestorableError, match="app is installed from the working tree"):
        repository.measure(before_it)
    repository.commit(graded(command))
    with pytest.raises(UnrestorableError, match="app is installed from the working tree"):
        repository.measure(unpinned)


@pytest.mark.slow
def test_a_run_that_had_the_commits_packages_stands_for_it(repository, site):
    old = repository.commit({**graded(), "good": "5", "requirements.txt": "a==1"})
    (site / "a-1.dist-info").mkdir()
    earlier = evalpin.run(repository.open(), repository.path)
    repository.commit({"requirements.txt": "a==2"})
    with pytest.raises(
        UnrestorableError
    ):  # The packages are still the old ones, so both runs would have them.
        repository.measure(old)
    (site / "a-1.dist-info").rename(site / "a-2.dist-info")
    evalpin.run(repository.open(), repository.path)
    assert repository.measure(old).run_id == earlier.run_id


@pytest.mark.parametrize("keys", [{"subject": ["source", "built"]}, {"version": 2, "subject": None}])
def test_the_present_build_never_stands_in(repository, keys):
    old = repository.commit({**graded("cat built", **keys), "source": "19", ".gitignore": "built"})
    repository.commit({"source": "3", "built": "3"})
    with pytest.raises(UnrestorableError, match="git ignores, and no commit holds them: built"):
        repository.measure(old)
    if keys["subject"] is None:
        repository.commit(graded("cat built", **keys, environment={"setup": [["cp", "source", "built"]]}))
        assert passed(repository.measure(old)) == 19


def test_a_mount_whose_files_have_changed_is_refused(repository):
    files = graded("cat data/good", subject=None, environment={"mounts": ["data"]})
    old = repository.commit({**files, "data/good": "19"})
    repository.commit({"data/good": "3"})
    with pytest.raises(UnrestorableError, match="the mount data"):
        repository.measure(old)


def test_a_live_service_is_refused(repository):
    system = "{{name: s, version: '{}', http: {{url: 'http://127.0.0.1:9/'}}}}".format
    old = repository.commit({"oloproof.yaml": suite(system(1)), "cases.jsonl": CASES})
    repository.commit({"oloproof.yaml": suite(system(2))})
    with pytest.raises(UnrestorableError, match="live service"):
        repository.measure(old)


def test_a_version_that_is_only_recorded_is_refused(repository):
    old = repository.commit(graded(subject={"version": "1"}, environment={"network": "on"}))
    repository.commit(graded(subject={"version": "2"}, environment={"network": "on"}))
    with pytest.raises(UnrestorableError, match="differs only in `version`"):
        repository.measure(old)


def test_a_variable_that_redirects_git_is_refused(repository, monkeypatch):
    old = repository.commit({**graded(), "good": "5"})
    monkeypatch.setenv("GIT_INDEX_FILE", str(repository.path / ".git/index"))
    with pytest.raises(evalpin.UsageError, match="GIT_INDEX_FILE"):
        repository.measure(old)


@pytest.mark.slow
def test_a_run_at_the_remote_is_taken_and_no_other_is_read(repository, tmp_path):
    remote = (tmp_path / "remote").as_uri()
    store, runs = repository.open(remote), {}
    for good in ("5", "6", "7"):
        commit = repository.commit({**graded(), "good": good})
        runs[commit] = evalpin.run(store, repository.path).run_id
    evalpin.push(store)
    clone, (old, *_) = repository.clone(tmp_path / "clone"), runs
    run = clone.measure(old, remote=remote)
    assert (run.run_id, passed(run)) == (runs[old], 5)
    assert [each["run_id"] for each in evalpin.runs(clone.open())] == [runs[old]]
    assert clone.measure(old, remote=remote, exclude=[runs[old]]).log.run.measured


def test_only_the_definition_and_the_runner_make_another_suite(repository):
    definition = {"framework_definition": ["check.sh", "pyproject.toml"]}
    repository.commit({**graded(**definition), "good": "5", "pyproject.toml": "project.dependencies = ['a']"})
    run = evalpin.run(store := repository.open(), repository.path)
    policy = {"rules": [{"id": "floor", "metric": "passed", "min": 0.5}]}
    for files, differs in (
        ({"good": "6", "pyproject.toml": "project.dependencies = ['b']"}, False),
        (graded(**definition, gate_policy=policy), False),
        ({"check.sh": CHECK.format("echo 1")}, True),
        (graded(**definition, runner={**RUNNER, "args": ["more"]}), True),
        ({**graded(**definition), "pyproject.toml": "tool.grader.strict = true"}, True),
    ):
        assert suite_differs(store, repository.write(files).path, run) == differs, files
