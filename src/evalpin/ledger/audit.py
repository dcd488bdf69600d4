"""Checks a whole ledger in one pass, and holds in memory only the runs that are open at that point."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from evalpin.errors import StoreError, UnsupportedError
from evalpin.findings import AuditFinding, Progress
from evalpin.ledger import chain
from evalpin.ledger.checkpoint import Checkpoint, TreeHead, signer_line_of
from evalpin.ledger.index import build_index, index_path
from evalpin.ledger.ledger import LedgerReader
from evalpin.ledger.left_out import withheld_by
from evalpin.ledger.merkle import Frontier, leaf_hash
from evalpin.ledger.order import OrderError
from evalpin.ledger.segments import Line, name_of
from evalpin.records.digest import Digest
from evalpin.records.event import Event
from evalpin.records.run import RunId

_HEAD = "ledger/checkpoint"
_KINDS: dict[type[Exception], str] = {
    chain.ChainError: "broken_chain",
    chain.SignatureError: "bad_signature",
    OrderError: "illegal_order",
    UnsupportedError: "later_format",
}


@dataclass
class _OpenRun:
    links: chain.RunChain = field(default_factory=chain.RunChain)
    events: list[Event] = field(default_factory=list)


class LedgerAudit:
    """Checks the ledger as it is at construction. The attributes are complete once `runs` is exhausted."""

    def __init__(
        self, ledger: LedgerReader, trust: Collection[str] | None = None, since: Checkpoint | None = None
    ) -> None:
        self.findings: list[AuditFinding] = []
        self.acts: dict[Digest, Event] = {}
        self.signers: Counter[str] = Counter()
        """How many signatures of each key hold."""
        self.unreadable: set[RunId] = set()
        """The runs that have a finding, and so were not yielded."""
        self.segments, stored = ledger.snapshot()
        self.tree = Frontier()
        self.head: TreeHead | None = None
        self._trust, self._since = trust, since
        self._open: dict[RunId, _OpenRun] = {}
        self._completed: set[RunId] = set()
        self._left_out: set[Digest] = set()
        self._ahead: dict[Event, str] = {}
        """The place of each assignment that came before one that it cites."""
        self._signer_line = ""
        self._last = "ledger"
        try:
            self.head = None if stored is None else TreeHead.decode(stored)
        except StoreError as error:
            self._report("corrupt_checkpoint", _HEAD, str(error))

    def runs(self, progress: Progress) -> Iterator[list[Event]]:
        """Yields the events of each sound run as it completes, then those of the unfinished ones."""
        sizes = {number: self.segments.path(number).stat().st_size for number in self.segments.numbers}
        done, total = 0, sum(sizes.values())
        if self.head:
            self._check_signer(self.head.key, _HEAD)
        for line in self.segments.lines():
            self._last = f"ledger/{name_of(line.segment)}:{line.number}"
            if line.number == 1:
                progress("events", done, total)
                done += sizes[line.segment]
            self._grow_tree(line)
            if events := self._take(line):
                yield events
        self._check_completed_names()
        self._check_files()
        self._check_end()
        progress("events", total, total)
        for run_id, run in self._open.items():
            self._report(
                "unfinished_run", f"run {run_id}", "it is running or was killed; nobody has signed it yet"
            )
            yield run.events

    def _take(self, line: Line) -> list[Event] | None:
        run_id = None
        try:
            event = Event.decode(line.data)
            run_id = event.workflow_run_id
            if run_id:
                return self._take_in_run(run_id, event)
            if event.event_id in self.acts:
                raise chain.ChainError(f"this {event.type} is in the ledger twice")
            chain.check_act(event, self.acts, self._left_out)
            if not all(event_id in self.acts for event_id in chain.cited_by(event)):
                self._ahead[event] = self._last
            self._left_out.update(withheld_by(event))
            self.acts[event.event_id] = event
            self._count_signature(event)
        except (StoreError, UnsupportedError) as error:
            message = f"run {run_id}: {error}" if run_id else str(error)
            self._report(_KINDS.get(type(error), "corrupt_event"), self._last, message)
            if run_id:
                self.unreadable.add(run_id)
                self._open.pop(run_id, None)
        return None

    def _take_in_run(self, run_id: RunId, event: Event) -> list[Event] | None:
        if run_id in self.unreadable:
            return None
        if run_id in self._completed:
            raise OrderError(f"event {event.sequence} ({event.type}) follows workflow.completed")
        run = self._open.get(run_id) or self._open.setdefault(run_id, _OpenRun())
        run.links.take(event)
        run.events.append(event)
        if not run.links.order.completed:
            return None
        self._completed.add(run_id)
        self._count_signature(event)
        return self._open.pop(run_id).events

    def _check_completed_names(self) -> None:
        """Checks the links to events that were left at the remote at first, and have come since."""
        for event, place in self._ahead.items():
            try:
                chain.check_links(event, self.acts, self._left_out)
            except chain.ChainError as error:
                self._report("broken_chain", place, str(error))

    def _count_signature(self, event: Event) -> None:
        assert event.signature
        self._check_signer(event.signature.key, self._last)

    def _check_signer(self, key: str, place: str) -> None:
        if self._trust is not None and key not in self._trust and key not in self.signers:
            self._report(
                "untrusted_key", place, f"this is the first signature by {key}, which is not trusted"
            )
        self.signers[key] += 1

    def _grow_tree(self, line: Line) -> None:
        leaf = leaf_hash(line.data)
        self.tree.append(leaf)
        self._signer_line = self._signer_line or signer_line_of(leaf)
        head = self.head if self.head and self.head.checkpoint.size == self.tree.size else None
        if head and self._matches(head.checkpoint, _HEAD) and head.end != line.end:
            self._report("corrupt_checkpoint", _HEAD, f"it should say that its last line is {self._last}")
        if self._since and self._since.size == self.tree.size:
            self._matches(self._since, "--since")

    def _matches(self, checkpoint: Checkpoint, place: str) -> bool:
        if (checkpoint.origin, checkpoint.root) == (self._signer_line, self.tree.root()):
            return True
        message = f"the {checkpoint.size:,} events up to {self._last} are not the ones that it signed"
        self._report("rewritten_ledger", place, message)
        return False

    def _check_files(self) -> None:
        segments = self.segments
        for before, number in zip([0, *segments.numbers], segments.numbers, strict=False):
            if number != before + 1:
                self._report("truncated_ledger", f"ledger/{name_of(before + 1)}", "this segment is gone")
            if number == segments.end.segment:
                break
            data, index = segments.read(number), index_path(segments, number)
            if not data.endswith(b"\n"):
                self._report("truncated_ledger", f"ledger/{name_of(number)}", "it ends inside a line")
            if index.exists() and index.read_bytes() != build_index(data):
                self._report("corrupt_index", f"ledger/{index.name}", "it does not describe its segment")
        for name in segments.strays:
            self._report("corrupt_event", f"ledger/{name}", "this file is not a segment of the ledger")

    def _check_end(self) -> None:
        size, covered = self.tree.size, self.head.checkpoint.size if self.head else 0
        for checkpoint, name in ((self.head and self.head.checkpoint, _HEAD), (self._since, "--since")):
            if checkpoint and checkpoint.size > size:
                message = f"the ledger ends here after {size:,} events, but {name} covers {checkpoint.size:,}"
                self._report("truncated_ledger", self._last, message)
        if self.segments.torn_bytes and covered <= size:
            message = f"{self.segments.torn_bytes:,} bytes of an unfinished write; the next writer drops them"
            self._report("torn_line", f"ledger/{name_of(self.segments.end.segment)}", message)
        if size > covered:
            self._report(
                "not_checkpointed", self._last, f"no checkpoint covers the last {size - covered:,} events"
            )
        if self._since:
            self._check_since_signature(self._since)

    def _check_since_signature(self, since: Checkpoint) -> None:
        keys = [key for key in (self.signers if self._trust is None else self._trust) if since.names(key)]
        if not keys and self._trust is None:
            self._report(
                "unknown_signer", "--since", "the store does not hold the key that signed it; use --trust"
            )
        elif not keys:
            self._report("untrusted_key", "--since", "no trusted key signed it")
        elif not any(map(since.is_signed_by, keys)):
            self._report("bad_signature", "--since", "its signature does not hold")

    def _report(self, kind: str, place: str, message: str) -> None:
        self.findings.append(AuditFinding(kind, place, message))
