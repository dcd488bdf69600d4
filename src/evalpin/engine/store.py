"""A store: the CAS and the ledger in one folder, and finding things in them by reference.

`StoreReader` only reads what is here. `Store` can also write, and its `fetch` methods copy from the remote.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar

from evalpin.cas import Cas, CasReader
from evalpin.engine.gate_inputs import RecentGateInputs
from evalpin.engine.run_log import RunLog
from evalpin.errors import (
    MissingObjectError,
    NotFoundError,
    RemoteError,
    StoreError,
    UnsupportedError,
    UsageError,
    suggest,
)
from evalpin.ledger import Ledger, LedgerReader
from evalpin.records.acts import Promotion, SignOff, Tag, Tombstone
from evalpin.records.base import Record
from evalpin.records.digest import PREFIX, Digest
from evalpin.records.event import Event
from evalpin.records.run import RunId
from evalpin.records.scores import GateInput

FOLDER = ".evalpin"
FORMAT = "evalpin store 1\n"
MIN_ID_DIGITS = 7
"""From this length on, hex digits mean a run or a digest and cannot be a name."""
_ENTRIES = {".gitignore", "format", "cas", "ledger", "cache", "lost+found"}

R = TypeVar("R", bound=Record)
T = TypeVar("T")
P = ParamSpec("P")

Wanted = tuple[Literal["run", "object", "sign-offs"], str]
"""Something that the remote may have: a run by its id, an object by its digest, or the sign-offs of a decision."""

_OBJECT = re.compile(r"(?:cas://)?(?:(?P<algorithm>blake3|sha256):)?(?P<digits>[0-9a-fA-F]{1,64})")


class HasRunId(Protocol):
    """A `Run`, or anything else that knows the id of one."""

    @property
    def run_id(self) -> RunId: ...


class RemoteLink:
    """How a store copies from its remote. What the remote lacks too is no error. This base has no remote."""

    reached = False
    """Whether the remote has been asked and exists."""

    def fetch_run(self, reference: str) -> None:
        """Copies the events of a run, by id, prefix or promoted name, and those of its sources."""

    def fetch_runs(self, run_ids: Collection[RunId]) -> None:
        """Copies the events of these runs together, with those of all their sources but baselines."""

    def fetch_executions(self, execution: Digest) -> None:
        """Copies the events of the newest runs that executed exactly this."""

    def fetch_promotions(self, name: str, earlier: Collection[Digest] = ()) -> None:
        """Copies the promotions that are in force for a name; or, given their ids, goes back to `earlier` ones."""

    def sample_promotions(self, name: str, most: int) -> list[Event]:
        """Reads at most this many promotions, evenly from a name's whole history. It does not store them."""
        return []

    def fetch_tag(self, name: str) -> None: ...

    def fetch_objects(self, digests: Iterable[Digest]) -> None: ...

    def fetch_validations(self) -> None: ...

    def fetch_sign_offs(self, *decisions: Digest) -> None: ...


