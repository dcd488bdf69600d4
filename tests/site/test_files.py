"""`report --site`: the pages as files."""

import pytest

import evalpin
from report_support import MATRIX, SUITE, imported, row
from site_support import links_in, run_page, team_runs
from support import Project


def text_of(folder):
    return "".join(file.read_text("utf-8") for file in folder.iterdir())


@pytest.mark.slow
def test_every_link_is_relative_and_leads_to_a_file(project, store):
    runs = team_runs(store)
    cells = evalpin.run_matrix(store, project.write(MATRIX).path)
    data = project.json("report", "--site", "public", "--limit", 4, code=0).data
    folder = project.path / "public"
    names = {file.name for file in folder.iterdir()}
    assert data["file"] == "public/index.html" and {f"public/{name}" for name in names} == set(data["files"])
    for file in folder.iterdir():
        targets = {link.partition("#")[0].partition("?")[0] for link in links_in(file.read_text("utf-8"))}
        assert targets - {""} <= names, file.name
    # The newest four, and what the history on the protected branch adds.
    assert {name for name in names if name.startswith("run-")} == set(map(run_page, [*runs.values(), *cells]))
    assert run_page(cells[1]) in links_in((folder / run_page(cells[0])).read_text("utf-8"))

    evalpin.write_site(store, folder, limit=1)
    assert {file.name for file in folder.glob("run-*")} == set(map(run_page, cells))


def test_writing_again_leaves_nothing_purged_and_touches_nothing_foreign(store, tmp_path):
    run, folder = imported(store, [row("c", False, output="PRIVATE")]), tmp_path / "public"
    foreign = {"CNAME": "evals.example.test", f"run-{'0' * 32}.html": "<p>mine</p>", "compare.html.bak": ""}
    evalpin.write_site(store, Project(folder).write(foreign).path)
    assert "PRIVATE" in text_of(folder)
    evalpin.purge(store, run.log.artifact("details").object, reason="a customer asked")
    evalpin.write_site(store, folder)
    assert "PRIVATE" not in text_of(folder) and "a customer asked" in text_of(folder)
    assert {name: (folder / name).read_text() for name in foreign} == foreign

    for mine in ("<p>my own front page</p>", ""):
        (folder / "index.html").write_text(mine)
        with pytest.raises(evalpin.UsageError, match=r"index\.html is not a page of Evalpin's"):
            evalpin.write_site(store, folder)
        assert (folder / "index.html").read_text() == mine and (folder / run_page(run)).exists()


@pytest.mark.slow
def test_withhold_and_egress_hold_in_every_file(project, store):
    evalpin.run(store, project.write(SUITE).path)
    for options, shown in (
        ([], [True, True]),
        (["--egress"], [True, False]),
        (["--withhold"], [False, False]),
    ):
        project.text("report", "--site", "public", *options, code=0)
        assert [
            text in text_of(project.path / "public") for text in ("SHARED-INPUT", "PRIVATE-OUTPUT")
        ] == shown


def test_the_remote_s_runs_are_written_and_one_that_cannot_be_read_is_an_error(store, tmp_path):
    run = imported(store, [row("c", False, output="FAR-AWAY")])
    evalpin.push(store, url := (tmp_path / "remote").as_uri())
    reader = evalpin.open_store(tmp_path / "reader", remote=url)
    evalpin.write_site(reader, tmp_path / "public")
    assert "FAR-AWAY" in (tmp_path / "public" / run_page(run)).read_text("utf-8") and not evalpin.runs(reader)
    (tmp_path / "remote" / "format").write_text("evalpin remote 99\n")
    with pytest.raises(evalpin.UnsupportedError):
        evalpin.write_site(reader, tmp_path / "public")


def test_a_site_takes_no_run(project, store):
    assert "takes no RUN" in project.json("report", "main", "--site", "public", code=2).error


def test_a_flaky_case_leads_to_the_last_run_in_which_it_failed(store, tmp_path):
    runs = [imported(store, [row("a b", passed)]) for passed in (False, True, False, True)]
    history = next(file for file in evalpin.write_site(store, tmp_path / "public") if "history" in file.name)
    assert f"{run_page(runs[2])}#case=a+b&variant=" in links_in(history.read_text("utf-8"))


@pytest.mark.parametrize("content", ["all", "none"])
def test_histories_and_comparisons_call_a_digest_by_its_question_unless_it_is_withheld(
    store, tmp_path, content
):
    for passed in (False, True, False, True):
        imported(store, [row("vars-23ce735f1bd7", passed, input="Where is it")])
    files = evalpin.write_site(store, tmp_path / "public", content=content)
    pages = [file.read_text("utf-8") for file in files if file.name.startswith(("history", "compare"))]
    pages.append(evalpin.render(store, history=True, format="markdown", content=content))
    assert len(pages) > 2
    for page in pages:
        assert "vars-23ce735f1bd7" in page
        assert ("Where is it" in page) == (content == "all")
