"""The workflow file, `evalpin.yaml`: its keys, and their normal form as records."""

import itertools
import math
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from evalpin.encoding import canonical
from evalpin.engine.pin.service_keys import Instant, PinContainer, ServiceKeys, services_of
from evalpin.files.document import Document, Location
from evalpin.records.base import Model
from evalpin.records.workflow import (
    SERVICES_NEED_A_NETWORK,
    AllowList,
    EnvironmentVersion,
    Limits,
    Price,
    ResultFile,
    Secret,
    TapeSettings,
    VariableName,
)

MAX_CELLS = 256
MAX_SHARDS = 1024


def _address(text: str) -> str:
    match = re.fullmatch(r"([a-z0-9_.-]+|\[[0-9a-f:.]+\]):([0-9]{1,5})", text.lower())
    if not match or not 0 < int(match[2]) < 65536:
        raise ValueError("should be HOST:PORT, such as api.example.com:443")
    return f"{match[1]}:{int(match[2])}"


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("should hold no NUL character")
    return text


def _image(text: str) -> str:
    if not re.fullmatch(r"(\S+@)?[a-z0-9]+([.+_-][a-z0-9]+)*:[0-9a-fA-F]{32,}", text):
        raise ValueError("should be an OCI digest, such as sha256:HEX or NAME@sha256:HEX; a tag can move")
    return text


Text = Annotated[str, AfterValidator(_no_nul)]
Image = Annotated[str, AfterValidator(_image)]
Paths = tuple[Text, ...]


class LockfileKeys(Model):
    path: Text
    extras: tuple[Text, ...] = ()
    groups: tuple[Text, ...] = ()


class RunnerKeys(Model):
    name: str
    version: str | None = None
    command: tuple[Text, ...] = ()
    args: tuple[Text, ...] = ()
    result: ResultFile | None = None
    ok_exit_codes: tuple[Annotated[int, Field(ge=0, le=255)], ...] | None = Field(default=None, min_length=1)
    lockfile: LockfileKeys | Text | None = None
    image: Image | None = None
    container: Text | None = None
    requires: tuple[Text, ...] = ()


class SubjectKeys(Model):
    name: str | None = None
    files: Paths | Text = ()
    version: str | None = None
    image: Image | None = None
    config: dict[str, Any] = Field(default={})


class NetworkKeys(Model):
    allow: tuple[Annotated[str, AfterValidator(_address)], ...] = Field(min_length=1)


class EnvironmentKeys(Model):
    network: Literal["off", "on"] | NetworkKeys = "off"
    workspace: Literal["ro", "rw"] = "ro"
    locale: Text = "C.UTF-8"
    timezone: Text = "UTC"
    env: dict[VariableName, Text] = Field(default={})
    mounts: Paths = ()
    setup: tuple[Annotated[tuple[Text, ...], Field(min_length=1)], ...] = ()
    services: dict[str, ServiceKeys] = Field(default={})
    clock: Instant | None = None
    gpu: bool = False
    traces: Literal["auto", "on", "off", True, False] | None = None
    tape: TapeSettings = Field(default_factory=TapeSettings)
    secrets: tuple[VariableName | Secret, ...] = ()
    limits: Limits = Field(default_factory=Limits)
    pricing: tuple[Price, ...] = ()
    """The same key as at the top level. It is allowed here so that it can stand beside the cost limit."""


class MatrixKeys(Model):
    config: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = Field(default={})
    env: dict[VariableName, Annotated[tuple[Text, ...], Field(min_length=1)]] = Field(default={})
    args: tuple[tuple[Text, ...], ...] = ()


class WorkflowFile(Model):
    """The keys of a workflow file. Text in place of a part is a `cas://` reference, a tag, a path or a runner."""

    version: Literal[1, 2] = 1
    name: str | None = None
    root: Text | None = None
    runner: RunnerKeys | str
    framework_definition: Paths | Text = ()
    subject: SubjectKeys | Paths | Text = ()
    environment: EnvironmentKeys | str = Field(default_factory=EnvironmentKeys)
    retries: int = Field(default=0, ge=0, le=100)
    pricing: tuple[Price, ...] = ()
    gate_policy: dict[str, Any] | Text | None = None
    matrix: MatrixKeys | None = None
    shards: int = Field(default=1, ge=1, le=MAX_SHARDS)
    remote: str | None = None
    projection: Literal["on", "off", True, False] = "on"

    @property
    def lockfile(self) -> LockfileKeys | None:
        keys = self.runner.lockfile if isinstance(self.runner, RunnerKeys) else None
        return LockfileKeys(path=keys) if keys and isinstance(keys, str) else keys or None


