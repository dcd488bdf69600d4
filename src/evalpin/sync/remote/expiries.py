"""The tombstones that `gc --remote` leaves. Each belongs to one run, and explains an absence for no other."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from evalpin.cas import CasReader
from evalpin.engine.reach import ReachableObjects, RunObjects, reachable_from
from evalpin.engine.run_log import RunLog
from evalpin.errors import StoreError
from evalpin.ledger import chain
from evalpin.records.acts import Tombstone
from evalpin.records.digest import PREFIX, Digest
from evalpin.records.event import Event
from evalpin.records.run import RunId
from evalpin.sync.checks import encode_events
from evalpin.sync.remote.bucket import Bucket, in_parallel

_FOLDER = "expired"
_KEY = re.compile(r"expired/[0-9a-f]{2}/([0-9a-f]{32})/[0-9a-f]{64}")
_LISTED_ONE_BY_ONE = 16


class Expiries:
    """Reads and writes the tombstones of expired runs. All that it returns is checked."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._events: dict[str, Event] = {}

    def of_all_runs(self) -> dict[RunId, list[Event]]:
        return self._read(self._bucket.keys(_FOLDER))

    def of_runs(self, run_ids: Collection[RunId]) -> dict[RunId, list[Event]]:
        """The tombstones of those of these runs that have any."""
        folders = set(map(_folder_of, run_ids))
        listed = folders if len(folders) <= _LISTED_ONE_BY_ONE else set(map(_parent, folders))
        listings = in_parallel(lambda folder: list(self._bucket.keys(folder)), sorted(listed))
        return self._read(key for keys in listings for key in keys if _parent(key) in folders)

    def write(self, run_id: RunId, event: Event) -> None:
        self._bucket.create(_key_of(run_id, event), encode_events([event]))

    def explain(
        self, cas: CasReader, logs: Sequence[RunLog], absent: Iterable[Digest]
    ) -> tuple[set[Digest], list[Event]]:
        """Those `absent` objects that expired for each of these runs that needs them, and the tombstones that say so.

        A tombstone that names a tree stands for the tree's files too.
        """
        stones = self.of_runs([log.run_id for log in logs])
        if not stones:
            return set(), []
        expired, owed = _Objects(), _Objects()
        for log in logs:
            named = {digest for event in stones.get(log.run_id, ()) for digest in event.record.objects}
            reach = ReachableObjects(cas.read, open_trees=False)
            reach.add_run(RunObjects.of(log))
            expired.add(reach, (reach.files | reach.raw) & named)
            owed.add(reach, reach.objects - named)
        explained = (expired.with_files(cas) - owed.with_files(cas)).intersection(absent)
        return explained, [event for events in stones.values() for event in events]

    def _read(self, keys: Iterable[str]) -> dict[RunId, list[Event]]:
        runs = {match[0]: match[1] for match in map(_KEY.fullmatch, keys) if match}
        new = sorted(runs.keys() - self._events.keys())
        self._events.update(
            zip(new, in_parallel(lambda key: self._read_one(key, runs[key]), new), strict=True)
        )
        found = defaultdict(list)
        for key, run_id in runs.items():
            found[run_id].append(self._events[key])
        return dict(found)

    def _read_one(self, key: str, run_id: RunId) -> Event:
        try:
            event = Event.decode((self._bucket.read(key) or b"").removesuffix(b"\n"))
            chain.check_act(event, {})
            stone = event.record
            is_expiry = isinstance(stone, Tombstone) and stone.how == "expired"
            if (
                not is_expiry
                or key != _key_of(run_id, event)
                or not stone.reason.endswith(reason_for(run_id, ""))
            ):
                raise StoreError("it holds another event")
        except StoreError as error:
            raise StoreError(f"{self._bucket.url}/{key} is damaged: {error}") from None
        return event


class _Objects:
    """Objects of several runs, whose trees are opened once for all of them."""

    def __init__(self) -> None:
        self._digests, self._trees = set[Digest](), set[Digest]()

    def add(self, reach: ReachableObjects, digests: set[Digest]) -> None:
        self._digests |= digests
        self._trees |= digests & reach.files

    def with_files(self, cas: CasReader) -> set[Digest]:
        return self._digests | reachable_from(cas, self._trees).objects


def reason_for(run_id: RunId, command: str) -> str:
    """A tombstone's reason. It ends with the run, so that the signature covers which one is meant."""
    return f"{command}, for run {run_id}"


def _folder_of(run_id: RunId) -> str:
    return f"{_FOLDER}/{run_id[:2]}/{run_id}"


def _key_of(run_id: RunId, event: Event) -> str:
    return f"{_folder_of(run_id)}/{event.event_id.removeprefix(PREFIX)}"


def _parent(key: str) -> str:
    return key.rpartition("/")[0]
