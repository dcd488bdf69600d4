"""`evalpin.evaluate`: a suite given as Python objects, and run in the caller's process."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evalpin.api import open_store
from evalpin.engine.execute.derive import import_results
from evalpin.engine.pin.resolve import read_policy
from evalpin.engine.read.view import Run
from evalpin.engine.store import Store
from evalpin.errors import ConfigError
from evalpin.files.document import Document
from evalpin.policies.parse import parse_policy
from evalpin.policies.rules.fit import check_policy
from evalpin.records.policy import GatePolicy
from evalpin.records.scores import Outline
from evalpin.suite.application.pool import Call
from evalpin.suite.application.rag import Rag
from evalpin.suite.application.systems import LocalSystem, callable_system, declared
from evalpin.suite.config.entries import Entries
from evalpin.suite.config.load import check, validate
from evalpin.suite.config.spec import Options
from evalpin.suite.dataset import Dataset
from evalpin.suite.errors import ContractViolation
from evalpin.suite.evaluators import to_entry
from evalpin.suite.evaluators.base import Evaluator
from evalpin.suite.evaluators.custom import CustomEvaluator
from evalpin.suite.runtime.criteria import outline
from evalpin.suite.runtime.evaluation import RESULTS, Evaluation, SuiteJob
from evalpin.suite.values import plain

File = str | os.PathLike[str]


def evaluate(
    *,
    system: Any,
    dataset: File | Iterable[Mapping[str, Any]],
    evaluators: Sequence[Evaluator],
    policy: File | Mapping[str, Any] | None = None,
    store: Store | None = None,
    baseline: str | Run | None = None,
    progress: Callable[[str], None] | bool | None = None,
    **options: Any,
) -> Run:
    """Runs `system`, a function or a RAG system, on a dataset, and records the result as a run.

    Nothing is pinned or isolated, so the run is `live`. `options` are keys of the suite file, such as
    `replicates` and `slices`. Raises `ConfigError` if the system or an evaluator breaks its contract.
    `progress` is a function that receives each line of progress, or True to write them to standard error.
    """
    document = _document("evaluate()", options)
    settings = validate(document, Options)
    cases = _dataset(dataset)
    criteria = check(document, settings, _checked(evaluators, settings), cases)
    gate_policy = _policy(policy)
    check_policy(gate_policy, Outline.model_validate(outline(criteria, settings.model_dump())))
    store = store or open_store()
    if baseline:
        store.fetch_run(baseline)  # before any case is paid for
    name = declared(system).get("name") or getattr(system, "__name__", type(system).__name__)
    local, notices = _system(system)
    with tempfile.TemporaryDirectory(prefix="evalpin-", ignore_cleanup_errors=True) as out:
        try:
            job = SuiteJob(name, cases, criteria, settings.model_dump())
            Evaluation(job, out, _progress_writer(progress)).run(local, notices)
        except ContractViolation as violation:
            raise ConfigError(str(violation)) from None
        files = [Path(out, RESULTS)]
        return import_results(store, files, format="suite", policy=gate_policy, baseline=baseline, name=name)


def _progress_writer(progress: Callable[[str], None] | bool | None) -> Callable[[str], Any]:
    if progress is True:
        return lambda line: sys.stderr.write(line + "\n")
    if progress and not callable(progress):
        raise ConfigError("progress should be a function, True or False")
    return progress or (lambda line: None)


def _system(system: Any) -> tuple[LocalSystem, list[str]]:
    if hasattr(system, "retrieve") and hasattr(system, "generate"):
        rag = Rag(system, {})
        local, notices = rag.system(), rag.notices()
    else:
        local, notices = callable_system(system), []

    def answer_a_copy(call: Call) -> Any:
        call.input = plain(call.input)  # a system that changes its input must not change the case
        return local.answer(call)

    return local._replace(answer=answer_a_copy), notices


def _dataset(source: File | Iterable[Mapping[str, Any]]) -> Dataset:
    if isinstance(source, str | os.PathLike):
        return Dataset.read(os.fspath(source), os.fspath(source))
    return Dataset("dataset", _numbered(source))


def _numbered(rows: Iterable[Mapping[str, Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, row in enumerate(rows, 1):
        try:
            if not isinstance(row, Mapping):
                raise ValueError("a row should be a mapping with an input")
            copy = plain(row)
        except ValueError as error:
            raise ConfigError(f"dataset:{number}: {error}") from None
        yield number, copy


def _checked(evaluators: Sequence[Evaluator], options: Options) -> list[Evaluator]:
    """Rebuilds the built-in evaluators from their settings, so that they pass the checks of the suite file."""
    if not evaluators or not all(isinstance(one, Evaluator) for one in evaluators):
        raise ConfigError("evaluators should list objects of evalpin.suite.evaluators, one or more")
    written = [{} if isinstance(one, CustomEvaluator) else _written(one) for one in evaluators]
    document = _document("evaluate()", {"evaluators": written})
    entries = Entries(document, Path.cwd(), options.predictive)
    return [
        one if isinstance(one, CustomEvaluator) else entries.build(entry, ("evaluators", index))
        for index, (one, entry) in enumerate(zip(evaluators, document.data["evaluators"], strict=True))
    ]


def _written(evaluator: Evaluator) -> dict[str, Any]:
    """The evaluator as a suite file would list it, without the defaults, which the `predictive` option may replace."""
    defaults = {name: field.default for name, field in evaluator.fields().items()}
    return {
        key: value
        for key, value in to_entry(evaluator).items()
        if key not in defaults or value != defaults[key]
    }


def _policy(source: File | Mapping[str, Any] | None) -> GatePolicy:
    if isinstance(source, Mapping):
        document = _document("policy", source)
        return parse_policy(document, document.data)[0]
    return GatePolicy() if source is None else read_policy(Path(source))[0]


def _document(name: str, data: Any) -> Document:
    try:
        return Document(name, json.loads(json.dumps(data, default=os.fspath, allow_nan=False)), {}, {})
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name}: the settings should be JSON data or paths: {error}") from None
