"""Resolves a workflow file, or a digest or tag, to workflows whose parts are all stored."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from evalpin.engine import plugins
from evalpin.engine.pin import secrets, snapshot, workflow_file
from evalpin.engine.pin.part_files import PartFiles, PartSelector
from evalpin.engine.pin.project.private_keys import KeySearch, own_key_path
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.pin.workflow_file import RunnerKeys, SubjectKeys
from evalpin.engine.store import Store, StoreReader
from evalpin.engine.workflow import Workflow, load_as
from evalpin.errors import ConfigError, NotFoundError, UnsupportedError, UsageError, suggest
from evalpin.files.document import Document
from evalpin.policies.rules.fit import check_policy
from evalpin.records.base import Record, kind_of
from evalpin.records.digest import Digest
from evalpin.records.policy import GatePolicy
from evalpin.records.scores import Outline
from evalpin.records.workflow import (
    Container,
    EnvironmentVersion,
    FrameworkDefinition,
    Matrix,
    RunnerVersion,
    SubjectVersion,
    Tree,
)

WORKFLOW_FILES = ("evalpin.yaml", "evalpin.yml", "oloproof.yaml", "oloproof.yml")

R = TypeVar("R", bound=Record)
Target = str | os.PathLike[str] | None


def find_file(target: Target = None) -> Path | None:
    """The workflow file that `target` names, or holds if it is a folder. None if it is no path."""
    if target == "":  # an unset variable in a CI script must not run whatever lies here
        raise UsageError("the workflow file or digest cannot be empty")
    path = Path(target or ".").absolute()
    if os.path.isdir(path):
        for name in WORKFLOW_FILES:
            if (path / name).is_file():
                return path / name
        if path.name != target:  # a bare word may be a tag as well as a folder
            raise ConfigError(f"no evalpin.yaml in {path}; `evalpin init` writes one")
    elif os.path.exists(path):
        return path
    elif path.suffix in (".yaml", ".yml"):
        raise ConfigError(f"{target}: no such file")
    return None


def no_workflow(target: str, why_not_stored: NotFoundError) -> NotFoundError:
    """The error for a `target` that is neither a workflow file nor stored. It gives both reasons."""
    why_no_file = "holds no evalpin.yaml" if os.path.isdir(target) else "is no file"
    return NotFoundError(f"{target} {why_no_file}, and is not a stored workflow: {why_not_stored}")


def resolve(store: Store, target: Target = None, *, secrets: Sequence[str] = ()) -> Resolution:
    """Validates a workflow file and stores all that it pins, or loads a stored workflow by digest or tag.

    `secrets` are names to declare beside those in the file.
    """
    # The text is not repeated: it is often the secret's value, given as `$NAME` by mistake.
    if not all(name.isascii() and name.isidentifier() for name in secrets):
        raise UsageError("--secret takes the name of a variable, such as OPENAI_API_KEY, and not its value")
    if file := find_file(target):
        with store.cas.lease():
            return _Resolver(store, file, secrets).resolve()
    if secrets:
        raise UsageError("a stored workflow's secrets are part of its digest; --secret needs a workflow file")
    try:
        digest = store.fetch_object(str(target))
    except NotFoundError as error:
        raise no_workflow(str(target), error) from None
    if kind_of(store.fetch_for(StoreReader.read, digest)) == Matrix.__name__:
        cells = store.fetch_record(Matrix, digest).cells
        loaded = [(cell.values, store.fetch_for(Workflow.load, cell.workflow)) for cell in cells]
    else:
        loaded = [({}, store.fetch_for(Workflow.load, digest))]
    return Resolution(loaded, current_root(loaded[0][1].runner))


def current_root(runner: RunnerVersion) -> Path:
    """The project's root for a stored workflow. The user may stand there, or in the workflow's own folder."""
    here, steps = Path.cwd(), Path(runner.workdir).parts
    is_root = any((here / runner.workdir / name).is_file() for name in WORKFLOW_FILES)
    return (
        here.parents[len(steps) - 1] if steps and here.parts[-len(steps) :] == steps and not is_root else here
    )


def read_policy(file: Path, name: str | None = None) -> tuple[GatePolicy, list[str]]:
    from evalpin.policies.parse import parse_policy  # A workflow with the default gate does without it.

    document = Document.read(file, name)
    return parse_policy(document, document.data)


def declared_remote(file: Path) -> str | None:
    """The `remote` of a workflow file, which is needed before its references can be followed."""
    data = Document.read(file, _shown(file)).data
    remote = data.get("remote") if isinstance(data, dict) else None
    return remote if isinstance(remote, str) else None


class _Resolver:
    def __init__(self, store: Store, file: Path, extra_secrets: Sequence[str]) -> None:
        self.store, self.file = store, file
        self.document = Document.read(file, _shown(file))
        self.extra_secrets = extra_secrets
        self.parsed_files: list[str] = []
        self.images_on_disk: list[str] = []
        self.notices: list[str] = []
        self.project, self.workdir = workflow_file.root_of(self.document, file.parent)
        self.keys = workflow_file.parse(self.document, self._with_implied_keys(self.document.data))

    def resolve(self) -> Resolution:
        keys = self.keys
        cells = workflow_file.cells_of(self.document, keys.matrix) if keys.matrix else [{}]
        runner, environment, policy = self._runner(), self._environment(), self._policy()
        adapter = plugins.runner_for(runner)
        if keys.shards > 1 and not adapter.shardable:
            raise self.document.error(["shards"], f"the {runner.name} runner cannot be split into shards")
        definition = self._stored(FrameworkDefinition, "framework_definition")
        subject = self._stored(SubjectVersion, "subject")
        files = self._select(runner, environment, definition, subject)
        self.notices += files.notices
        outline = None if definition else adapter.outline(self.project, runner)
        check_policy(policy, outline or Outline())
        pinned = files.definition | files.subject | files.lockfile
        secrets.refuse_in_files(environment, pinned)
        key_search = KeySearch(self.project)
        cache = snapshot.StatCache(self.store, self.file, key_search.search)

        with self.store.cas.batch() as batch:
            trees = [snapshot.pin(batch, part, cache) for part in (files.definition, files.subject)]
            if files.ignored or files.folders:
                trees[1] = trees[1].replace(ignored=tuple(files.ignored), folders=tuple(files.folders))
            snapshot.overlay(
                self.store.fetch_record(Tree, definition.tree) if definition else trees[0],
                self.store.fetch_record(Tree, subject.tree) if subject else trees[1],
            )
            definition = definition or FrameworkDefinition(
                tree=batch.add(trees[0].encode()), settings=files.settings
            )
            subject = subject or self._subject(batch.add(trees[1].encode()))
            if files.lock:
                runner = runner.replace(lockfile=files.lock.pin(batch, files.lockfile, cache))
            self.notices += key_search.finish(pinned, cache.unchanged)
            base = Workflow(runner, definition, subject, environment, policy)
            resolution = Resolution(
                cells=[(values, self._cell(base, values)) for values in cells],
                project=self.project,
                file=self.file,
                name=keys.name,
                shards=keys.shards,
                projection=keys.projection in ("on", True),
                remote=keys.remote,
                sources=sorted(
                    {*self.parsed_files, *files.definition, *files.subject, *files.lockfile}.difference(
                        files.ignored
                    )
                ),
                ignored=files.ignored,
                notices=self.notices,
            )
            for _, workflow in resolution.cells:
                secrets.refuse_in_settings(workflow)
                for record in workflow.records:
                    batch.add(record.encode())
            if matrix := resolution.matrix:
                batch.add(matrix.encode())
        cache.save()
        return resolution

    def _with_implied_keys(self, data: Any) -> Any:
        """Fills in the keys that the built-in suite implies: all for a suite file, defaults for `runner: suite`."""
        if not isinstance(data, dict):
            raise self.document.error((), "should be a mapping with `runner` and `framework_definition`")
        is_suite_file = self.file.stem == "oloproof" or {"dataset", "evaluators"} <= data.keys()
        if is_suite_file and "runner" not in data:
            from evalpin.suite.config.implied import implied_workflow

            return implied_workflow(self.file, self.extra_secrets)
        self.parsed_files.append(posixpath.join(self.workdir, self.file.name))
        runner = data.get("runner")
        if (runner.get("name") if isinstance(runner, dict) else runner) == "suite":
            from evalpin.suite.config.implied import with_defaults

            return with_defaults(self.project, self.workdir, data, self.extra_secrets)
        return data

    def _stored(self, kind: type[R], key: str) -> R | None:
        """The part that `key` refers to, or None if it is spelt out or is a path."""
        text = getattr(self.keys, key)
        if not isinstance(text, str):
            return None
        if key in ("framework_definition", "subject", "gate_policy") and not text.startswith("cas://"):
            is_path, is_tag = os.path.lexists(self.project / text), self.store.tagged(text)
            if is_path and is_tag:
                raise self.document.error(
                    [key], f"{text} is both a tag and a path; write ./{text} for the path"
                )
            if is_path or any(mark in text for mark in "*?["):
                return None
        with self._at(key):
            try:
                if len(text.rpartition(":")[2]) == 64:
                    return self.store.fetch_for(load_as, kind, self.store.fetch_object(text))
                if not text.startswith("cas://"):
                    return self.store.fetch_for(load_as, kind, self._tagged(text))
            except NotFoundError:
                if text.startswith("cas://"):
                    raise
                nearby = plugins.runner_names() if key == "runner" else os.listdir(self.project)
                what = {"runner": "a runner", "environment": "a mapping"}.get(key, "a path")
                advice = "" if key == "environment" else f"; {suggest(text, nearby)}"
                raise NotFoundError(f"{text!r} is neither {what} nor a tag{advice}") from None
            raise UsageError("a cas:// reference needs all 64 digits")

    def _tagged(self, name: str) -> Digest:
        """Looks up a tag, never a digest's prefix: a missing folder such as `db` must not become some object."""
        self.store.remote.fetch_tag(name)
        if not (digest := self.store.tagged(name)):
            raise NotFoundError(name)
        return digest

    def _runner(self) -> RunnerVersion:
        keys = self.keys.runner
        name, _, version = (keys if isinstance(keys, str) else keys.name).partition("@")
        if not plugins.is_runner(name) and (stored := self._stored(RunnerVersion, "runner")):
            return stored
        keys = RunnerKeys(name=name) if isinstance(keys, str) else keys
        with self._at("runner"):
            adapter = plugins.runner(name)
            if keys.result:
                plugins.reader(keys.result.format)
            if version and keys.version not in (None, version):
                raise UsageError(f"two versions are given, {version} and {keys.version}")
            declared = RunnerVersion(
                contract=adapter.contract,
                version=version or keys.version,
                command=keys.command,
                args=keys.args,
                result=keys.result,
                ok_exit_codes=keys.ok_exit_codes and tuple(sorted(set(keys.ok_exit_codes))),
                image=keys.image,
                requires=tuple(sorted(set(keys.requires))),
                workdir=self.workdir,
            )
            runner = adapter.configure(declared)
        if keys.image and not keys.container:
            self.notices.append("`runner.image` is only recorded; to run in that image, write `container`")
        if keys.container is None:
            return runner
        return runner.replace(container=self._container(keys.container, ("runner", "container")))

    def _container(self, text: str, key: tuple[str, ...]) -> Container:
        from evalpin.engine.containers import pin_container
        from evalpin.sandbox.containers.reference import parse_reference

        try:
            if (reference := parse_reference(text, self.project)).on_disk:
                self.images_on_disk.append(os.path.relpath(reference.place, self.project))
            return pin_container(self.store, text, self.project)
        except UnsupportedError:
            raise
        except UsageError as error:
            raise self.document.error(key, str(error)) from None

    def _environment(self) -> EnvironmentVersion:
        keys = self.keys.environment
        if not isinstance(keys, str):
            with self._at("environment"):
                return workflow_file.environment_of(
                    self.document, self.keys, keys, self.extra_secrets, self._container
                )
        if self.keys.retries or self.keys.pricing or self.extra_secrets:
            message = "a stored environment has its own retries, pricing and secrets; give none beside it"
            raise self.document.error(["environment"], message)
        stored = self._stored(EnvironmentVersion, "environment")
        assert stored
        return stored

    def _policy(self) -> GatePolicy:
        written = self.keys.gate_policy
        if written is None:
            if "gate_policy" in self.document.data:
                raise self.document.error(["gate_policy"], "is empty; remove the key to use the default gate")
            return GatePolicy()
        if stored := self._stored(GatePolicy, "gate_policy"):
            return stored
        if isinstance(written, str):
            self.parsed_files.append(posixpath.normpath(written))
            policy, notices = read_policy(self.project / written, _shown(self.project / written))
        else:
            from evalpin.policies.parse import parse_policy

            policy, notices = parse_policy(self.document, written, ("gate_policy",))
        self.notices += notices
        return policy

    def _subject(self, tree: Digest) -> SubjectVersion:
        keys = self.keys.subject if isinstance(self.keys.subject, SubjectKeys) else SubjectKeys()
        return SubjectVersion(
            tree=tree, name=keys.name, version=keys.version, image=keys.image, config=keys.config
        )

    def _select(
        self,
        runner: RunnerVersion,
        environment: EnvironmentVersion,
        definition: FrameworkDefinition | None,
        subject: SubjectVersion | None,
    ) -> PartFiles:
        store_path = os.path.relpath(os.path.realpath(self.store.root), os.path.realpath(self.project))
        left_out = {*self.parsed_files, *self.images_on_disk, *environment.mounts, store_path}
        left_out.add(own_key_path(self.project))
        stored = self.store.fetch_record(Tree, definition.tree) if definition else None
        selector = PartSelector(self.document, self.keys, self.project, left_out)
        if self.keys.version == 1:
            return selector.select(runner, stored, bool(subject))
        from evalpin.engine.pin.whole_project import select_from_whole

        more_args = self.keys.matrix.args if self.keys.matrix else ()
        runners = [runner.replace(args=(*runner.args, *args)) for args in more_args] or [runner]
        return select_from_whole(
            selector, runners, (definition, stored) if definition and stored else None, bool(subject)
        )

    def _cell(self, base: Workflow, values: Mapping[str, Any]) -> Workflow:
        def axes(prefix: str) -> dict[str, Any]:
            return {key.removeprefix(prefix): values[key] for key in values if key.startswith(prefix)}

        if not values:
            return base
        with self._at("matrix"):
            runner = base.runner.replace(args=(*base.runner.args, *values.get("args", ())))
            return replace(
                base,
                runner=plugins.runner_for(runner).configure(runner),
                subject=base.subject.replace(config=base.subject.config | axes("config.")),
                environment=base.environment.replace(env=base.environment.env | axes("env.")),
            )

    @contextmanager
    def _at(self, key: str) -> Iterator[None]:
        """Reports an error that has no line number of its own at the line of `key`."""
        try:
            yield
        except ConfigError:
            raise
        except (UsageError, ValueError) as error:
            raise self.document.error([key], str(error)) from None


def _shown(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)
