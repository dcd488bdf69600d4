"""Enforced isolation: new namespaces, in which only the snapshot and the toolchain exist."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from evalpin.sandbox.isolation import Command, Isolation, Process
from evalpin.sandbox.job import AttemptError, Places
from evalpin.sandbox.mounts import SYSTEM, host_mounts

_HOSTNAME = "sandbox"
_NAMESPACES = (
    *("--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--hostname", _HOSTNAME),
    *("--cap-drop", "ALL", "--die-with-parent", "--new-session"),
)
_KERNEL = ("--proc", "/proc", "--dev", "/dev")

# The shell is process 1, so bubblewrap ends only when the kernel has ended all the others. Its first
# write fails if Evalpin died before `--die-with-parent` took effect, and the runner then never starts.
_INIT = ("/bin/sh", "-c", 'echo >&0 && "$@" </dev/null; exit', "sandbox")
_ANNOUNCE = ("/bin/sh", "-c", 'echo >&0 && exec "$@"', "sandbox")
# If Evalpin dies while bubblewrap is setting up, bubblewrap's child waits for its dead parent for ever.
_GUARD = ("/bin/sh", "-c", 'read -r line; kill -9 "-$0"')


def obstacle() -> str | None:
    """Why bubblewrap cannot be used on this host, with the fix. None if it can."""
    if sys.platform != "linux":
        return "the sandbox needs Linux; use a Linux container or virtual machine"
    if not (bwrap := shutil.which("bwrap")):
        return "bubblewrap is not installed; install the package `bubblewrap`"
    return _refusal(bwrap)


def probe_ahead() -> None:
    """Starts to find out whether bubblewrap works here, so that `obstacle` need not wait for the answer later."""
    threading.Thread(target=obstacle).start()


@cache
def _refusal(bwrap: str) -> str | None:
    probe = [bwrap, *_NAMESPACES, "--as-pid-1", "--ro-bind", "/", "/", *_KERNEL, "/bin/sh", "-c", ":"]
    try:
        answer = subprocess.run(probe, stdin=subprocess.DEVNULL, capture_output=True, env={})
    except OSError as error:
        return f"{bwrap} does not start ({error.strerror}); install the package `bubblewrap` again"
    if answer.returncode == 0:
        return None
    return (
        f"bubblewrap is not permitted here ({answer.stderr.decode(errors='replace').strip()}); allow "
        "user namespaces (on Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0; "
        "in Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
        "--security-opt systempaths=unconfined)"
    )


class Bubblewrap(Isolation):
    name = "bubblewrap"
    enforced = True
    # Not `/workspace`: many hosts keep projects there, and a virtual environment is mounted at its own path.
    places = Places(workspace="/evalpin/workspace", out="/evalpin/out", scratch="/tmp")

    def start(self, command: Command) -> Process:
        online = self.environment.network == "on"
        options = [*_NAMESPACES, *(["--share-net"] if online or command.entrance else [])]
        shown = [*(() if command.image else SYSTEM), *map(str, command.mounts)]
        mounts = [*_KERNEL, "--bind", str(self.folders.scratch), self.places.scratch]
        stand_ins = self._stand_ins(command)
        in_image = {
            path: place for path in stand_ins if command.image and (place := command.image.inside(path))
        }
        mounts += host_mounts(
            shown, command.hidden, {k: v for k, v in stand_ins.items() if k not in in_image}
        )
        for path, place in sorted(in_image.items()):
            if in_image.keys().isdisjoint(path.parents) and not self._belongs_to_setup(command, place):
                mounts += ["--ro-bind", str(stand_ins[path]), str(place)]
        mounts += self._etc(online, command)
        mounts += command.device_options
        mounts += self._workspace(command)
        mounts += ["--bind", str(self.folders.out), self.places.out]
        if command.image:
            from evalpin.sandbox.image.root import ImageRoot

            if os.path.isabs(command.workdir):  # An image need not hold the folder that it starts in.
                mounts += ["--dir", command.workdir]
            copy = self.folders.private / command.root_name
            options += ImageRoot(command.image, copy, lasting=command.shares_root).with_mounts(mounts)
        else:
            options += [*mounts, "--remount-ro", "/"]
        options += ["--chdir", str(Path(self.places.workspace, command.workdir))]
        for name, value in command.env.items():
            options += ["--setenv", name, value]
        return _Sandboxed(options, command)

    def _stand_ins(self, command: Command) -> dict[Path, Path]:
        """With these, even `python -I` and a child process without our variables import the snapshot."""
        sources = {path: self.folders.workspace / place for path, place in command.stand_ins.items()}
        return {
            path: source
            for path, source in sources.items()
            if self._stays_inside(source)
            and source.exists()
            and path.exists()
            and source.is_dir() == path.is_dir()
        }

    def _belongs_to_setup(self, command: Command, place: Path) -> bool:
        """Whether a setup command may install the project at this place of the image, or has done so."""
        if not self.environment.setup or not command.image:
            return False
        from evalpin.sandbox.image.root import has_changed

        return command.is_setup or has_changed(command.image, self.folders.private / command.root_name, place)

    def _stays_inside(self, path: Path) -> bool:
        """A setup command may have left a link in the workspace, which the host must not follow."""
        return Path(os.path.realpath(path)).is_relative_to(self.folders.workspace.resolve())

    def _workspace(self, command: Command) -> list[str]:
        bind = "--bind" if self.environment.workspace == "rw" else "--ro-bind"
        options = [bind, str(self.folders.workspace), self.places.workspace]
        for place, source in command.workspace_mounts.items():
            point = self.folders.workspace / place
            if not self._stays_inside(point):
                raise AttemptError(
                    "invalid_input", f"a link in the workspace leads the mount {place} out of it"
                )
            point.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                point.mkdir(exist_ok=True)
            else:
                point.touch()
            options += ["--ro-bind", str(source), f"{self.places.workspace}/{place}"]
            for hidden in filter(Path.is_dir, map(Path.resolve, command.hidden)):
                if source in hidden.parents:
                    inside = f"{self.places.workspace}/{place}/{hidden.relative_to(source)}"
                    options += ["--tmpfs", inside, "--remount-ro", inside]
        return options

    def _etc(self, online: bool, command: Command) -> list[str]:
        hosts = f"127.0.0.1 localhost {_HOSTNAME}\n::1 localhost\n"
        if gateway := command.gateway:
            hosts += "".join(f"{address} {name}\n" for name, address in gateway.hosts.items())
        files = {
            "passwd": f"evalpin:x:1000:1000::{self.places.scratch}:/bin/sh\n",
            "group": "evalpin:x:1000:\n",
            "nsswitch.conf": "hosts: files dns\n" if online else "hosts: files\n",
            "hosts": hosts + (_host_file("/etc/hosts") if online else ""),
        }
        if online:
            files["resolv.conf"] = _host_file("/etc/resolv.conf")
        if image := command.image:
            for name in ("passwd", "group"):  # Ours comes first, so it names the user 1000.
                files[name] += _host_file(str(image.on_host(f"/etc/{name}")))
        options = []
        for name, text in files.items():
            file = self.folders.private / f"{command.root_name}.{name}"
            with suppress(FileExistsError), file.open("x", encoding="utf-8") as opened:
                opened.write(text)  # If it exists, a service that is running has it mounted.
            options += ["--ro-bind", str(file), f"/etc/{name}"]
        return options


def _with_shell(bwrap: list[str], command: Command) -> list[str]:
    """The whole argument list. In a service's image that has no shell, bubblewrap is process 1 itself."""
    if command.image and not command.image.which("/bin/sh"):
        return [*_ANNOUNCE, *bwrap, "--", *command.argv]
    return [*bwrap, "--as-pid-1", *_INIT, *command.argv]


