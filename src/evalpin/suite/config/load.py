"""Reads a suite file, and checks all that can be known without running the project's code."""

import ast
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from evalpin.errors import suggest
from evalpin.files.document import Document
from evalpin.records.scores import Outline, RankingMetric
from evalpin.suite.config.entries import Entries
from evalpin.suite.config.spec import NOT_SUPPORTED, TYPES_NOT_SUPPORTED, Options, SuiteFile
from evalpin.suite.dataset import Dataset
from evalpin.suite.errors import InvalidSetting
from evalpin.suite.evaluators.base import Evaluator
from evalpin.suite.evaluators.judge import Judge
from evalpin.suite.runtime.criteria import BoundCriterion, bind, outline, undeclared_artifact
from evalpin.suite.runtime.slices import Slices
from evalpin.suite.values import RAG_KINDS, VARIABLE

M = TypeVar("M", bound=Options)

_TEXT_KEYS = (("system", "version"), ("system", "http", "version"), ("system", "rag", "index_version"))


@dataclass(frozen=True)
class Suite:
    """A checked suite file. Its paths start at `folder`."""

    document: Document
    folder: Path
    spec: SuiteFile
    evaluators: list[Evaluator]
    rubrics: list[str]
    schemas: list[str]

    @classmethod
    def read(cls, file: Path, name: str) -> "Suite":
        document = Document.read(file, name)
        spec = read_spec(document)
        entries = Entries(document, file.parent, spec.predictive)
        evaluators = [entries.build(entry, ("evaluators", n)) for n, entry in enumerate(spec.evaluators)]
        return cls(document, file.parent, spec, evaluators, entries.rubrics, entries.schemas)

    @property
    def dataset(self) -> str:
        return os.path.normpath(self.spec.dataset)

    def secrets(self) -> list[str]:
        """The environment variables that the suite's judges and HTTP headers need."""
        headers = self.spec.system.http.headers.values() if self.spec.system.http else ()
        judges = [one for one in self.evaluators if isinstance(one, Judge)]
        keys = filter(None, (part.secret() for judge in judges for part in judge.model_judges()))
        return sorted({*keys, *(name for header in headers for name in VARIABLE.findall(header))})

    def code_paths(self) -> Iterator[str]:
        """The files that `system.code_paths` matches."""
        for index, glob in enumerate(self.spec.system.code_paths):
            at = ("system", "code_paths", index)
            if glob.startswith("/") or ".." in glob.split("/"):
                raise self.document.error(at, "should be relative, and hold no '..'")
            try:
                files = [path for path in self.folder.glob(glob) if path.is_file()]
            except (ValueError, IndexError):
                raise self.document.error(at, "is not a valid glob") from None
            if not files:
                raise self.document.error(at, f"{glob!r} matches no file")
            for file in files:
                if "__pycache__" not in file.parts:
                    yield str(file.relative_to(self.folder))

    def outline(self) -> Outline:
        """The suite's criteria and metrics. It checks the dataset, and that the system records what is needed."""
        list(self.code_paths())  # raises for a glob that matches nothing
        name = os.path.join(os.path.dirname(self.document.name), self.dataset)
        dataset = Dataset.read(str(self.folder / self.dataset), name)
        criteria = check(self.document, self.spec, self.evaluators, dataset)
        slices = Slices(self.spec.slices)
        if "relevant_position" in self.spec.slices and not self.spec.system.rag:
            raise self.document.error(("slices",), "relevant_position needs a rag system")
        records = self._records()
        if records is not None and (flaw := undeclared_artifact(criteria, slices, records)):
            raise self.document.error(("system",), flaw)
        return Outline.model_validate(outline(criteria, self.spec.model_dump()))

    def _records(self) -> Sequence[str] | None:
        """The kinds that the system declares. None if a decorator, which only a run can see, may add some."""
        system = self.spec.system
        if system.callable is None:
            return list(system.http.artifacts) if system.http else RAG_KINDS
        module, _, name = system.callable.partition(":")
        if not (self.spec.slices or any(evaluator.needs for evaluator in self.evaluators)):
            return None
        try:
            tree = ast.parse((self.folder / f"{module.replace('.', '/')}.py").read_bytes())
        except (OSError, SyntaxError, ValueError):
            return None
        functions = (node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
        bare = [not function.decorator_list for function in functions if function.name == name]
        mentioned = any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(tree))
        return system.records if bare == [True] and not mentioned else None


def validate(document: Document, model: type[M]) -> M:
    metrics = document.data.get("metrics") if isinstance(document.data, dict) else None
    for index, metric in enumerate(metrics if isinstance(metrics, list) else ()):
        if isinstance(metric, dict) and str(metric.get("type")) in TYPES_NOT_SUPPORTED:
            raise document.error(("metrics", index), f"the metric {metric['type']!r} is not supported")
    return document.validate(model, document.data, refused=NOT_SUPPORTED)


def check(
    document: Document, options: Options, evaluators: Sequence[Evaluator], dataset: Dataset
) -> list[BoundCriterion]:
    """Checks that the evaluators, metrics, slices and dataset fit each other."""
    try:
        criteria = bind(evaluators, dataset)
        Slices(options.slices).check(dataset)
    except InvalidSetting as error:
        raise document.error(error.at, str(error)) from None
    rankings = [criterion.id for criterion in criteria if criterion.kind == "ranking"]
    replaced = {metric.criterion for metric in options.metrics if isinstance(metric, RankingMetric)}
    taken = {criterion.id for criterion in criteria} - replaced
    for index, metric in enumerate(options.metrics):
        if isinstance(metric, RankingMetric) and metric.criterion not in rankings:
            advice = suggest(metric.criterion, rankings)
            raise document.error(("metrics", index, "criterion"), f"is no predictive_ranking; {advice}")
        if metric.id in taken:
            raise document.error(("metrics", index, "id"), f"another metric is called {metric.id!r}")
        taken.add(metric.id)
    return criteria


def read_spec(document: Document) -> SuiteFile:
    """The suite file alone, without the files that it names."""
    keep_versions_as_typed(document)
    return validate(document, SuiteFile)


def keep_versions_as_typed(document: Document) -> None:
    """Keeps each version as it was written: `version: 1.10` is the text `1.10`, not the number 1.1."""
    for *outer, key in (path for path in _TEXT_KEYS if path in document.literals):
        mapping: Any = document.data
        for step in outer:
            mapping = mapping[step]
        mapping[key] = document.literals[(*outer, key)]
