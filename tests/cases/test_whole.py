"""One case through the API and `show --case`, and the order and names of cases in every report."""

import json

import click
import pytest

import evalpin
from evalpin.report.case.book import CaseBook
from evalpin.report.case.terminal import lines
from evalpin.report.html.case import case_html
from evalpin.report.questions import is_digest, question_in
from evalpin.report.run_report import RunReport
from report_support import HOSTILE, compared, hostile, imported, regression, row
from support import SAMPLES, scores

DIGEST = "vars-0123456789ab"


def order(store, run):
    return [case.id for case in RunReport(store, run).cases]


@pytest.mark.slow
def test_show_gives_a_case_whole_as_text_and_as_json(project, store):
    run = regression(store)
    text = project.text("show", "latest", "--case", "ticket-050", code=0).stdout
    assert text.startswith("lost  ticket-050\n")
    assert "Output in the baseline\n  Sent to billing\nOutput in this run\n  Sent to general\n" in text
    assert "overall  passed → failed" in text and "wrong team" in text
    data = project.json("show", "latest", "--case", "ticket-050").data
    assert data == evalpin.case(store, run, "ticket-050").to_json()
    assert (data["now"]["expected"], data["changed"]) == ("billing", ["output"])
    assert data["baseline"]["run_id"] == run.log.run.source("baseline")
    assert (
        "Sent to" not in project.text("show", "latest", "--case", "ticket-050", "--withhold", code=0).stdout
    )
    assert "need --case" in project.json("show", "latest", "--withhold", code=2).error


def test_variants_and_replicates_can_be_chosen_and_the_one_that_failed_is_the_default(store):
    rows = [
        row("c", (variant, n) != ("b", 1), variant=variant, replicate=n, output=f"{variant}{n}")
        for variant in "ab"
        for n in range(3)
    ]
    run = imported(store, rows)
    whole = evalpin.case(store, run, "c")
    assert (whole.now.output, whole.variants) == ("b1", ("a", "b"))
    assert whole.replicates == {0: "passed", 1: "failed", 2: "passed"}
    assert evalpin.case(store, run, "c", variant="a", replicate=2).now.output == "a2"
    page = case_html(whole, lambda variant, replicate: f"?v={variant}&r={replicate}")
    assert '<a href="?v=b&amp;r=1" aria-current="true">' in page and '"?v=a&amp;r=None"' in page
    for wrong, said in (({"variant": "z"}, "it has 'b', 'a'"), ({"replicate": 3}, "it has 0, 1, 2")):
        with pytest.raises(evalpin.NotFoundError, match=said):
            evalpin.case(store, run, "c", **wrong)


def test_a_case_is_found_by_the_start_of_its_id_only_if_that_is_unique(store):
    run = imported(store, [row(name, True) for name in ("a", "ab-1", "ab-2", "long-name")])
    assert [evalpin.case(store, run, name).case_id for name in ("a", "lo")] == ["a", "long-name"]
    for name, said in (("ab", "several cases match 'ab': ab-1, ab-2"), ("z", "has no case 'z'")):
        with pytest.raises(evalpin.NotFoundError, match=said):
            evalpin.case(store, run, name)


def test_a_case_that_only_the_baseline_has_is_shown_from_there(store):
    run = compared(
        store, [row("kept", True), row("gone", True, input="q", output="old")], [row("kept", True)]
    )
    whole = evalpin.case(store, run, "gone")
    assert (whole.kinds, whole.now, whole.baseline.output) == (("removed",), None, "old")
    assert "Output in the baseline" in case_html(whole) and "  old" in lines(whole)


PAIRS = [("1", 1), (1, True), (1, 1.5), ("null", None), ("a\r\nb", "a\nb"), ('["a\\nb"]', '["a\n    b"]')]


def test_values_that_only_look_alike_are_shown_as_different(store):
    before, after = (
        [row(f"c{n}", True, input="q", output=pair[side]) for n, pair in enumerate(PAIRS)] for side in (0, 1)
    )
    book = CaseBook(RunReport(store, compared(store, before, after)))
    for n in range(len(PAIRS)):
        whole = book.case(f"c{n}")
        text = click.unstyle("\n".join(lines(whole)))
        old, new = text.split("Output in the baseline")[1].split("Verdicts")[0].split("Output in this run")
        assert whole.changed == ("output",) and old.split() != new.split()
        assert "<mark>" in case_html(whole)


def test_the_case_that_fails_the_blocking_criterion_comes_first(store):
    def rows(passed):
        style = [{"case_id": f"a{n}", "criterion": "style", "passed": passed} for n in range(40)]
        return [*style, {"case_id": "z", "criterion": "safe", "passed": False}]

    policy = "rules: [{id: safety, metric: safe, max_failures: 0}]"
    for run in (imported(store, rows(False), policy), compared(store, rows(True), rows(False), policy)):
        report = RunReport(store, run)
        assert report.cases[0].id == report.foremost.first(report.cases[0].kind)[0].id == "z"
        assert [case.id for case in report.cases if case.matches(criterion="safe")] == ["z"]


