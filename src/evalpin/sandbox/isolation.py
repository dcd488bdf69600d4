"""What the two kinds of isolation have in common."""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

from evalpin.records.workflow import EnvironmentVersion
from evalpin.sandbox.job import Places

if TYPE_CHECKING:
    from evalpin.sandbox.image.unpacked import UnpackedImage


class Folders(NamedTuple):
    """The host's folders behind `Places`."""

    workspace: Path
    out: Path
    scratch: Path
    private: Path
    """A folder for Evalpin's own files, which the runner does not see."""


class Network(Protocol):
    """The gateway or the collector of spans, as a sandbox with a network of its own needs it."""

    hosts: Mapping[str, str]
    """Names that must resolve inside, with their addresses."""

    def enter(self, pid: int) -> None:
        """Listens in the network of this process. The runner starts only afterwards."""


@dataclass(frozen=True)
class Command:
    """A program to start under isolation, with all that it may see."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(repr=False)
    """All variables of the runner. They hold secrets, so they must stay out of argument lists and files."""
    mounts: Sequence[Path]
    """Host paths that appear at the same place."""
    workspace_mounts: Mapping[str, Path]
    """Host paths by their place in the workspace."""
    hidden: Sequence[Path]
    """Folders that must not show through a mount above them."""
    gateway: Network | None = None
    workdir: str = ""
    """The folder of the workspace where it starts, or an absolute one in its image."""
    stand_ins: Mapping[Path, str] = field(default_factory=dict)
    """Host paths, each with the place in the workspace that a sandbox shows there instead."""
    image: "UnpackedImage | None" = None
    """The file system that it has in place of the host's `/usr` and `/etc`."""
    root_name: str = "root"
    """Names the attempt's copy of `image`. A service with an image of its own has a name of its own."""
    shares_root: bool = False
    """Whether other commands with the same `root_name` must see what it writes into the image."""
    is_setup: bool = False
    """Whether it is a setup command, which may install the project over the image's copy."""
    own_env: Mapping[str, str] = field(default_factory=dict)
    """The variables that were set for the runner's programs, and that would mislead those of another image."""
    entrance: Sequence[str] = ()
    """The words that lead into a network that it shares with services. The gateway listens there already."""
    device_options: Sequence[str] = ()
    """Bubblewrap's options that show devices and their drivers."""


class Process(ABC):
    """A runner with all that it starts. If Evalpin dies, they die too.

    The standard input of `leader` is the writing end of the pipe `status`. One byte arrives there
    when the runner is about to start, and the pipe ends when every process is gone.
    """

    def __init__(
        self,
        argv: Sequence[str],
        handed_over: Sequence[int],
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
    ) -> None:
        """Starts the leader. The descriptors in `handed_over` are closed on this side."""
        self.status, theirs = os.pipe()
        try:
            self.leader = subprocess.Popen(
                argv,
                stdin=theirs,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=handed_over,
                env=env,
                cwd=cwd,
                start_new_session=True,  # Ctrl-C is for Evalpin, which then stops the runner in order
            )
        except BaseException:
            os.close(self.status)
            raise
        finally:
            for descriptor in (theirs, *handed_over):
                os.close(descriptor)

    def memory_in_files(self) -> int:
        """The bytes in a `/dev/shm` of its own."""
        return 0

    @abstractmethod
    def terminate(self) -> None:
        """Asks the runner to stop."""

    @abstractmethod
    def kill(self) -> None:
        """Ends every process. It may be called at any time, and more than once."""


class Isolation(ABC):
    name: ClassVar[str]
    enforced: ClassVar[bool]
    places: Places

    def __init__(self, environment: EnvironmentVersion, folders: Folders) -> None:
        self.environment = environment
        self.folders = folders

    @property
    def not_enforced(self) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def start(self, command: Command) -> Process: ...
