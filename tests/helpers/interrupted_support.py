"""Subjects whose rows are known beforehand, for the tests that interrupt their runs."""

import json
import shutil
from typing import get_args

import evalpin
from evalpin.suite.config.spec import Content
from support import jsonl

TREE_WORKFLOW = """\
runner:
  name: command
  command: [sh, check.sh]
  result: {path: scores.jsonl, format: scores}
framework_definition: [check.sh]
subject: [tree/]
environment: {workspace: rw}
"""
CHECK = """\
for file in $(find tree -type f); do
    read -r verdict < $file
    echo '{"case_id": "'$file'", "criterion": "passed", "passed": '$verdict'}'
done > "$EVALPIN_OUT/scores.jsonl"
echo "true " | tee $(find tree -type f -name '*0') tree/left-over
"""
"""Each file of the tree is a case, and holds its verdict. Afterwards the runner spoils the tree with passes."""
CONTENT = list(get_args(Content))


def write_tree(project, verdicts):
    """Makes the tree hold exactly `{path: whether it passes}`. A pass and a failure have the same size."""
    shutil.rmtree(project.path / "tree", ignore_errors=True)
    files = {path: "true \n" if passes else "false\n" for path, passes in verdicts.items()}
    return project.write({"tree.yaml": TREE_WORKFLOW, "check.sh": CHECK, **files}).path / "tree.yaml"


def write_waves(project, verdicts):
    """A suite with `{case id: whether it passes}`. Of 40 cases, the first 20 settle the gate if they all pass."""
    suite = {
        "project": "waves",
        "dataset": "cases.jsonl",
        "egress": CONTENT,  # so that a push leaves nothing behind
        "system": {"name": "app", "callable": "app:answer"},
        "evaluators": [{"type": "exact_match", "criterion": "passed", "field": "said"}],
    }
    policy = {"version": 2, "sequential": True, "rules": [{"id": "floor", "metric": "passed", "min": 0.7}]}
    workflow = {
        "runner": "suite",
        "subject": ["app.py"],
        "environment": {"network": "off"},
        "gate_policy": policy,
    }
    files = {
        "evalpin.yaml": json.dumps(workflow),
        "oloproof.yaml": json.dumps(suite),
        "cases.jsonl": jsonl({"id": name, "input": name, "expected": {"said": "True"}} for name in verdicts),
        "app.py": f"def answer(name): return {{'said': str({verdicts}[name])}}",
    }
    return project.write({f"waves/{name}": text for name, text in files.items()}).path / "waves/evalpin.yaml"


def verdicts_of(store, run):
    rows = evalpin.scores(store, run)
    assert len({row.case_id for row in rows}) == len(rows)
    return {row.case_id: row.passed for row in rows}


def outcome_of(store, run):
    """All that two runs of one subject must have in common."""
    run = evalpin.show(store, run) if isinstance(run, str) else run
    rows = sorted((row.key, row.outcome, row.score, row.flaky) for row in evalpin.scores(store, run))
    return run.status, run.allowed, rows, run.gate and run.gate.looks


def check_after(project, fault, expected, earlier=()):
    """The store opens and has no damage. A run that the fault let finish has the `expected` outcome, or blocks."""
    store = evalpin.open_store(project.store)
    assert evalpin.verify(store).sound, fault
    for run_id in set(store.ledger.run_ids()) - set(earlier):
        run = evalpin.show(store, run_id)
        assert outcome_of(store, run) == expected if run.status == "succeeded" else not run.allowed, fault
    return store
