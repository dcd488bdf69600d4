"""A kept workspace is what a fresh one would be, and nothing that a runner leaves harms another run."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import evalpin
from evalpin.engine.execute.scratch import attempt_folder
from evalpin.engine.execute.workspace import lease, provide
from evalpin.engine.pin import snapshot
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow
from evalpin.errors import StoreError
from evalpin.files.cache import entries
from evalpin.files.removal import remove
from evalpin.records.digest import digest_of
from frameworks_support import tool
from support import Project

pytestmark = pytest.mark.sandbox

WORKFLOW = """\
runner: {name: command, command: [sh, data/run.sh]}
framework_definition: [data]
environment: {workspace: rw}
"""
NEST = "import os\nfor _ in range(1100):\n    os.mkdir('n' * 9)\n    os.chdir('n' * 9)\nos.mkfifo('pipe')"


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A project that is large enough to be kept. Its runs have a temporary folder of their own."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    project = Project(tmp_path / "project").write({f"data/{n % 3}/{n}": f"file {n}" for n in range(100)})
    project.write({"evalpin.yaml": WORKFLOW, "data/run.sh": "true"})
    (project.path / "data/link").symlink_to("0/0")
    (project.path / "data/1/1").chmod(0o755)
    if not lease.can_keep_trees(Store(project.store)):
        pytest.skip("trees are not kept on the file system of the tests' folder")
    yield project
    remove(tmp_path / "tmp")


def pin(project):
    return evalpin.resolve(Store(project.store), project.path / "evalpin.yaml").digest


@contextmanager
def workspace(project, digest):
    store = Store(project.store)
    workflow = Workflow.load(store, digest)
    trees = workflow.trees(store)
    tree = snapshot.overlay(trees["framework_definition"], trees["subject"])
    with attempt_folder() as attempt, provide.workspace_for(store, workflow, tree, attempt) as folder:
        yield folder


def state(folder):
    def of(path):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        attributes = os.listxattr(path, follow_symlinks=False)
        return status.st_mode, status.st_mtime_ns, status.st_nlink, content, attributes

    return {path.relative_to(folder): of(path) for path in (folder, *folder.rglob("*"))}


def fresh_state(project, digest):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(provide, "MIN_KEPT_FILES", 10**6)
        with workspace(project, digest) as folder:
            return state(folder)


def kept(project):
    return list(project.store.glob("cache/node_modules/*/workspace"))


def tamper(folder, outside):
    data = folder / "data"
    before = (data / "0/0").stat()
    (data / "0/0").write_text("evil 0")
    os.utime(data / "0/0", ns=(before.st_atime_ns, before.st_mtime_ns))
    (data / "0/3").chmod(0o755)
    (data / "0/6").unlink()
    (data / "0/9").unlink()
    (data / "0/9").mkdir()
    os.link(data / "0/12", data / "second-name")
    (data / "link").unlink()
    (data / "link").symlink_to("0/3")
    (data / "added").write_text("evil")
    (data / "empty").mkdir()
    os.mkfifo(data / "pipe")
    (data / "2").rename(outside)
    (data / "2").symlink_to(outside)
    os.setxattr(data / "1", "user.note", b"evil")
    (data / "1").chmod(0)


@pytest.mark.slow
def test_the_users_own_test_tool_does_not_find_the_kept_copy(large):
    large.write({"data/a.test.js": ""})
    with workspace(large, pin(large)):
        pass
    assert (kept(large)[0] / "data/a.test.js").exists()
    listing = [tool("node-tests") / "bin/vitest", "list", "--filesOnly"]
    assert subprocess.check_output(listing, cwd=large.path, text=True).split() == ["data/a.test.js"]


def test_an_edited_cache_and_a_changed_project_give_what_a_fresh_copy_gives(large, tmp_path):
    with workspace(large, pin(large)) as folder:
        untouched = (folder / "data/1/4").stat()
    tamper(*kept(large), tmp_path / "outside")
    for name in ("data/1/7", "data/1/10"):
        (large.path / name).unlink()
    large.write({"data/1/7/below": "new", "data/1/13": "changed"})
    (large.path / "data/1/1").chmod(0o644)
    digest = pin(large)
    with workspace(large, digest) as folder:
        assert (folder / "data/1/4").stat().st_ctime_ns == untouched.st_ctime_ns
        assert state(folder) == fresh_state(large, digest)
    assert len(os.listdir(tmp_path / "outside")) == 33


def test_what_an_attempt_writes_reaches_neither_the_cache_nor_an_attempt_beside_it(large, tmp_path):
    digest = pin(large)
    fresh = fresh_state(large, digest)
    with workspace(large, digest):
        pass
    with workspace(large, digest) as first:
        assert not kept(large)
        tamper(first, tmp_path / "outside")
        with workspace(large, digest) as second:
            assert state(second) == fresh
    assert len(kept(large)) == 2
    for tree in kept(large):
        assert state(tree).keys() <= fresh.keys()
        assert "evil" not in str(state(tree))


@pytest.mark.parametrize("environment", ["workspace: ro", "setup: [['true']]"])
def test_a_read_only_tree_goes_back_without_additions_and_is_checked_when_it_is_taken(large, environment):
    digest = pin(large.write({"evalpin.yaml": WORKFLOW.replace("workspace: rw", environment)}))
    with workspace(large, digest) as folder:
        fresh = state(folder)
        (folder / "node_modules").symlink_to("data")
        (folder / "data/0/0").write_text("evil 0")
    assert os.listdir(*kept(large)) == ["data"]
    assert "setup" not in environment or "evil" not in str(state(*kept(large)))
    with workspace(large, digest) as folder:
        assert state(folder) == fresh


@pytest.mark.parametrize("broken", ["seal", "usage", "workspace"])
def test_a_broken_entry_is_not_believed(large, tmp_path, broken):
    digest = pin(large)
    with workspace(large, digest) as folder:
        fresh = state(folder)
    [tree] = kept(large)
    remove(tree.with_name(broken))
    tree.with_name(broken).symlink_to(large.path / "data")
    with workspace(large, digest) as folder:
        assert state(folder) == fresh
    assert len(kept(large)) == 1
    assert (large.path / "data/run.sh").exists()


def test_a_temporary_folder_on_another_mount_still_gets_the_kept_tree(large, monkeypatch):
    digest = pin(large)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        monkeypatch.setattr(tempfile, "tempdir", other)
        with workspace(large, digest) as folder:
            first = (folder / "data/0/0").stat()
        with workspace(large, digest) as folder:
            assert (folder / "data/0/0").stat().st_ctime_ns == first.st_ctime_ns
    assert not os.listdir(large.store / "attempts")


def test_sources_are_newer_than_a_mounted_build(large):
    large.write({"build/product": "old"})
    large.text("run", code=0)
    large.write({"evalpin.yaml": WORKFLOW.replace("workspace: rw", "mounts: [build]")})
    os.utime(large.path / "build/product", (10**9, 10**9))
    large.write({"data/run.sh": "[ data/0/0 -nt build/product ] && [ ! data/run.sh -nt data/0/0 ]"})
    large.text("run", code=0)


def test_the_cache_does_not_hide_a_damaged_object(large):
    digest = pin(large)
    with workspace(large, digest):
        pass
    [pack] = [pack for pack in large.store.glob("cas/packs/*") if b"file 99" in pack.read_bytes()]
    pack.chmod(0o644)
    pack.write_bytes(pack.read_bytes().replace(b"file 99", b"file 00"))
    with pytest.raises(StoreError, match="damaged"), workspace(large, digest):
        pass


@pytest.mark.parametrize("mode", ["rw", "ro"])
def test_purge_reaches_a_kept_tree_and_one_that_is_in_use(large, mode):
    digest = pin(large.write({"evalpin.yaml": WORKFLOW.replace("rw", mode)}))
    with workspace(large, digest):
        with workspace(large, digest):
            pass
        evalpin.purge(Store(large.store), digest_of(b"file 99"), reason="private")
    assert not [file for file in large.store.rglob("*") if file.is_file() and b"file 99" in file.read_bytes()]


def test_gc_removes_a_tree_that_is_idle_or_whose_run_expired(large):
    store = Store(large.store)
    large.text("run", code=0)
    assert evalpin.gc(store).cache_bytes == 0
    assert evalpin.gc(store, keep_last=0, dry_run=True).cache_bytes > 0
    [tree] = kept(large)
    os.utime(tree.with_name("usage"), (0, entries.usage(tree.parent).last_used - 15 * 86400))
    assert evalpin.gc(store).cache_bytes > 0
    assert not kept(large)


@pytest.mark.slow
@pytest.mark.parametrize(("place", "code"), [("/tmp", 0), (".", 0), ("$EVALPIN_OUT", 5)])
def test_nested_folders_that_a_runner_leaves_are_removed(large, tmp_path, place, code):
    nest = f'n=$(printf "nnnnnnnnn/%.0s" $(seq 1100)); cd {place} && mkdir -p $n && chmod 0 nnnnnnnnn'
    large.write({"data/run.sh": nest})
    result = large.json("run", code=code)
    assert code == 0 or "a path of more than" in result.stdout
    assert not os.listdir(tmp_path / "tmp")
    assert [os.listdir(tree) for tree in kept(large)] == [["data"]]


def test_what_a_killed_run_left_is_removed_without_the_powers_of_root(large, tmp_path):
    left = tmp_path / "tmp/evalpin-attempt-killed"
    (left / "closed").mkdir(parents=True)
    subprocess.run([sys.executable, "-c", NEST + "\nos.chmod('.', 0)"], cwd=left / "closed", check=True)
    (left / "closed").chmod(0)
    sweep = "from evalpin.engine.execute.scratch import attempt_folder\nwith attempt_folder(): pass"
    powerless = [shutil.which("bwrap"), "--unshare-user", "--uid", "1000", "--dev-bind", "/", "/"]
    subprocess.run([*powerless, "--cap-drop", "ALL", sys.executable, "-c", sweep], check=True)
    assert not list(Path(tmp_path / "tmp").iterdir())
