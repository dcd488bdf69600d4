"""Sends a remote what it lacks. Nothing goes before what it refers to, so a push can be cut at any point."""

from collections.abc import Sequence
from functools import cached_property

from evalpin.engine.exchange import sign_withheld
from evalpin.engine.reach import RunObjects
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store
from evalpin.errors import MissingObjectError
from evalpin.findings import Progress, no_progress
from evalpin.records.acts import SignOff, Tombstone
from evalpin.records.decision import JudgeValidation
from evalpin.records.digest import Digest
from evalpin.records.event import Event
from evalpin.records.run import RunId
from evalpin.sync.checks import dependency_levels, sources_first
from evalpin.sync.egress import BY_EGRESS, Egress, Outgoing
from evalpin.sync.remote.bucket import in_parallel
from evalpin.sync.remote.executions import index_executions
from evalpin.sync.remote.layout import Remote, RunEntry, act_keys, run_key
from evalpin.sync.remote.notes import Leads
from evalpin.sync.remote.objects import RemoteObjects, batched
from evalpin.sync.remote.on_demand import remote_url
from evalpin.sync.remote.sending.expired_baselines import expired_baselines
from evalpin.sync.remote.sending.names import send_names
from evalpin.sync.remote.sending.objects import ObjectSender, erase_purged
from evalpin.sync.tombstones import Tombstones
from evalpin.sync.transfer import RUNS_PER_BATCH, Transfer


def push(
    store: Store, url: str | None = None, *, withhold: bool = False, progress: Progress = no_progress
) -> Transfer:
    """Sends all finished runs and all acts to `url`, by default the store's remote. It needs no lock."""
    remote = Remote(remote_url(store, url))
    remote.make()
    pusher = _Pusher(store, remote, withhold, progress)
    with store.cas.hold():
        pusher.send_purges()
        pusher.send_validations()
        pusher.send_runs()
        pusher.send_sign_offs()
    send_names(store, remote, pusher)
    with store.cas.hold():
        pusher.objects.confirm()
        pusher.restore_baselines()
    return pusher.transfer


