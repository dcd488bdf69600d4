"""A step says no more, and no less, of a model or a tool than its framework's record shows."""

import json

import pytest

import evalpin
from evalpin.records.workflow import EnvironmentVersion
from evalpin.report.case.steps.tape import TapedCalls
from evalpin.report.case.terminal import lines
from evalpin.report.html.case import case_html
from evalpin.sandbox.gateway.tape import Exchange, Request, Response
from frameworks_support import saved
from report_support import compared, row
from support import SAMPLES

MODEL = {"id": "openai:chat:m", "config": {"temperature": 0, "apiKey": "a-secret"}}


def promptfoo_case(store, folder, provider, output, baseline=None, **test):
    result = json.loads((SAMPLES / "promptfoo/traps/grader.json").read_text())
    result["config"]["providers"] = [provider]
    first = result["results"]["results"][0]
    first["provider"], first["response"]["output"] = {"id": MODEL["id"], "label": ""}, output
    first["testCase"] |= test
    files = [saved(folder, result, "results.json")]
    run = evalpin.import_results(store, files, format="promptfoo", baseline=baseline)
    return evalpin.case(store, run, "js-throws")


@pytest.mark.parametrize(
    ("provider", "test"),
    [
        (MODEL | {"transform": "output.trim()"}, {}),
        ({MODEL["id"]: {"config": {"transformResponse": "json.text"}}}, {}),
        ("file://providers.yaml", {}),
        (MODEL, {"options": {"transform": "output.trim()"}}),
        (MODEL, {"options": {"postprocess": "output.trim()"}}),
    ],
)
def test_what_a_transform_made_is_not_the_models_reply(store, tmp_path, provider, test):
    whole = promptfoo_case(store, tmp_path, provider, "Aho", **test)
    call, transform = whole.now.steps
    assert (call.output, call.has_output, transform.name, transform.output) == (
        None,
        False,
        "transform",
        "Aho",
    )
    assert "own reply was not recorded" in whole.notes[-1]


def test_an_output_that_the_test_brings_is_no_models(store, tmp_path):
    [step] = promptfoo_case(store, tmp_path, MODEL, "Ahoy", providerOutput="Ahoy").now.steps
    assert (step.kind, step.output) == ("other", "Ahoy")


def test_a_new_transform_and_a_new_temperature_are_told_and_the_reply_is_not_blamed(store, tmp_path):
    baseline = promptfoo_case(store, tmp_path, MODEL, "Ahoy").now.run_id
    changed = MODEL | {"config": {"temperature": 1.5}, "transform": "output.slice(0, 3)"}
    whole = promptfoo_case(store, tmp_path, changed, "Aho", baseline)
    assert [pair.differences for pair in whole.step_pairs] == [("settings",), ("step",)]
    assert whole.baseline.steps[0].settings == {"temperature": 0}
    assert "output in this run" not in "\n".join(lines(whole)) and "Reply in" not in case_html(whole)


@pytest.mark.parametrize(("replies", "found"), [(["Ahoy", "Ahoy"], "Ahoy"), (["Ahoy", "Arr"], None)])
def test_the_tape_gives_a_lost_reply_only_if_all_calls_like_it_agree(replies, found):
    def taped(asked, reply):
        request = {"model": "m", "messages": [{"role": "user", "content": asked}]}
        usage = {"prompt_tokens": 3, "completion_tokens": 2}
        answer = {"model": "m", "choices": [{"message": {"content": reply}}], "usage": usage}
        sent = Request.of("POST", "http://127.0.0.1/v1/chat/completions", {}, json.dumps(request).encode())
        headers = [("Content-Type", "application/json")]
        return Exchange(1, sent, Response(200, headers, json.dumps(answer).encode())).encode()

    tape = b"{}\n" + taped("Bye", "Farewell") + b"".join(taped("Hi", reply) for reply in replies)
    asked = [{"role": "user", "content": "Hi"}]
    step = evalpin.CaseStep(
        "model", "m", "promptfoo", asked, input_tokens=3, output_tokens=2, has_output=False
    )
    step = TapedCalls([(0, tape)], (), EnvironmentVersion()).answered(step)
    assert (step.output, step.has_output) == (found, found is not None)


def inspect_case(store, folder, usage, *events):
    log = json.loads((SAMPLES / "inspect/log.one-epoch.json").read_text())
    sample = next(one for one in log["samples"] if one["id"] == "refund")
    sample["model_usage"] = {"m": usage}
    sample["events"] = [{"event": "model", "model": "m", "input": [], "output": {"usage": usage}}, *events]
    run = evalpin.import_results(store, [saved(folder, log, "log.json")], format="inspect")
    return evalpin.case(store, run, "refund").now


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 29, "input_tokens_cache_read": 20},
        {"input_tokens": 0, "input_tokens_cache_read": 20, "input_tokens_cache_write": 29},
        {"input_tokens": 49, "input_tokens_cache_read": 20},  # as older versions logged OpenAI's
    ],
)
def test_inspects_cached_tokens_count_as_input_once(store, tmp_path, usage):
    now = inspect_case(store, tmp_path, usage | {"output_tokens": 5, "total_tokens": 54})
    assert (now.input_tokens, now.steps[0].input_tokens) == (49, 49)


@pytest.mark.parametrize(
    ("state", "output", "error"),
    [
        ({}, "", None),
        ({"failed": True}, None, "the tool raised an exception"),
        ({"pending": True}, None, "the tool did not finish"),
        ({"error": {"type": "unknown", "message": "no such file"}}, None, "no such file"),
    ],
)
def test_an_inspect_tool_that_failed_is_not_one_that_returned_nothing(store, tmp_path, state, output, error):
    event = {"event": "tool", "function": "add", "arguments": {}, "result": "", **state}
    tool = inspect_case(store, tmp_path, {}, event).steps[1]
    assert (tool.output, tool.error) == (output, error)


def test_only_a_case_that_records_content_has_a_null_output(store):
    before = [row("silent", True), row("lost", True, output="a"), row("asked", True, input="q")]
    after = [row("silent", False), row("lost", False), row("asked", False, input="q")]
    other = [row("other", True, output="b")]
    run = compared(store, before + other, after + other)
    silent, lost, asked = (evalpin.case(store, run, name) for name in ("silent", "lost", "asked"))
    assert not silent.now.has_output and "No input or output was recorded for this case." in silent.notes
    assert lost.changed == ("output",) and asked.now.has_output
