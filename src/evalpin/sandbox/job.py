"""What the sandbox is asked to run. Plugins import these names from `evalpin.runners.protocol`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from evalpin.errors import EvalpinError
from evalpin.records.run import Status
from evalpin.records.workflow import EnvironmentVersion, RunnerVersion, SubjectVersion, Tree

if TYPE_CHECKING:
    from evalpin.sandbox.image.unpacked import UnpackedImage


SELECTION = "evalpin-selection.json"
"""The file in the scratch folder that holds a job's `selection`. `$EVALPIN_SELECTION` is its path."""
LISTING = "evalpin-listing.jsonl"
"""The file in `$EVALPIN_OUT` in which a framework lists its cases. `$EVALPIN_LISTING` is its path."""
_SPAN_EXPORTERS = (
    "opentelemetry-exporter-otlp",
    "@opentelemetry/exporter-trace-otlp",
    "@opentelemetry/sdk-node",
)


class AttemptError(EvalpinError):
    """Ends an attempt, or an import, with a status other than `succeeded`."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status: Status = status


@dataclass(frozen=True)
class Toolchain:
    """The interpreter and packages that a runner starts with. Paths are the same inside the sandbox."""

    python: Path | None
    """The interpreter, or None if this host has no Python for the user's code."""
    python_version: str | None = None
    packages: Mapping[str, str] = field(default_factory=dict)
    """Installed distributions by normalised name, with their versions."""
    path: tuple[Path, ...] = ()
    """The folders to put on `PATH`, before the system's."""
    mounts: tuple[Path, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables without which the interpreter does not find its packages."""
    pinned: bool = False
    """Whether it was built from a lockfile, and not found on the host."""
    node_modules: Mapping[str, Path] = field(default_factory=dict)
    """Each `node_modules`, by the project's folder that it belongs in. The root is the empty string."""
    node_packages: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By the same folders: the packages directly in it, each with its version, or with `link:` and its folder."""
    image: "UnpackedImage | None" = None
    """The runner's container, if it has one. Programs are then the image's, and their paths are not the host's."""
    service_images: Mapping[str, "UnpackedImage"] = field(default_factory=dict)
    """The containers of the services that have one, by the service's name."""


@dataclass(frozen=True)
class Resume:
    """What a runner with a journal must know when it finishes the work of earlier attempts."""

    retry_errors: bool = False
    """Whether the subject's own errors and timeouts get a second chance."""
    had_outage: bool = True
    """False where the tapes show that no call failed in transit, so that every error was the subject's own."""


@dataclass(frozen=True)
class Job:
    """One shard of one execution, with its snapshot on disk."""

    runner: RunnerVersion
    environment: EnvironmentVersion
    subject: SubjectVersion
    definition_tree: Tree
    subject_tree: Tree
    workspace: Path
    """The snapshot, as the host sees it. It belongs to this attempt alone."""
    toolchain: Toolchain
    project: Path | None = None
    """The folder that was pinned, if it is at hand. Nothing in it is visible to the runner."""
    shard: int = 0
    """The number of this shard, counted from 0."""
    shards: int = 1
    journals: tuple[Path, ...] = ()
    """Earlier attempts' journals with the same subject, environment and toolchain, the newest first."""
    reuse: bool = False
    """Whether the user asked for reuse. If not, only a `resume` has `journals`."""
    selection: Mapping[str, str] | None = None
    """In a wave, the only cases to run: the `key` of each `ListedCase`, with its case id. Shards divide these."""
    listing: bool = False
    """Whether the framework only lists its cases. The `selection` is then empty."""
    round: int = 0
    """How often these cases have run before in this run. Each round must get its answers anew."""
    resume: Resume | None = None
    """Set if the job finishes earlier attempts of the very same execution."""

    @property
    def is_partial(self) -> bool:
        """Whether the job runs only some of the suite's cases, and so perhaps none."""
        return self.shards > 1 or self.selection is not None

    @property
    def collects_spans(self) -> bool:
        """Whether the runner gets a collector. Under `auto`, one that has no exporter pays nothing for it."""
        environment = self.environment
        if environment.traces != "auto" or self.listing:
            return environment.traces == "on" and not self.listing
        packages = chain(self.toolchain.packages, *self.toolchain.node_packages.values())
        variables = chain(environment.env, *(service.env for service in environment.services))
        has_exporter = any(name.startswith(_SPAN_EXPORTERS) for name in packages)
        is_set_up = any(name.startswith("OTEL_") for name in variables)
        return (has_exporter or is_set_up) and not environment.names_span_endpoint

    @property
    def workdir(self) -> Path:
        """The folder where the runner starts, as the host sees it. Without `root` it is the workspace."""
        return self.workspace / self.runner.workdir

    def workdir_in(self, places: "Places") -> str:
        """The same folder, as the runner sees it."""
        return str(Path(places.workspace, self.runner.workdir))


@dataclass(frozen=True)
class Places:
    """Folders as the runner sees them."""

    workspace: str
    out: str
    scratch: str
    """A writable folder that is thrown away afterwards. It is also `$HOME` and `$TMPDIR`."""


@dataclass(frozen=True)
class Launch:
    """How to start a framework. It starts in the job's `workdir`."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    ok_exit_codes: Collection[int] | None = (0,)
    """The codes that mean "ran to its end", unless the workflow gives its own. None accepts all.

    Any but 0 must also be explained by a case that failed or had an error.
    """
    mounts: Sequence[Path] = ()
    """Host paths that it needs, read-only and at the same place. In a container they are left out."""
    path: Sequence[Path] = ()
    """Folders to put on `PATH`."""
    python_path: Sequence[Path] = ()
    """Folders to put on `PYTHONPATH`, after the snapshot's own."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Files to write into the scratch folder first."""
    own_mounts: Sequence[Path] = ()
    """Like `mounts`, for the adapter's own code and for stored inputs. A container gets these too."""
