"""The workflow file for another commit: the present one, with what that commit's says of its subject."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalpin.engine.commits.judge_settings import apart_from_judges, judge_variables
from evalpin.engine.pin.files import Selection, SelectionError
from evalpin.engine.pin.workflow_file import as_typed, root_of
from evalpin.errors import UnrestorableError
from evalpin.files.document import Document
from evalpin.sandbox.containers.reference import ImageReference, parse_reference

Keys = dict[str, Any]
_ARGUMENTS = ("command", "args")


def read_keys(file: Path) -> Keys:
    """The keys of a workflow file. There are none if it is absent, or is a suite file, which implies them."""
    if not file.is_file():
        return {}
    document = Document.read(file, file.name)
    if not isinstance(document.data, dict):
        raise document.error((), "should be a mapping")
    keys: Keys = as_typed(document, document.data, ())
    return keys if "runner" in keys else {}


def lockfile_of(keys: Keys) -> Keys:
    """The keys of `runner.lockfile` in their long form. There are none without a lockfile."""
    lockfile = _mapping(keys.get("runner")).get("lockfile")
    return {"path": lockfile} if isinstance(lockfile, str) else _mapping(lockfile)


def service_image(keys: Keys, name: str, project: Path) -> ImageReference | None:
    services = _mapping(_mapping(keys.get("environment")).get("services"))
    container = _mapping(services.get(name)).get("container")
    return parse_reference(container, project) if isinstance(container, str) else None


def combined_keys(present: Keys, project: Path, old_file: Path, old_project: Path) -> Keys:
    """The keys that pin, in `old_project`, the subject of `old_file` under the `present` suite of `project`."""
    old = read_keys(old_file)
    old_root = root_of(Document.read(old_file), old_file.parent)[0] if old else old_project
    start = os.path.relpath(old_root, old_project)
    keys = {key: value for key, value in present.items() if key != "subject"}
    if (subject := _subject(present, old, start, old_project)) is not None:
        keys["subject"] = subject
    keys["runner"] = _runner(present, old, start, project, old_root)
    if not any(isinstance(each.get("environment"), str) for each in (present, old)):
        keys["environment"] = _environment(present, old, project, old_root)
    return keys


def with_own_arguments(present: Keys, old: Keys) -> Keys:
    """The present keys, with the commit's own `command` and `args` unless only their judge differs."""
    if not old or _runner_name(old) != _runner_name(present):
        return present
    kept = {key: value for key, value in _mapping(present["runner"]).items() if key not in _ARGUMENTS}
    own = {key: value for key, value in _mapping(old["runner"]).items() if key in _ARGUMENTS}
    now = _mapping(present["runner"])
    if all(
        apart_from_judges(own.get(key) or ()) == apart_from_judges(now.get(key) or ()) for key in _ARGUMENTS
    ):
        return present
    return present | {"runner": {"name": _runner_name(present), **kept, **own}}


def what_stays(present: Keys, old: Keys) -> Iterator[str]:
    """Notices of settings that are the suite's, but in which users often choose their subject too."""
    if not old:
        if _mapping(present.get("subject")).keys() - {"files", "name"}:
            yield "the commit has no such workflow file, so it runs with the present settings of `subject`"
        return
    for part, key in (("runner", "command"), ("runner", "args"), ("environment", "setup")):
        if _mapping(present.get(part)).get(key) != _mapping(old.get(part)).get(key):
            yield (
                f"the commit runs with the present `{part}.{key}` in place of its own; "
                "if that chooses the subject, move the choice to `subject.config` or `environment.env`"
            )