class _Pusher:
    def __init__(self, store: Store, remote: Remote, withhold: bool, progress: Progress) -> None:
        self.store, self.remote, self.withhold = store, remote, withhold
        self.transfer = Transfer(remote.url)
        self.stones = store.ledger.acts(Tombstone)
        self.tombstones = Tombstones(self.stones)
        self.purges = remote.purges()
        self.purged = self.tombstones.purged | self.purges.objects
        self.egress = Egress(store.cas, self.purged, withhold=withhold)
        self.objects = ObjectSender(store.cas, remote, self.purged, self.transfer, progress)
        self.skipped: set[RunId] = set()

    def send_purges(self) -> None:
        """Sends purges and erases their objects. The tombstone goes first, so no absence is unexplained."""
        keys = {key: event for event in self.stones for key in act_keys(event) if key not in self.purges.keys}
        self._write_acts(keys)
        if pending := self.tombstones.purged - self.purges.erased:
            remote_objects = RemoteObjects(self.remote.bucket)
            remote_objects.search(pending)
            erase_purged(self.remote, remote_objects, pending)
            for folder in ("packs", "large"):
                self.remote.bucket.drop_unfinished(folder)
            in_parallel(self.remote.mark_erased, sorted(pending))

    def send_runs(self) -> None:
        # Settling a race fetches another job's run, and its tombstones say what stayed at the remote.
        self.tombstones = Tombstones(self.store.ledger.acts(Tombstone))
        fetched = self._fetched_from_here()
        run_ids = [run_id for run_id in self.store.ledger.run_ids() if run_id not in fetched]
        keys = [run_key(run_id, whole=whole) for run_id in run_ids for whole in (True, False)]
        present = self.remote.present(keys, "runs")
        partial = {run_id for run_id in run_ids if run_key(run_id, whole=False) in present}
        due = [
            run_id
            for run_id in run_ids
            if run_key(run_id, whole=True) not in present and not (self.withhold and run_id in partial)
        ]
        for batch in batched(sources_first(map(self.store.log, due)), RUNS_PER_BATCH):
            self._send_batch(batch, partial)

    def send_validations(self) -> None:
        new = self._absent_acts(JudgeValidation, "validations")
        records = [event.record for event in new.values()]
        self.objects.send(
            [self.egress.of_validation(record) for record in records],
            [digest for record in records for digest in (record.labels, record.gate_input)],
        )
        self._write_acts(new)
        self.objects.confirm()

    def send_sign_offs(self) -> None:
        self._write_acts(self._absent_acts(SignOff, "signoffs"))

    def send_tagged(self, target: Digest) -> None:
        self.objects.send([self.egress.of_tag(target, self._guarded)], [target])

    def restore_baselines(self) -> None:
        """Sends the evidence again of a baseline that gc expired before it was promoted, if this store has it."""
        if self.transfer.acts:
            self.objects.catch_up()
        logs = expired_baselines(self.store, self.remote) if self.remote.generation else []
        outgoings = {log.run_id: self.egress.of_run(log) for log in logs}
        self.objects.remote_objects.learn_unretired(self.remote.hinted_packs(outgoings))
        self.objects.send(list(outgoings.values()))
        self.objects.write_run_hints(outgoings)
        self.objects.confirm(outgoings)

    def _fetched_from_here(self) -> set[RunId]:
        """The runs that came from this remote and left their inputs there, unless it has been emptied since."""
        workflows = Leads(self.store, self.remote.url).workflows()
        fetched = {run_id for run_id, workflow in workflows.items() if not self.store.cas.has(workflow)}
        return fetched if fetched and self.remote.read_run(min(fetched)) else set()

    def _send_batch(self, logs: Sequence[RunLog], partial: set[RunId]) -> None:
        outgoings: dict[RunId, Outgoing] = {}
        for log in logs:
            outgoing = self._outgoing(log)
            if outgoing and (_is_whole(outgoing) or log.run_id not in partial):
                outgoings[log.run_id] = outgoing
            elif log.run_id not in partial:
                self.skipped.add(log.run_id)
        self.objects.send(list(outgoings.values()))

        def write(log: RunLog) -> bool:
            outgoing = outgoings[log.run_id]
            stones = []
            for reason, digests in outgoing.withheld.items():
                stones += sign_withheld(self.store, digests, reason)
            packs_of, roots = self.objects.remote_objects.packs_of, RunObjects.of(log)
            lead = packs_of([roots.gate_input or roots.workflow])  # A reader of its rows then needs no other.
            entry = RunEntry(list(dict.fromkeys([*lead, *packs_of(outgoing.objects)])), log, stones)
            return self.remote.write_run(entry, whole=_is_whole(outgoing))

        if self.remote.generation:  # the hint of a partial run does not lead to what this push has added
            self.objects.write_run_hints({run_id: outgoings[run_id] for run_id in partial & outgoings.keys()})
        index_executions(self.remote.bucket, (log for log in logs if log.run_id in outgoings))
        for level in dependency_levels(log for log in logs if log.run_id in outgoings):
            self.transfer.runs += sum(in_parallel(write, level))
        self.objects.confirm(outgoings)

    def _outgoing(self, log: RunLog) -> Outgoing | None:
        """A run's objects, or None if it is unfinished or lacks what a receiver needs to check its decision."""
        if not log.completion:
            return None
        outgoing = self.egress.of_run(log)
        absent = [digest for digest in outgoing.objects - self.purged if not self.store.cas.has(digest)]
        for digest in absent:
            if digest not in self.tombstones:
                raise MissingObjectError(digest, f"of run {log.run_id[:12]} is missing; run `evalpin verify`")
            stone = self.tombstones.of(digest)[-1].record
            reason = f"{stone.how} in the store that sent it: {stone.reason}"
            outgoing.withheld.setdefault(reason, set()).add(digest)
        lacks_source = any(s.run_id in self.skipped for s in log.run.sources if s.role != "baseline")
        if lacks_source or not (outgoing.reach.records | outgoing.reach.gate).isdisjoint(absent):
            self.transfer.notices.append(f"run {log.run_id[:12]} was not sent: pull all of it first")
            return None
        return outgoing

    def _absent_acts(self, kind: type[JudgeValidation | SignOff], folder: str) -> dict[str, Event]:
        keys = {key: event for event in self.store.ledger.acts(kind) for key in act_keys(event)}
        present = self.remote.present(keys, folder)
        return {key: event for key, event in keys.items() if key not in present}

    def _write_acts(self, keys: dict[str, Event]) -> None:
        self.transfer.acts += sum(in_parallel(lambda key: self.remote.write_act(key, keys[key]), list(keys)))

    @cached_property
    def _guarded(self) -> set[Digest]:
        logs = map(self.store.log, self.store.ledger.run_ids())
        return {digest for log in logs for digest in self.egress.guarded(log)}


def _is_whole(outgoing: Outgoing) -> bool:
    """Whether no later push can add to a run. What an egress list holds back, no machine will ever send."""
    return outgoing.withheld.keys() <= {BY_EGRESS}
