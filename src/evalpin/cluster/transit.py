"""Objects between an engine and its workers, by way of a remote. Each is checked against its digest on arrival."""

from collections.abc import Collection
from typing import NamedTuple

from evalpin.engine.execute.attempts.attempt import Task
from evalpin.engine.reach import reachable_from
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow
from evalpin.errors import RemoteError
from evalpin.records.digest import Digest
from evalpin.sync.incoming import StagingCas
from evalpin.sync.remote.layout import Remote
from evalpin.sync.remote.objects import RemoteObjects
from evalpin.sync.remote.sending.hints import Hints


class Route(NamedTuple):
    """The packs that hold some objects."""

    url: str
    passing: list[str]
    """The packs in the session's own folder."""
    kept: list[str]
    """The packs that an earlier push left at the remote."""


class Transit:
    def __init__(self, url: str, session: str) -> None:
        self._remote, self._folder = Remote(url), f"transit/{session}"
        self._passing = RemoteObjects(self._remote.bucket, f"{self._folder}/")
        self._kept = RemoteObjects(self._remote.bucket)
        self._workflows: set[Digest] = set()

    def send_inputs(self, store: Store, workflow: Digest, digests: Collection[Digest]) -> Route:
        """Uploads a task's inputs. What was pushed before is not sent again, unless it has been purged since."""
        if workflow not in self._workflows:
            self._workflows.add(workflow)
            trees = [tree.digest() for tree in Workflow.load(store, workflow).stored_trees(store)]
            if self._remote.generation_changed():
                self._kept.forget_retired()
            Hints(self._remote, self._kept, store.cas, [workflow], trees)
            for digest in self._remote.purges().objects:
                self._kept.places.pop(digest, None)
        return self.send(store, digests)

    def send(self, store: Store, digests: Collection[Digest]) -> Route:
        new = sorted(digest for digest in digests if digest not in self._kept.places)
        self._passing.send(store.cas, new)
        return Route(self._remote.url, self._passing.packs_of(new), self._kept.packs_of(digests))

    def receive_inputs(self, store: Store, route: Route, task: Task) -> None:
        self.receive(store, route, [task.workflow, *task.objects])
        while self.receive(store, route, reachable_from(store.cas, [task.workflow]).objects):
            pass  # the records that arrived may name further objects

    def receive(self, store: Store, route: Route, digests: Collection[Digest]) -> bool:
        """Downloads those of these objects that the store lacks, and returns whether it lacked any."""
        staging = StagingCas(store)
        if not (absent := staging.lacks(digests)):
            return False
        for remote_objects, packs in ((self._passing, route.passing), (self._kept, route.kept)):
            remote_objects.learn(packs)
            remote_objects.fetch(staging, staging.lacks(absent))
        for digest in staging.lacks(absent):
            fault = (self._passing.damage | self._kept.damage).get(digest, f"it is not at {route.url}")
            raise RemoteError(f"cannot fetch object {digest}: {fault}")
        staging.settle()
        return True

    def probe(self) -> None:
        """Makes one small request, to learn whether the remote answers."""
        self._remote.bucket.has("format")

    def remove(self) -> None:
        self._remote.bucket.delete_folder(self._folder)
