"""The layout of a remote: which key holds which events. `docs/remote-format.md` describes it."""

import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress, islice
from typing import NamedTuple

from evalpin.engine.run_log import RunLog
from evalpin.errors import StoreError, UnsupportedError, UsageError
from evalpin.ledger import chain
from evalpin.records.acts import SignOff, Tombstone
from evalpin.records.decision import JudgeValidation
from evalpin.records.digest import PREFIX, Digest
from evalpin.records.event import Event
from evalpin.records.run import RunId
from evalpin.sync.checks import encode_events
from evalpin.sync.remote.bucket import Bucket, in_parallel
from evalpin.sync.remote.name_entries import NameEntries
from evalpin.sync.remote.packs import PACK_NAME

FORMAT = b"evalpin remote 1\n"
_COLLECTED_FORMAT = re.compile(rb"evalpin remote 2\ngeneration ([0-9a-f]{64})\n")
"""From the first `gc --remote` on. Release 0.1.0 refuses it, since it would rely on packs that are retired."""
_RUN_KEY = re.compile(r"runs/[0-9a-f]{2}/([0-9a-f]{32})(\.partial)?")
_ACT_KEY = re.compile(r"(?:validations/|signoffs/[0-9a-f]{64}/|purges/([0-9a-f]{64})\.)([0-9a-f]{64}|erased)")
_ASKED_ONE_BY_ONE = 16


class RunEntry(NamedTuple):
    packs: Sequence[str]
    log: RunLog
    tombstones: Sequence[Event]


class Purges(NamedTuple):
    keys: set[str]
    objects: set[Digest]
    erased: set[Digest]

    def keys_of(self, digests: Iterable[Digest]) -> list[str]:
        starts = {f"purges/{_hex(digest)}" for digest in digests}
        return [key for key in self.keys if key.partition(".")[0] in starts]


class Remote:
    """Reads and writes a remote's events. All that it returns is checked: ids, order, signatures and key."""

    def __init__(self, url: str, bucket: Bucket | None = None) -> None:
        self.bucket = bucket or Bucket(url)
        self.url = self.bucket.url
        self.generation = ""
        """What `gc --remote` last wrote into `format`, as of the last reading. Empty if it never did."""
        self.name_entries = NameEntries(self.bucket)

    def exists(self) -> bool:
        """Whether anything was ever pushed here."""
        if not (found := self._has_format()):
            next(self.bucket.keys("runs"), None)  # only a listing tells an absent bucket from an absent key
        return found

    def make(self) -> None:
        if not self._has_format():
            self.bucket.create("format", FORMAT)

    def generation_changed(self) -> bool:
        """Reads `format` again, and returns whether gc has been at work since the last reading."""
        before = self.generation
        self._has_format()
        return self.generation != before

    def begin_generation(self) -> None:
        self.generation = secrets.token_hex(32)
        data = f"evalpin remote 2\ngeneration {self.generation}\n".encode()
        self.bucket.write("format", [data], len(data))

    def present(self, keys: Collection[str], folder: str) -> set[str]:
        """Which of these keys in `folder` exist. It lists the folder if that takes fewer requests."""
        found, unknown = set[str](), list(keys)
        if len(keys) > _ASKED_ONE_BY_ONE:
            listed = self.bucket.keys(folder)
            found = set(keys).intersection(islice(listed, 100 * len(keys)))
            unknown = [] if next(listed, None) is None else [key for key in keys if key not in found]
        return found.union(compress(unknown, in_parallel(self.bucket.has, unknown)))

    def runs(self, prefix: str = "") -> dict[RunId, bool]:
        """Each run, and whether it is whole. A partial one lacks objects that another push may bring."""
        runs = self.runs_among(self.bucket.keys(f"runs/{prefix[:2]}" if len(prefix) > 1 else "runs"))
        return {run_id: whole for run_id, whole in runs.items() if run_id.startswith(prefix)}

    @staticmethod
    def runs_among(keys: Iterable[str]) -> dict[RunId, bool]:
        found: dict[RunId, bool] = {}
        for match in _matching(_RUN_KEY, keys):
            found[match[1]] = found.get(match[1]) or not match[2]
        return found

    def read_run(self, run_id: RunId) -> RunEntry | None:
        for key in (run_key(run_id, whole=True), run_key(run_id, whole=False)):
            if (data := self.bucket.read(key)) is not None:
                with self._reading(key):
                    return _decode_run(run_id, data)
        return None

    def write_run(self, entry: RunEntry, *, whole: bool) -> bool:
        header = " ".join(["packs", *entry.packs]).encode()
        data = header + b"\n" + encode_events([*entry.log.events, *entry.tombstones])
        return self.bucket.create(run_key(entry.log.run_id, whole=whole), data)

    def names(self) -> dict[str, int]:
        """The folder of each name, with the number of its last entry."""
        return self.name_entries.last_numbers()

    def read_name(self, folder: str, last: int | None = None) -> list[Event]:
        """All of a name's events, in the order in which they arrived."""
        return self.name_entries.read(folder, last)

    def read_acts(self, keys: Iterable[str], known: Collection[Digest]) -> list[Event]:
        """The sign-offs, validations or purges under these keys, but for the `known` event ids."""

        def read(key: str) -> Event:
            with self._reading(key):
                event = Event.decode((self.bucket.read(key) or b"").removesuffix(b"\n"))
                chain.check_act(event, {})
                if key not in act_keys(event):
                    raise StoreError("it holds another event")
                return event

        ids = {PREFIX + match[2]: match[0] for match in _matching(_ACT_KEY, keys) if match[2] != "erased"}
        return in_parallel(read, [key for event_id, key in ids.items() if event_id not in known])

    def write_act(self, key: str, event: Event) -> bool:
        return self.bucket.create(key, encode_events([event]))

    def purges(self) -> Purges:
        matches = [match for match in _matching(_ACT_KEY, self.bucket.keys("purges")) if match[1]]
        return Purges(
            keys={match[0] for match in matches},
            objects={PREFIX + match[1] for match in matches},
            erased={PREFIX + match[1] for match in matches if match[2] == "erased"},
        )

    def mark_erased(self, digest: Digest) -> None:
        self.bucket.create(f"purges/{_hex(digest)}.erased", b"")

    def hints(self, digests: Collection[Digest]) -> dict[Digest, list[str]]:
        """The packs that may hold each object, or a run's. A hint proves nothing: its reader checks the pack."""
        found = in_parallel(lambda digest: self.bucket.read(f"hints/{_hex(digest)}") or b"", list(digests))
        return {
            digest: PACK_NAME.findall(data.decode(errors="replace"))
            for digest, data in zip(digests, found, strict=True)
        }

    def hinted_packs(self, digests: Collection[Digest]) -> list[str]:
        return [pack for packs in self.hints(digests).values() for pack in packs]

    def write_hints(self, hints: Mapping[Digest, Sequence[str]]) -> None:
        def write(digest: Digest) -> None:
            data = "".join(f"{pack}\n" for pack in hints[digest]).encode()
            self.bucket.write(f"hints/{_hex(digest)}", [data], len(data))

        in_parallel(write, list(hints))

    def delete_hints(self, digests: Iterable[Digest]) -> None:
        self.bucket.delete(f"hints/{_hex(digest)}" for digest in digests)

    def _has_format(self) -> bool:
        found = self.bucket.read("format")
        if collected := _COLLECTED_FORMAT.fullmatch(found or b""):
            self.generation = collected[1].decode()
        elif found not in (None, FORMAT):
            shown = found.strip()[:40].decode(errors="replace")
            if found.startswith(b"evalpin store"):
                raise UsageError(f"{self.url} is a store, not a remote; push it to a folder of its own")
            raise UnsupportedError(f"{self.url} has the format {shown!r}, which this release cannot use")
        return found is not None

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            raise StoreError(f"{self.url}/{key} is damaged: {error}") from None


