"""Writing, finding and merging events."""

import json
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from evalpin.errors import StoreError, UnsupportedError, UsageError
from evalpin.findings import no_progress
from evalpin.ledger import Ledger, chain, merkle, segments
from evalpin.ledger.audit import LedgerAudit
from evalpin.ledger.checkpoint import Checkpoint
from evalpin.ledger.keys import SigningKey
from evalpin.ledger.log import LockedLog
from evalpin.ledger.writer import link
from evalpin.records.acts import Promotion, SignOff, Tag
from evalpin.records.digest import digest_of
from evalpin.records.event import MAX_EVENT_BYTES, Event, Signature
from store_support import (
    BEGIN,
    DIGEST,
    DONE,
    END,
    GOOD_RUN,
    START,
    STDOUT,
    contents,
    edit_lines,
    flip,
    new_id,
    write_run,
)

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


@pytest.fixture
def other(tmp_path):
    """Another machine's ledger, with its own key."""
    ledger = Ledger(tmp_path / "other")
    ledger.key = SigningKey()
    return ledger


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 3000)


def findings(ledger, severity=None):
    audit = LedgerAudit(ledger)
    list(audit.runs(no_progress))
    return {finding.kind for finding in audit.findings if severity in (None, finding.severity)}


def tag(text, name="stable"):
    return Tag(name=name, target=digest_of(text.encode()), actor="me")


def test_the_bytes_of_an_event_are_pinned():
    event = Event.create(DONE, "0" * 32, time=datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC))
    assert event.line == (
        b'{"event_id":"blake3:c3adb2ce76681d6eb5896cab74f549749f3ca3d0b6f885addb465eff90a6bdb3",'
        b'"payload":{"$kind":"Completion","$version":1,"status":"succeeded"},"previous":null,'
        b'"schema_version":1,"sequence":0,"timestamp":"2026-01-02T03:04:05.000000Z",'
        b'"type":"workflow.completed","workflow_run_id":"00000000000000000000000000000000"}'
    )


def test_a_run_reads_back_as_it_was_written(ledger):
    run_id = write_run(ledger)
    events = Ledger(ledger.root).events(run_id)
    assert tuple(event.record for event in events) == GOOD_RUN
    assert [event.sequence for event in events] == list(range(8))
    assert [bool(event.signature) for event in events] == [False] * 7 + [True]
    assert [event.to_json() for event in events] == list(
        map(json.loads, ledger.segments()[0].read_text().splitlines())
    )
    assert not findings(ledger)


def test_reading_an_empty_ledger_creates_nothing(ledger):
    assert ledger.events(new_id()) == ledger.run_ids() == ledger.acts(Tag) == ledger.runs_of(DIGEST) == []
    assert ledger.head(Tag, "stable") is None and not findings(ledger)
    with pytest.raises(UsageError, match="no events"):
        ledger.checkpoint()
    assert not ledger.root.exists() and not os.listdir(os.environ["XDG_CONFIG_HOME"])


def test_users_text_stays_text(ledger):
    decoy = '\n\u2028"name.assigned" Z","type":"workflow.validated","workflow_run_id":"' + "a" * 32 + '"}\n'
    run_id = write_run(ledger, [BEGIN.replace(name=decoy), START, END.replace(message="file \udcff")])
    write_run(ledger, [BEGIN.replace(name="name.assigned")], "b" * 32)
    records = [event.record for event in ledger.events(run_id)]
    assert (records[0].name, records[2].message) == (decoy, "file \\udcff")
    assert ledger.run_ids() == ["b" * 32, run_id] and not ledger.acts(Tag)


def test_an_event_past_the_limit_is_refused(ledger):
    with pytest.raises(UsageError, match="16 MB"):
        ledger.act(tag("a", name="n" * MAX_EVENT_BYTES))


def test_an_illegal_append_writes_nothing_and_the_run_goes_on(ledger):
    with ledger.begin(run_id := new_id()) as writer:
        writer.append(BEGIN)
        with pytest.raises(StoreError, match="before its end"):
            writer.append(START, STDOUT)
        writer.append(*GOOD_RUN[1:])
    assert tuple(event.record for event in ledger.events(run_id)) == GOOD_RUN
    with pytest.raises(StoreError, match="outside a run"):
        ledger.act(DONE)


