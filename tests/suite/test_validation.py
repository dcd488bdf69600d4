"""The blind sheet, and the validation of a judge against labels."""

import csv
import io

import pytest
from pytest import approx

import evalpin
from evalpin.engine.acts.labels.sheet import sheet_as_csv
from evalpin.suite.evaluators import Groundedness, evaluator
from suite_servers import Server, in_turn, openai_reply, verdict
from suite_support import case, puppet
from support import Project, jsonl

POLICY = {"rules": [{"id": "floor", "metric": "kind", "min": 0.3}]}
FORMULA = '=HYPERLINK("x")'


def judged(project, version="1", word="good", **options):
    """Of 40 outputs the judge passes the 30 that say `good`. Case 40 crashes, and case 0 is a formula."""
    ids = [FORMULA, *range(1, 41)]
    rows = [{"id": name, "input": f"+{n}"} for n, name in enumerate(ids)]
    return evalpin.evaluate(
        system=lambda text: [word, word, word, "@bad"][int(text) % 4] if text != "+40" else 1 / 0,
        dataset=rows,
        evaluators=[evaluator(criterion="kind", version=version)(lambda case: case.output == "good")],
        policy=POLICY,
        store=evalpin.open_store(project.store),
        **options,
    )


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        project = Project(tmp_path_factory.mktemp("judged"))
        judged(project)
    return project


def validate(project, content, name="labels.csv"):
    project.write({name: content.encode()})
    return evalpin.validate(
        evalpin.open_store(project.store), "latest", criterion="kind", labels=project.path / name
    )


@pytest.mark.slow
def test_a_judge_counts_once_it_is_validated_and_only_in_that_version(project):
    assert judged(project).gate.rules[0].reasons == ("evaluator_not_validated",)
    project.text("labels", "latest", "-o", "sheet.csv", code=0)
    rows = list(csv.DictReader(io.StringIO((project.path / "sheet.csv").read_text("utf-8-sig"))))
    assert list(rows[0]) == ["case_id", "criterion", "input", "expected", "output", "label", "output_id"]
    assert len(rows) == 40
    assert not any(cell.startswith(("=", "+", "@")) for row in rows for cell in row.values())
    for row in rows:
        row["label"] = "PASS" if row["output"] == "good" and row["case_id"] != "1" else "fail"
    project.write({"filled.csv": sheet_as_csv(rows).encode()})
    data = project.json("validate", "latest", "--criterion", "kind", "--labels", "filled.csv", code=0).data
    # The exact binomial interval of 39 in 40.
    assert [data["agreement"][key] for key in ("estimate", "lower", "upper")] == approx(
        [0.975, 0.86841, 0.99937], abs=1e-5
    )
    assert data["bias"]["estimate"] == 0.025
    store = evalpin.open_store(project.store)
    assert evalpin.gate(store, "latest").allowed
    assert "evaluator.validated" in {event.type for event in store.ledger.snapshot()[0].events()}
    assert len(evalpin.label_sheet(store, "latest")) == 40
    assert judged(project).allowed
    assert not judged(project, version="2").allowed
    assert "exists already" in project.json("labels", "latest", "-o", "filled.csv", code=2).error

    judged(project, word="fine")
    with pytest.raises(
        evalpin.ConfigError, match=r"filled\.csv:2: this label is for an output that the run does not have"
    ):
        evalpin.validate(store, "latest", criterion="kind", labels=project.path / "filled.csv")


def test_a_judge_that_disagrees_is_recorded_as_below_the_bar(project):
    judged(project)
    assert validate(project, "id,label\n1,pass\n2,pass\n").state == "INSUFFICIENT_EVIDENCE"
    assert validate(project, "id,label\n" + "".join(f"{n},fail\n" for n in range(1, 40))).state == "FAIL"
    made = evalpin.gate(evalpin.open_store(project.store), "latest")
    assert made.gate.rules[0].reasons == ("evaluator_below_policy_bar",)


@pytest.mark.parametrize(
    "content",
    [
        "case_id,label\n1,pass\n2,fail\n3,fail\n40,pass\n4,\n",
        "\ufeffLabels of May;;\r\n\r\nCase ID;Label;Notes\r\n1;TRUE;a, b\r\n2;No;\r\n;;\r\n3; 0;\r\n40;y;\r\n",
        "id\tcriterion\tpassed\n1\tkind\t1\n1\tother\t0\n2\tkind\t0\n3\tkind\t0\n40\tkind\t1\n",
        jsonl(
            {"case_id": name, "label": label}
            for name, label in ((1, True), ("2", False), (3, 0), (40, "pass"), (4, None))
        ),
    ],
    ids=range(4),
)
def test_labels_as_people_save_them(shared, content):
    agreement = validate(shared, content).record.agreement
    assert (agreement.estimate, agreement.observed, agreement.missing) == (2 / 3, 3, 1)


def test_several_labels_of_one_output_are_one_case(shared):
    record = validate(shared, f"case_id,label\n1,pass\n1,pass\n1,pass\n1,fail\n'{FORMULA},pass\n").record
    assert (record.agreement.estimate, record.agreement.observed) == (0.875, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("case_id,label\n1,pass\n2,maybe\n", "labels.csv:3: the label 'maybe' should be pass or fail"),
        ("case_id,label\n99,pass\n", "labels.csv:2: the run has no such output of a case '99'"),
        ("case_id,label\n,pass\n", "labels.csv:2: the row has no case_id"),
        ("case_id,label\n1,\n", "no row has pass or fail under 'label'"),
        ('{"id": 1, "label": true}\n{"id": 2, "lable": false}', "labels.csv:2: unknown column 'lable'"),
    ],
)
def test_bad_labels_name_their_line(shared, content, message):
    with pytest.raises(evalpin.ConfigError, match=message):
        validate(shared, content)


def test_replicates_must_be_told_apart_and_a_sample_takes_whole_cases(project):
    judged(project, replicates=2)
    with pytest.raises(evalpin.ConfigError, match="has 2 outputs; say which"):
        validate(project, "case_id,label\n1,pass\n")
    assert validate(project, "case_id,replicate,label\n1,1,pass\n").record.agreement.observed == 1
    store = evalpin.open_store(project.store)
    sheet = evalpin.label_sheet(store, "latest", sample=5)
    assert (len({row["case_id"] for row in sheet}), [row["replicate"] for row in sheet]) == (5, [0, 1] * 5)
    with pytest.raises(evalpin.UsageError, match="did you mean 'kind'"):
        evalpin.label_sheet(store, "latest", criterion="kidn")


def test_the_sheet_of_a_rag_judge_shows_the_passages_and_not_the_rationale(project):
    store = evalpin.open_store(project.store)
    with Server(in_turn(openai_reply(verdict(True, "the rationale")))) as server:
        judge = Groundedness(provider="openai", model="m", base_url=server.url)
        row = case("answer", context={"items": [{"doc_id": "a", "text": "Cats purr."}]})
        evalpin.evaluate(system=puppet, dataset=[row], evaluators=[judge], store=store)
    [row] = evalpin.label_sheet(store, "latest")
    assert (row["input"]["context/v1"][0]["items"][0]["text"], row["output"]) == ("Cats purr.", "answer")
    assert "the rationale" not in str(row)
