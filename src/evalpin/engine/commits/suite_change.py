"""Tells a change of the suite from a change of what it measures."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from evalpin.engine.commits import shared_files
from evalpin.engine.commits.declarations import apart_from_dependencies, kind_of
from evalpin.engine.commits.judge_settings import judge_variables
from evalpin.engine.pin import snapshot
from evalpin.engine.pin.resolve import Target, resolve
from evalpin.engine.read.related import counterparts
from evalpin.engine.read.view import Run
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store, StoreReader
from evalpin.engine.workflow import Workflow
from evalpin.errors import ConfigError, MissingObjectError
from evalpin.records.workflow import EnvironmentVersion, Tree


def suite_differs(store: Store, target: Target, run: Run, *, secrets: Sequence[str] = ()) -> bool:
    """Whether `run` had another definition, runner or judge than the workflow `target`, or lacks a cell of its matrix.

    The subject, its dependencies, the other variables and the policy do not count, not even where they share a
    file with the definition, as a suite's `system` does.
    """
    with store.cas.lease():
        resolution = resolve(store, target, secrets=secrets)
        logs = store.fetch_for(counterparts, run.log, [values for values, _ in resolution.cells])
        for log, (_, now) in zip(logs, resolution.cells, strict=True):
            if not log:
                return True
            parts = log.run.parts
            if parts.environment != now.parts.environment:
                then = store.fetch_record(EnvironmentVersion, parts.environment)
                if judge_variables(then.env) != judge_variables(now.environment.env):
                    return True
            if (parts.runner, parts.framework_definition) == (
                now.parts.runner,
                now.parts.framework_definition,
            ):
                continue
            shared = shared_files.subject_keys(resolution.project, now.runner)
            try:
                if store.fetch_for(_differs, store.fetch_for(Workflow.load, log.run.workflow), now, shared):
                    return True
            except MissingObjectError:
                return True  # Its digests differ, and nothing is left to show that only the subject does.
    return False


def _differs(
    store: StoreReader, then: Workflow, now: Workflow, shared: Mapping[str, Collection[str]]
) -> bool:
    runners = [each.runner.replace(lockfile=None, container=None) for each in (then, now)]
    if runners[0] != runners[1] or then.framework_definition.settings != now.framework_definition.settings:
        return True
    trees = [store.load(Tree, each.framework_definition.tree) for each in (then, now)]
    before, after = map(snapshot.listing, trees)
    paths = {path for path, _ in before.items() ^ after.items()}
    if any(
        path not in tree.files or not (path in shared or kind_of(path)) for path in paths for tree in trees
    ):
        return True

    def suite_in(tree: Tree, path: str) -> Any:
        content = store.read(tree.files[path])
        if path not in shared:
            return apart_from_dependencies(path, content)
        try:
            return shared_files.halves(path, content, shared[path])[0]
        except ConfigError:
            return content

    return any(suite_in(trees[0], path) != suite_in(trees[1], path) for path in paths)


def suite_only_grew(store: StoreReader, then: RunLog, now: Workflow) -> bool:
    """Whether the definition has only gained files and lines since a run, as it does when cases are added."""
    old = Workflow.load(store, then.run.workflow)
    if (old.runner.command, old.runner.args) != (now.runner.command, now.runner.args):
        return False
    if judge_variables(old.environment.env) != judge_variables(now.environment.env):
        return False
    before, after = (store.load(Tree, each.framework_definition.tree).files for each in (old, now))
    for path, digest in before.items():
        if path not in after:
            return False
        if digest != after[path] and not kind_of(path):
            remaining = iter(store.read(after[path]).splitlines())
            # Each search goes on where the last one ended, so the lines must keep their order.
            if not all(line in remaining for line in store.read(digest).splitlines()):
                return False
    return True
