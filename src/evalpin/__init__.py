"""Pin an evaluation to one digest, run it in a sandbox, keep the evidence, and replay it.

    store = evalpin.open_store()
    run = evalpin.run(store, "evalpin.yaml", locked=True)
    assert run.allowed and evalpin.replay(store, run.run_id).replay.reproduced

`__init__.pyi` lists the public names, and each loads on first use. This file also runs in the user's own
interpreter, so it needs only the standard library.
"""

from __future__ import annotations

import os
from functools import cache
from importlib import import_module
from types import FunctionType

__version__ = "0.2.0"


@cache
def _modules() -> dict[str, str]:
    """Maps each public name to its module, by the stub's lines `from MODULE import NAME as NAME`."""
    with open(os.path.join(os.path.dirname(__file__), "__init__.pyi"), encoding="utf-8") as stub:
        imports = [line.split() for line in stub if line.startswith("from ")]
    return {name: module for _, module, _, name, _, _ in imports}


def __dir__() -> list[str]:
    return sorted(_modules())


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name not in _modules():
        raise AttributeError(f"module 'evalpin' has no attribute {name!r}")
    member = getattr(import_module(_modules()[name]), name)
    return import_module("evalpin.arguments").checked(member) if isinstance(member, FunctionType) else member
