"""Takes runs, acts and objects from a remote into a store. Nothing counts before it is checked.

The store verifies after every step. What is left at the remote for later gets a tombstone that says so.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

from evalpin.engine.exchange import merge_events, sign_withheld
from evalpin.engine.reach import (
    ReachableObjects,
    RunObjects,
    reachable_from,
    reachable_from_runs,
    with_sources,
)
from evalpin.engine.retention.purge import erase
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import Store
from evalpin.errors import NotFoundError
from evalpin.findings import AuditFinding, Progress, no_progress
from evalpin.ledger import chain
from evalpin.records.acts import Promotion, SignOff, Tag, Tombstone
from evalpin.records.base import kind_of
from evalpin.records.decision import GateDecision, JudgeValidation
from evalpin.records.digest import Digest
from evalpin.records.event import Event, type_of
from evalpin.records.run import RunId, Source
from evalpin.records.workflow import Tree
from evalpin.sync.checks import Trust, check_runs, refuse_damage, signers_of, sources_first, untrusted
from evalpin.sync.incoming import StagingCas
from evalpin.sync.remote.bucket import in_parallel
from evalpin.sync.remote.download import Download
from evalpin.sync.remote.executions import runs_of_execution
from evalpin.sync.remote.layout import Purges, Remote, RunEntry, sign_offs_folder
from evalpin.sync.remote.name_entries import name_folder
from evalpin.sync.remote.notes import Leads
from evalpin.sync.remote.objects import RemoteObjects, batched
from evalpin.sync.tombstones import Tombstones
from evalpin.sync.transfer import RUNS_PER_BATCH, Transfer, count_events

_ASKED_ONE_BY_ONE = 4
_DIGEST = re.compile(rb"blake3:[0-9a-f]{64}")


def left_at(url: str) -> str:
    return f"left at {url}, to be fetched when it is needed"


class Fetcher:
    """Copies from a remote into a store, with `deep` the objects too. A method that raises has added no run."""

    def __init__(
        self,
        store: Store,
        remote: Remote,
        *,
        deep: bool = False,
        trust: Trust = None,
        progress: Progress = no_progress,
    ) -> None:
        self.store, self.remote, self.deep = store, remote, deep
        self.transfer = Transfer(remote.url)
        self._trust, self._progress = trust, progress

    @cached_property
    def tombstones(self) -> Tombstones:
        return Tombstones(self.store.ledger.acts(Tombstone))

    def take_purges(self) -> None:
        """Takes the remote's purges and erases the local copies, also those that a killed pull left."""
        purges = self.remote.purges()
        self._merge(self.remote.read_acts(purges.keys, self.tombstones.ids))
        if present := list(filter(self.store.cas.has, purges.objects & self.tombstones.purged)):
            erase(self.store, present)

    def take_validations(self) -> None:
        known = {event.event_id for event in self.store.ledger.acts(JudgeValidation)}
        events = self.remote.read_acts(self.remote.bucket.keys("validations"), known)
        self._take_acts(events, [digest for e in events for digest in (e.record.labels, e.record.gate_input)])

    def take_sign_offs(self, *decisions: Digest) -> None:
        """Takes the sign-offs of these decisions, or without any those of all."""
        folders = set(map(sign_offs_folder, decisions))
        listed = folders if 0 < len(folders) <= _ASKED_ONE_BY_ONE else ["signoffs"]
        keys = [key for folder in listed for key in self.remote.bucket.keys(folder)]
        keys = [key for key in keys if not folders or key.rpartition("/")[0] in folders]
        known = {event.event_id for event in self.store.ledger.acts(SignOff)}
        events = self.remote.read_acts(keys, known)
        for event in events:
            log = self._held(event.record.run_id)
            if log and (not log.verdict or log.verdict.gate_decision != event.record.gate_decision):
                message = f"run {log.run_id} did not reach the decision that it signs off"
                refuse_damage([AuditFinding("bad_reference", f"{event.type} {event.event_id}", message)])
        self._merge(events)

    def take_reference(self, reference: str) -> None:
        """Takes the run that an id, a prefix or a promoted name means, if the remote has it."""
        if not re.fullmatch("[0-9a-f]{7,}", reference) and self.take_named(Promotion, reference):
            return
        if re.fullmatch("[0-9a-f]{32}", reference):
            found = [reference] if self.remote.read_run(reference) else []
        else:
            found = sorted(self.remote.runs(reference)) if re.fullmatch("[0-9a-f]+", reference) else []
        if len(found) > 1:
            raise NotFoundError(
                f"several runs at {self.remote.url} begin with {reference!r}; give more digits"
            )
        self.take_runs(found)

    def take_known_runs(self, run_ids: Collection[RunId]) -> None:
        """Takes those of these runs that the remote has. Their baselines stay there until they are asked for."""
        ids = sorted(run_id for run_id in run_ids if re.fullmatch("[0-9a-f]{32}", run_id))
        for batch in batched(ids, RUNS_PER_BATCH):
            entries = filter(None, in_parallel(self.remote.read_run, batch))
            self.take_runs([entry.log.run_id for entry in entries], baselines=False)

    def take_executions(self, execution: Digest) -> None:
        listed = [each for each in runs_of_execution(self.remote.bucket, execution) if not self._held(each)]
        self.take_runs([entry.log.run_id for entry in in_parallel(self.remote.read_run, listed) if entry])

    def take_named(self, kind: type[Tag | Promotion], name: str, earlier: Collection[Digest] = ()) -> bool:
        """Takes the last events of a name, and goes back to the `earlier` ones."""
        steps = self.remote.name_entries.steps(name_folder(type_of(kind), name))
        if events := steps.tail(self.store.ledger.acts_of(kind, name), earlier):
            self.take_name(events)
        return bool(events)

    def take_name(self, events: Sequence[Event]) -> None:
        """Takes a name's history or the end of it, after the runs or objects that it means now."""
        self._check_signers(events)
        acts = [event.record for event in chain.heads(events)]
        self.take_runs([a.run_id for a in acts if isinstance(a, Promotion) and not self._held(a.run_id)])
        if before := chain.unheld(events):
            held = self.store.ledger.acts_of(type(acts[0]), acts[0].name)
            before -= {event.event_id for event in held} | chain.unheld(held)
            reason = f"the earlier history of {acts[0].name!r} is {left_at(self.remote.url)}"
            self.tombstones.add(merge_events(self.store, sign_withheld(self.store, before, reason)))
        self._take_acts(events, [act.target for act in acts if not isinstance(act, Promotion)])

    def take_runs(self, run_ids: Collection[RunId], *, baselines: bool = True) -> list[RunLog]:
        """Takes and returns these runs and their sources. One that is here already gets the objects that it lacks."""
        if not run_ids:
            return []
        entries, logs = self._read_runs(run_ids, baselines)
        events = [event for log in sources_first(entry.log for entry in entries) for event in log.events]
        sent = [event for entry in entries for event in entry.tombstones]
        self._check_signers([*events, *sent])
        staging, excused = StagingCas(self.store), Tombstones(sent)

        def needed() -> set[Digest]:
            return reachable_from_runs(staging, (entry.log for entry in entries)).objects

        with self.store.cas.lease():
            download = self._download(staging, entries)
            if self.deep:
                refuse_damage(download.take(needed, thorough=True))
            findings, _ = check_runs(staging, logs, self.store.ledger.acts(JudgeValidation))
            refuse_damage(finding for finding in findings if finding.kind != "missing_object")
            absent = staging.lacks(needed())
            unexplained = [digest for digest in absent if not self.tombstones.explain_for_good(digest)]
            self._merge(list({event: None for digest in unexplained for event in excused.of(digest)}))
            self._settle(staging, absent, download.expiries)
            self._merge(events)
        if not self.deep:
            Leads(self.store, self.remote.url).add(entries)
        return [entry.log for entry in entries]

    def take_objects(self, digests: Collection[Digest]) -> None:
        """Takes objects: a workflow with its records, a tree with its files. What the remote lacks is no error."""
        if not (digests := set(digests) - self.tombstones.purged):
            return
        staging, purges = StagingCas(self.store), self.remote.purges()

        def wanted() -> set[Digest]:
            reach = reachable_from(staging, [digest for digest in digests if digest in staging.waiting])
            trees = any(kind_of(staging.waiting.get(digest, b"")) == Tree.__name__ for digest in digests)
            found = {*digests, *(reach.objects if trees else reach.records)}
            return found - purges.objects - self.tombstones.purged

        with self.store.cas.lease():
            absent = self._follow_leads(staging, digests, wanted)
            # An object that nobody asked for is named by a record that has just arrived.
            unfinished = absent if absent <= digests else digests & (absent | staging.waiting.keys())
            run_ids = with_sources(self._runs_naming(unfinished), self._sources_with_its_inputs)
            entries = list(filter(None, in_parallel(self.remote.read_run, run_ids)))
            download = self._download(staging, entries)
            refuse_damage(_corrupt(download.take(wanted, thorough=True)))
            decisions = (data for data in staging.waiting.values() if kind_of(data) == GateDecision.__name__)
            if any(GateDecision.decode(data).facts.validations for data in decisions):
                self.take_validations()
            named = staging.lacks(reachable_from(staging, staging.waiting).objects)
            self._take_purges_of([*digests, *named], purges)
            self._settle(staging, named, download.expiries)

    def _sources_with_its_inputs(self, run_id: RunId) -> list[Source]:
        """A machine that decides a run again need not fetch its inputs, so only the source's packs may hold them."""
        log = self._held(run_id)
        return [source for source in log.run.sources if source.role == "evidence"] if log else []

    def _follow_leads(
        self, staging: StagingCas, digests: Collection[Digest], wanted: Callable[[], set[Digest]]
    ) -> set[Digest]:
        """Fetches what lies in the first packs of the runs that name `digests`, and returns what is still absent."""
        leads = Leads(self.store, self.remote.url).packs(staging.lacks(digests))
        moved = self.remote.hints(leads) if self.remote.generation else {}
        objects = RemoteObjects(self.remote.bucket, progress=self._progress, transfer=self.transfer)
        objects.learn(pack for run_id, lead in leads.items() for pack in moved.get(run_id) or [lead])
        while not objects.places.keys().isdisjoint(absent := staging.lacks(wanted())):
            objects.fetch(staging, absent)
        return set(absent)

    def _take_purges_of(self, digests: Iterable[Digest], purges: Purges) -> None:
        """Takes only the purges that explain these objects, since a team's are many and each costs a request."""
        self._merge(self.remote.read_acts(purges.keys_of(digests), self.tombstones.ids))

    def _take_acts(self, events: Sequence[Event], named: Collection[Digest]) -> None:
        """Takes acts. They do not say what their sender held back, so an absent object is no damage."""
        self._check_signers(events)
        staging = StagingCas(self.store)

        def needed() -> set[Digest]:
            return reachable_from(staging, named).objects

        with self.store.cas.lease():
            if named:
                if self.deep:
                    refuse_damage(_corrupt(self._download(staging, []).take(needed, thorough=False)))
                self._settle(staging, staging.lacks(needed()))
            self._merge(events)

    def _read_runs(self, run_ids: Collection[RunId], baselines: bool) -> tuple[list[RunEntry], list[RunLog]]:
        """Reads the entries to take. Also returns their logs, with those of the sources that are here already."""
        entries = dict(zip(run_ids, in_parallel(self.remote.read_run, list(run_ids)), strict=True))
        refuse_damage(
            AuditFinding("missing_run", f"run {run_id}", f"it is not at {self.remote.url}")
            for run_id, entry in entries.items()
            if not entry
        )
        logs: dict[RunId, RunLog | None] = {run_id: entry and entry.log for run_id, entry in entries.items()}

        def sources_of(run_id: RunId) -> Sequence[Source]:
            if run_id not in logs:
                logs[run_id] = self._held(run_id)
                if not logs[run_id] and (entry := self.remote.read_run(run_id)):
                    entries[run_id], logs[run_id] = entry, entry.log
            sources = log.run.sources if (log := logs[run_id]) else ()
            return [source for source in sources if baselines or source.role != "baseline"]

        with_sources(run_ids, sources_of)
        return list(filter(None, entries.values())), list(filter(None, logs.values()))

    def _download(self, staging: StagingCas, entries: Sequence[RunEntry]) -> Download:
        remote_objects = RemoteObjects(self.remote.bucket, progress=self._progress, transfer=self.transfer)
        return Download(self.remote, remote_objects, staging, entries, self.tombstones.purged)

    def _settle(self, staging: StagingCas, absent: Iterable[Digest], expiries: Sequence[Event] = ()) -> None:
        """Gives each absent object a tombstone, and then lets the records that name them into the store."""
        unexplained = [digest for digest in absent if not self.tombstones.explain_for_good(digest)]
        # An expiry speaks for its own run. A record that others were waiting for may show that they need the same.
        if not any(digest in self.tombstones for digest in staging.waiting):
            expired = Tombstones(expiries)
            unexplained = [digest for digest in unexplained if digest not in expired]
        if stones := sign_withheld(self.store, unexplained, left_at(self.remote.url)):
            self.tombstones.add(merge_events(self.store, stones))
        self._merge(expiries)  # last, since the last tombstone is the reason that a reader is given
        staging.settle()

    def _merge(self, events: Sequence[Event]) -> None:
        self._check_signers(events)
        new = merge_events(self.store, events) if events else []
        self.tombstones.add(event for event in new if isinstance(event.record, Tombstone))
        count_events(self.transfer, new)

    def _check_signers(self, events: Iterable[Event]) -> None:
        for event in events:
            run_id = event.workflow_run_id
            place = f"run {run_id}" if run_id else f"{event.type} {event.event_id}"
            refuse_damage(untrusted(signers_of([event]), self._trust, place))

    def _held(self, run_id: RunId) -> RunLog | None:
        events = self.store.ledger.events(run_id)
        return RunLog.of(events) if events and events[-1].type == chain.COMPLETED else None

    def _runs_naming(self, digests: Collection[Digest]) -> list[RunId]:
        """For each object, the last run whose events name it. That run's entry says which packs hold it."""
        unseen, runs = {digest.encode() for digest in digests}, set[RunId]()
        segments = self.store.ledger.snapshot()[0]
        for number in reversed(segments.numbers) if unseen else ():
            for line in reversed(segments.read(number).splitlines()):
                found = unseen.intersection(_DIGEST.findall(line))
                if found and (run_id := Event.decode(line).workflow_run_id):
                    runs.add(run_id)
                    unseen -= found
            if not unseen:
                break
        if unseen and self.remote.generation:
            runs |= self._runs_reaching({digest.decode() for digest in unseen})
        return sorted(runs)

    def _runs_reaching(self, digests: set[Digest]) -> set[RunId]:
        """For each tree or record, which no event names, the newest run that needs it. That run may have expired."""
        reach, runs = ReachableObjects(self.store.cas.read, open_trees=False), set[RunId]()
        for log in filter(None, map(self._held, self.store.ledger.run_ids())):
            if found := digests.intersection(reach.add_run(RunObjects.of(log))):
                runs.add(log.run_id)
                digests = digests - found
            if not digests:
                break
        return runs


def _corrupt(findings: Iterable[AuditFinding]) -> list[AuditFinding]:
    return [finding for finding in findings if finding.kind == "corrupt_object"]
