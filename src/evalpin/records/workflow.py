"""The records that say what is to be run. Every field here is part of a workflow's identity."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from evalpin.encoding import canonical_without_floats, not_canonical
from evalpin.records.base import JsonValue, Model, Record
from evalpin.records.digest import Digest

VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

SERVICES_NEED_A_NETWORK = (
    "under `network: on` services would listen on the host's own loopback, where shards and other runs meet; "
    "use `network: off`, or list the hosts with `network: {allow: [HOST:PORT]}`"
)


def _leaves_tree(path: str) -> bool:
    return "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/"))


class Tree(Record):
    """A closed set of files. Paths are relative, NFC, and use `/`."""

    files: dict[str, Digest] = Field(default={})
    executables: tuple[str, ...] = ()
    """The files that have the executable bit, sorted."""
    links: dict[str, str] = Field(default={})
    """Each symlink, and the path from the root that it finally leads to (`.` for the root itself)."""
    folders: tuple[str, ...] = ()
    """The empty folders, sorted. The others exist through their files."""
    ignored: tuple[str, ...] = ()
    """The files and links that git ignores, and that were pinned because the code needs them, sorted."""

    @model_validator(mode="after")
    def _stays_inside(self) -> Self:
        """Refuses paths that a checkout would write outside its folder. A tree may come from another machine."""
        targets = [target for target in self.links.values() if target != "."]
        for path in (*self.files, *self.links, *self.folders, *targets):
            if _leaves_tree(path):
                raise ValueError(f"the path {path!r} does not stay inside the tree")
        for path in (*self.files, *self.links, *(f"{folder}/_" for folder in self.folders)):
            if self.links and any(str(parent) in self.links for parent in PurePosixPath(path).parents):
                raise ValueError(f"the path {path!r} lies below a link")
        return self

    def encode(self) -> bytes:
        try:
            return canonical_without_floats(self.to_json())
        except ValueError as error:
            raise not_canonical(error) from None


class FrameworkDefinition(Record):
    """A framework's own suite: configuration, tests, data and prompts."""

    tree: Digest
    settings: dict[str, JsonValue] = Field(default={})
    """The framework's sections of the subject's files, by a name such as `pyproject.toml: tool.pytest`."""


class SubjectVersion(Record):
    """What is under test."""

    tree: Digest
    name: str | None = None
    version: str | None = None
    image: str | None = None
    """An OCI digest. It is recorded, not launched."""
    config: dict[str, JsonValue] = Field(default={})
    """The subject's settings. The runner finds them as JSON in `$EVALPIN_SUBJECT_CONFIG`."""


class Container(Model):
    """An OCI image that is launched. Where it came from is no part of it, so a mirror moves no digest."""

    digest: Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]
    """The digest of its manifest, or of its index."""
    tree: Digest
    """Its index, and the manifest, configuration and layers of one platform, each named by its OCI digest."""


class AllowList(Model):
    allow: tuple[str, ...]
    """`HOST:PORT`, in lower case and sorted."""


class Secret(Model):
    """The name of a secret. Its value is never stored or hashed."""

    name: VariableName
    hosts: tuple[str, ...] = ()
    """The listed hosts that may receive it. Empty means all of them."""


class Limits(Model):
    timeout_s: float = Field(default=3600, gt=0)
    max_result_mb: float = Field(default=1024, gt=0)
    """The limit on all of `$EVALPIN_OUT`, in units of 2**20 bytes."""
    memory_mb: float | None = Field(default=None, gt=0)
    max_requests: int | None = Field(default=None, ge=0)
    max_cost_usd: float | None = Field(default=None, ge=0)
    requests_per_minute: float | None = Field(default=None, gt=0)


class Price(Model):
    """US dollars for a million tokens of the model with exactly this name."""

    model: str
    input_per_mtok: float = Field(ge=0)
    output_per_mtok: float = Field(ge=0)
    cached_input_per_mtok: float | None = Field(default=None, ge=0)
    """For input that is read from the provider's cache. Without it, that costs as much as other input."""
    cache_write_per_mtok: float | None = Field(default=None, ge=0)
    """The same for input that is written to the cache."""

    def cost_usd(
        self, input_tokens: int, output_tokens: int, cache_reads: int = 0, cache_writes: int = 0
    ) -> float:
        """The cost of some tokens. Those that were read from or written to a cache are among `input_tokens`."""
        cached = (cache_reads, self.cached_input_per_mtok), (cache_writes, self.cache_write_per_mtok)
        apart = [(tokens, price) for tokens, price in cached if price is not None]
        plain = max(0, input_tokens - sum(tokens for tokens, _ in apart))
        priced = [(plain, self.input_per_mtok), (output_tokens, self.output_per_mtok), *apart]
        return sum(tokens * price for tokens, price in priced) / 1e6


_LOCAL_URL = r"http://(?:127\.0\.0\.1|localhost)(?::([1-9][0-9]{0,4}))?(?:/[!-~]*)?"


class Readiness(Model):
    """How to tell that a service is ready: a port accepts, an address answers, or a command succeeds."""

    port: int | None = Field(default=None, gt=0, lt=65536)
    http: str | None = None
    command: tuple[str, ...] = ()
    timeout_s: float = Field(default=60, gt=0)

    @model_validator(mode="after")
    def _is_one_probe(self) -> Self:
        if [self.port is not None, self.http is not None, bool(self.command)].count(True) != 1:
            raise ValueError("should give one of `port`, `http` and `command`")
        if self.http is not None and not 0 < (self.probed_port or 0) < 65536:
            raise ValueError("`http` should be on the loopback, such as http://127.0.0.1:8000/health")
        return self

    @property
    def probed_port(self) -> int | None:
        match = re.fullmatch(_LOCAL_URL, self.http or "")
        return int(match[1] or 80) if match else self.port


