"""All that a program can be written against, as lines of text. A later release may only add lines."""

import dataclasses
import functools
import importlib
import inspect
import json
import re
import typing
from collections.abc import Callable

import click
from pydantic import BaseModel

import evalpin
from evalpin.cli import main
from evalpin.cli.common import ExitCode
from evalpin.cli.main import evalpin as group
from evalpin.engine import plugins
from evalpin.engine.setup.schemas import schemas
from evalpin.findings import SEVERITY
from support import ROOT

MODULES = ("evalpin", "evalpin.suite", "evalpin.suite.evaluators", "evalpin.runners.protocol")
VIEWS = "SELECT table_name, column_name, data_type FROM information_schema.columns"
UNRELEASED = ROOT / "tests/compat/unreleased.txt"
"""What is offered since the last release. Like a release's list, it may only gain lines."""

_VARIABLE = re.compile(r"""["']((?:EVALPIN|OLOPROOF|GITHUB)_[A-Z_]+|CI|NO_COLOR|XDG_CONFIG_HOME)["']""")


def declared():
    """The lines that can be read from the code, without running a command."""
    return {*python(), *command_line(), *file_keys(), *variables(), *plugin_names(), *codes()}


def promised():
    files = [*(ROOT / "tests/fixtures").glob("*/surface.txt"), UNRELEASED]
    return {line for file in files for line in file.read_text("utf-8").splitlines()}


def python():
    for module in map(importlib.import_module, MODULES):
        own = [name for name, value in vars(module).items() if _is_defined_in(module, name, value)]
        for name in getattr(module, "__all__", own):
            yield from _member(f"python {module.__name__}.{name}", getattr(module, name))
    for name in ("ScoreRow", "CaseDetail", "Outline"):
        kind = getattr(importlib.import_module("evalpin.records.scores"), name)
        yield from _member(f"python evalpin.records.scores.{name}", kind)


def _is_defined_in(module, name, value):
    return not name.startswith("_") and getattr(value, "__module__", None) == module.__name__


def _member(name, value):
    yield name
    if inspect.isfunction(value):
        yield from _parameters(name, value)
    elif inspect.isclass(value):
        yield from (
            f"{name} is a {base.__name__}" for base in value.__mro__[1:] if issubclass(base, Exception)
        )
        yield from (f"{name}.{attribute}" for attribute in attributes(value))
        if "__init__" in vars(value) and name.count(".") > 1:
            yield from _parameters(name, value)


def attributes(kind):
    if hasattr(kind, "_public"):
        return kind._public
    if issubclass(kind, BaseModel):
        return list(kind.model_fields)
    if typing.is_typeddict(kind):
        return list(kind.__annotations__)
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return [name for name in {*fields, *vars(kind)} if not name.startswith("_")]


def types_handed_out(member):
    """Our classes in what a function returns or passes to a callback, or in a class's public attributes."""
    if inspect.isfunction(member):
        hints = typing.get_type_hints(member)
        yield from _classes_in(hints.pop("return"))
        for hint in hints.values():
            yield from _callback_classes(hint)
    elif inspect.isclass(member):
        for name in attributes(member):
            yield from _classes_in(_hints_of(member, name))


def _hints_of(kind, name):
    if issubclass(kind, BaseModel):
        return [kind.model_fields[name].annotation]
    found = inspect.getattr_static(kind, name, None)
    if isinstance(found, property):
        found = found.fget
    elif isinstance(found, functools.cached_property):
        found = found.func
    if inspect.isfunction(found):  # Its parameters count too, since a subclass of `Observer` is handed them.
        return list(typing.get_type_hints(found).values())
    return [typing.get_type_hints(kind).get(name)]


def _callback_classes(hint):
    if typing.get_origin(hint) is Callable:
        yield from _classes_in(typing.get_args(hint)[0])
    else:
        options = typing.get_type_hints(hint).values() if typing.is_typeddict(hint) else ()
        for inner in (*typing.get_args(hint), *options):
            yield from _callback_classes(inner)


def _classes_in(hint):
    if typing.get_origin(hint) is typing.Annotated:
        hint = typing.get_args(hint)[0]
    if inspect.isclass(hint) and hint.__module__.startswith("evalpin."):
        yield hint
    for inner in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from _classes_in(inner)


def _parameters(name, function):
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    yield f"{name} requires ({', '.join(p.name for p in named if p.default is p.empty)})"
    for position, parameter in enumerate(named):
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {position}"
        plain = isinstance(parameter.default, str | float | int | None)
        yield f"{name}({parameter.name}{f'={parameter.default!r}' if plain else ''}){place}"
        if parameter.default is None:  # None may take the place of a default that a line cannot spell.
            yield f"{name}({parameter.name}){place}"
    for parameter in parameters:
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            yield from (f"{name}({key})" for key in typing.get_args(parameter.annotation)[0].__annotations__)