def test_a_rule_on_a_slice_puts_that_slices_cases_first(store):
    rows = [row(name, False, metadata={"tier": name}) for name in ("free", "paid")]
    policy = "rules: [{id: r, metric: passed, scope: slice/metadata.tier=paid, max_failures: 0}]"
    assert order(store, imported(store, rows, policy)) == ["paid", "free"]


@pytest.mark.parametrize(("limit", "expected"), [("max: 0.1", "cdab"), ("min: 0.9", "badc")])
def test_the_worst_change_comes_first_whichever_way_is_better(store, limit, expected):
    def rows(**scores):
        return [
            {"case_id": c, "criterion": "loss", "score": s, "score_min": 0, "score_max": 1}
            for c, s in scores.items()
        ]

    policy, after = f"rules: [{{id: r, metric: loss, {limit}}}]", rows(a=0.4, b=0.1, c=0.9, d=0.6)
    assert order(store, compared(store, rows(a=0.5, b=0.5, c=0.5, d=0.5), after, policy)) == list(expected)
    assert order(store, imported(store, after, policy)) == list(expected)


def test_a_digest_is_shown_by_its_question_in_every_report_but_not_when_withheld(project, store):
    run = imported(store, [row(DIGEST, False, input={"tone": "dry", "question": "Where is\nmy parcel?"})])
    question = "Where is my parcel? · dry"
    text = project.text("show", "latest").stdout
    assert question in text and f"evalpin show {run.run_id[:12]} --case ID" in text
    assert evalpin.case(store, run, question).case_id == DIGEST
    for format in ("html", "markdown", "junit"):
        assert question in evalpin.render(store, format=format)
        assert "parcel" not in evalpin.render(store, format=format, content="none")


def test_only_digests_give_way_to_a_question():
    digests = ["vars-123456789012", "task/doc-0123456789ab", "input-0123456789ab#2", "0123456789abcdef"]
    digests += [
        "test_a[input-0123456789ab]",
        f"{DIGEST} [ba9876543210]",
        "123e4567-e89b-12d3-a456-426614174000",
    ]
    assert all(map(is_digest, digests))
    assert not any(map(is_digest, ["refund-12", "order-202601011200", "deadbeef", "greeting [0123456789ab]"]))
    chat = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hi " * 99}]
    assert question_in(chat) == ("Hi " * 33) + "…"


def test_a_run_without_content_says_how_to_record_it(store):
    imported(store, [row("a", False), row("b", True)])
    page = evalpin.render(store)
    assert page.count("This run recorded no inputs or outputs") == 1 and "rows of its scores file" in page
    assert "recorded no" not in evalpin.render(store, content="none")
    run = evalpin.import_results(store, [SAMPLES / "pytest/junit.xml"], format="junit")
    assert "record_property" in evalpin.case(store, run, order(store, run)[0]).notes[0]


def test_a_kept_book_forgets_what_is_purged(store):
    run = regression(store)
    book = CaseBook(RunReport(store, run))
    assert book.case("ticket-050").now.output == "Sent to general"
    evalpin.purge(store, run.log.artifact("details").object, reason="a customer asked")
    whole = book.case("ticket-050")
    assert "Sent to general" not in json.dumps(whole.to_json()) and "a customer asked" in whole.notes[0]
    assert whole.changed == () and not whole.now.has_output


def test_hostile_text_stays_text_in_the_terminal_and_in_a_served_case(store):
    book = CaseBook(RunReport(store, hostile(store)))
    for name in [*HOSTILE, "c"]:
        whole = book.case(name)
        page = case_html(whole)
        assert "<script" not in page and "<img" not in page and "\x1b" not in page and "\u202e" not in page
        for text in map(click.unstyle, lines(whole)):
            assert text.isprintable() and not text.lstrip().startswith("::") and "##[" not in text


def test_an_output_that_was_never_recorded_is_not_called_the_same(store):
    run = compared(store, [row("a", True, input="q")], [row("a", False, input="q")])
    text = "\n".join(lines(evalpin.case(store, run, "a")))
    assert "as in the baseline" not in text and "No output was recorded." in text


def test_the_terminal_says_that_the_same_output_had_another_input(store):
    run = compared(store, [row("a", True, input="q", output="x")], [row("a", False, input="r", output="x")])
    assert "Output, the same for the changed input" in "\n".join(lines(evalpin.case(store, run, "a")))


def test_latest_shows_the_case_of_the_cell_that_blocks(project, store):
    workflow = """\
        runner: {name: command, command: [sh, -c, 'cp "$ROWS" $EVALPIN_OUT/s'], result: {path: s, format: scores}}
        framework_definition: [bad, good]
        matrix: {env: {ROWS: [bad, good]}}
        """
    project.write({"evalpin.yaml": workflow, "bad": scores(failed=1), "good": scores(passed=1)})
    evalpin.run_matrix(store, project.path)
    whole = evalpin.case(store, "latest", "c0")
    assert whole.kinds == ("failed",) and "in the matrix cell ROWS=bad" in "\n".join(lines(whole))
