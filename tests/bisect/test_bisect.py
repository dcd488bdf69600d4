"""`evalpin bisect`, with real git and real runs."""

import json
import shutil
import signal
import time

import pytest

import evalpin
from commits_support import CHECK, RUNNER, graded, noisy_history
from container_support import Layout, busybox_layer, entry, layer
from support import jsonl, scores


def history(repository, *goods, **keys):
    """One commit for each number of passing cases. All have different subjects."""
    repository.write(graded(subject=["good", "number"], **keys))
    return [
        repository.commit({"good": str(good), "number": str(number)}, f"step {number}")
        for number, good in enumerate(goods)
    ]


def bisect(repository, good, **options):
    return evalpin.bisect(repository.open(), repository.path, good=good, **options)


@pytest.mark.slow
def test_the_command_names_the_commit_and_a_second_search_pays_for_nothing(repository):
    commits = history(repository, 20, 20, 20, 20, 20, 5, 5, 5, 5)
    repository.write({"good": "work in progress"})
    before = repository.state()
    result = repository.text("bisect", "--good", commits[0], "--bad", "main", code=0)
    assert f"FOUND  {commits[5][:12]}  step 5\n  with it, passed went from 1.000 to 0.250" in result.stdout
    assert "5 new runs, 0 reused" in result.stdout
    assert f"{commits[4][:12]}  1.000 after 1 run" in result.stderr
    data = repository.json("bisect", "--good", commits[0], code=0).data
    assert (data["first_bad"], data["new_runs"], data["reused_runs"]) == (commits[5], 0, 5)
    assert repository.state() == before
    assert f"of {commits[5][:7]}" in repository.text("runs", code=0).stdout
    assert "5" in repository.text("query", "SELECT count(*) FROM runs WHERE measured", code=0).stdout.split()


@pytest.mark.slow
def test_a_commit_that_does_not_build_is_skipped_and_leaves_a_range(repository):
    setup = {"setup": [["sh", "-c", "test $(cat good) != broken"]]}
    commits = history(repository, 20, 20, "broken", 5, environment=setup)
    data = repository.json("bisect", "--good", commits[0], code=3).data
    assert (data["outcome"], data["first_bad"], data["candidates"]) == ("range", None, commits[2:])
    assert [each["commit"] for each in data["commits"] if each["skipped"]] == [commits[2]]
    with pytest.raises(evalpin.UsageError, match=r"the good commit gives no result: run .* ended as"):
        bisect(repository, commits[2])


@pytest.mark.slow
def test_ends_that_do_not_differ_are_no_regression(repository):
    commits = history(repository, 5, 20)
    assert bisect(repository, commits[0], deterministic=True).outcome == "no_fall"
    repository.commit({"README": "words"})
    result = bisect(repository, commits[1])
    assert (result.outcome, result.new_runs) == ("no_fall", 0)
    assert "the very same subject" in result.notices[0]


@pytest.mark.slow
def test_a_merge_counts_as_one_commit_and_the_advice_searches_its_branch(repository):
    [start] = history(repository, 20)
    repository.git("switch", "--create", "topic")
    culprit, _ = repository.commit({"good": "3"}), repository.commit({"other": ""})
    repository.git("switch", "main")
    beside = repository.commit({"number": "1"})
    repository.git("merge", "--no-ff", "--no-edit", "topic")
    result = bisect(repository, start)
    assert result.first_bad == repository.answer("rev-parse", "HEAD")
    assert "first parents" in result.notices[0]
    _, _, _, good, _, bad = result.notices[1].split("`")[1].split()
    assert bisect(repository, good, bad=bad).first_bad == culprit
    for good, bad, message in (
        (beside, "topic", start[:12]),
        ("main", start, "swap"),
        ("main", "HEAD", "both"),
    ):
        with pytest.raises(evalpin.UsageError, match=message):
            bisect(repository, good, bad=bad)