_MAY_BE_EMPTY = (
    "subject",
    "environment",
    "env",
    "mounts",
    "setup",
    "services",
    "secrets",
    "limits",
    "tape",
    "ignore",
    "args",
    "config",
    "pricing",
)
"""Keys that are left empty when their entries are commented out. An empty `gate_policy` is a mistake."""
_TEXT_PLACES = re.compile(
    r"name|(runner|subject)/(name|version)|runner/(command|args)/\d+|environment/(env/[^/]+|setup/\d+/\d+)"
    r"|environment/services/[^/]+/(env/[^/]+|(ready/)?command/\d+)"
    r"|matrix/(env/[^/]+|args/\d+)/\d+|(framework_definition|subject|subject/files)/\d+"
)


def parse(document: Document, data: Any) -> WorkflowFile:
    keys = document.validate(WorkflowFile, as_typed(document, data, ()))
    if keys.version == 1 and "framework_definition" not in keys.model_fields_set:
        raise document.error((), "the key 'framework_definition' is required, unless `version: 2` is given")
    return keys


def root_of(document: Document, folder: Path) -> tuple[Path, str]:
    """The project's root, and the path from there to `folder`, which holds the workflow file."""
    keys = document.data if isinstance(document.data, dict) else {}
    if keys.get("root") is not None and keys.get("version") in (None, 1):
        raise document.error(["root"], "needs `version: 2`")
    steps = posixpath.normpath(str(keys.get("root") or ".")).split("/")
    if steps == ["."]:
        return folder, ""
    folder = folder.resolve()
    if set(steps) != {".."} or len(steps) >= len(folder.parents):
        raise document.error(["root"], "should lead to a folder above the workflow file, such as ../..")
    root = folder.parents[len(steps) - 1]
    return root, unicodedata.normalize("NFC", folder.relative_to(root).as_posix())


def as_typed(document: Document, value: Any, path: tuple[str | int, ...]) -> Any:
    """Keeps `1.10` and `true` as the text that was typed where only text can be meant, and drops empty keys."""
    if isinstance(value, dict) and path[-1:] not in (("config",), ("gate_policy",)):
        keep_empty = path[-1:] == ("env",)
        kept = [key for key in value if value[key] is not None or keep_empty or key not in _MAY_BE_EMPTY]
        return {key: as_typed(document, value[key], (*path, key)) for key in kept}
    if isinstance(value, list):
        return [as_typed(document, item, (*path, index)) for index, item in enumerate(value)]
    if path in document.literals and _TEXT_PLACES.fullmatch("/".join(map(str, path))):
        return document.literals[path]
    return value


