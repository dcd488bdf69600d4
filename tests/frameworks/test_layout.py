"""Which files of an evaluation are its definition, and what `init` proposes for its tasks and models."""

import json
import os
import venv

import pytest

from evalpin.engine import plugins
from evalpin.files.document import Document
from evalpin.records.workflow import EnvironmentVersion, RunnerVersion
from evalpin.runners.providers import PROVIDERS
from evalpin.runners.undeclared_keys import undeclared_key_advice

KEY = "dummy-key-123456"


@pytest.fixture(autouse=True)
def no_providers(monkeypatch):
    for name in (name for each in PROVIDERS for name in (*each.keys, *each.urls, *each.settings)):
        monkeypatch.delenv(name, raising=False)


def split(project, name, files, args=(), workdir=""):
    files = {os.path.normpath(f"{workdir or '.'}/{path}"): text for path, text in files.items()}
    adapter = plugins.runner(name)
    given = (
        project.write(files).path,
        RunnerVersion(contract=adapter.contract, args=args, workdir=workdir),
        files,
    )
    found = sorted(os.path.relpath(path, workdir or ".") for path in adapter.definition_files(*given))
    return found, adapter.definition_settings(*given)


def proposed(project, files, **env):
    project.write(files).text("init", env=env)
    file = project.path / "evalpin.yaml"
    assert KEY not in file.read_text()
    return Document.read(file).data


@pytest.mark.parametrize("workdir", ["", "evals"])
def test_promptfoos_prompts_and_providers_are_no_part_of_the_definition(project, workdir):
    definition = {
        "cases/all.csv": "doc,__expected\r\nfile://doc.md,file://check.js:strict\r\n",
        "doc.md": "",
        "check.js": "require('./helper'); // see './notes.md'",
        "helper.js": "",
        "prompts/rubric.txt": "",
        "grade.py": "import rules",
        "rules.py": "",
    }
    config = """\
        # The tests are explained in file://notes.md
        prompts: [file://prompts/ask.txt, "Inline {{doc}}"]
        providers: [file://provider.py, {id: echo, label: judge}]
        defaultTest:
          options: {provider: judge}
          assert: [{type: llm-rubric, value: "file://prompts/rubric.txt"}, {type: python, value: "file://grade.py"}]
        tests: cases/*.csv
        """
    subject = {"promptfooconfig.yaml": config, "prompts/ask.txt": "", "provider.py": "", "notes.md": ""}
    found, settings = split(project, "promptfoo", definition | subject, workdir=workdir)
    assert found == sorted(definition)
    assert [name.partition(": ")[2] for name in settings] == ["defaultTest", "tests", "graders"]
    assert "Inline" not in json.dumps(settings)


@pytest.mark.parametrize("args", [("evals/task.py",), ("mine/quiz",), ()])
def test_what_only_a_solver_uses_is_no_part_of_the_definition(project, args):
    definition = {
        "evals/task.py": """\
            '''See notes.md.'''
            from inspect_ai import Task, task
            from app import PROMPT
            from grading import strict

            @task
            def quiz(file="cases.jsonl"):
                system = open(HERE / "prompts" / "system.txt").read()
                dataset = json_dataset(HERE / "data" / file)
                return Task(dataset, solver=[system_message(system + PROMPT)], scorer=strict())
            """,
        "evals/data/cases.jsonl": "",
        "src/grading/rules.py": "def strict(): return open('rubric.md')  # not notes.md",
        "rubric.md": "",
    }
    subject = {"src/app.py": "PROMPT = ''", "evals/prompts/system.txt": "", "notes.md": ""}
    subject["src/grading/__init__.py"] = "from .rules import strict"
    assert split(project, "inspect", definition | subject, args)[0] == sorted(definition)


def test_what_only_the_task_function_uses_is_no_part_of_the_definition(project):
    definition = {
        "run.py": "from app import answer\nfrom cases import dataset\ndataset.evaluate_sync(answer)",
        "cases.py": """\
            from pydantic_evals import Dataset
            from app import Answer
            from checks import Close
            dataset = Dataset[str, Answer].from_file("cases.yaml", custom_evaluator_types=[Close])
            """,
        "checks.py": "from text import tidy\nclass Close:\n  def evaluate(self, ctx): return tidy(ctx)",
        "text.py": "def tidy(): pass",
        "cases.yaml": "",
    }
    subject = {"app.py": "class Answer: text: str\ndef answer(): open('prompt.txt')", "prompt.txt": ""}
    assert split(project, "pydantic-evals", definition | subject, ("run.py",), "evals")[0] == sorted(
        definition
    )


def test_a_task_of_the_harness_brings_its_includes_functions_and_data(project):
    definition = {
        "tasks/quiz.yaml": "task: quiz\ninclude: _base\nprocess_docs: !function utils.tidy",
        "tasks/_base": "dataset_path: json\ndataset_kwargs: {data_files: data/quiz.jsonl}  # not notes.md",
        "tasks/utils.py": "",
        "data/quiz.jsonl": "",
    }
    files = definition | {"notes.md": "", "server.py": ""}
    assert split(project, "lm-eval", files, ("--include_path", "tasks"))[0] == sorted(definition)


