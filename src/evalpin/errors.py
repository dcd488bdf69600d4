"""The faults that Evalpin raises. A low score or a crashed runner is a record, never one of these."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class EvalpinError(Exception):
    """The root of all faults. The message names the object and, where there is one, the next step."""

    code = "internal"


class UsageError(EvalpinError):
    """The request cannot be served as it was made. Nothing ran."""

    code = "usage"


class ConfigError(UsageError):
    """A file that the user wrote is wrong."""

    code = "invalid_config"


class NotFoundError(UsageError):
    """No run, name or digest matches a reference, or several do."""

    code = "not_found"


class DriftError(UsageError):
    """The workflow is not the one that was pinned."""

    code = "not_pinned"


class UnsupportedError(UsageError):
    """This host, or this release, lacks something that the request needs."""

    code = "unsupported"


class UnrestorableError(UsageError):
    """The subject of another commit cannot be had as it was, so that commit cannot be measured here."""

    code = "unrestorable"


class StoreError(EvalpinError):
    """The store does not hold what it should."""

    code = "store_damaged"


class MissingObjectError(StoreError):
    """Something refers to an object whose bytes are absent."""

    def __init__(self, digest: str, why: str = "is missing from the store") -> None:
        super().__init__(digest, why)
        self.digest = digest

    def __str__(self) -> str:
        return "object {} {}".format(*self.args)


class RemoteError(EvalpinError):
    """A shared store or a cluster could not be used."""

    code = "remote"


@contextmanager
def writing(path: object) -> Iterator[None]:
    """Reports a failed write to a place that the user chose as bad usage, since the store is not at fault."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {error.filename or path}: {error.strerror}") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns a hint for a message about an unknown `word`: the nearest choice, or else all choices."""
    import difflib

    known = sorted(set(choices))
    if nearest := difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.5):
        return f"did you mean {nearest[0]!r}?"
    return f"expected one of: {', '.join(known)}" if known else "there are none"
