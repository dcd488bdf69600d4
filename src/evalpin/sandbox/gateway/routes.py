"""The addresses at which a runner meets the gateway, and the variables that lead clients there."""

import ipaddress
import re
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from yarl import URL

from evalpin.sandbox.job import AttemptError

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE"),
)
_BASE_URL_VARIABLE = re.compile(r"(\w+_)?(BASE_URL|API_BASE|ENDPOINT|ENDPOINT_URL)")
_ALIASES = {"localhost": "127.0.0.1", "127.0.0.1": "localhost"}
_DEFAULT_BASE_URLS = {
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
}


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def of(cls, url: str | URL) -> Self | None:
        """The host and port of `url`, which may be just `//HOST:PORT`, or None if it lacks one of them."""
        with suppress(ValueError):
            parsed = URL(url)
            if parsed.raw_host and parsed.port:
                return cls(parsed.raw_host.lower(), parsed.port)
        return None

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        try:
            return ipaddress.ip_address("127.0.0.1" if self.host == "localhost" else self.host)
        except ValueError:
            return None

    @property
    def is_loopback(self) -> bool:
        return self.ip is not None and self.ip.is_loopback

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


Listeners = list[tuple[socket.socket, Address | None]]
"""Listening sockets, each with the destination that it stands for. None marks the proxy."""


class Routes:
    """The gateway's addresses: a proxy, and for clients that ignore it a *direct address* for each destination.

    In a sandbox that is what the destination's own address or name leads to. On the host's
    network it is a free port, which only the base-URL variables tell.
    """

    def __init__(self, allow: Iterable[str], *, sandboxed: bool) -> None:
        self.listed = [_listed(entry) for entry in allow]
        self.hosts: dict[str, str] = {}
        """The names that must resolve in the sandbox."""
        self.listeners: Listeners = []
        """The sockets that listen on the host's network. Those in a sandbox come from `listen_in`."""
        self._sandboxed = sandboxed
        self._proxy = Address("127.0.1.1", 3128) if sandboxed else self._listen(None)
        self._direct = {
            listed: self._place(listed) if sandboxed else self._listen(listed) for listed in self.listed
        }
        self._destinations = {direct: listed for listed, direct in reversed(self._direct.items())}
        self._destinations |= {listed: listed for listed in self.listed}

    @property
    def names(self) -> set[str]:
        """The host names by which a client may reach the gateway."""
        return {*_ALIASES, *(address.host for address in self._destinations)}

    @property
    def addresses(self) -> list[str]:
        """Each `HOST:PORT` by which a client may mean a listed destination."""
        aliases = [Address(_ALIASES.get(host, host), port) for host, port in self._destinations]
        return sorted({str(address) for address in (*self._destinations, *aliases)})

    def destination(self, asked: Address) -> Address | None:
        """The listed destination that a client means, if any."""
        alias = Address(_ALIASES.get(asked.host, asked.host), asked.port)
        return self._destinations.get(asked) or self._destinations.get(alias)

    def variables(self, env: Mapping[str, str], authority: str) -> dict[str, str]:
        """The variables to set over `env` so that clients use the gateway. `authority` is the certificate's file."""
        variables = dict.fromkeys(_PROXY_VARIABLES, f"http://{self._proxy}")
        variables |= dict.fromkeys(_TRUST_VARIABLES, authority) | {"NODE_USE_ENV_PROXY": "1"}
        for name, value in {**_DEFAULT_BASE_URLS, **env}.items():
            asked = Address.of(value) if _BASE_URL_VARIABLE.fullmatch(name) else None
            listed = asked and self.destination(asked)
            if listed and not (self._sandboxed and (listed.is_loopback or listed.host in self.hosts)):
                variables[name] = re.sub("//[^/?#]*", f"//{self._direct[listed]}", value, count=1)
        return variables

    def listen_in(self, pid: int) -> Listeners:
        """Opens the proxy and the direct addresses in the network of another process."""
        wanted = {self._proxy: None} | {
            direct: self._destinations[direct] for direct in self._direct.values()
        }
        sockets = listeners_in(pid, list(wanted), "the gateway")
        return list(zip(sockets, wanted.values(), strict=True))

    def _listen(self, destination: Address | None) -> Address:
        listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self.listeners.append((listener, destination))
        return Address(*listener.getsockname())

    def _place(self, listed: Address) -> Address:
        if listed.is_loopback:
            return Address(str(listed.ip), listed.port)
        own = str(ipaddress.ip_address("127.0.2.1") + self.listed.index(listed))
        return Address(own if listed.ip else self.hosts.setdefault(listed.host, own), listed.port)


def listeners_in(pid: int, wanted: Sequence[Address], owner: str) -> list[socket.socket]:
    """Sockets that listen in the network of another process. `owner` names them in the error."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("listen_in.py")), str(pid)]
        argv = [*program, *(str(part) for address in wanted for part in address)]
        with subprocess.Popen(argv, stdin=theirs.fileno(), stderr=subprocess.PIPE, text=True) as helper:
            theirs.close()
            descriptors = [fd for _ in wanted for fd in socket.recv_fds(ours, 1, 1)[1]]
            complaint = helper.communicate()[1].strip().rpartition("\n")[2]
    sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
    if len(sockets) < len(wanted):
        for listener in sockets:
            listener.close()
        raise AttemptError("unsupported", f"{owner} cannot listen inside the sandbox: {complaint}")
    return sockets


def _listed(entry: str) -> Address:
    if (address := Address.of(f"//{entry}")) is None:
        raise AttemptError("invalid_input", f"the allow-list entry {entry!r} is not HOST:PORT")
    return address
