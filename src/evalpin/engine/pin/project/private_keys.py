"""Keeps Evalpin's own signing key out of what is pinned, and warns of other keys and credentials."""

import os
import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from evalpin.engine import git
from evalpin.engine.pin.files import FileEntry
from evalpin.errors import ConfigError, UsageError
from evalpin.ledger.keys import KEY_VARIABLE, key_file

_LARGEST_BYTES = 2**15
"""Files of keys and credentials are small, so a larger one is not read."""
_SHOWN = 5

_LIKELY_NAME = re.compile(
    r"key|credential|secret|account|token|auth|id_|rc$|pass$|config|\.(pem|ppk|p8|asc)$"
)
_KEY_STORES = (".p12", ".pfx", ".jks", ".keystore", ".kdbx")
_PRIVATE_KEY = re.compile(
    r"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]|[\w-]+: .*)*+[\w+/]{40}|PRIVATE\+KEY\+\w+\+[0-9a-f]{8}\+"
    r"|AGE-SECRET-KEY-1\w{50}|PuTTY-User-Key-File-\d:"
)
_KEY_WORD = re.compile(b"KEY")
"""A pattern finds so short a word twice as quickly as `in` does."""
_VALUE = r"""["']?[ \t]*[:=][ \t]*["']?[\w+/.~-]{8}"""
_LOGINS = (
    (r"\.?(git-)?credentials$", rf"secret_access_key{_VALUE}|://[^\s/:@]+:[^\s/@]+@"),
    (r"[._]netrc$", r"password\s+[^\s$]"),
    (r"\.pgpass$", r"(?m)^[^#\n:]+(:[^\n:]+){4}"),
    (r"\.(npmrc|pypirc|yarnrc\.yml)$", rf"(?i)(auth|token|password){_VALUE}"),
    (
        r"(\.docker/config\.json|\.kube/config|kubeconfig|gh/hosts\.yml)$",
        rf"(auth|token|key-data){_VALUE}",
    ),
    (
        r"[^/]*(credentials|secrets?|token(?![a-z]))[^/]*\.(json|ya?ml|toml|ini)$",
        rf"(?i)(secret|_token|password|_key|apikey){_VALUE}",
    ),
)
"""The names of files that hold logins, each with what shows that one is in it and is no reference to a variable."""
_TEST_DATA = re.compile(r"(^|/)(tests?|testdata|fixtures?|__fixtures__)/")


def own_key_path(project: Path) -> str:
    """The path of this machine's signing key from the project's root. It may well lead out of the project."""
    return os.path.relpath(os.path.realpath(key_file()), os.path.realpath(project))


class KeySearch:
    """Searches a project's small files. Pinning shows it those that it reads anyway, so that none is read twice."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self._holds_key: dict[str, bool] = {}

    def search(self, path: str, content: bytes) -> None:
        """Raises `ConfigError` for a copy of the signing key."""
        if len(content) <= _LARGEST_BYTES:
            self._holds_key[path] = _holds_key(path, content)

    def finish(self, entries: Mapping[str, FileEntry], unchanged: Collection[str]) -> list[str]:
        """Searches the rest, and returns a notice if keys or credentials are about to be pinned.

        A file that was pinned before is read again only if its name suggests a key.
        """
        for path, entry in entries.items():
            if path in self._holds_key or entry.link is not None or entry.status.st_size > _LARGEST_BYTES:
                continue
            if path not in unchanged or _LIKELY_NAME.search(path.rpartition("/")[2].lower()):
                self.search(path, _content(entry.source))
        found = [path for path, holds_key in self._holds_key.items() if holds_key]
        if samples := [path for path in found if _TEST_DATA.search(path)]:
            found = sorted({*found} - _committed(self._project, samples))
        return [_notice(sorted(found))] if found else []


def _notice(found: list[str]) -> str:
    names = ", ".join(found[:_SHOWN]) + (f" and {len(found) - _SHOWN} more" if found[_SHOWN:] else "")
    return (
        f"A private key or credentials will be pinned, and travel with each push and bundle: {names}. Have git "
        "ignore such a file and leave it out of the workflow's paths; pass it in `environment.secrets` or `mounts`."
    )


def _holds_key(path: str, content: bytes) -> bool:
    if path.endswith(_KEY_STORES):
        return True
    may_hold_login = _login_names().search(f"/{path}")
    if not (may_hold_login or _KEY_WORD.search(content) or b"PuTTY-User-Key-File-" in content):
        return False  # Decoding every new file would take longer than pinning it.
    text = _decoded(content)
    if _PRIVATE_KEY.search(text):
        for own in (os.environ.get(KEY_VARIABLE, ""), _decoded(_content(key_file()))):
            if own.strip() and "".join(own.split()) in "".join(text.replace("\\n", "").split()):
                raise ConfigError(
                    f"{path} holds Evalpin's own signing key, which is never pinned; move it away"
                )
        return True
    return any(re.search(f"/{name}", f"/{path}") and re.search(login, text) for name, login in _LOGINS)


@cache
def _login_names() -> re.Pattern[str]:
    return re.compile(f"/(?:{'|'.join(name for name, _ in _LOGINS)})")


def _content(file: str | Path) -> bytes:
    try:
        with open(file, "rb", buffering=0) as stream:
            return stream.read(_LARGEST_BYTES)
    except OSError:
        return b""  # Pinning says so if it cannot read a file.


def _decoded(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace")


def _committed(project: Path, paths: list[str]) -> set[str]:
    """Those of `paths` that git tracks. A key among a project's committed test data is a sample."""
    try:
        return set(os.fsdecode(git.git(project, "ls-files", "-z", "--", *paths)).split("\0"))
    except UsageError:  # The project is in no repository.
        return set()