@pytest.mark.parametrize(
    "options",
    [
        {"confidence": 1},
        {"confidence": float("nan")},
        {"max_runs": 1},
        {"lower_is_better": True},
        {"bad": "--all"},
    ],
)
def test_bad_options_are_refused_before_anything_runs(repository, options):
    commits = history(repository, 20, 5)
    with pytest.raises(evalpin.UsageError):
        bisect(repository, commits[0], **options)
    assert not evalpin.runs(repository.open())


@pytest.mark.slow
def test_it_follows_the_rule_that_broke_or_the_metric_that_it_is_given(repository):
    def rows(cost, passing):
        cases = (
            {"case_id": f"c{n}", "criterion": "passed", "passed": n < passing, "cost_usd": cost}
            for n in range(20)
        )
        return {"s.jsonl": jsonl(cases)}

    metrics = [
        {"id": "cost", "type": "mean", "source": "cost_usd", "at_most": 10},
        {"id": "median", "type": "quantile", "source": "cost_usd", "quantile": 0.5},
    ]
    rules = [{"id": "right", "metric": "passed", "min": 0.1}, {"id": "cheap", "metric": "cost", "max": 2}]
    runner = {**RUNNER, "command": ["sh", "-c", "cp s.jsonl $EVALPIN_OUT"]}
    repository.write(
        graded(runner=runner, subject=["s.jsonl"], gate_policy={"metrics": metrics, "rules": rules})
    )
    commits = [repository.commit(rows(*each)) for each in ((1, 20), (1, 5), (3, 5))]
    result = bisect(repository, commits[0])
    assert (result.first_bad, result.metric["id"], result.metric["lower_is_better"]) == (
        commits[2],
        "cost",
        True,
    )
    assert [each.value for each in result.commits] == [1, 1, 3]
    assert bisect(repository, commits[0], metric="median").first_bad == commits[2]
    assert bisect(repository, commits[0], metric="passed").first_bad == commits[1]
    assert (
        bisect(repository, commits[0], metric="passed", lower_is_better=True, deterministic=True).outcome
        == "no_fall"
    )
    with pytest.raises(evalpin.UsageError, match="did you mean 'cost'"):
        bisect(repository, commits[0], metric="costs")


@pytest.mark.slow
def test_cases_that_begin_to_err_are_a_regression_unless_most_do(repository):
    runner = {**RUNNER, "command": ["sh", "-c", "cp s.jsonl $EVALPIN_OUT"]}
    repository.write(graded(runner=runner, subject=["s.jsonl", "number"]))
    errors = (0, 0, 45, 0, 15)
    commits = [
        repository.commit({"s.jsonl": scores(50 - it, 0, it), "number": str(n)})
        for n, it in enumerate(errors)
    ]
    result = bisect(repository, commits[0])
    assert result.first_bad == commits[4]
    assert [each.commit for each in result.commits if each.skipped] == [commits[2]]


@pytest.mark.slow
def test_in_a_matrix_it_follows_the_cell_that_fell(repository):
    files = graded("[ $M = a ] && echo 20 || cat good", matrix={"env": {"M": ["a", "b"]}})
    commits = [repository.commit({**files, "good": good}) for good in ("20", "2")]
    result = bisect(repository, commits[0])
    assert (result.first_bad, result.metric["cell"]) == (commits[1], {"env.M": "b"})
    json.dumps(result.to_json())


def test_other_dependencies_are_refused_unless_the_installed_ones_are_asked_for(repository):
    good = repository.commit({**graded(), "good": "20", "requirements.txt": "a==1"})
    bad = repository.commit({"good": "2", "requirements.txt": "a==2"})
    with pytest.raises(evalpin.UnrestorableError, match="--installed-dependencies"):
        bisect(repository, good)
    assert bisect(repository, good, installed_dependencies=True).first_bad == bad


