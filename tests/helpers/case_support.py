"""Pairs of real runs whose cases have steps. In each, a change makes the case about order 2 go wrong."""

import json
import re
import shutil
import uuid

import pytest

import evalpin
from frameworks_support import path_for, python_for
from support import ROOT, jsonl

ORDERS = (1, 2, 3)
PRICING = [{"model": "m", "input_per_mtok": 1000, "output_per_mtok": 2000}]


def shop_model(request):
    """A model that looks an order up if it has the tool, and that as a judge wants to hear of the shipping."""
    messages = request.body["messages"]
    said = json.dumps(messages)
    message = {"role": "assistant"}
    if "RUBRIC" in said:
        passed = "has shipped" in said
        why = "It says where the order is." if passed else "It leaves the customer guessing."
        verdict = json.dumps({"pass": passed, "rationale": why, "reason": why, "score": int(passed)})
        message["content"] = f"{why}\nGRADE: {'C' if passed else 'I'}" if "GRADE" in said else verdict
    elif messages[-1]["role"] == "tool":
        message["content"] = f"Your order {messages[-1]['content']}."
    else:
        order = int(re.findall(r"order (\d+)", said)[-1])
        if request.body.get("tools"):
            function = {"name": "find_order", "arguments": json.dumps({"order": order})}
            message["tool_calls"] = [{"id": uuid.uuid4().hex, "type": "function", "function": function}]
        else:
            message["content"] = (
                f"Order {order} {'is unknown' if 'brief' in said and order == 2 else 'has shipped'}."
            )
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    usage = {
        "prompt_tokens": 10 * len(messages),
        "completion_tokens": 5,
        "total_tokens": 10 * len(messages) + 5,
    }
    return {
        "id": "r",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [choice],
        "usage": usage,
    }


def workflow(server, runner, **keys):
    env = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "dummy"}
    environment = {"network": {"allow": [server.url.removeprefix("http://")]}, "env": env}
    keys = {"version": 2, "runner": runner, "environment": environment, "pricing": PRICING, **keys}
    return {"evalpin.yaml": json.dumps(keys)}


def before_and_after(project, file, old, new, **options):
    """Runs the project, edits one file, and runs it against the first run. Returns the store and the second run."""
    store = evalpin.open_store(project.store)
    baseline = evalpin.run(store, project.path, **options)
    assert baseline.status == "succeeded", baseline.log.completion
    text = (project.path / file).read_text()
    assert old in text
    (project.path / file).write_text(text.replace(old, new))
    return store, evalpin.run(store, project.path, baseline=baseline.run_id, **options)


def example(project, name, *edit):
    shutil.copytree(ROOT / "examples" / name, project.path, dirs_exist_ok=True)
    return before_and_after(project, *edit)


SHOP = """\
    import json, os, urllib.request

    LOST = []

    def status(order):
        return "is unknown" if order in LOST else f"has shipped with the tracking number T{order}"

    def ask(messages):
        tools = [{"type": "function", "function": {"name": "find_order"}}]
        body = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode()
        with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as reply:
            return json.load(reply)["choices"][0]["message"]

    def answer(question, on_tool=lambda arguments: None):
        messages = [{"role": "system", "content": "You help a shop's customers."}]
        messages.append({"role": "user", "content": question})
        messages.append(ask(messages))
        [call] = messages[-1]["tool_calls"]
        arguments = json.loads(call["function"]["arguments"])
        on_tool(arguments)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": status(**arguments)})
        return ask(messages)["content"]
    """
LOSE_ORDER = ("shop.py", "LOST = []", "LOST = [2]")


def suite(project, server, **more):
    """An agent whose tool call is both on the tape and in its trajectory, with a judge, in two replicates."""
    judge = {"type": "rubric_judge", "criterion": "helpful", "rubric_text": "RUBRIC: is it of help?"}
    judge |= {"provider": "openai_compatible", "model": "m", "base_url": f"{server.url}/v1"}
    config = {
        "project": "shop",
        "dataset": "cases.jsonl",
        "system": {"name": "shop", "callable": "app:handle"},
        "evaluators": [judge],
        "replicates": 2,
        **more,
    }
    files = {
        "oloproof.yaml": json.dumps(config),
        "cases.jsonl": jsonl({"id": f"order-{n}", "input": f"Where is order {n}?"} for n in ORDERS),
        "shop.py": SHOP,
        "app.py": """\
            from evalpin.suite import current_case, system
            from shop import answer

            @system(records=["agent_trajectory/v1"])
            def handle(question):
                asked = []
                text = answer(f"{question} (try {current_case().replicate})", asked.append)
                call = {"index": 1, "kind": "tool_call", "tool_name": "find_order", "arguments": asked[0]}
                current_case().agent_trajectory({"steps": [{**call, "latency_ms": 7}, {"index": 2, "kind": "final"}]})
                return text
            """,
    }
    return before_and_after(project.write(files | workflow(server, "suite")), *LOSE_ORDER)


def in_pytest(project, server):
    tests = """\
        import pytest
        from shop import answer

        @pytest.fixture(scope="session", autouse=True)
        def warm():
            answer("Where is order 99?")

        @pytest.mark.parametrize("order", [1, 2, 3])
        def test_order(order):
            assert "shipped" in answer(f"Where is order {order}?")
        """
    files = {"test_shop.py": tests, "shop.py": SHOP}
    return before_and_after(project.write(files | workflow(server, "pytest")), *LOSE_ORDER)


def promptfoo(project, server):
    provider = {"id": "openai:chat:m", "config": {"apiBaseUrl": f"{server.url}/v1"}}
    assertions = [
        {"type": "contains", "value": "shipped"},
        {"type": "llm-rubric", "value": "RUBRIC: is it of help?"},
    ]
    config = {
        "prompts": ["file://prompt.txt"],
        "providers": [provider],
        "defaultTest": {"assert": assertions, "options": {"provider": provider}},
        "tests": "file://cases.csv",
    }
    files = {
        "promptfooconfig.yaml": json.dumps(config),
        "prompt.txt": "Be kind. {{question}}",
        "cases.csv": "question\n" + "".join(f"Where is order {n}?\n" for n in ORDERS),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", path_for("promptfoo"))
        return before_and_after(
            project.write(files | workflow(server, "promptfoo")), "prompt.txt", "kind", "brief"
        )


def inspect(project, server):
    task = """\
        from inspect_ai import Task, task
        from inspect_ai.dataset import Sample
        from inspect_ai.scorer import model_graded_qa
        from inspect_ai.solver import generate, system_message, use_tools
        from inspect_ai.tool import tool
        from shop import status

        @tool
        def find_order():
            async def execute(order: int):
                '''Looks an order up.

                Args:
                    order: Its number.
                '''
                return status(order)
            return execute

        @task
        def orders():
            samples = [Sample(f"Where is order {n}?", target="RUBRIC: is it of help?") for n in (1, 2, 3)]
            solver = [system_message("You help a shop's customers. " * 5), use_tools(find_order()), generate()]
            return Task(samples, solver=solver, scorer=model_graded_qa())
        """
    runner = {"name": "inspect", "args": ["task.py", "--model", "openai-api/openai/m"]}
    project.write({"task.py": task, "shop.py": SHOP} | workflow(server, runner))
    return before_and_after(project, *LOSE_ORDER, python=str(python_for("inspect")))
