"""A temporary store that follows a remote."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from evalpin.engine.retention.purge import erase
from evalpin.engine.store import Store
from evalpin.errors import EvalpinError, NotFoundError, RemoteError, StoreError
from evalpin.ledger import LedgerReader
from evalpin.phrases import counted
from evalpin.records.digest import Digest
from evalpin.records.run import RunId
from evalpin.sync.remote.bucket import in_parallel
from evalpin.sync.remote.fetch import Fetcher
from evalpin.sync.remote.layout import Remote
from evalpin.sync.transfer import RUNS_PER_BATCH

_PAUSE_S = 30
"""How long a remote that was out of reach is left alone, so that not every page waits for it."""


class Mirror:
    """Fills `scratch` with the runs and acts that `local` lacks, and with objects as pages ask for them.

    Unless it is `strict`, a fault stops no page, which then shows what is here and says so. Threads may share it.
    """

    def __init__(self, scratch: Store, url: str, local: LedgerReader, strict: bool) -> None:
        self.scratch, self._remote, self._local, self._strict = scratch, Remote(url), local, strict
        self.pending: int | None = None
        """How many of the remote's runs are still to be taken. It is None while they are being listed."""
        self._lock = threading.Lock()
        self._exists = False
        self._fault: str | None = None
        self._paused_until = 0.0
        self._damaged: set[RunId] = set()
        self._asked: set[Digest] = set()
        self._names: dict[str, int] = {}

    def catch_up(self, stopped: threading.Event | None = None) -> None:
        """Takes the events that are new at the remote. Pages can fetch between its steps."""
        due: list[RunId] = []
        names: dict[str, int] = {}

        def list_new(fetcher: Fetcher) -> None:
            names.update(self._remote.names())  # First, so that every run that they mean is listed too.
            here = {*self._local.run_ids(), *self.scratch.ledger.run_ids(), *self._damaged}
            due.extend(sorted(self._remote.runs().keys() - here))
            fetcher.take_purges()

        self._try(list_new)
        while due and not self._fault:
            if stopped and stopped.is_set():
                return
            self.pending = len(due)
            self._try(partial(self._take_runs, due[:RUNS_PER_BATCH]))
            del due[:RUNS_PER_BATCH]
        self._try(lambda fetcher: fetcher.take_sign_offs())
        for folder, last in names.items() - self._names.items():
            self._try(partial(self._take_name, folder, last))
        self.pending = 0

    def take_purges(self) -> None:
        self._try(Fetcher.take_purges)

    def take_validations(self) -> None:
        self._try(Fetcher.take_validations)

    def take_reference(self, reference: str) -> None:
        self._try(lambda fetcher: fetcher.take_reference(reference))

    def take_objects(self, digests: Collection[Digest], holders: Collection[RunId]) -> None:
        """Takes objects. The remote's entries of `holders`, the runs that name them, say where they lie."""

        def take(fetcher: Fetcher) -> None:
            only_local = list(set(holders).difference(self.scratch.ledger.run_ids()))
            entries = filter(None, in_parallel(self._remote.read_run, only_local))
            fetcher.take_runs([entry.log.run_id for entry in entries])
            fetcher.take_objects(digests)
            self._asked.update(digests)

        if not self._asked.issuperset(digests):
            self._try(take)

    def erase(self, digests: Iterable[Digest]) -> None:
        with self._lock:
            if present := list(filter(self.scratch.cas.has, digests)):
                erase(self.scratch, present)

    def notices(self) -> Iterator[str]:
        if fault := self._fault:
            yield f"The remote could not be read, so its runs, evidence and purges may be lacking: {fault}"
        if self._damaged:
            runs = counted(len(self._damaged), "run")
            yield f"Left out as damaged at the remote: {runs}. `evalpin pull` says why."

    def _take_runs(self, run_ids: list[RunId], fetcher: Fetcher) -> None:
        self._asked.clear()  # A new run may bring an object that the remote lacked.
        try:
            fetcher.take_runs(run_ids)
        except StoreError:  # One damaged run must not keep the others out.
            for run_id in run_ids:
                try:
                    fetcher.take_runs([run_id])
                except StoreError:
                    self._damaged.add(run_id)

    def _take_name(self, folder: str, last: int, fetcher: Fetcher) -> None:
        fetcher.take_name(self._remote.read_name(folder, last))
        self._names[folder] = last

    def _try(self, step: Callable[[Fetcher], object]) -> None:
        with self._lock:
            if time.monotonic() < self._paused_until:
                return
            try:
                self._exists = self._exists or self._remote.exists()
                if self._exists:
                    step(Fetcher(self.scratch, self._remote))
                self._fault = None
            except EvalpinError as error:
                if self._strict or isinstance(error, NotFoundError):
                    raise
                self._fault = str(error)
                if isinstance(error, RemoteError):
                    self._paused_until = time.monotonic() + _PAUSE_S
