"""A workflow with all its parts at hand."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

from evalpin.engine.store import StoreReader
from evalpin.errors import UsageError
from evalpin.records.base import Record, kind_of
from evalpin.records.digest import Digest
from evalpin.records.policy import GatePolicy
from evalpin.records.workflow import (
    Container,
    EnvironmentVersion,
    Execution,
    FrameworkDefinition,
    Parts,
    RunnerVersion,
    SubjectVersion,
    Tree,
    WorkflowVersion,
)

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Workflow:
    """The five parts themselves, where a stored workflow has only their digests."""

    runner: RunnerVersion
    framework_definition: FrameworkDefinition
    subject: SubjectVersion
    environment: EnvironmentVersion
    gate_policy: GatePolicy

    @classmethod
    def load(cls, store: StoreReader, digest: Digest) -> Self:
        version = load_as(store, WorkflowVersion, digest)
        execution = store.load(Execution, version.execution)
        return cls(
            runner=store.load(RunnerVersion, execution.runner),
            framework_definition=store.load(FrameworkDefinition, execution.framework_definition),
            subject=store.load(SubjectVersion, execution.subject),
            environment=store.load(EnvironmentVersion, execution.environment),
            gate_policy=store.load(GatePolicy, version.gate_policy),
        )

    @cached_property
    def parts(self) -> Parts:
        return Parts(**{name: getattr(self, name).digest() for name in Parts.model_fields})

    @cached_property
    def digest(self) -> Digest:
        return self.parts.workflow.digest()

    @property
    def records(self) -> list[Record]:
        """All that has to be stored for `load`. The trees are stored when they are pinned."""
        parts = [getattr(self, name) for name in Parts.model_fields]
        return [*parts, self.parts.execution, self.parts.workflow]

    @property
    def containers(self) -> list[Container]:
        """The images that it launches."""
        of_services = (service.container for service in self.environment.services)
        return [container for container in (self.runner.container, *of_services) if container]

    def stored_trees(self, store: StoreReader) -> list[Tree]:
        """All trees whose files an attempt needs: those of the parts, and those of the images."""
        return [*self.trees(store).values(), *(store.load(Tree, each.tree) for each in self.containers)]

    def trees(self, store: StoreReader) -> dict[str, Tree]:
        """The files of each part that has some."""
        trees = {"framework_definition": self.framework_definition.tree, "subject": self.subject.tree}
        if self.runner.lockfile:
            trees["runner"] = self.runner.lockfile.tree
        return {part: store.load(Tree, digest) for part, digest in trees.items()}


def load_as(store: StoreReader, kind: type[R], digest: Digest) -> R:
    """Loads a record that the user chose, so that another kind is their mistake and not damage."""
    data = store.read(digest)
    if (found := kind_of(data)) != kind.__name__:
        raise UsageError(f"{digest} is {'a ' + found if found else 'a file'}, not a {kind.__name__}")
    return kind.decode(data)