class Service(Model):
    """A program that runs beside the runner, on the sandbox's own loopback."""

    name: Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]*$")]
    command: tuple[str, ...] = ()
    env: dict[VariableName, str] = Field(default={})
    ready: Readiness | None = None
    container: Container | None = None
    """Its own file system. `command` then takes the place of the image's, and follows its entry point."""


class IgnoredPart(Model):
    """A part of requests that does not count when they are matched with a tape."""

    field: str | None = None
    """A JSON pointer into the body."""
    pattern: str | None = None
    """A regular expression. It is sought in each text of the body, and in the URL's path and query."""

    @model_validator(mode="after")
    def _is_one_valid_kind(self) -> Self:
        if (self.field is None) == (self.pattern is None):
            raise ValueError("should give one of `field` and `pattern`")
        if self.field is not None and not re.fullmatch(r"(/([^/~]|~[01])*)+", self.field):
            raise ValueError("`field` should be a JSON pointer, such as /metadata/request_id")
        try:
            re.compile(self.pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"`pattern` is not a regular expression: {error}") from None
        return self


class TapeSettings(Model):
    ignore: tuple[IgnoredPart, ...] = ()


class EnvironmentVersion(Record):
    """What the runner may see and use."""

    network: Literal["off", "on"] | AllowList = "off"
    workspace: Literal["ro", "rw"] = "ro"
    locale: str = "C.UTF-8"
    timezone: str = "UTC"
    env: dict[VariableName, str] = Field(default={})
    mounts: tuple[str, ...] = ()
    """Read-only host paths, sorted. A relative one starts at the project, and appears in the workspace."""
    secrets: tuple[Secret, ...] = ()
    limits: Limits = Field(default_factory=Limits)
    retries: int = Field(default=0, ge=0)
    """Further attempts after `runner_error` or `timed_out`."""
    pricing: tuple[Price, ...] = ()
    setup: tuple[tuple[str, ...], ...] = ()
    """Commands that run in the sandbox before the runner, in this order, and may write to the workspace."""
    services: tuple[Service, ...] = ()
    """They start after `setup` and in this order, each when the one before is ready."""
    clock: str | None = None
    """The instant at which the clock starts, in UTC. None leaves the host's time."""
    gpu: bool = False
    tape: TapeSettings = Field(default_factory=TapeSettings)
    limits_per_run: bool = False
    """Whether all attempts of a run share `max_requests` and `max_cost_usd`, as in a workflow of version 2."""
    traces: Literal["off", "auto", "on"] = "off"
    """Whether spans are collected. `auto` does so if the runner shows a sign of exporting any."""

    @property
    def names_span_endpoint(self) -> bool:
        """Whether the workflow says itself where spans go."""
        names = {*self.env, *(secret.name for secret in self.secrets)}
        return not names.isdisjoint(("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))

    @property
    def service_commands(self) -> list[tuple[str, ...]]:
        """The commands of services, and of their probes, that run among the runner's own files."""
        services = [service for service in self.services if not service.container]
        probes = (service.ready.command for service in services if service.ready)
        return [argv for argv in (*(service.command for service in services), *probes) if argv]


class ResultFile(Model):
    path: str
    """A file or a glob in `$EVALPIN_OUT`."""
    format: str


class Lockfile(Model):
    path: str
    """The lockfile's place in `tree`. Its name tells which tool reads it."""
    tree: Digest
    """The lockfile and the manifest that belongs to it, if any."""
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    """The dependency groups to install beside the default ones, sorted. `extras` is sorted too."""


class RunnerVersion(Record):
    """How the framework is started and read."""

    contract: str
    """The adapter's name and the version of its behaviour, such as `pytest/1`."""
    version: str | None = None
    """The framework version that must be installed."""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    result: ResultFile | None = None
    ok_exit_codes: tuple[int, ...] | None = None
    """The exit codes that mean that the framework finished, sorted. None leaves the choice to the adapter."""
    lockfile: Lockfile | None = None
    image: str | None = None
    """An OCI digest. It is recorded, and only `container` is launched."""
    requires: tuple[str, ...] = ()
    """Programs that the host must have, sorted."""
    workdir: str = ""
    """The folder of the workspace where the runner starts: that of a workflow file with a `root` above it."""
    container: Container | None = None
    """The image that is the runner's whole file system."""

    @field_validator("workdir")
    @classmethod
    def _workdir_stays_inside(cls, path: str) -> str:
        if path and _leaves_tree(path):
            raise ValueError(f"the folder {path!r} does not stay inside the workspace")
        return path

    @property
    def name(self) -> str:
        return self.contract.rpartition("/")[0]


class Execution(Record):
    """All that decides what a runner produces. A new gate policy leaves it as it is."""

    runner: Digest
    framework_definition: Digest
    subject: Digest
    environment: Digest


class WorkflowVersion(Record):
    execution: Digest
    gate_policy: Digest


class Parts(Model):
    """The five digests behind a workflow, under their keys in the workflow file."""

    runner: Digest
    framework_definition: Digest
    subject: Digest
    environment: Digest
    gate_policy: Digest

    @property
    def execution(self) -> Execution:
        return Execution(
            runner=self.runner,
            framework_definition=self.framework_definition,
            subject=self.subject,
            environment=self.environment,
        )

    @property
    def workflow(self) -> WorkflowVersion:
        return WorkflowVersion(execution=self.execution.digest(), gate_policy=self.gate_policy)


class MatrixCell(Model):
    values: dict[str, JsonValue]
    workflow: Digest


class Matrix(Record):
    """The cells of a matrix, in the order of their workflows' digests. Its digest pins them all."""

    cells: tuple[MatrixCell, ...]