class StoreReader:
    """The read-only face of a store. It cannot write an event or an object, and it never asks the remote."""

    _public = ("root",)  # To users a store is only a handle, which the API's functions take.
    root: Path
    """The store's folder."""

    def __init__(self, root: Path, cas: CasReader, ledger: LedgerReader) -> None:
        self.root, self.cas, self.ledger = root, cas, ledger
        self.cache = root / "cache"
        self.wanted: set[Wanted] = set()
        """What was looked for and may be at the remote. `Store.fetch_for` acts on it."""
        self.notify: Callable[[str], None] = _log_warning
        """Is told when a reference means something that the caller may not expect."""
        self.gate_inputs = RecentGateInputs()

    def require(self, digests: Iterable[Digest]) -> None:
        """Raises MissingObjectError, with the reason if a tombstone gives one, unless all these are here."""
        if absent := [digest for digest in digests if not self.cas.has(digest)]:
            self.wanted.update(("object", digest) for digest in absent)
            for stone in reversed(self.acts(Tombstone)):
                if absent[0] in stone.objects:
                    raise MissingObjectError(absent[0], f"was {stone.how} by {stone.actor}: {stone.reason}")
            raise MissingObjectError(absent[0])

    def read(self, digest: Digest) -> bytes:
        try:
            return self.cas.read(digest)
        except MissingObjectError:
            self.require([digest])
            return self.cas.read(digest)

    def load(self, kind: type[R], digest: Digest) -> R:
        return kind.decode(self.read(digest))

    def gate_input(self, digest: Digest) -> GateInput:
        if digest in self.gate_inputs:  # It may have been removed or damaged since it was decoded.
            self.require([digest])
            self.cas.check(digest)
        return self.gate_inputs.get(digest, lambda: self.read(digest))

    def acts(self, kind: type[R]) -> list[R]:
        return [kind.from_json(event.payload) for event in self.ledger.acts(kind)]

    def sign_off(self, decision: Digest) -> SignOff | None:
        self.wanted.add(("sign-offs", decision))
        return next((act for act in self.acts(SignOff) if act.gate_decision == decision), None)

    def log(self, run_id: RunId) -> RunLog:
        return self.logs([run_id])[0]

    def logs(self, run_ids: Collection[RunId]) -> list[RunLog]:
        events = {run_id: self.ledger.events(run_id) for run_id in run_ids}
        if absent := [run_id for run_id in run_ids if not events[run_id]]:
            self.wanted.update(("run", run_id) for run_id in absent)
            raise StoreError(f"run {absent[0]} is referred to, but its events are not in the store")
        return [RunLog.of(events[run_id]) for run_id in run_ids]

    def find_run(self, run: HasRunId | str) -> RunId:
        """The id of the run meant by a `Run`, an id, a unique prefix, `latest` or a promoted name."""
        reference = _reference_to(run)
        matches = self._latest() if reference == "latest" else self._runs_by_id(reference)
        if run_id := self.promoted(reference):
            return run_id
        if len(matches) > 1:
            raise NotFoundError(f"several runs begin with {reference!r}: {', '.join(matches)}")
        if not matches:
            raise NotFoundError(f"no run or baseline {reference!r} in {self.root}; `evalpin runs` lists them")
        return matches[0]

    def find_object(self, reference: str) -> Digest:
        """The object meant by a digest, a unique prefix, a record's SHA-256, a `cas://` URL or a tag."""
        if target := self.tagged(reference):
            return target
        if not (match := _OBJECT.fullmatch(reference)):
            names = {tag.name for tag in self.acts(Tag)}
            advice = f"; {suggest(reference, names)}" if names else ""
            raise NotFoundError(f"{reference!r} is neither a digest nor a tag{advice}")
        digits = match["digits"].lower()
        if match["algorithm"] == "sha256":
            matches = [digest] if (digest := self.cas.find_sha256(digits)) else []
        elif not (matches := self.cas.find(digits)):
            removed = (digest for stone in self.acts(Tombstone) for digest in stone.objects)
            matches = [digest for digest in removed if digest.startswith(PREFIX + digits)]
        if len(set(matches)) > 1:
            raise NotFoundError(f"{len(matches)} objects begin with {reference!r}; give more digits")
        if not matches:
            raise NotFoundError(f"no object {reference} in {self.root}")
        return matches[0]

    def promoted(self, name: str) -> RunId | None:
        event = self.ledger.head(Promotion, name)
        return Promotion.from_json(event.payload).run_id if event else None

    def tagged(self, name: str) -> Digest | None:
        event = self.ledger.head(Tag, name)
        return Tag.from_json(event.payload).target if event else None

    def _latest(self) -> list[RunId]:
        """Another machine's run must not become `latest` by being fetched, or by a clock that is ahead."""
        if own := next(self.ledger.own_runs(), None):
            return [own]
        pulled = list(islice((each for each in self.ledger.run_ids() if not self.log(each).run.measured), 1))
        for run_id in pulled:
            self.notify(
                f"this store has made no run, so `latest` is the newest that it pulled: {run_id[:12]}"
            )
        return pulled

    def _runs_by_id(self, prefix: str) -> list[RunId]:
        return self.ledger.run_ids(prefix, limit=5) if re.fullmatch(r"[0-9a-f]{1,32}", prefix) else []


class _OneReading(StoreReader):
    """The reader of one pass of `Store.fetch_for`. It may miss thousands of objects, so it reads the acts once."""

    def __init__(self, root: Path, cas: CasReader, ledger: LedgerReader) -> None:
        super().__init__(root, cas, ledger)
        self._acts: dict[type[Record], list[Any]] = {}

    def acts(self, kind: type[R]) -> list[R]:
        if kind not in self._acts:
            self._acts[kind] = super().acts(kind)
        return list(self._acts[kind])