def environment_of(
    document: Document, file: WorkflowFile, keys: EnvironmentKeys, secrets: Sequence[str], pin: PinContainer
) -> EnvironmentVersion:
    """Builds the environment's record. Unordered lists are sorted, so that equal meanings have one digest."""
    allowed = tuple(sorted(set(keys.network.allow))) if isinstance(keys.network, NetworkKeys) else ()
    for limit in ("max_requests", "max_cost_usd", "requests_per_minute"):
        if getattr(keys.limits, limit) is not None and not allowed:
            message = "calls are only counted under `network: {allow: [HOST:PORT]}`"
            raise document.error(("environment", "limits", limit), message)
    declared = {secret.name: secret for secret in _secrets(document, keys, allowed)}
    for at, variables in (("environment", keys.env), ("matrix", file.matrix.env if file.matrix else {})):
        if clashes := sorted({*declared, *secrets} & variables.keys()):
            raise document.error((at, "env", clashes[0]), "is also listed as a secret")
    if keys.services and keys.network == "on":
        raise document.error(("environment", "services"), SERVICES_NEED_A_NETWORK)
    prices = {price.model: price for price in (*file.pricing, *keys.pricing)}
    if len(prices) < len(file.pricing) + len(keys.pricing):
        raise document.error(("pricing",), "a model has two prices")
    is_limited = keys.limits.max_requests is not None or keys.limits.max_cost_usd is not None
    return EnvironmentVersion(
        network=AllowList(allow=allowed) if isinstance(keys.network, NetworkKeys) else keys.network,
        workspace=keys.workspace,
        locale=keys.locale,
        timezone=keys.timezone,
        env=keys.env,
        mounts=tuple(sorted({_mount(document, index, path) for index, path in enumerate(keys.mounts)})),
        secrets=tuple(declared.get(name) or Secret(name=name) for name in sorted({*declared, *secrets})),
        limits=keys.limits,
        limits_per_run=is_limited and file.version > 1,
        setup=keys.setup,
        services=tuple(services_of(document, keys.services, allowed, [*declared, *secrets], pin)),
        clock=keys.clock,
        gpu=keys.gpu,
        traces=_traces(keys, file.version),
        tape=_tape(document, keys.tape, allowed) if keys.tape.ignore else keys.tape,
        retries=file.retries,
        pricing=tuple(prices[model] for model in sorted(prices)),
    )


def _traces(keys: EnvironmentKeys, version: int) -> Literal["off", "auto", "on"]:
    if keys.traces is None:
        return "auto" if version > 1 else "off"
    if isinstance(keys.traces, bool):
        return "on" if keys.traces else "off"
    return keys.traces


def _tape(document: Document, tape: TapeSettings, allowed: Sequence[str]) -> TapeSettings:
    from evalpin.sandbox.gateway.matching.ignore import RefusedEntryError, check_entry

    if not allowed:
        raise document.error(
            ("environment", "tape"), "there is a tape only under `network: {allow: [HOST:PORT]}`"
        )
    for index, entry in enumerate(tape.ignore):
        try:
            check_entry(entry)
        except RefusedEntryError as error:
            raise document.error(
                ("environment", "tape", "ignore", index), f"is refused: it {error.reason}"
            ) from None
    return tape


def _secrets(document: Document, keys: EnvironmentKeys, allowed: Sequence[str]) -> Iterator[Secret]:
    seen = set()
    for index, entry in enumerate(keys.secrets):
        at: Location = ("environment", "secrets", index)
        secret = Secret(name=entry) if isinstance(entry, str) else entry
        if secret.name in seen:
            raise document.error(at, f"{secret.name} is listed twice")
        seen.add(secret.name)
        hosts: set[str] = set()
        for host in secret.hosts:
            matches = {entry for entry in allowed if host.lower() in (entry, entry.rpartition(":")[0])}
            if not matches:
                raise document.error((*at, "hosts"), f"{host} is not in environment.network.allow")
            hosts |= matches
        yield Secret(name=secret.name, hosts=tuple(sorted(hosts)))


def _mount(document: Document, index: int, path: str) -> str:
    path = posixpath.normpath(path)
    if path in (".", "/") or path.split("/")[0] in ("..", "~"):
        message = "should be an absolute path below /, or a path inside the project"
        raise document.error(("environment", "mounts", index), message)
    return path


def cells_of(document: Document, matrix: MatrixKeys) -> list[dict[str, Any]]:
    """Every combination of a matrix's values, under the keys `config.NAME`, `env.NAME` and `args`."""
    axes: dict[str, Sequence[Any]] = {
        **{f"config.{name}": values for name, values in matrix.config.items()},
        **{f"env.{name}": values for name, values in matrix.env.items()},
        **({"args": [list(args) for args in matrix.args]} if matrix.args else {}),
    }
    if not axes:
        raise document.error(("matrix",), "should list values under `config`, `env` or `args`")
    for axis, values in axes.items():
        if len(set(map(canonical, values))) < len(values):
            raise document.error(("matrix", *axis.split(".", 1)), "a value is listed twice")
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise document.error(("matrix",), f"{count:,} cells are more than the limit of {MAX_CELLS}")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
