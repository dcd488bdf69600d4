"""Stable names for promptfoo's tests, providers and prompts. Its own ids are random or positions."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from evalpin.runners.readers.evaluations import numbered, short_hash

CASE_ID_KEY = "evalpin_case_id"
"""Where in its metadata a wave names a test, if the namesakes that its id depends on run in other waves."""

_POSITION = re.compile(r"Row #\d+")
_PROMPT_FILE = re.compile(r"([^\n:{}]+\.\w{1,5}(?::\w+)?)(?:: |\Z)")


def case_ids(tests: Sequence[tuple[dict[str, Any], dict[str, Any]]]) -> list[str]:
    """An id for each pair of a test and its suite's configuration.

    Tests that share a name are told apart by their variables, then assertions, then options. So an id
    depends only on the tests of the same name, which `frameworks/shims/promptfoo_shard.cjs` keeps in one shard.
    """
    ids = [_given_name(test) or f"vars-{_variables(test, config)}" for test, config in tests]
    for aspect in (_variables, _assertions, _options):
        if len(set(ids)) == len(ids):
            break
        namesakes = defaultdict(list)
        for index, name in enumerate(ids):
            namesakes[name].append(index)
        for name, indexes in namesakes.items():
            first = tests[indexes[0]][0]
            if any(tests[index][0] != first for index in indexes[1:]):
                marks = [aspect(*tests[index]) for index in indexes]
                if len(set(marks)) == 1:
                    continue
                for index, mark in zip(indexes, marks, strict=True):
                    ids[index] = f"{name} [{mark}]"
    return ids


def is_implicit(test: dict[str, Any], config: dict[str, Any]) -> bool:
    """Whether this is the test that promptfoo makes up for a suite in which it found none."""
    if config.get("tests") or config.get("scenarios") or _own_variables(test, config):
        return False
    return _given_name(test) == _given_name(default_test(config))


def default_test(config: dict[str, Any]) -> dict[str, Any]:
    test = config.get("defaultTest")
    return test if isinstance(test, dict) else {}


def columns(document: dict[str, Any]) -> list[tuple[str, str]]:
    """The provider's and the prompt's name for each `promptIdx` of a result."""
    config, prompts = document["config"], document["results"]["prompts"]
    declared = config.get("prompts")
    given = [p["label"] for p in declared if isinstance(p, dict) and p.get("label")] if declared else []
    workspace = f"{config['basePath']}/" if config.get("basePath") else ""
    names = {
        (p["label"], p["raw"]): _prompt_name(p["label"].replace(workspace, ""), p["raw"], given)
        for p in prompts
    }
    uses = Counter(names.values())
    positions: Counter[str] = Counter()
    for prompt, name in names.items():
        if (
            uses[name] > 1
        ):  # Several prompts share a file. Their positions survive an edit, unlike their text.
            positions[name] += 1
            names[prompt] = f"{name}#{positions[name]}"
    pairs = [(p["provider"].replace(workspace, ""), names[p["label"], p["raw"]]) for p in prompts]
    # Providers that differ only in their settings have one name, and so a prompt twice.
    repeats = numbered(f"{prompt}\0{provider}" for provider, prompt in pairs)
    return [(name.rpartition("\0")[2], prompt) for name, (_, prompt) in zip(repeats, pairs, strict=True)]


def settings(document: dict[str, Any]) -> list[dict[str, Any]]:
    """For each `promptIdx`, the settings that tell it from a column of the same name in another result."""
    config = document["config"]
    workspace = config.get("basePath")
    shared = {key: short_hash(value, workspace) for key, value in default_test(config).items() if value}
    return [
        {
            "provider": short_hash(declared_providers(prompt["provider"], config), workspace),
            "prompt": short_hash([prompt["raw"], prompt.get("config")], workspace),
            **{f"defaultTest.{key}": shared.get(key) for key in ("vars", "options", "assert", "threshold")},
        }
        for prompt in document["results"]["prompts"]
    ]


def declared_providers(name: str, config: dict[str, Any]) -> list[dict[str, Any]]:
    """The settings of the suite's providers that have this label or id."""
    return [
        {key: entry[key] for key in ("id", "config", "transform", "env") if entry.get(key)}
        for entry in providers(config)
        if name in (entry.get("label"), entry.get("id"))
    ]


def providers(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The suite's providers, each in its longest form."""
    declared = config.get("providers") or []
    found = []
    for entry in declared if isinstance(declared, list) else [declared]:
        if not isinstance(entry, dict):
            entry = {"id": entry}
        elif "id" not in entry and len(entry) == 1:  # written as {ID: {config: ...}}
            [(identifier, rest)] = entry.items()
            entry = {"id": identifier, **(rest if isinstance(rest, dict) else {})}
        found.append(entry)
    return found


def variants(pairs: Sequence[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Names each pair `PROVIDER/PROMPT`, without a part that is the same for all. A lone pair has no name."""
    varies = [len(set(axis)) > 1 for axis in zip(*pairs, strict=True)]
    return {pair: "/".join(name for name, kept in zip(pair, varies, strict=True) if kept) for pair in pairs}


def _prompt_name(label: str, raw: str, given: list[str]) -> str:
    """Takes the prompt's text out of promptfoo's label, because edits change it and a row must not hold it."""
    if label != raw:
        if own := [name for name in given if label == name or label.startswith(f"{name}: ")]:
            return max(own, key=len)
        if file := _PROMPT_FILE.match(label):
            return file[1]
        if raw[:40] not in label:
            return label
    return f"prompt-{short_hash(raw)}"


def _given_name(test: dict[str, Any]) -> str | None:
    metadata = test.get("metadata") or {}
    for name in (metadata.get(CASE_ID_KEY), metadata.get("case_id"), test.get("id"), metadata.get("id")):
        if name is not None and name != "":
            return str(name)
    description = test.get("description")
    return str(description) if description and not _POSITION.fullmatch(str(description)) else None


def _own_variables(test: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    shared = default_test(config).get("vars")
    variables: dict[str, Any] = test.get("vars") or {}
    if not shared or not isinstance(shared, dict):
        return variables
    return {name: value for name, value in variables.items() if name not in shared or shared[name] != value}


def _variables(test: dict[str, Any], config: dict[str, Any]) -> str:
    return short_hash(_own_variables(test, config), config.get("basePath"))


def _assertions(test: dict[str, Any], config: dict[str, Any]) -> str:
    shared = default_test(config).get("assert") or []
    own = [assertion for assertion in test.get("assert") or () if assertion not in shared]
    return short_hash(own, config.get("basePath"))


def _options(test: dict[str, Any], config: dict[str, Any]) -> str:
    shared = default_test(config).get("options") or {}
    own = {name: value for name, value in (test.get("options") or {}).items() if shared.get(name) != value}
    further = [
        test.get(name) for name in ("threshold", "provider", "providerOutput", "assertScoringFunction")
    ]
    return short_hash([own, *further], config.get("basePath"))