def test_an_interrupt_just_after_a_write_does_not_fork_the_chain(ledger, monkeypatch):
    def append_then_interrupt(log, events):
        monkeypatch.undo()
        log.append(events)
        raise KeyboardInterrupt

    with ledger.begin(new_id()) as writer:
        writer.append(BEGIN)
        monkeypatch.setattr(LockedLog, "append", append_then_interrupt)
        with pytest.raises(KeyboardInterrupt):
            writer.append(START)
        writer.append(DONE.replace(status="cancelled"))
    assert not findings(ledger)


def test_a_run_left_by_an_exception_is_cancelled(ledger):
    with pytest.raises(KeyError), ledger.begin(run_id := new_id()) as writer:
        writer.append(BEGIN, START)
        raise KeyError
    assert ledger.events(run_id)[-1].record.status == "cancelled"
    assert not findings(ledger)


def begin_and_die(ledger, run_id):
    with ledger.begin(run_id) as writer:
        writer.append(BEGIN, START)
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_later_writer_closes_a_killed_run_but_not_a_live_one(ledger):
    process = FORK.Process(target=begin_and_die, args=(ledger, killed := new_id()))
    process.start()
    process.join()
    assert findings(ledger) == {"unfinished_run", "not_checkpointed"}
    with ledger.begin(live := new_id()) as writer:
        writer.append(BEGIN)
        write_run(Ledger(ledger.root))
        assert ledger.events(killed)[-1].record.status == "cancelled"
        assert len(ledger.events(live)) == 1
        writer.append(*GOOD_RUN[1:])
    assert not findings(ledger)


def write_runs(root):
    for _ in range(4):
        with Ledger(root).begin(new_id()) as writer:
            for record in GOOD_RUN:
                writer.append(record)


