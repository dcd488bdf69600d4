"""A store's remote, from which it fetches on demand. Without one, this costs a run nothing."""

import os
import threading
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from evalpin.engine.store import RemoteLink, Store
from evalpin.errors import EvalpinError, RemoteError, StoreError, UsageError
from evalpin.records.acts import Promotion, Tag, Tombstone
from evalpin.records.digest import Digest
from evalpin.records.event import Event, type_of
from evalpin.records.run import RunId

if TYPE_CHECKING:
    from evalpin.sync.remote.fetch import Fetcher
    from evalpin.sync.remote.layout import Remote
    from evalpin.sync.remote.recent import RecentBucket

VARIABLE = "EVALPIN_REMOTE"
NO_REMOTE = "off"


def default_url(project: Path | None) -> str | None:
    """`$EVALPIN_REMOTE`, else the `remote` of the workflow file that `project` is or holds."""
    if url := os.environ.get(VARIABLE):
        return url
    from evalpin.engine.pin.resolve import WORKFLOW_FILES, declared_remote

    path = project or Path.cwd()
    file = next((file for file in (path, *(path / name for name in WORKFLOW_FILES)) if file.is_file()), None)
    return declared_remote(file) if file else None


def configured_url(store: Store) -> str | None:
    return store.remote.url if isinstance(store.remote, OnDemandRemote) else None


def remote_url(store: Store, url: str | None) -> str:
    if url is None and (url := configured_url(store)) is None:
        raise UsageError(f"no remote: give a URL, set {VARIABLE}, or put `remote:` in the workflow file")
    return url


class OnDemandRemote(RemoteLink):
    """Fetches from a store's remote. One that is out of reach raises `RemoteError`, and never counts as empty."""

    def __init__(self, store: Store, find_url: Callable[[], str | None]) -> None:
        self._store, self._find_url = store, find_url
        self._lock = threading.RLock()
        self._is_settling = False

    @cached_property
    def url(self) -> str | None:
        return None if (url := self._find_url()) == NO_REMOTE else url

    def fetch_run(self, reference: str) -> None:
        self._take(lambda fetcher: fetcher.take_reference(reference))
        self._settle_own_races(reference)

    def fetch_runs(self, run_ids: Collection[RunId]) -> None:
        self._take(lambda fetcher: fetcher.take_known_runs(run_ids))

    def fetch_executions(self, execution: Digest) -> None:
        self._take(lambda fetcher: fetcher.take_executions(execution))

    def fetch_promotions(self, name: str, earlier: Collection[Digest] = ()) -> None:
        self._take(lambda fetcher: fetcher.take_named(Promotion, name, earlier))
        self._settle_own_races(name)

    def sample_promotions(self, name: str, most: int) -> list[Event]:
        from evalpin.sync.remote.name_entries import name_folder

        folder, found = name_folder(type_of(Promotion), name), list[Event]()
        self._take(lambda fetcher: found.extend(fetcher.remote.name_entries.steps(folder).sample(most)))
        return found

    def settle_races(self, name: str) -> str | None:
        """Ends a baseline's fork if history orders it, and says how. Git is asked in the current folder."""
        if self._is_settling or len(self._store.ledger.heads(Promotion, name)) < 2:
            return None
        from evalpin.engine.baselines.races import settle

        self._is_settling = True  # Settling fetches, and must not begin again from there.
        try:
            return settle(self._store, name, Path.cwd())
        finally:
            self._is_settling = False

    def fetch_tag(self, name: str) -> None:
        self._take(lambda fetcher: fetcher.take_named(Tag, name))

    def fetch_objects(self, digests: Iterable[Digest]) -> None:
        wanted = set(digests)
        self._take(lambda fetcher: fetcher.take_objects(wanted))

    def fetch_validations(self) -> None:
        self._take_if_possible(lambda fetcher: fetcher.take_validations())

    def fetch_sign_offs(self, *decisions: Digest) -> None:
        self._take_if_possible(lambda fetcher: fetcher.take_sign_offs(*decisions))

    def _settle_own_races(self, name: str) -> None:
        """A promotion that this store has not pushed yet may have met its rival by a fetch."""
        if self.reached and (outcome := self.settle_races(name)):
            self._store.notify(outcome)

    def _take_if_possible(self, step: Callable[["Fetcher"], object]) -> None:
        """Turns every fault into a `RemoteError`, past which the engine goes on, so that a run is kept."""
        try:
            self._take(step)
        except EvalpinError as error:
            raise RemoteError(str(error)) from None

    def _take(self, step: Callable[["Fetcher"], object]) -> None:
        if not self.url:
            return
        from evalpin.sync.remote.fetch import Fetcher

        with self._lock:
            if self.reached or self._find():
                self._bucket.forget_if_old()
                try:
                    step(Fetcher(self._store, self._remote))
                except StoreError:
                    self._bucket.forget()  # A purge or gc may have outdated what it kept.
                    step(Fetcher(self._store, self._remote))

    @cached_property
    def _bucket(self) -> "RecentBucket":
        from evalpin.sync.remote.recent import RecentBucket

        assert self.url
        return RecentBucket(self.url)

    @cached_property
    def _remote(self) -> "Remote":
        from evalpin.sync.remote.layout import Remote

        return Remote(self._bucket.url, self._bucket)

    def _find(self) -> bool:
        """Whether the remote exists, as it does after the first push. Raises if it once did and is gone."""
        from evalpin.sync.remote.fetch import left_at

        self.reached = self._remote.exists()
        reason = left_at(self._remote.url)
        if not self.reached and any(stone.reason == reason for stone in self._store.acts(Tombstone)):
            raise RemoteError(f"cannot use {self.url}: the remote that was there is gone")
        return self.reached
