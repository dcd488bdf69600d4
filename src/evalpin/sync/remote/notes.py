"""What a store notes about a remote, in its `cache/`. A note saves requests or reading, and proves nothing."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from evalpin.engine.reach import RunObjects
from evalpin.engine.store import Store
from evalpin.records.digest import PREFIX, Digest, digest_of
from evalpin.records.run import RunId
from evalpin.sync.remote.layout import RunEntry
from evalpin.sync.remote.packs import PACK_NAME

_RUN_ID = re.compile("[0-9a-f]{32}")
_DIGEST = re.compile(f"{PREFIX}[0-9a-f]{{64}}")


class Note(NamedTuple):
    run_id: RunId
    word: str
    digests: list[Digest]


class Notes:
    """A file with one line for each note. Processes may append at once; a torn line is passed over."""

    def __init__(self, store: Store, url: str, name: str) -> None:
        remote = digest_of(url.encode(errors="replace")).removeprefix(PREFIX)[:32]
        self._path = Path(store.cache, "remotes", remote, name)

    def read(self) -> Iterator[Note]:
        with suppress(OSError), self._path.open(errors="replace") as file:
            for words in map(str.split, file):
                is_whole = len(words) > 2 and words[-1] == "." and all(map(_DIGEST.fullmatch, words[2:-1]))
                if is_whole and _RUN_ID.fullmatch(words[0]):
                    yield Note(words[0], words[1], words[2:-1])

    def add(self, notes: Iterable[Note]) -> None:
        if text := "".join(" ".join([note.run_id, note.word, *note.digests, ".\n"]) for note in notes):
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("ab", buffering=0) as file:
                    file.write(text.encode())

    def clear(self) -> None:
        with suppress(OSError):
            self._path.unlink()


class Leads:
    """For each run whose objects were left at the remote, the first pack of its entry, which holds its rows.

    With it, a run's rows and decision cost one request: neither the entry nor the packs of its inputs are read.
    """

    def __init__(self, store: Store, url: str) -> None:
        self._notes = Notes(store, url, "leads")

    def add(self, entries: Iterable[RunEntry]) -> None:
        self._notes.add(
            Note(entry.log.run_id, entry.packs[0], _named(RunObjects.of(entry.log)))
            for entry in entries
            if entry.packs
        )

    def packs(self, digests: Iterable[Digest]) -> dict[RunId, str]:
        """The last run that names each of these, and its pack."""
        found = (self._by_digest[digest] for digest in digests if digest in self._by_digest)
        return {note.run_id: note.word for note in found}

    def workflows(self) -> dict[RunId, Digest]:
        return {note.run_id: note.digests[0] for note in self._notes.read() if note.digests}

    @cached_property
    def _by_digest(self) -> dict[Digest, Note]:
        sound = (note for note in self._notes.read() if PACK_NAME.fullmatch(note.word))
        return {digest: note for note in sound for digest in note.digests}


def _named(roots: RunObjects) -> list[Digest]:
    return list(filter(None, [roots.workflow, roots.decision, roots.gate_input, *roots.raw]))
