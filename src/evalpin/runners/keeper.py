"""Keeps an attempt's calls and cases on disk while it runs, so that they outlast any ending."""

import json
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from evalpin.files import disk
from evalpin.sandbox.redact.stream import Redactor, Spellings

TAPE = "tape"
CASES = "cases"
TRACES = "traces"
FACTS = "facts.json"
"""The names of the kept files. None of them ever holds a secret."""

COPY_EVERY_S = 0.05
SYNC_EVERY_S = 0.5


class Keeper:
    """Fills one folder. The tape and the spans are written into it by others, and the keeper syncs those too."""

    def __init__(
        self,
        folder: Path,
        cases: Path | None,
        max_bytes: float,
        spellings: Spellings,
        facts: Callable[[], Any],
    ) -> None:
        """`cases` is the file to which the runner appends its finished cases. `facts` gives JSON data."""
        self._folder, self._cases, self._max_bytes = folder, cases, max_bytes
        self._spellings, self._facts = spellings, facts
        self._copied = 0
        self._synced: dict[str, int] = {}
        self._stopped = threading.Event()
        self.fault: OSError | None = None
        """Why nothing more can be kept, such as a full disk."""

    @contextmanager
    def keeping(self) -> Iterator[None]:
        (self._folder / FACTS).write_text(json.dumps(self._facts()))
        thread = threading.Thread(target=self._work, name="evalpin-keeper", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopped.set()
            thread.join()

    def _work(self) -> None:
        due = time.monotonic() + SYNC_EVERY_S
        try:
            while not self._stopped.wait(COPY_EVERY_S):
                self._copy_cases()
                if time.monotonic() >= due:
                    due = time.monotonic() + SYNC_EVERY_S
                    self._sync()
            self._copy_cases()
            if self._synced:  # A shorter attempt is stored for good before a sync would be due.
                self._sync()
        except OSError as error:
            self.fault = error

    def _copy_cases(self) -> None:
        """Copies the whole lines that are new. A secret in a line of JSON has no line end, so none is split."""
        if lines := self._new_lines():
            self._copied += len(lines)
            with (self._folder / CASES).open("ab") as file:
                file.write(Redactor(self._spellings).finish(lines))

    def _new_lines(self) -> bytes:
        # The runner owns the file, so it may be absent, a link or a pipe.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        if self._cases:
            with suppress(OSError), disk.opened(self._cases, flags) as descriptor:
                status = os.fstat(descriptor)
                if stat.S_ISREG(status.st_mode) and self._copied < status.st_size <= self._max_bytes:
                    data = os.pread(descriptor, status.st_size - self._copied, self._copied)
                    return data[: data.rfind(b"\n") + 1]
        return b""

    def _sync(self) -> None:
        files = {name: self._folder / name for name in (TAPE, CASES, TRACES)}
        sizes = {name: file.stat().st_size for name, file in files.items() if file.exists()}
        if grown := [name for name, size in sizes.items() if size != self._synced.get(name)]:
            for name in grown:
                disk.sync_path(files[name])
            disk.replace_file(self._folder / FACTS, json.dumps(self._facts()).encode())
            # New names are durable only with their folders: the attempt's, the run's, that of all runs, the store.
            for folder in (self._folder, *(() if self._synced else self._folder.parents[:3])):
                disk.sync_path(folder)
            self._synced = sizes
