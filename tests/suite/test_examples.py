"""The examples run as their READMEs say, and the editors' schemas accept them."""

import json
import runpy
import shutil
import threading

import pytest
from jsonschema import Draft202012Validator

import evalpin
from evalpin.engine.setup.schemas import schemas
from evalpin.files.document import Document
from suite_support import notices, run, suite
from support import ROOT, SCORES_WORKFLOW

EXAMPLES = ["classifier", "rag", "agent", "judge"]


def copy(project, name):
    shutil.copytree(
        ROOT / "examples" / name, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".evalpin")
    )
    return project


@pytest.mark.parametrize(("name", "notice"), [("classifier", "Confusion for"), ("rag", ""), ("agent", "")])
def test_an_example_passes(project, name, notice):
    made = run(copy(project, name))
    assert (made.gate.decision, sum(metric.missing for metric in made.metrics)) == ("pass", 0)
    assert notice in notices(made)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classifier", "rag", "agent"])
def test_an_example_stays_green_under_its_lock(project, name):
    assert copy(project, name).stays_green()["gate"]["decision"] == "pass"


@pytest.mark.slow
def test_the_judge_example_passes_once_its_judge_is_validated(project):
    file = copy(project, "judge").path / "oloproof.yaml"
    with runpy.run_path(str(project.path / "stand_in.py"))["server"](0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        file.write_text(file.read_text().replace(":8765", f":{server.server_port}"))
        try:
            assert run(project).gate.rules[0].reasons == ("evaluator_not_validated",)
            store, labels = evalpin.open_store(project.store), project.path / "labels.csv"
            assert evalpin.validate(store, "latest", criterion="next_step", labels=labels).state == "PASS"
            assert evalpin.gate(store, "latest").allowed
            project.text("lock", code=0)
            project.text("run", "--locked", code=0)
        finally:
            server.shutdown()


def test_the_schemas_accept_the_examples_and_refuse_mistakes():
    check = {name: Draft202012Validator(schema) for name, schema in schemas().items()}
    for validator in check.values():
        validator.check_schema(validator.schema)
    for name in EXAMPLES:
        check["suite"].validate(Document.read(ROOT / "examples" / name / "oloproof.yaml").data)
        policy = Document.read(ROOT / "examples" / name / "release.yaml").data
        check["policy"].validate(policy)
        check["workflow"].validate({"runner": "suite", "gate_policy": policy})
    check["workflow"].validate(Document.parse(SCORES_WORKFLOW.encode(), "w").data)
    assert not check["workflow"].is_valid({"runner": "pytest"})
    assert not check["workflow"].is_valid({"runner": "suite", "gate_policy": {"rule": []}})
    for entry in (
        {"type": "hit_rate", "k": 0},
        {"type": "hit_rate", "kk": 1},
        {"type": "regex", "criterion": "c"},
    ):
        assert not check["suite"].is_valid(json.loads(suite(evaluators=[entry])))


def test_the_schema_command_writes_files(project):
    files = project.json("schema", "-o", "schemas", code=0).data["files"]
    assert [json.loads((project.path / file).read_text()) for file in files] == list(schemas().values())


def test_the_python_example_of_the_reference_runs(project, monkeypatch):
    monkeypatch.chdir(project.path)
    source = (ROOT / "docs/suite.md").read_text().rpartition("```python\n")[2].partition("```")[0]
    names = runpy.run_path(str(project.write({"example.py": source}).path / "example.py"))
    assert [metric.id for metric in names["run"].metrics] == ["right", "short"]