class Store(StoreReader):
    """Evidence and its history. Many threads and processes may use one folder at once."""

    cas: Cas
    ledger: Ledger

    def __init__(self, root: Path, *, create: bool = True) -> None:
        root = root.absolute()
        if create and not (root / "format").exists():
            _create(root)
        _check_format(root)
        self.unfinished = root / "unfinished"
        """Where attempts keep their calls and cases, by run and attempt, until their run's events name them."""
        super().__init__(root, Cas(root / "cas", root / "cache"), Ledger(root / "ledger", self.unfinished))
        self.remote = RemoteLink()

    def fetch(self, digests: Iterable[Digest]) -> None:
        """Copies those of these objects that are not here, and raises MissingObjectError if one stays absent."""
        if absent := [digest for digest in digests if not self.cas.has(digest)]:
            self.remote.fetch_objects(absent)
            self.require(absent)

    def fetch_record(self, kind: type[R], digest: Digest) -> R:
        return self.fetch_for(StoreReader.load, kind, digest)

    def fetch_gate_input(self, digest: Digest) -> GateInput:
        return self.fetch_for(StoreReader.gate_input, digest)

    def fetch_log(self, run_id: RunId) -> RunLog:
        return self.fetch_for(StoreReader.log, run_id)

    def fetch_run(self, run: HasRunId | str) -> RunLog:
        """Finds a run here or at the remote. A name is always asked for, since it may have moved there."""
        reference = _reference_to(run)
        if reference != "latest" and (len(reference) < MIN_ID_DIGITS or not self._runs_by_id(reference)):
            self.remote.fetch_run(reference)
        return self.fetch_log(self.find_run(reference))

    def fetch_object(self, reference: str) -> Digest:
        """Finds an object here or at the remote. Of a tag, it copies the name but not the target's bytes."""
        match = _OBJECT.fullmatch(reference)
        if not match or (not match["algorithm"] and len(reference) < MIN_ID_DIGITS):
            self.remote.fetch_tag(reference)
        elif match["algorithm"] != "sha256" and len(match["digits"]) == 64:
            digest = PREFIX + match["digits"].lower()
            if not self.cas.has(digest):
                self.remote.fetch_objects([digest])
        return self.find_object(reference)

    def fetch_for(
        self, read: Callable[Concatenate[StoreReader, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Calls `read` with a read-only store, fetches what it missed, and repeats until nothing new is missed.

        Records name further records, so what a reader needs is known only by reading. `read` must have no
        side effects, and must not return a generator.
        """
        asked: set[Wanted] = set()
        while True:
            reader = _OneReading(self.root, self.cas, self.ledger)
            reader.gate_inputs = self.gate_inputs
            try:
                result = read(reader, *args, **kwargs)
            except (StoreError, NotFoundError):
                if not self._fetch_wanted(reader.wanted - asked):
                    raise
            else:
                if not self._fetch_wanted(reader.wanted - asked):
                    return result
            asked |= reader.wanted

    def _fetch_wanted(self, wanted: set[Wanted]) -> bool:
        """Asks the remote for these, and returns whether reading again could give another result."""
        if run_ids := [key for kind, key in wanted if kind == "run"]:
            self.remote.fetch_runs(run_ids)
        if decisions := [key for kind, key in wanted if kind == "sign-offs"]:
            with suppress(RemoteError):  # the runs then stay blocked
                self.remote.fetch_sign_offs(*decisions)
        if objects := [key for kind, key in wanted if kind == "object"]:
            self.remote.fetch_objects(objects)
        return bool(wanted) and self.remote.reached


def _reference_to(run: HasRunId | str) -> str:
    reference = getattr(run, "run_id", run)
    if not isinstance(reference, str):
        raise UsageError(f"expected a Run, a run id or a baseline's name, not {type(run).__name__}")
    return reference


def _log_warning(notice: str) -> None:
    import logging

    logging.getLogger("evalpin").warning(notice)


def locate(path: str | os.PathLike[str] | None = None, project: Path | None = None) -> Path:
    """`path`, else `$EVALPIN_STORE`, else `.evalpin` in the project or the current folder."""
    return Path(path or os.environ.get("EVALPIN_STORE") or (project or Path.cwd()) / FOLDER)


def _create(root: Path) -> None:
    """Several processes may be here at once, and any may be killed: each step can be repeated."""
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make a store at {root}: {error.strerror}") from None
    foreign = [name for name in os.listdir(root) if name not in _ENTRIES and not name.startswith("format.")]
    if foreign and not (root / "format").exists():
        raise UsageError(
            f"{root} holds other files, such as {foreign[0]}; give the store a folder of its own"
        )
    (root / ".gitignore").write_text("*\n")
    draft = root / f"format.{os.urandom(8).hex()}"
    with draft.open("w") as file:
        file.write(FORMAT)
        file.flush()
        os.fsync(file)
    draft.replace(root / "format")


def _check_format(root: Path) -> None:
    try:
        found = (root / "format").read_text(errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        if (root / "ledger").exists():
            raise StoreError(f"{root} has lost its `format` file, which should read {FORMAT!r}") from None
        raise NotFoundError(
            f"no store at {root}; `evalpin run` makes one, and --store names another"
        ) from None
    if found != FORMAT:
        raise UnsupportedError(f"{root} has the format {found.strip()[:40]!r}; upgrade Evalpin to open it")
