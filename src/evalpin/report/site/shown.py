"""A store and its remote seen as one store, without a write to either."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from evalpin.cas import CasReader
from evalpin.engine.read.catalog import Catalog
from evalpin.engine.retention.purge import erase
from evalpin.engine.store import RemoteLink, Store, StoreReader
from evalpin.errors import EvalpinError, MissingObjectError, StoreError
from evalpin.files import disk
from evalpin.ledger import LedgerReader
from evalpin.ledger.keys import SigningKey
from evalpin.phrases import counted
from evalpin.records.acts import Promotion, SignOff, Tombstone
from evalpin.records.digest import Digest
from evalpin.records.run import RunId
from evalpin.sync.remote.on_demand import OnDemandRemote
from evalpin.sync.transfer import RUNS_PER_BATCH

if TYPE_CHECKING:
    from evalpin.sync.remote.fetch import Fetcher

_PAUSE_AFTER_FAULT_S = 30


@contextmanager
def shown(root: Path, remote: str | None) -> Iterator["ShownStore"]:
    """Shows the store at `root`. What comes from `remote` goes to a temporary store, which is removed after."""
    if not remote or disk.names_in(root):
        Store(root, create=False)  # This refuses a folder that is no store.
    if not remote:
        yield ShownStore(root, None)
        return
    with TemporaryDirectory(prefix="evalpin-pages-") as folder:
        scratch = Store(Path(folder))
        scratch.ledger.key = SigningKey()  # The user's own key would be written at its first use.
        yield ShownStore(root, Mirror(scratch, remote, LedgerReader(root / "ledger")))


class Mirror(OnDemandRemote):
    """Fills a temporary store with the remote's runs and acts, and with objects as pages ask for them.

    Its faults do not stop a page, which then shows what is here; `fault` says what went wrong.
    """

    def __init__(self, scratch: Store, url: str, local: LedgerReader) -> None:
        super().__init__(scratch, lambda: url)
        self.scratch, self._local = scratch, local
        self.fault: str | None = None
        self.pending: int | None = None
        """How many of the remote's runs are still to be taken. It is None until they have been listed."""
        self.damaged: set[RunId] = set()
        self._asked: set[Digest] = set()
        self._paused_until = 0.0

    def catch_up(self, stopped: threading.Event | None = None) -> None:
        """Takes the events that are new at the remote. Pages can fetch between its steps."""
        due: list[RunId] = []
        names: dict[str, int] = {}

        def list_new(fetcher: "Fetcher") -> None:
            names.update(fetcher.remote.names())  # First, so that every run that they mean is listed too.
            here = {*self._local.run_ids(), *self.scratch.ledger.run_ids(), *self.damaged}
            due.extend(sorted(fetcher.remote.runs().keys() - here))
            fetcher.take_purges()

        self._try(list_new)
        while due and not self.fault and not (stopped and stopped.is_set()):
            self.pending = len(due)
            self._try(partial(self._take_runs, due[:RUNS_PER_BATCH]))
            del due[:RUNS_PER_BATCH]
        self._try(lambda fetcher: fetcher.take_sign_offs())
        for folder, last in names.items():
            self._try(lambda fetcher: fetcher.take_name(fetcher.remote.read_name(folder, last)))  # noqa: B023
        self.pending = 0

    def take_purges(self) -> None:
        self._try(lambda fetcher: fetcher.take_purges())

    def take_reference(self, reference: str) -> None:
        self._try(lambda fetcher: fetcher.take_reference(reference))

    def take_validations(self) -> None:
        self._try(lambda fetcher: fetcher.take_validations())

    def take_objects(self, digests: Collection[Digest], holders: Collection[RunId]) -> None:
        """Takes objects. The remote's entries of `holders`, the runs that name them, say where they lie."""

        def take(fetcher: "Fetcher") -> None:
            for run_id in holders:
                if not self.scratch.ledger.events(run_id):
                    fetcher.take_reference(run_id)
            fetcher.take_objects(digests)
            self._asked.update(digests)

        if not self._asked.issuperset(digests):
            self._try(take)

    def erase(self, digests: Iterable[Digest]) -> None:
        with self._lock:
            if present := list(filter(self.scratch.cas.has, digests)):
                erase(self.scratch, present)

    def notices(self) -> Iterator[str]:
        if self.fault:
            yield f"The remote could not be read, so its runs, evidence and purges may be lacking: {self.fault}"
        if self.damaged:
            yield f"Left out as damaged at the remote: {counted(len(self.damaged), 'run')}. `evalpin pull` says why."

    def _take_runs(self, run_ids: list[RunId], fetcher: "Fetcher") -> None:
        self._asked.clear()  # A new run may bring an object that the remote lacked.
        try:
            fetcher.take_runs(run_ids)
        except StoreError:  # One damaged run must not keep the others out.
            for run_id in run_ids:
                try:
                    fetcher.take_runs([run_id])
                except StoreError:
                    self.damaged.add(run_id)

    def _try(self, step: Callable[["Fetcher"], object]) -> None:
        """After a fault the remote is left alone for a while, so that not every page waits for it."""
        if time.monotonic() >= self._paused_until:
            try:
                self._take(step)
                self.fault = None
            except EvalpinError as error:
                self.fault = str(error)
                self._paused_until = time.monotonic() + _PAUSE_AFTER_FAULT_S