def _subject(present: Keys, old: Keys, start: str, old_project: Path) -> Any:
    """The commit's settings, and the files that either workflow names: one may have left the definition since."""
    written = old.get("subject") if old else present.get("subject")
    if isinstance(written, str) and not _matches(old_project, posixpath.join(start, written)):
        return written  # It is a stored subject, or else a path that the resolver reports.
    own, current = _patterns(old.get("subject")), _patterns(present.get("subject"))
    settings = {key: value for key, value in _mapping(written).items() if key != "files"}
    if own is None and (old.get("version") == 2 or _runner_name(old) == "suite") and current is not None:
        own = ["."]
    if current is None and (own is None or present.get("version") == 2):
        return settings or None
    patterns = [posixpath.normpath(posixpath.join(start, pattern)) for pattern in own or ()]
    patterns += [each for each in current or () if each not in patterns and _matches(old_project, each)]
    if current and not patterns:
        raise UnrestorableError("it has none of the files that `subject` lists")
    return {**settings, "files": patterns}


def _runner(present: Keys, old: Keys, start: str, project: Path, old_root: Path) -> Any:
    """The present runner, with the lockfile and the image that hold the commit's dependencies."""
    runner = dict(_mapping(present["runner"]))
    if lockfile := lockfile_of(old):
        runner["lockfile"] = lockfile | {"path": posixpath.join(start, str(lockfile.get("path")))}
    if "container" in runner:
        own = _mapping(old.get("runner")).get("container")
        named = str(own) if names_one_image(own) else runner["container"]
        runner["container"] = _committed_image(own, old_root) or _image(named, project)
    return {"name": _runner_name(present), **runner} if runner else present["runner"]


def names_one_image(container: Any) -> bool:
    """Whether a `container` means today what it meant in the commit. A tag or a folder may have moved."""
    return isinstance(container, str) and "@sha256:" in container


def _environment(present: Keys, old: Keys, project: Path, old_root: Path) -> Keys:
    """The present environment with the commit's variables and services, which often are the subject.

    A variable that names a judge is the suite's.
    """
    environment, earlier = dict(_mapping(present.get("environment"))), _mapping(old.get("environment"))
    secrets = [_mapping(each).get("name", each) for each in environment.get("secrets", ())]
    taken = {*secrets, *_mapping(_mapping(present.get("matrix")).get("env"))}
    taken |= judge_variables(_mapping(earlier.get("env"))).keys()
    if variables := {name: it for name, it in _mapping(earlier.get("env")).items() if name not in taken}:
        environment["env"] = environment.get("env", {}) | variables
    if services := environment.get("services", {}) | _mapping(earlier.get("services")):
        environment["services"] = {name: _service(keys, project, old_root) for name, keys in services.items()}
    return environment


def _service(written: Any, project: Path, old_root: Path) -> Keys:
    keys = _mapping(written)
    if not isinstance(container := keys.get("container"), str):
        return keys
    return keys | {"container": _committed_image(container, old_root) or _image(container, project)}


def _committed_image(container: Any, old_root: Path) -> str | None:
    """The commit's own image, if that lies in the commit."""
    if not isinstance(container, str):
        return None
    image = parse_reference(container, old_root)
    place = Path(os.path.realpath(image.place))
    is_committed = image.on_disk and place.is_relative_to(old_root.resolve()) and place.exists()
    return _image(container, old_root) if is_committed else None


def _image(text: str, project: Path) -> str:
    """Gives an image on disk its absolute path, since it need not lie in the scratch checkout."""
    image = parse_reference(text, project)
    tag, digest = f":{image.tag}" if image.tag else "", f"@{image.digest}" if image.digest else ""
    return f"{image.transport}:{image.place}{tag}{digest}" if image.on_disk else text


def _runner_name(keys: Keys) -> Any:
    return _mapping(keys.get("runner")).get("name", keys.get("runner"))


def _patterns(subject: Any) -> list[str] | None:
    files = subject.get("files") if isinstance(subject, dict) else subject
    return None if files is None else list(map(str, files if isinstance(files, list) else [files]))


def _matches(project: Path, pattern: str) -> bool:
    try:
        Selection(project).add(pattern)
    except SelectionError:
        return False
    return True


def _mapping(value: Any) -> Keys:
    return value if isinstance(value, dict) else {}
