"""Files that hold some of the suite and some of the subject, and how to take each half from another commit."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from evalpin.errors import ConfigError
from evalpin.files.document import Document
from evalpin.files.mentions import text_of
from evalpin.records.workflow import RunnerVersion
from evalpin.runners.frameworks.layout.promptfoo_suite import SUBJECT_KEYS
from evalpin.runners.frameworks.promptfoo import PromptfooRunner
from evalpin.runners.languages.npm_project import manifest
from evalpin.suite.adapter.runner import suite_file
from evalpin.suite.config.load import keep_versions_as_typed

_HEADER = re.compile(r"(?m)^(?=\[)")


def subject_keys(project: Path, runner: RunnerVersion) -> dict[str, Collection[str]]:
    """The suite's own configuration files, each with those of its keys that describe the subject."""
    if runner.name == "suite":
        return {suite_file(runner): ("system",)}
    if runner.name == "promptfoo":
        return dict.fromkeys(PromptfooRunner().config_files(project, runner, ()), SUBJECT_KEYS)
    return {}


def halves(path: str, content: bytes, keys: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The suite's and the subject's keys of a configuration. Raises `ConfigError` if it is no YAML mapping."""
    document = Document.parse(content, path)
    if not path.endswith((".yaml", ".yml", ".json")) or not isinstance(document.data, dict):
        raise ConfigError(
            f"{path} is not a mapping in YAML or JSON, so its subject cannot be told from its suite"
        )
    keep_versions_as_typed(document)
    suite = {key: value for key, value in document.data.items() if key not in keys}
    return suite, {key: value for key, value in document.data.items() if key in keys}


def with_old_subject(path: str, present: bytes, old: bytes, keys: Collection[str]) -> bytes:
    """The present configuration with the old subject.

    Where one of the two files says just that, its own bytes are kept, so that earlier runs have the same digest.
    """
    if old == present:
        return old
    (suite, subject), (old_suite, old_subject) = halves(path, present, keys), halves(path, old, keys)
    if suite == old_suite:
        return old
    return present if subject == old_subject else as_yaml(suite | old_subject)


def as_yaml(data: Any) -> bytes:
    """JSON is YAML, and unlike PyYAML's own output it reads the same in YAML 1.1 and 1.2."""
    return json.dumps(data, indent=2, ensure_ascii=False).encode()


def differing_sections(present: Mapping[str, Any], old: Mapping[str, Any]) -> dict[str, list[str]]:
    """The sections in which two `FrameworkDefinition.settings` differ, by file."""
    sections: dict[str, list[str]] = {}
    for name in sorted({*present, *old}):
        if present.get(name) != old.get(name):
            path, _, section = name.partition(": ")
            sections.setdefault(path, []).append(section)
    return sections


def with_present_sections(present: Path, old: Path, sections: Collection[str]) -> bytes:
    """An old manifest with the framework's sections of the present one. The caller checks the result."""
    if old.name == "package.json":
        return as_yaml(_with_keys(manifest(old.parent), manifest(present.parent), sections))
    kept = [part for part in _HEADER.split(text_of(old)) if not _is_among(part, sections)]
    taken = [part for part in _HEADER.split(text_of(present)) if _is_among(part, sections)]
    return "".join([*kept, "\n", *taken]).encode()


def _is_among(part: str, sections: Collection[str]) -> bool:
    """Whether a part of a TOML or INI file is one of these sections, or lies in one."""
    header = part.partition("]")[0].strip("[ ") if part.startswith("[") else ""
    return any(f"{header}.".startswith(f"{section}.") for section in sections)


def _with_keys(old: Any, present: Any, names: Collection[str]) -> Any:
    """Copies or removes keys such as `jest` and `scripts.test`."""
    for name in names:
        is_script = name.startswith("scripts.")
        target = old.setdefault("scripts", {}) if is_script else old
        source = present.get("scripts", {}) if is_script else present
        if (key := name.removeprefix("scripts.")) in source:
            target[key] = source[key]
        else:
            target.pop(key, None)
    return old
