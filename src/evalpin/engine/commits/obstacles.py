"""What the present checkout or the world would lend a run of another commit, where it must have its own."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from evalpin.engine.commits.present import Present
from evalpin.engine.pin import snapshot
from evalpin.engine.pin.files import FileEntry, folders_of
from evalpin.engine.pin.project.git_index import GitIndex
from evalpin.engine.pin.project.stand_ins import stand_ins
from evalpin.engine.read.provenance import declaration_in
from evalpin.engine.workflow import Workflow
from evalpin.phrases import some
from evalpin.records.workflow import Tree

_BUILD_FOLDERS = {"dist", "build", "target", "out", ".next"}


def build_products(present: Present) -> Iterator[str]:
    """Ignored files are the working tree's, and without them the commit would score low for no fault of its own."""
    if present.products and not present.workflow.environment.setup:
        yield (
            f"the subject needs files that git ignores, and no commit holds them: {some(present.products)}; "
            "have `environment.setup` build them, or list under `environment.mounts` those that all commits share"
        )


def mounts(present: Present, changed: Collection[str]) -> Iterator[str]:
    """A mount shows the working tree, whatever commit is measured."""
    touched = {*changed, *folders_of(changed)}
    for mount in present.mounts:
        if mount in touched or not folders_of([mount]).isdisjoint(changed):
            yield f"it has other files in the mount {mount}, which shows the present ones; list it under `subject`"
        elif present.is_ignored(mount) and not _BUILD_FOLDERS.isdisjoint(mount.split("/")) and changed:
            yield f"the mount {mount} shows the present build; have `environment.setup` build it instead"


def absent_content(present: Present, old_project: Path, subject: Tree) -> Iterator[str]:
    """Pointers, such as those of Git LFS, that were checked out without their content."""
    same = snapshot.listing(present.trees["subject"]).items() & snapshot.listing(subject).items()
    entries = {}
    for path in {*subject.files, *subject.links}.difference(path for path, _ in same):
        if os.path.lexists(source := old_project / path):
            entries[path] = FileEntry(str(source), source.lstat(), subject.links.get(path), 0)
    return stand_ins(str(old_project), entries, (), (), GitIndex())


def live_subject(present: Present, old: Workflow, *, has_same_system: bool) -> Iterator[str]:
    """A subject behind a host is what runs there now. That is the commit's only if the subject has not changed."""
    now = present.workflow
    declared = present.store.fetch_for(declaration_in, old.parts)
    labels = {"name": None, "version": None, "image": None}
    differs_in_labels = (old.subject.version, old.subject.image) != (now.subject.version, now.subject.image)
    if declared and declared.service and not (has_same_system and old.subject == now.subject):
        yield (
            "its system is a live service (`system.http`), which answers as it is deployed now; "
            "start it from the subject's files under `environment.services`, or compare with a run of that commit"
        )
    elif (
        differs_in_labels
        and old.environment.network != "off"
        and old.subject.replace(**labels) == now.subject.replace(**labels)
        and (old.runner, old.framework_definition, old.environment)
        == (now.runner, now.framework_definition, now.environment)
    ):
        yield (
            "its subject differs only in `version` or `image`, which are recorded and not launched, so the present "
            "one would answer; start it under `environment.services`, or compare with a run of that commit"
        )
