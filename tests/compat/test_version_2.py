"""What each release stored in version 2 of the formats still opens. `compat_team.py` made these files."""

import json
import shutil

import pytest

import compat_surface as surface
import evalpin
from support import ROOT, Project

ARCHIVES = sorted((ROOT / "tests" / "fixtures").glob("*/team.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.parent.name)
def files(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path


def test_its_store_verifies_and_reads_the_same(files):
    store = evalpin.open_store(files / "store", create=False)
    surface.assert_holds_the_runs(store, files)
    result = evalpin.verify(store, since=files / "checkpoint.txt", trust=files / "keys.txt")
    assert result.sound and result.checked["decisions"] >= 4
    spans = evalpin.run_query(store, "SELECT count(DISTINCT case_id) FROM spans")
    assert [list(row) for row in spans.rows] == [[10]]


def test_its_collected_remote_can_be_pulled_and_collected_again(files):
    url, store = (files / "remote").as_uri(), evalpin.open_store(files / "new")
    assert (files / "remote" / "format").read_text().startswith("evalpin remote 2")
    assert not evalpin.pull(store, url, trust=files / "keys.txt").findings
    assert {run["run_id"] for run in evalpin.runs(store)} == json.loads(
        (files / "shown.json").read_text()
    ).keys()
    assert {finding.kind for finding in evalpin.verify(store).findings} == {"tombstone"}
    assert evalpin.gc_remote(store, url, keep_last=0, grace_days=0).expired
    assert evalpin.show(evalpin.open_store(files / "job", remote=url), "main").run_id


def test_its_bundle_passes_the_deploy_check(files):
    Project(files).text("verify", "resumed.bundle", "--trust", "keys.txt", code=0)


@pytest.mark.parametrize("name", ["calls", "image", "sequential"])
def test_its_lock_files_still_match_their_projects(files, name):
    Project(files / "projects" / name).text("lock", "--check", code=0)


@pytest.mark.slow
@pytest.mark.sandbox
def test_its_approved_cases_are_still_owed(files):
    project = Project(files / "projects" / "sequential")
    source = (project.path / "assistant.py").read_text()
    skip = "    if question == '333+666':\n        import pytest\n        pytest.skip()\n    left, right"
    project.write({"assistant.py": source.replace("    left, right", skip)})
    run = project.json("run", "--locked", "--full", "--store", files / "store").data
    assert run["metrics"][0]["missing"] == 1


@pytest.mark.slow
@pytest.mark.sandbox
@pytest.mark.parametrize("run", ["resumed", "main"])
def test_its_runs_replay(files, run):
    assert Project(files).json("replay", run, "--store", "store").data["replay"]["reproduced"]