def run_key(run_id: RunId, *, whole: bool) -> str:
    return f"runs/{run_id[:2]}/{run_id}{'' if whole else '.partial'}"


def sign_offs_folder(decision: Digest) -> str:
    return f"signoffs/{_hex(decision)}"


def act_keys(event: Event) -> list[str]:
    """The keys of a sign-off, validation or purge. An expiry or a withholding concerns one store, and has none."""
    act, own = event.record, _hex(event.event_id)
    if isinstance(act, SignOff):
        return [f"{sign_offs_folder(act.gate_decision)}/{own}"]
    if isinstance(act, JudgeValidation):
        return [f"validations/{own}"]
    purged = act.objects if isinstance(act, Tombstone) and act.how == "purged" else ()
    return [f"purges/{_hex(digest)}.{own}" for digest in purged]


def _decode_run(run_id: RunId, data: bytes) -> RunEntry:
    header, _, rest = data.partition(b"\n")
    word, *packs = header.decode(errors="replace").split(" ")
    if word != "packs" or not all(map(PACK_NAME.fullmatch, packs)):
        raise StoreError("its first line is not a list of packs")
    events = _events(rest)
    own = [event for event in events if event.workflow_run_id]
    if not chain.check_run(own).order.completed or own[0].workflow_run_id != run_id:
        raise StoreError("it does not hold all events of this run")
    tombstones = [event for event in events if not event.workflow_run_id]
    for event in tombstones:
        chain.check_act(event, {})
        if not isinstance(event.record, Tombstone) or event.record.how != "withheld":
            raise StoreError(f"it holds a stray {event.type}")
    return RunEntry(packs, RunLog.of(own), tombstones)


def _events(data: bytes) -> list[Event]:
    return [Event.decode(line) for line in data.removesuffix(b"\n").split(b"\n")] if data else []


def _matching(pattern: re.Pattern[str], keys: Iterable[str]) -> Iterator[re.Match[str]]:
    return filter(None, map(pattern.fullmatch, keys))


def _hex(digest: Digest) -> str:
    return digest.removeprefix(PREFIX)