def command_line():
    context = click.Context(group)
    for name in group.list_commands(context):
        parameters = group.get_command(context, name).params
        arguments = [p for p in parameters if isinstance(p, click.Argument)]
        required = [p.opts[0] if isinstance(p, click.Option) else "ARG" for p in parameters if p.required]
        yield f"cli {name} requires ({', '.join(required)})"
        for parameter in parameters:
            for flag in [f"ARG{arguments.index(parameter)}"] if parameter in arguments else parameter.opts:
                takes = "" if getattr(parameter, "is_flag", True) else " VALUE"
                yield f"cli {name} {flag}{takes}{' ...' * parameter.multiple}"
                if isinstance(parameter.default, str | int | float) and not getattr(
                    parameter, "is_flag", False
                ):
                    yield f"default {name} {flag} {parameter.default}"
                yield from (
                    f"cli {name} {flag} {choice}" for choice in getattr(parameter.type, "choices", ())
                )


def file_keys():
    """The keys of workflow, suite and policy files, with their choices and defaults."""
    for kind, schema in schemas().items():
        yield from _keys(f"key {kind} ", schema, schema.get("$defs", {}))


def _keys(path, schema, definitions):
    if not isinstance(schema, dict):
        return
    if name := schema.get("$ref", "").rpartition("/")[2]:
        others = {key: value for key, value in definitions.items() if key != name}  # Some hold themselves.
        yield from _keys(path, definitions.get(name), others)
    for choice in [schema["const"]] if "const" in schema else schema.get("enum", ()):
        yield f"{path} may be {json.dumps(choice)}"
    if schema.get("default") is not None:
        yield f"{path} defaults to {json.dumps(schema['default'], sort_keys=True)}"
    for option in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _keys(path, option, definitions)
    yield from _keys(f"{path}[]", schema.get("items"), definitions)
    yield from _keys(f"{path}.*", schema.get("additionalProperties"), definitions)
    properties = schema.get("properties", {})
    if kind := properties.get("type", {}).get("const"):
        path += f"({kind})"
    for key, value in properties.items():
        yield f"{path}.{key}"
        yield from _keys(f"{path}.{key}", value, definitions)


def plugin_names():
    yield from (f"runner {name}" for name in plugins.RUNNERS)
    yield from (f"format {name}" for name in plugins.READERS)


def variables():
    """The variables of model providers are left out, since the providers name them."""
    for file in (ROOT / "src/evalpin").rglob("*.py"):
        yield from (f"variable {name}" for name in _VARIABLE.findall(file.read_text("utf-8")))


def codes():
    """Exit codes, the codes of errors under `--json`, and the kinds of findings."""
    yield from (f"exit {code.name} {code.value}" for code in ExitCode)
    for name in dir(evalpin):
        if inspect.isclass(error := getattr(evalpin, name)) and issubclass(error, evalpin.EvalpinError):
            yield f"error {error.code} from {name}"
    for exit_code, code in re.findall(r'_fail\(ExitCode\.(\w+), "(\w+)"', inspect.getsource(main)):
        yield f"error {code} exits {ExitCode[exit_code].value}"
    yield from (f"finding {kind}" for kind in SEVERITY)


def documents(tour):
    """Messages, keys and the findings about a host vary, and a schema is a document of its own."""
    for command, document in tour.answers:
        for path, value in leaves(document):
            varies = "notices" in path or "signers" in path[:-1] or (command == "schema" and len(path) > 2)
            if value is not None and not varies:
                place = "".join("[]" if isinstance(step, int) else f".{step}" for step in path)
                yield f"json {command} {place}: {_JSON_TYPES[type(value)]}"


_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


def leaves(value, path=()):
    """Each value with its path. A list or a mapping stands once empty, and then with what it holds."""
    if isinstance(value, list | dict):
        yield path, type(value)()
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def sql(tour):
    answer = evalpin.run_query(evalpin.open_store(tour.folder / "store"), VIEWS)
    return (f"sql {view}.{column} {kind}" for view, column, kind in answer.rows)


def shown(store):
    """Every run as `show --json` gives it."""
    runs = [evalpin.show(store, run["run_id"]).to_json() for run in evalpin.runs(store)]
    return json.loads(json.dumps({run["run_id"]: run for run in runs}))


def assert_holds_the_runs(store, files):
    """Each run still shows all that it did when `record.py` left `shown.json` among `files`."""
    then, now = json.loads((files / "shown.json").read_text()), shown(store)
    assert then.keys() == now.keys()
    found = dict(leaves(now))
    changed = [path for path, value in leaves(then) if found.get(path, "absent") != value]
    assert changed == [], changed