@pytest.mark.slow
def test_ctrl_c_ends_the_search_and_leaves_nothing_behind(repository, tmp_path):
    commits = history(
        repository, 20, "slow", 5, environment={"setup": [["sh", "-c", "! grep slow good || sleep 60"]]}
    )
    (temporary := tmp_path / "temporary").mkdir()
    before, store = repository.state(), repository.open()
    process = repository.start("bisect", "--good", commits[0], env={"TMPDIR": str(temporary)})
    while len(runs := evalpin.runs(store)) < 3 or not evalpin.show(store, runs[0]["run_id"]).log.attempts:
        assert process.poll() is None
        time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert "interrupted" in process.communicate()[1]
    assert [run["status"] for run in evalpin.runs(store)] == ["cancelled", "succeeded", "succeeded"]
    assert repository.state() == before
    assert not list(temporary.glob("evalpin-attempt-*"))


@pytest.mark.slow
def test_among_64_commits_of_a_noisy_system_it_names_the_one_that_lost_ten_points(repository):
    """The noise is real, so the confidence is high enough for this test not to be flaky itself."""
    commits = noisy_history(repository, cases=400, culprit=23)
    data = repository.json("bisect", "--good", commits[0], "--confidence", "0.9999", code=0).data
    assert data["first_bad"] == commits[23]
    assert repository.json("verify", code=0)


@pytest.mark.slow
@pytest.mark.sandbox
def test_an_image_that_git_holds_is_the_commits_own(repository):
    repository.write(graded("cat /good", runner=RUNNER | {"container": "oci:image"}, subject=["number"]))
    repository.write({"check.sh": CHECK.format("cat /good").replace("seq", "busybox seq")})
    commits = []
    for number, good in enumerate((b"20", b"5", b"5")):
        shutil.rmtree(repository.path / "image", ignore_errors=True)
        Layout(repository.path / "image").image(busybox_layer(), layer(entry("good", good)))
        commits.append(repository.commit({"number": str(number)}))
    assert bisect(repository, commits[0], deterministic=True).first_bad == commits[1]


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_search_that_finds_nothing_names_the_image_that_all_commits_shared(repository, tmp_path):
    Layout(tmp_path / "image").image(busybox_layer())
    services = {"web": {"container": f"oci:{tmp_path / 'image'}", "command": ["sleep", "99"]}}
    commits = history(repository, 20, 20, environment={"services": services})
    (notice,) = bisect(repository, commits[0], deterministic=True).notices
    assert "the service web ran in the present image" in notice


@pytest.mark.slow
def test_the_runs_of_a_search_do_not_push_the_last_real_run_out_of_retention(repository):
    commits = history(repository, 20, 5, 5)
    store = repository.open()
    real = evalpin.run(store, repository.path)
    bisect(repository, commits[0], deterministic=True)
    expired = evalpin.gc(store, keep_last=1).expired_runs
    assert len(expired) == 1 and real.run_id not in expired


@pytest.mark.slow
@pytest.mark.parametrize(("goods", "outcome"), [((20, 20), "no_fall"), ((20, 5), "found")])
def test_a_fall_of_the_world_is_not_blamed_on_the_commit_that_ran_next(repository, tmp_path, goods, outcome):
    (world := tmp_path / "world").write_text("0")
    environment = {"network": "on", "mounts": [str(world)]}
    command = f"expr $(cat good) - $(cat {world})"
    repository.write(graded(command, subject=["good", "number"], environment=environment))
    first = repository.commit({"good": str(goods[0]), "number": "0"})
    evalpin.run(repository.open(), repository.path)
    world.write_text("15" if outcome == "no_fall" else "0")
    repository.commit({"good": str(goods[1]), "number": "1"})
    result = bisect(repository, first, deterministic=True)
    assert (result.outcome, result.new_runs) == (outcome, 2)
    assert any("--no-reuse" in notice for notice in result.notices) == (outcome == "no_fall")