def test_a_configured_provider_gets_its_host_and_its_key_for_that_host_alone(project):
    config = """\
        prompts: [Hello]
        providers:
          - anthropic:messages:m
          - {id: "openai:chat:m", config: {apiBaseUrl: "http://127.0.0.1:9/v1"}}
          # - groq:m
        """
    written = proposed(project, {"promptfooconfig.yaml": config}, OPENAI_API_KEY=KEY, GROQ_API_KEY=KEY)
    assert written["environment"]["network"] == {"allow": ["127.0.0.1:9", "api.anthropic.com:443"]}
    assert written["environment"]["secrets"] == [
        {"name": "OPENAI_API_KEY", "hosts": ["127.0.0.1:9"]},
        {"name": "ANTHROPIC_API_KEY", "hosts": ["api.anthropic.com:443"]},
    ]


def test_a_base_url_is_written_without_its_credentials(project):
    files = {"test_it.py": "import openai\ndef test_it(): pass"}
    written = proposed(project, files, OPENAI_BASE_URL=f"http://me:{KEY}@127.0.0.1:9/v1?key={KEY}")
    assert written["environment"]["env"]["OPENAI_BASE_URL"] == "http://127.0.0.1:9/v1"
    assert written["environment"]["network"] == {"allow": ["127.0.0.1:9"]}
    assert "secrets" not in written["environment"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {"test_it.py": "import os, httpx\ndef test_it(): os.environ['GROQ_API_KEY']"},
        {"test_it.py": "import groq, unittest\nclass It(unittest.TestCase): pass"},
        {"package.json": '{"scripts": {"test": "vitest"}, "dependencies": {"@ai-sdk/groq": "1"}}'},
        {"package.json": '{"scripts": {"test": "vitest"}, "devDependencies": {"groq-sdk": "1"}}'},
    ],
)
def test_a_provider_is_found_behind_other_clients_and_runners(project, files):
    written = proposed(project, files, GROQ_API_KEY=KEY, MISTRAL_API_KEY=KEY)
    assert written["environment"]["secrets"] == [{"name": "GROQ_API_KEY", "hosts": ["api.groq.com:443"]}]


def test_an_imported_sdk_whose_variables_are_not_set_gets_no_network(project):
    written = proposed(project, {"test_it.py": "import openai\ndef test_it(): pass"}, GROQ_API_KEY=KEY)
    assert not {"network", "secrets"} & written.get("environment", {}).keys()


@pytest.mark.slow
def test_installed_tasks_are_listed_and_nothing_runs_until_one_is_chosen(project):
    site = ".venv/lib/python3/site-packages"
    project.write(
        {
            f"{site}/quizzes-1.dist-info/entry_points.txt": "[inspect_ai]\nquizzes = quizzes._registry",
            f"{site}/quizzes/all.py": "import inspect_ai\n@task\ndef easy(): pass\n@task\ndef hard(): pass",
        }
    )
    venv.create(project.path / ".venv", symlinks=True)
    env = {"VIRTUAL_ENV": str(project.path / ".venv"), "INSPECT_EVAL_MODEL": "mockllm/model"}
    assert proposed(project, {}, **env)["runner"]["args"] == ["CHOOSE-A-TASK", "--model", "mockllm/model"]
    assert "quizzes/easy, quizzes/hard" in (project.path / "evalpin.yaml").read_text()
    assert "CHOOSE-A-TASK" in project.json("run", env=env, code=2).error
    (project.path / "evalpin.yaml").unlink()
    assert "First, replace CHOOSE-A-TASK in evalpin.yaml" in project.text("init", env=env).stdout


def test_a_run_that_complains_of_an_undeclared_key_says_how_to_declare_it(project):
    workflow = {"runner": "pytest", "framework_definition": ["test_it.py"]}
    test = "import os\ndef test_it(): os.environ['MODEL_KEY']"
    project.write({"evalpin.yaml": json.dumps(workflow), "test_it.py": test})
    result = project.text("run", env={"MODEL_KEY": KEY})
    assert "`secrets: [MODEL_KEY]`" in " ".join((result.stdout + result.stderr).split())


def test_only_a_key_that_is_set_and_undeclared_is_advised(monkeypatch):
    complaint = ["OpenAI answered: incorrect API key"]
    assert undeclared_key_advice(EnvironmentVersion(), complaint) is None
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert "[OPENAI_API_KEY]" in undeclared_key_advice(EnvironmentVersion(), complaint)
    assert undeclared_key_advice(EnvironmentVersion(), ["1 != 2"]) is None
    assert undeclared_key_advice(EnvironmentVersion(secrets=[{"name": "OPENAI_API_KEY"}]), complaint) is None