def _host_file(path: str) -> str:
    return Path(path).read_text(encoding="utf-8", errors="replace") if os.path.isfile(path) else ""


class _Sandboxed(Process):
    def __init__(self, options: list[str], command: Command) -> None:
        self._init: int | None = None
        self._root_in_memory = "--tmp-overlay" in options
        self._guard: subprocess.Popen[bytes] | None = None
        (their_options, our_options), (our_info, info), (block, release) = os.pipe(), os.pipe(), os.pipe()
        with open(our_options, "wb") as pipe, open(our_info, "rb") as answer, open(release, "wb"):
            # The options go through a pipe, where no other process can read the secrets among them.
            argv = _with_shell([shutil.which("bwrap") or "bwrap", "--args", str(their_options)], command)
            super().__init__([*command.entrance, *argv], (their_options, info, block), env={})
            try:
                guard = [*_GUARD, str(self.leader.pid)]
                self._guard = subprocess.Popen(
                    guard,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={},
                    start_new_session=True,
                )
                options = [*options, "--info-fd", str(info), "--block-fd", str(block)]
                with suppress(BrokenPipeError), pipe:
                    pipe.write(b"".join(os.fsencode(option) + b"\0" for option in options))
                self._init = json.loads(answer.read() or "{}").get("child-pid")
                if command.gateway and self._init and not command.entrance:
                    command.gateway.enter(self._init)
            except BaseException:
                self.kill()
                os.close(self.status)
                self.leader.communicate()
                raise

    def memory_in_files(self) -> int:
        root = f"/proc/{self._init}/root"
        with suppress(OSError):
            # Until the sandbox is set up, this path leads to the host's devices.
            if os.stat(f"{root}/dev").st_dev != os.stat("/dev").st_dev:
                in_overlay = shutil.disk_usage(root).used if self._root_in_memory else 0
                return shutil.disk_usage(f"{root}/dev").used + in_overlay
        return 0

    def terminate(self) -> None:
        if self._init:
            with suppress(ProcessLookupError):
                os.killpg(self._init, signal.SIGTERM)

    def kill(self) -> None:
        if self.leader.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self._init or self.leader.pid, signal.SIGKILL)
        if guard := self._guard:
            self._guard = None
            guard.kill()
            guard.communicate()