def test_eight_processes_on_a_new_ledger_make_one_key_and_one_history(ledger, small_segments):
    processes = [FORK.Process(target=write_runs, args=(ledger.root,)) for _ in range(8)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 8
    assert [len(ledger.events(run_id)) for run_id in ledger.run_ids()] == [8] * 32
    assert {event.signature.key for event in ledger.snapshot()[0].events() if event.signature} == {
        ledger.key.public
    }
    assert not findings(ledger)


def test_threads_share_a_writer(ledger):
    with ledger.begin(run_id := new_id()) as writer, ThreadPoolExecutor(8) as pool:
        writer.append(BEGIN.replace(shards=16))
        list(pool.map(writer.append, [START.replace(attempt=n + 1, shard=n) for n in range(16)]))
    assert len(ledger.events(run_id)) == 18


@pytest.mark.parametrize("indexes", ["kept", "deleted"])
def test_lookups_span_sealed_segments(ledger, other, small_segments, indexes):
    pulled = write_run(other)
    runs = []
    for number in range(6):
        runs.append(write_run(ledger, run_id=f"{number:02}".ljust(32, "f")))
        ledger.act(Promotion(name="main", run_id=runs[-1], actor="me"))
    ledger.merge(other.snapshot()[0].events())
    assert len(ledger.segments()) > 6
    for path in ledger.root.glob("*.index") if indexes == "deleted" else ():
        path.unlink()
    assert ledger.run_ids() == [*runs[::-1], pulled]
    assert ledger.run_ids(limit=2) == runs[:3:-1]
    assert ledger.run_ids("03fff") == [runs[3]]
    assert ledger.runs_of(DIGEST) == runs[::-1]
    assert all(len(ledger.events(run_id)) == 8 for run_id in runs)
    assert [event.record.run_id for event in ledger.acts(Promotion)] == runs
    assert ledger.head(Promotion, "main").sequence == 5
    assert not findings(ledger)


def test_an_edited_index_or_a_lost_segment_is_found(ledger, small_segments):
    ledger.act(tag("a"))
    write_run(ledger), write_run(ledger)
    index = ledger.root / "00000001.index"
    index.write_bytes(index.read_bytes().replace(b"[0]", b"[]"))
    assert findings(ledger) == {"corrupt_index"}
    ledger.segments()[0].unlink()
    assert "truncated_ledger" in findings(ledger)
    with pytest.raises(StoreError, match="nothing more is written"):
        write_run(ledger)


def test_a_torn_line_is_recovered(ledger):
    run_id = write_run(ledger)
    with open(ledger.segments()[0], "ab") as file:
        file.write(b'{"event_id":"' + run_id.encode() * 300)
    assert findings(ledger) == {"torn_line"}
    assert len(ledger.events(run_id)) == 8
    write_run(ledger)
    assert not findings(ledger)


@pytest.mark.slow
def test_every_byte_of_the_ledger_is_covered(ledger):
    write_run(ledger, [BEGIN])
    for path in (ledger.segments()[0], ledger.root / "checkpoint"):
        for offset in range(path.stat().st_size):
            flip(path, offset)
            assert findings(ledger, "damage"), (path, offset)
            flip(path, offset)


def test_an_edited_event_is_damage_to_its_run_and_no_later_checkpoint_hides_it(ledger):
    sound, edited = write_run(ledger), write_run(ledger)
    segment = ledger.segments()[0]
    head, _, tail = segment.read_bytes().rpartition(b'"pass"')
    segment.write_bytes(head + b'"warn"' + tail)
    with pytest.raises(StoreError, match="edited"):
        ledger.events(edited)
    assert len(ledger.events(sound)) == 8
    write_run(ledger)
    assert {"corrupt_event", "rewritten_ledger"} <= findings(ledger)


def test_a_history_rewritten_to_the_same_length_is_not_signed_by_the_next_writer(ledger):
    run_id = write_run(ledger)
    forged = link([BEGIN.replace(runner="COMMAND"), *GOOD_RUN[1:]], run_id, None, ledger.key)
    ledger.segments()[0].write_bytes(b"".join(event.line + b"\n" for event in forged))
    write_run(ledger)
    assert findings(ledger) == {"rewritten_ledger"}
    with pytest.raises(StoreError, match="does not match its checkpoint"):
        ledger.prove([forged[0].event_id])


@pytest.mark.parametrize("cut", [1, 200, "a whole run"])
def test_nothing_is_written_over_a_cut_into_checkpointed_events(ledger, cut):
    first, _ = write_run(ledger), write_run(ledger)
    segment = ledger.segments()[0]
    os.truncate(
        segment, segment.stat().st_size // 2 if isinstance(cut, str) else segment.stat().st_size - cut
    )
    before = contents(ledger.root)
    for write in (lambda: write_run(ledger), lambda: ledger.act(tag("a")), ledger.checkpoint):
        with pytest.raises(StoreError, match="nothing more is written"):
            write()
    assert contents(ledger.root) == before
    assert findings(ledger, "damage") == {"truncated_ledger"} and not findings(ledger, "recovered")
    assert len(ledger.events(first)) == 8


def test_damage_is_not_signed_after_the_checkpoint_was_deleted(ledger):
    write_run(ledger)
    flip(ledger.segments()[0], 200)
    (ledger.root / "checkpoint").unlink()
    with pytest.raises(StoreError, match="damaged"), ledger.begin(new_id()):
        pytest.fail("the run began")


def test_a_deleted_assignment_does_not_quietly_change_a_name(ledger):
    for text in "abc":
        ledger.act(tag(text))
    edit_lines(ledger.segments()[0], lambda lines: lines.pop(1))
    with pytest.raises(StoreError, match="absent"):
        ledger.head(Tag, "stable")


def test_an_event_of_a_later_release_asks_for_an_upgrade():
    line = Event.create(DONE, new_id()).line.replace(b'"schema_version":1', b'"schema_version":2')
    with pytest.raises(StoreError, match="edited"):
        Event.decode(line)
    with pytest.raises(UnsupportedError, match="upgrade"):
        Event.decode(line[:13] + digest_of(b"{" + line[86:]).encode() + line[84:])


def test_a_timestamp_that_is_no_time_is_refused_even_under_its_true_id():
    line = Event.create(DONE, new_id(), time=datetime(2026, 12, 1)).line.replace(b"2026-12", b"2026-13")
    with pytest.raises(StoreError, match="not a time"):
        Event.decode(line[:13] + digest_of(b"{" + line[86:]).encode() + line[84:])


def test_each_event_has_a_proof_in_the_checkpoint(ledger):
    events = ledger.events(write_run(ledger))
    ledger.act(tag("a"))
    checkpoint, proofs = ledger.prove([event.event_id for event in events])
    assert (checkpoint.size, Checkpoint.parse(ledger.checkpoint()).size) == (8, 9)
    assert checkpoint.is_signed_by(ledger.key.public) and not checkpoint.is_signed_by(SigningKey().public)
    for event in events:
        leaf, path = proofs[event.event_id]
        assert merkle.is_included(merkle.leaf_hash(event.line), leaf, 8, path, checkpoint.root)


def test_a_merge_keeps_the_bytes_and_can_be_repeated(ledger, other):
    own, pulled = write_run(ledger), write_run(other)
    other.act(SignOff(gate_decision=DIGEST, run_id=pulled, actor="me", reason="seen"))
    assert ledger.merge(other.snapshot()[0].events()) == list(other.snapshot()[0].events())
    assert ledger.merge([*other.snapshot()[0].events(), *ledger.snapshot()[0].events()]) == []
    assert ledger.events(pulled) == other.events(pulled)
    assert ledger.runs_of(DIGEST) == [own]
    assert not findings(ledger)


def test_a_merge_that_was_killed_is_finished_by_the_next_and_never_cancelled(ledger, other):
    write_run(ledger)
    events = other.events(pulled := write_run(other))
    with open(ledger.segments()[0], "ab") as file:
        file.writelines(event.line + b"\n" for event in events[:3])
    write_run(ledger)
    assert ledger.merge(events) == events[3:]
    assert ledger.events(pulled) == events and not findings(ledger)


def unsigned(event):
    return Event.decode(event.line.partition(b',"signature"')[0] + b"}")


@pytest.mark.parametrize(
    ("reason", "spoil"),
    [
        ("not completed", lambda events, key: events[:-1]),
        ("stands where", lambda events, key: events[:3] + events[4:]),
        ("not signed", lambda events, key: [*events[:-1], unsigned(events[-1])]),
        ("never signed", lambda events, key: [chain.sign(events[0], key), *events[1:]]),
        (
            "does not hold",
            lambda events, key: [
                *events[:-1],
                unsigned(events[-1]).signed(Signature(key.public, events[-1].signature.value)),
            ],
        ),
        ("only if", lambda events, key: link([BEGIN, DONE], new_id(), None, key)),
        ("different run", lambda events, key: link(GOOD_RUN, "a" * 32, None, key)),
        ("not signed", lambda events, key: [*events, Event.create(tag("a"))]),
        (
            "absent",
            lambda events, key: [
                *events,
                chain.sign(Event.create(tag("b"), None, Event.create(tag("a"))), key),
            ],
        ),
    ],
)
def test_a_merge_takes_nothing_if_anything_is_wrong(ledger, other, reason, spoil):
    write_run(ledger, run_id="a" * 32)
    before = contents(ledger.root)
    with pytest.raises(StoreError, match=reason):
        ledger.merge(spoil(other.events(write_run(other)), SigningKey()))
    assert contents(ledger.root) == before


def test_a_fork_is_reported_until_an_assignment_settles_it_everywhere(ledger, other):
    ledger.act(tag("a"))
    other.merge(ledger.snapshot()[0].events())
    rivals = [ledger.act(tag("b")), other.act(tag("c"))]
    ledger.merge(other.snapshot()[0].events())
    assert ledger.forks() == [rivals]
    with pytest.raises(UsageError, match=f"forked.*{tag('b').target}.*{tag('c').target}"):
        ledger.head(Tag, "stable")
    settled = ledger.act(tag("d"))
    other.merge(reversed(list(ledger.snapshot()[0].events())))
    assert ledger.head(Tag, "stable") == other.head(Tag, "stable") == settled
    assert not ledger.forks() and not findings(ledger) and not findings(other)
