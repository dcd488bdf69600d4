"""What each release stored still opens, and what it offered is still there. `record.py` adds a release."""

import json
import shutil

import pytest

import compat_surface as surface
import evalpin
from compat_team import TeamTour
from compat_tour import Tour
from support import ROOT, Project

RELEASES = sorted((ROOT / "tests" / "fixtures").iterdir())

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


@pytest.fixture
def files(release, tmp_path):
    shutil.unpack_archive(release / "files.tar.xz", tmp_path, filter="data")
    return tmp_path


@pytest.fixture(scope="module")
def offered(tmp_path_factory):
    """The JSON keys and SQL columns that today's code gives on both tours."""
    lines = set()
    for kind in (Tour, TeamTour):
        folder = tmp_path_factory.mktemp("tour")
        tour = kind(folder, {"XDG_CONFIG_HOME": str(folder / "config"), "GITHUB_ACTIONS": "", "CI": ""})
        lines |= {*surface.documents(tour), *surface.sql(tour)}
    return lines


def lost(release, kinds, offered):
    promised = {line for line in (release / "surface.txt").read_text().splitlines() if line.startswith(kinds)}
    assert promised
    return sorted(promised - set(offered))


@pytest.mark.slow
@pytest.mark.sandbox
def test_no_json_key_or_sql_column_is_lost(release, offered):
    assert lost(release, ("json", "sql"), offered) == []


def test_its_store_verifies_and_reads_the_same(files):
    store = evalpin.open_store(files / "store", create=False)
    surface.assert_holds_the_runs(store, files)
    result = evalpin.verify(store, since=files / "checkpoint.txt", trust=files / "keys.txt")
    assert {finding.kind for finding in result.findings} == {"tombstone"}
    assert result.checked["decisions"] == len(evalpin.runs(store))


def test_its_remote_can_be_pulled(files):
    store = evalpin.open_store(files / "new")
    evalpin.pull(store, (files / "remote").as_uri(), trust=files / "keys.txt")
    surface.assert_holds_the_runs(store, files)


def test_its_remote_takes_new_promotions(files):
    url = (files / "remote").as_uri()
    job, reader = (evalpin.open_store(files / name, remote=url) for name in ("job", "reader"))
    old = evalpin.show(job, "main")
    evalpin.promote(job, new := evalpin.gate(job, old), "main", reason="decided anew")
    assert not evalpin.push(job).forks
    assert evalpin.show(reader, "main").run_id == new.run_id and evalpin.verify(reader).sound
    assert not evalpin.pull(reader).findings and evalpin.verify(reader).sound


def test_its_remote_can_be_collected(files):
    url, store = (files / "remote").as_uri(), evalpin.open_store(files / "new")
    result = evalpin.gc_remote(store, url, keep_last=0, grace_days=0)
    assert result.expired and result.deleted_bytes > result.written_bytes
    assert not evalpin.pull(store, url).findings
    checked = evalpin.verify(store)
    assert {finding.kind for finding in checked.findings} == {"tombstone"}
    assert checked.checked["decisions"] == len(json.loads((files / "shown.json").read_text()))


def test_its_bundle_and_attestation_pass_the_deploy_check(files):
    workflow = evalpin.resolve(evalpin.open_store(files / "store"), "router").digest
    for name in ("release.bundle", "release.attestation"):
        arguments = ["--trust", "keys.txt", *(["--expect", workflow] if "bundle" in name else [])]
        Project(files).text("verify", name, *arguments, code=0)


@pytest.mark.parametrize("name", ["pytest", "matrix"])
def test_its_lock_files_still_match_their_projects(files, name):
    Project(files / "projects" / name).text("lock", "--check", code=0)


@pytest.mark.slow
@pytest.mark.sandbox
@pytest.mark.parametrize("run", ["release", "taped"])
def test_its_runs_replay(files, run):
    assert Project(files).json("replay", run, "--store", "store").data["replay"]["reproduced"]
