"""Wherever a public function expects a run, a `Run`, an id and a name all work."""

import inspect
import typing

import pytest

import evalpin
from evalpin.suite.evaluators import ExactMatch
from support import SCORES_WORKFLOW, scores

POLICY = "gate_policy: {rules: [{id: r, metric: passed, min: 0.7}]}"
RUN_PARAMETERS = {"run", "baseline", "candidate", "tape", "a", "b"}


def places():
    """Each public function, with each of its parameters that takes a run."""
    for name in evalpin.__all__:
        if inspect.isfunction(function := getattr(evalpin, name)):
            hints = typing.get_type_hints(function)
            if typing.get_origin(hints.get("options")) is typing.Unpack:
                hints |= typing.get_type_hints(*typing.get_args(hints["options"]))
            for parameter in sorted(RUN_PARAMETERS & hints.keys()):
                yield pytest.param(function, parameter, hints[parameter], id=f"{name}-{parameter}")


def other_arguments(name, project, run):
    """What else the function needs."""
    return {
        "case": {"case_id": "c0"},
        "checkout": {"folder": project.path.parent / f"out-{len(list(project.path.parent.iterdir()))}"},
        "compare": {"baseline": run.run_id, "candidate": run.run_id},
        "diff": {"a": run.run_id, "b": run.run_id},
        "evaluate": {
            "system": echo,
            "dataset": [{"id": "c0", "input": "a", "expected": "a"}],
            "evaluators": [ExactMatch(criterion="passed")],
        },
        "export": {"file": project.path.parent / "run.bundle"},
        "gate": {"run": run.run_id},
        "import_results": {"files": [project.path / "scores.jsonl"], "format": "scores"},
        "plan": {"run": run.run_id},
        "promote": {"name": "other", "reason": "a test"},
        "run": {"target": project.path},
        "run_matrix": {"target": project.path},
        "signoff": {"reason": "a test"},
        "validate": {"criterion": "passed", "labels": project.path / "scores.jsonl"},
    }.get(name, {})


def echo(text):
    return text


def comparable(answer):
    """The answer, without what is new in each call."""
    if isinstance(answer, list) and answer and isinstance(answer[0], evalpin.Run):
        (answer,) = answer
    if isinstance(answer, evalpin.Run):
        return answer.status, answer.log.run.sources
    return [event.event_id for event in answer] if _are_events(answer) else answer


def _are_events(answer):
    return isinstance(answer, list | tuple) and all(isinstance(event, evalpin.Event) for event in answer)


@pytest.mark.parametrize(("function", "parameter", "hint"), list(places()))
def test_a_run_its_id_and_its_name_give_the_same_answer(project, function, parameter, hint):
    assert {evalpin.Run, str} <= set(typing.get_args(hint))
    project.write({"evalpin.yaml": SCORES_WORKFLOW + POLICY, "scores.jsonl": scores(9, 1)})
    store = evalpin.open_store(project.store)
    run = evalpin.run(store, project.path)
    evalpin.promote(store, run.run_id, "main", reason="a test")
    if function is evalpin.signoff:  # A decision is signed off only once.
        runs = [evalpin.gate(store, run.run_id) for _ in range(3)]
        evalpin.promote(store, runs[2].run_id, "main", reason="a test")
        signed = [function(store, one, reason="a test") for one in (runs[0], runs[1].run_id, "main")]
        assert [one.run_id for one in signed] == [one.run_id for one in runs]
        return

    def answer(reference):
        arguments = other_arguments(function.__name__, project, run) | {parameter: reference}
        try:
            return comparable(function(store=store, **arguments))
        except evalpin.UsageError as error:
            # This run has neither a judge nor a tape, which can only be known once it is found.
            assert "judge" in str(error) or parameter == "tape", error
            assert not isinstance(error, evalpin.NotFoundError)
            return type(error)

    assert answer(run) == answer(run.run_id) == answer("main")
