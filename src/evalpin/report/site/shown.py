"""A store and its remote seen as one store, without a write to either."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from evalpin.cas import CasReader
from evalpin.engine.read.catalog import Catalog
from evalpin.engine.store import RemoteLink, Store, StoreReader
from evalpin.errors import MissingObjectError
from evalpin.files import disk
from evalpin.ledger import LedgerReader
from evalpin.ledger.keys import SigningKey
from evalpin.records.acts import Promotion, SignOff, Tombstone
from evalpin.records.digest import Digest
from evalpin.records.run import RunId
from evalpin.report.site.mirror import Mirror


@contextmanager
def shown(root: Path, remote: str | None, *, strict: bool = False) -> Iterator["ShownStore"]:
    """Shows the store at `root`. What comes from `remote` goes to a temporary store, which is removed after.

    With `strict`, a remote that cannot be read is an error.
    """
    if not remote or disk.names_in(root):
        Store(root, create=False)  # This refuses a folder that is no store.
    if not remote:
        yield ShownStore(root, None)
        return
    with TemporaryDirectory(prefix="evalpin-pages-") as folder:
        scratch = Store(Path(folder))
        scratch.ledger.key = SigningKey()  # The user's own key would be written at its first use.
        yield ShownStore(root, Mirror(scratch, remote, LedgerReader(root / "ledger"), strict))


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
            self.gate_inputs.clear()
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

    def fetch_runs(self, run_ids: Collection[RunId]) -> None:
        for run_id in run_ids:
            self.fetch_run(run_id)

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
