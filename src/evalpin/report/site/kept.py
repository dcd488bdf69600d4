"""What took long to work out, kept for the next page as long as it is still true."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from evalpin.engine.store import StoreReader
from evalpin.report.site.shown import ShownStore

T = TypeVar("T")

_MOST_KEPT = 32
_MOST_KEPT_BYTES = 128 * 2**20
"""The stored size of the evidence behind all that is kept. The last thing is kept whatever its size."""


class _Item(NamedTuple):
    value: Any
    reader: StoreReader
    size: int


class Kept:
    """Forgets everything after a purge or another act, and one thing once evidence that it lacked has come."""

    def __init__(self, store: ShownStore) -> None:
        self._store = store
        self._items: dict[Hashable, _Item] = {}
        self._generation = store.generation

    def drop_outdated(self) -> None:
        if self._generation != self._store.generation:
            self._generation = self._store.generation
            self._items.clear()

    def use(
        self, key: Hashable, size: int, make: Callable[[StoreReader], T], write: Callable[[T], str]
    ) -> str:
        """Writes a page from what `make` gives or gave for `key`, after fetching what either missed."""

        def read(reader: StoreReader) -> str:
            self.drop_outdated()
            item = self._items.pop(key, None)
            if not item or self._has_gained(item.reader):
                item = _Item(make(reader), reader, size)
            self._keep(key, item)
            try:
                return write(item.value)
            finally:
                reader.wanted |= item.reader.wanted

        return self._store.fetch_for(read)

    def _has_gained(self, reader: StoreReader) -> bool:
        is_here = {"object": self._store.cas.has, "run": self._store.catalog.entries.__contains__}
        return any(is_here[kind](key) for kind, key in reader.wanted if kind in is_here)

    def _keep(self, key: Hashable, item: _Item) -> None:
        items = self._items
        while items and (
            len(items) >= _MOST_KEPT
            or item.size + sum(kept.size for kept in items.values()) > _MOST_KEPT_BYTES
        ):
            del items[next(iter(items))]
        items[key] = item