class ShownStore(Store):
    """Reads a store and its mirror. It is a `Store` for its `fetch` methods only, and is for one thread."""

    def __init__(self, root: Path, mirror: Mirror | None) -> None:
        root = root.absolute()
        self.mirror = mirror
        self.catalog = Catalog(LedgerReader(root / "ledger"), *([mirror.scratch.ledger] if mirror else []))
        self.purged: set[Digest] = set()
        objects = _ShownObjects(root, mirror.scratch.cas if mirror else None, self.purged)
        StoreReader.__init__(self, root, objects, self.catalog)
        self.unfinished = root / "unfinished"
        self.remote = _Link(self, mirror) if mirror else RemoteLink()
        self.generation: object = None
        """It changes with every act that can change what a page of a finished run shows."""

    def refresh(self) -> None:
        """Takes in what has happened since the last call. From then on no purged object can be read."""
        if self.mirror:
            self.mirror.take_purges()
        self.catalog.refresh()
        removals = [event for event in self.catalog.acts(Tombstone) if event.payload["how"] != "withheld"]
        generation = len(removals), len(self.catalog.acts(SignOff)), len(self.catalog.acts(Promotion))
        if generation != self.generation:
            self.generation = generation
            purges = (event.record for event in removals if event.record.how == "purged")
            self.purged.update(digest for purge in purges for digest in purge.objects)
            self.decode_gate_input.cache_clear()
            if self.mirror:
                self.mirror.erase(self.purged)


class _Link(RemoteLink):
    """Fetches for a page. Sign-offs are not asked for one by one, since `catch_up` takes them all."""

    reached = True

    def __init__(self, store: ShownStore, mirror: Mirror) -> None:
        self._store, self._mirror = store, mirror

    def fetch_run(self, reference: str) -> None:
        self._mirror.take_reference(reference)
        self._store.catalog.refresh()

    def fetch_objects(self, digests: Iterable[Digest]) -> None:
        if wanted := set(digests) - self._store.purged:
            holders = self._store.catalog.holders
            self._mirror.take_objects(wanted, {holders[digest] for digest in wanted if digest in holders})
            self._store.catalog.refresh()

    def fetch_validations(self) -> None:
        self._mirror.take_validations()
        self._store.catalog.refresh()


class _ShownObjects(CasReader):
    """The objects of a store and of its mirror, but for those that either has purged."""

    def __init__(self, root: Path, mirrored: CasReader | None, purged: set[Digest]) -> None:
        super().__init__(root / "cas", root / "cache")
        self._own, self._mirrored, self._purged = CasReader(root / "cas", root / "cache"), mirrored, purged

    def stream(self, digest: Digest) -> Iterator[bytes]:
        return self._holder(digest).stream(digest)

    def size(self, digest: Digest) -> int:
        return self._holder(digest).size(digest)

    def lend(self, digest: Digest, path: Path) -> None:
        self._holder(digest).lend(digest, path)

    def _holder(self, digest: Digest) -> CasReader:
        if digest in self._purged:
            raise MissingObjectError(digest, "was purged")
        return self._mirrored if self._mirrored and self._mirrored.has(digest) else self._own
