"""The steps of a case, from real runs and real result files."""

import json

import pytest

import case_support
import evalpin
from evalpin.report.case.book import CaseBook
from evalpin.report.run_report import RunReport
from evalpin.runners.readers.inspect import log as inspect_log
from report_support import row
from suite_servers import Server
from support import SAMPLES
from traces_support import span, traced_project


@pytest.fixture(scope="module")
def server():
    with Server(case_support.shop_model) as made:
        yield made


def outline(side):
    return [(step.kind, step.name) for step in side.steps]


def parting(whole):
    pair = whole.step_pairs[whole.first_difference]
    return whole.baseline.steps[pair.baseline], whole.now.steps[pair.now], pair.differences


def every_replicate(store, run):
    book = CaseBook(RunReport(store, run))
    return [book.whole(case, number) for case in book.report.cases for number in case.shown_side.replicates]


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_suites_case_has_its_own_calls_once_and_loses_them_to_egress_and_a_purge(project, server):
    store, run = case_support.suite(project, server, egress=["raw_inputs", "judge_rationales"])
    whole = evalpin.case(store, run, "order-2", replicate=1)
    kinds = [("model", "m"), ("tool", "find_order"), ("model", "m"), ("message", "final"), ("judge", "m")]
    assert outline(whole.now) == outline(whole.baseline) == kinds
    call, tool = whole.now.steps[:2]
    assert (call.input_tokens, call.output_tokens, call.cost_usd) == (20, 5, pytest.approx(0.03))
    assert call.input[-1] == {"role": "user", "content": "Where is order 2? (try 1)"}
    assert (tool.input, tool.output, tool.duration_ms) == ({"order": 2}, "is unknown", 7)
    assert parting(whole)[1:] == (tool, ("output",))
    assert evalpin.case(store, run, "order-1").first_difference is None

    shared = evalpin.case(store, run, "order-2", content="egress")
    assert [(step.source, step.output) for step in shared.now.steps] == [
        ("verdict", "It leaves the customer guessing.")
    ]
    assert evalpin.case(store, run, "order-2", content="none").now.steps == ()
    for content, count in (("all", True), ("egress", False), ("none", False)):
        assert ("find_order" in evalpin.render(store, run, content=content)) == count

    evalpin.purge(store, run.log.artifact("tape", 1).object, reason="a customer asked")
    purged = evalpin.case(store, run, "order-2")
    assert "model" not in dict(outline(purged.now)) and "a customer asked" in " ".join(purged.notes)
    assert not purged.steps_compared and purged.first_difference is None


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_pytest_test_has_its_calls_but_not_those_of_a_shared_fixture(project, server):
    store, run = case_support.in_pytest(project, server)
    first = evalpin.case(store, run, "test_shop::test_order[1]")
    assert [step.kind for step in first.now.steps] == ["model", "tool", "model"]
    assert "order 99" not in json.dumps(first.to_json())
    assert "2 model calls on the tape named no case" in first.notes[-1]
    assert parting(evalpin.case(store, run, "test_shop::test_order[2]"))[1].output == "is unknown"


@pytest.mark.slow
def test_an_agent_that_takes_another_tool_parts_there(project):
    whole = evalpin.case(
        *case_support.example(project, "agent", "app.py", "LIMIT = 100", "LIMIT = 30"), "t16"
    )
    before, now, _ = parting(whole)
    assert (whole.first_difference, before.name, now.name, now.agent) == (
        2,
        "refund",
        "ask_manager",
        "billing",
    )


@pytest.mark.parametrize(
    ("format", "pattern"),
    [
        ("promptfoo", "results.reordered.json"),
        ("inspect", "log.reordered.eval"),
        ("inspect", "log.one-epoch.json"),
        ("pydantic-evals", "report.json"),
    ],
)
def test_each_variant_and_replicate_of_an_import_gets_the_step_that_gave_its_output(store, format, pattern):
    run = evalpin.import_results(store, [SAMPLES / format / pattern], format=format)
    book, outputs = CaseBook(RunReport(store, run)), set()
    for case in book.report.cases:
        for replicate in case.now.replicates:
            now = book.whole(case, replicate).now
            if output := case.now.shown("output", replicate):
                [step] = now.steps
                # In the Inspect sample, a solver spoils one answer after the model has given it.
                assert now.output == output and step.output in (output, format == "inspect" and "flaky")
                outputs.add(output)
    assert len(outputs) > 2


def test_promptfoos_assertions_stand_for_the_expected_value(store, tmp_path):
    result = json.loads((SAMPLES / "promptfoo/traps/grader.json").read_text())
    result["results"]["results"][0]["testCase"]["assert"] = [{"type": "equals", "value": "{{q}} {{other}}"}]
    (tmp_path / "results.json").write_text(json.dumps(result))
    run = evalpin.import_results(store, [tmp_path / "results.json"], format="promptfoo")
    assert evalpin.case(store, run, "js-throws").now.expected == "equals: a {{other}}"


def test_an_inspect_sample_past_the_readers_limit_has_its_steps_too(store, monkeypatch):
    monkeypatch.setattr(inspect_log, "MAX_TRANSCRIPTS", 0)
    run = evalpin.import_results(store, [SAMPLES / "inspect/log.eval"], format="inspect")
    [call] = evalpin.case(store, run, "refund").now.steps
    assert call.input[-1]["role"] == "user" and call.input_tokens == 7


def test_an_lm_eval_sample_has_its_prompt_and_raw_answer(store):
    files = [*(SAMPLES / "lm-eval").glob("results_*"), *(SAMPLES / "lm-eval").glob("samples_*")]
    [call] = evalpin.case(
        store, evalpin.import_results(store, files, format="lm-eval"), "tickets/refund"
    ).now.steps
    assert (call.input[0]["content"], call.output, call.settings["max_gen_toks"]) == (
        "I would like a refund",
        "lol",
        256,
    )


