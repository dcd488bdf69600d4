"""Spares a command the work that Python and pydantic would do for it in vain."""

import gc
import importlib
import os
import sys
import threading
from types import ModuleType
from typing import Any

_METADATA = "importlib.metadata"


def trim() -> None:
    gc.set_threshold(2_000_000)  # Imports and score rows make many objects, but few cycles to collect.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # The search for them would slow every command.
    if _METADATA not in sys.modules:
        _import_metadata_on_first_use()


def _import_metadata_on_first_use() -> None:
    """Puts a stand-in in the place of `importlib.metadata`, which imports the module once it is really used.

    pydantic imports `entry_points` from it even when its plugins are off, and that brings `email`, `zipfile` and
    `socket`. They are a twentieth of a trivial run, which the floor in docs/performance.md needs.
    """
    stand_in, lock = ModuleType(_METADATA), threading.RLock()

    def from_the_module(name: str) -> Any:
        if name.startswith("__"):  # An import statement asks for `__path__`, and `inspect` for `__file__`.
            raise AttributeError(name)
        with lock:
            if sys.modules.get(_METADATA) is stand_in:
                del sys.modules[_METADATA]
            return getattr(importlib.import_module(_METADATA), name)

    def entry_points(**selection: str) -> Any:
        return from_the_module("entry_points")(**selection)

    vars(stand_in).update(__getattr__=from_the_module, entry_points=entry_points)
    sys.modules[_METADATA] = vars(importlib)["metadata"] = stand_in
