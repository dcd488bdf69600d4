"""Reads what a file declares of a project's dependencies, without its comments and the project's own version."""

import ast
import configparser
import json
import posixpath
import re
import tomllib
from typing import Any, Literal

Kind = Literal["python", "node", "image", "other"]

_KINDS: dict[Kind, re.Pattern[str]] = {
    "python": re.compile(
        r"[^/]*(requirements|constraints)[^/]*\.(txt|in)|requirements/[^/]*\.(txt|in)|pyproject\.toml"
        r"|setup\.(py|cfg)|Pipfile|(uv|poetry|pdm|pixi|Pipfile)\.lock|pylock[^/]*\.toml|pixi\.toml"
        r"|(environment|conda-lock)\.ya?ml"
    ),
    "node": re.compile(r"(package|package-lock|npm-shrinkwrap)\.json|pnpm-lock\.yaml|yarn\.lock|bun\.lockb?"),
    "image": re.compile(r"([^/]*\.)?(Docker|Container)file(\.[^/]*)?"),
    "other": re.compile(r"(Gemfile|composer|renv)\.lock"),
}
"""Go and Cargo are absent: they build from the subject's own `go.mod` and `Cargo.lock`."""
_PYPROJECT_KEYS = (
    *("project.dependencies", "project.optional-dependencies", "dependency-groups"),
    *(
        "tool.poetry.dependencies",
        "tool.poetry.dev-dependencies",
        "tool.poetry.group",
        "tool.pdm.dev-dependencies",
    ),
    *("tool.uv.sources", "tool.uv.dev-dependencies", "tool.uv.constraint-dependencies"),
    *("tool.uv.override-dependencies", "tool.hatch.envs", "tool.pixi"),
)
_PACKAGE_KEYS = (
    *("dependencies", "devDependencies", "optionalDependencies", "peerDependencies"),
    *("overrides", "resolutions", "pnpm"),
)
_SETUP_KEYWORDS = ("install_requires", "extras_require", "tests_require")
_INCLUDE = re.compile(r"(?m)^\s*(?:-[rc]|--requirement|--constraint)[\s=]*([^\s#]+)")
_UNREADABLE = (
    AttributeError,
    LookupError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
    configparser.Error,
)


def kind_of(path: str) -> Kind | None:
    """Whose dependencies a file of this name declares, if any."""
    endings = (posixpath.basename(path), "/".join(path.split("/")[-2:]))
    return next((kind for kind, names in _KINDS.items() if any(map(names.fullmatch, endings))), None)


def included_by(path: str, content: bytes) -> list[str]:
    """The files that a requirements file includes."""
    names = _INCLUDE.findall(content.decode(errors="replace")) if path.endswith((".txt", ".in")) else []
    return [posixpath.normpath(posixpath.join(posixpath.dirname(path), name)) for name in names]


def dependencies_in(path: str, content: bytes) -> Any:
    """A value that is equal for two files that ask for the same. It is None for one that asks for nothing."""
    try:
        return _read(posixpath.basename(path), content) or None
    except _UNREADABLE:
        return content or None


def apart_from_dependencies(path: str, content: bytes) -> Any:
    """What a manifest says beside its dependencies and its version, such as the settings of a test runner."""
    name = posixpath.basename(path)
    try:
        if name == "pyproject.toml":
            tools = tomllib.loads(content.decode("utf-8-sig")).get("tool", {})
            return {tool: keys for tool, keys in tools.items() if tool not in ("poetry", "pdm", "uv", "pixi")}
        if name == "package.json":
            return {
                key: it for key, it in json.loads(content).items() if key not in (*_PACKAGE_KEYS, "version")
            }
        if name == "setup.cfg":
            return {
                key: it
                for key, it in _sections(content).items()
                if not key.startswith(("options", "metadata"))
            }
    except _UNREADABLE:
        return content
    return None


def _read(name: str, content: bytes) -> Any:
    if name == "pyproject.toml":
        return _at(tomllib.loads(content.decode("utf-8-sig")), _PYPROJECT_KEYS)
    if name == "package.json":
        return _at(json.loads(content), _PACKAGE_KEYS)
    if name == "setup.cfg":
        sections = _sections(content)
        wanted = [sections.get("options", {}).get("install_requires"), sections.get("options.extras_require")]
        return list(filter(None, wanted))
    if name == "setup.py":
        return _setup_arguments(ast.parse(content))
    if name == "uv.lock":
        packages = tomllib.loads(content.decode())["package"]
        return [each for each in packages if each["source"].keys().isdisjoint(("editable", "virtual"))]
    if name in ("package-lock.json", "npm-shrinkwrap.json"):
        return {
            place: it for place, it in json.loads(content)["packages"].items() if "node_modules/" in place
        }
    lines = (re.sub(r"(^|\s)#.*", "", line).rstrip() for line in content.decode("utf-8-sig").splitlines())
    return sorted(filter(None, lines)) if name.endswith((".txt", ".in")) else list(filter(None, lines))


def _at(data: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    """The values under these dotted keys, as far as there are any."""
    found = {}
    for key in keys:
        value = data
        for step in key.split("."):
            value = value.get(step, {})
        if value:
            found[key] = value
    return found


def _sections(content: bytes) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(content.decode("utf-8-sig"))
    return {name: dict(parser[name]) for name in parser.sections()}


def _setup_arguments(module: ast.Module) -> list[str]:
    """The code of `install_requires` and its like, and of the statements that set the variables in them."""
    found: list[ast.AST] = [
        node for node in ast.walk(module) if isinstance(node, ast.keyword) and node.arg in _SETUP_KEYWORDS
    ]
    assignments = [
        node for node in ast.walk(module) if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign)
    ]
    for node in found:
        used = _names(node)
        found += [each for each in assignments if each not in found and _assigned(each) & used]
    return [ast.dump(node) for node in found]


def _assigned(statement: ast.Assign | ast.AugAssign | ast.AnnAssign) -> set[str]:
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return {name for target in targets for name in _names(target)}


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