def test_a_record_of_an_unforeseen_shape_costs_only_its_own_steps(store, tmp_path):
    result = json.loads((SAMPLES / "promptfoo/results.json").read_text())
    result["results"]["results"][0]["prompt"] = 7
    (tmp_path / "results.json").write_text(json.dumps(result))
    run = evalpin.import_results(store, [tmp_path / "results.json"], format="promptfoo")
    [broken] = [whole for whole in every_replicate(store, run) if not whole.now.steps]
    assert "cannot be read" in broken.notes[0] and broken.now.verdicts


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_deepeval_case_has_its_traced_and_declared_steps_once(project):
    script = """\
        from deepeval.dataset import EvaluationDataset, Golden
        from deepeval.metrics import ExactMatchMetric
        from deepeval.test_case import ToolCall
        from deepeval.tracing import observe, update_current_trace, update_llm_span

        @observe(type="retriever")
        def search(question):
            return ["first", "second"]

        @observe(type="tool")
        def find_order(order):
            return "shipped"

        @observe(type="llm", model="m")
        def write(prompt):
            update_llm_span(input_token_count=10, output_token_count=5, cost_per_input_token=1, cost_per_output_token=2)
            return "It has shipped."

        @observe()
        def answer(question):
            context, tools = search(question), [ToolCall(name="find_order", output=find_order(2))]
            output = write(question)
            update_current_trace(
                input=question, output=output, expected_output=output, retrieval_context=context, tools_called=tools
            )

        dataset = EvaluationDataset(goldens=[Golden(input="Where is order 2?")])
        for golden in dataset.evals_iterator(metrics=[ExactMatchMetric()]):
            answer(golden.input)
        """
    project.write(
        {
            "run.py": script,
            "evalpin.yaml": "runner: {name: deepeval, args: [run.py]}\nframework_definition: [run.py]",
        }
    )
    store = evalpin.open_store(project.store)
    run = evalpin.run(store, project.path, python=str(case_support.python_for("deepeval")))
    assert run.status == "succeeded", run.log.completion
    [whole] = every_replicate(store, run)
    search, tool, call = whole.now.steps
    assert [(one.rank, one.text) for one in search.passages] == [(1, "first"), (2, "second")]
    assert (tool.name, tool.input, tool.output) == ("find_order", {"order": 2}, "shipped")
    assert (call.name, call.input_tokens, call.cost_usd) == ("m", 10, 20)


@pytest.mark.slow
@pytest.mark.sandbox
def test_spans_are_steps_of_their_own_case_until_they_are_purged(project):
    asked = [{"role": "user", "parts": [{"type": "text", "content": "Where is it?"}]}]
    gave = [
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": "c", "name": "find", "arguments": {"n": 2}}],
        }
    ]
    call = {"gen_ai.request.model": "m", "gen_ai.input.messages": asked, "gen_ai.output.messages": gave}
    found = {
        "gen_ai.operation.name": "retrieval",
        "gen_ai.retrieval.documents": [{"id": "faq", "score": 0.5}],
    }
    spans = [
        span(1, {"evalpin.case_id": "a", "gen_ai.operation.name": "invoke_agent"}),
        span(2, found, parent=1),
        span(3, {**call, "gen_ai.usage.input_tokens": 9}, parent=1),
        span(4, call, parent=3),  # A second instrumentation records the same call.
        span(5, {"gen_ai.tool.name": "find"}, parent=1, status={"code": 2, "message": "it is down"}),
        span(6, {"evalpin.case_id": "twice", **call}, trace=2),
    ]
    rows = [row("a", False), row("twice", True), row("twice", True, replicate=1)]
    store = evalpin.open_store(project.store)
    run = evalpin.run(store, traced_project(project, spans, rows).path)
    book = CaseBook(RunReport(store, run))
    search, model, tool = book.case("a").now.steps
    assert (search.passages[0].rank, search.passages[0].id, tool.error) == (1, "faq", "it is down")
    assert (model.input, model.output) == ([{"role": "user", "content": "Where is it?"}], 'find({"n": 2})')
    assert (model.input_tokens, model.duration_ms, model.agent) == (9, 2, "s1")
    assert book.case("twice").now.steps == () and "replicate is not known" in book.case("twice").notes[-1]
    assert evalpin.case(store, run, "a", content="none").now.steps == ()
    evalpin.purge(store, run.log.artifact("traces", 1).object, reason="a customer asked")
    assert book.case("a").now.steps == () and "a customer asked" in book.case("a").notes[-1]


@pytest.mark.slow
@pytest.mark.sandbox
def test_each_round_of_each_shard_has_its_own_calls(project, server):
    tests = """\
        import pytest, uuid
        from shop import answer

        @pytest.mark.parametrize("order", [1, 2])
        def test_order(order, record_property):
            record_property("input", question := f"{uuid.uuid4()}: where is order {order}?")
            assert answer(question)
        """
    policy = {"version": 2, "max_replicates": 2, "rules": [{"id": "r", "metric": "passed", "min": 0.3}]}
    files = case_support.workflow(server, "pytest", gate_policy=policy, shards=2)
    store = evalpin.open_store(project.store)
    run = evalpin.run(
        store, project.write({**files, "test_shop.py": tests, "shop.py": case_support.SHOP}).path
    )
    sides = [whole.now for whole in every_replicate(store, run)]
    assert sorted(side.replicate for side in sides) == [0, 0, 1, 1]
    for side in sides:
        assert len(side.steps) == 3 and side.steps[0].input[-1]["content"] == side.input
