"""What all fuzzing targets do with an input."""

from contextlib import contextmanager, suppress

from evalpin.errors import EvalpinError


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def each(*steps):
    """One step's refusal must not keep the input from the others."""
    for step in steps:
        with suppress(EvalpinError):
            step()


@contextmanager
def already_taken(what):
    """What one step has taken, no later one may refuse."""
    try:
        yield
    except EvalpinError as error:
        raise AssertionError(f"{what} was taken, and then refused") from error
