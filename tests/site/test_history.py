"""Which runs a history follows, what it calls flaky, and what it reads."""

import pytest

import evalpin
from evalpin.engine.read.catalog import Catalog
from evalpin.engine.store import RemoteLink
from evalpin.report import history
from evalpin.report.history import history_of
from report_support import imported, row
from site_support import on_branch, team_runs
from support import Project


def commits(found):
    return [point.run.log.run.context.commit[:2] for point in found.points]


def on(store, branch, commit, passed=True):
    with on_branch(branch, commit):
        return imported(store, [row("case", passed), row(commit, True)])


def test_a_history_follows_the_branch_of_the_baseline_unless_told_otherwise(store):
    red = team_runs(store)["b1"]
    assert commits(history_of(store, red, 10)) == ["a1", "a2", "a3"]
    assert commits(history_of(store, red, 2)) == ["a2", "a3"]
    assert commits(history_of(store, red, 10, "new-prompt")) == ["b1"]
    assert commits(history_of(store, red, 10, "*")) == ["a1", "a2", "a3", "b1"]
    with pytest.raises(evalpin.NotFoundError, match="did you mean 'trunk'"):
        history_of(store, red, 10, "trunc")
    for format in ("html", "markdown"):
        text = evalpin.render(store, red, format=format, history=True)
        assert "a2000000" in text and "b1000000" not in text and "the branch of the baseline" in text


def test_the_default_branch_of_a_clone_counts_before_a_promotion_and_before_main(tmp_path):
    origin = Project(tmp_path / "origin")
    origin.git("init", "--initial-branch", "develop")
    origin.git("commit", "--allow-empty", "-m", "first")
    origin.git("clone", ".", tmp_path / "clone")
    for folder, expected in (("clone", "d1"), ("plain", "f1")):
        store = evalpin.open_store(tmp_path / folder / ".evalpin")
        on(store, "develop", "d1")
        run = on(store, "feature", "f1")
        assert commits(history_of(store, run, 10)) == (["d1"] if folder == "clone" else ["d1", "f1"])
        on(store, "main", "e1")
        assert commits(history_of(store, run, 10)) == (["d1"] if folder == "clone" else ["e1"])
        evalpin.promote(store, run, "base", reason="the first")
        assert commits(history_of(store, run, 10)) == [expected]


def test_a_case_that_differs_between_branches_is_not_flaky(store):
    for n in range(3):
        on(store, "main", f"a{n}")
        run = on(store, "broken", f"b{n}", passed=False)
    found = history_of(store, run, 10, "*")
    assert found.flaky == []
    assert [point.previous for point in found.points] == [None, None, 0, 1, 2, 3]
    for n, passed in enumerate((False, True, False)):
        on(store, "main", f"c{n}", passed)
    assert [case[:3] for case in history_of(store, run, 10, "*").flaky] == [("case", 0, 3)]


def test_a_history_asks_for_all_that_it_lacks_at_once_and_for_few_rows(store, tmp_path, monkeypatch):
    runs = [on(store, "main", f"a{n}") for n in range(6)]
    evalpin.push(store, url := (tmp_path / "remote").as_uri())
    reader = evalpin.open_store(tmp_path / "reader", remote=url)
    evalpin.pull(reader, events_only=True)
    evalpin.show(reader, runs[-1])
    remote, batches = reader.remote, []

    class Watched(RemoteLink):
        reached = True

        def fetch_objects(self, digests):
            batches.append(set(digests))
            remote.fetch_objects(digests)

    reader.remote = Watched()
    rows = [run.log.artifact("gate_input") for run in runs]
    monkeypatch.setattr(history, "MAX_HISTORY_ROW_BYTES", 3 * rows[0].size)
    text = evalpin.render(reader, runs[-1], history=True)
    decisions = {run.log.verdict.gate_decision for run in runs[:-1]}
    assert batches == [decisions | {artifact.object for artifact in rows[3:]}]
    assert "The search for flaky cases leaves out 3 runs" in text and "6 runs on <code>main</code>" in text


def test_a_run_whose_decision_is_gone_is_left_out_with_a_word(store):
    first, second = on(store, "main", "a1"), on(store, "main", "a2")
    evalpin.purge(store, first.log.verdict.gate_decision, reason="asked to")
    found = history_of(store, second, 10)
    assert commits(found) == ["a2"] and "leaves out 1 run whose decision" in found.notices[0]


def test_older_runs_are_read_only_if_the_newest_are_not_enough(store, monkeypatch):
    runs = [on(store, branch, f"a{n}") for n, branch in enumerate(("main", "main", "other", "other"))]
    monkeypatch.setattr(history, "_LOOK_BACK", 1)
    assert commits(history_of(store, runs[-1], 2)) == ["a0", "a1"]
    assert list(Catalog(store.ledger, only=[runs[2].run_id]).entries) == [runs[2].run_id]
    assert commits(history_of(store, runs[-1], 2, "other")) == ["a2", "a3"]


def test_a_markdown_history_leads_with_the_metric_that_blocks_and_counts_the_rest(store):
    rows = [row("c", name != "z", criterion=name) for name in "abcdez"]
    imported(store, rows, "rules: [{id: r, metric: z, max_failures: 0}]")
    text = evalpin.render(store, format="markdown", history=True)
    assert "| Gate | `z` |" in text and "The HTML page has 2 more metrics." in text
