"""Only the engine signs or appends events, and what only reads is handed a store that cannot write."""

import re
from pathlib import Path

import evalpin
from evalpin.cas import CasReader
from evalpin.engine.store import StoreReader
from evalpin.ledger import LedgerReader

SOURCE = Path(evalpin.__file__).parent


def files_matching(pattern):
    files = (file for file in SOURCE.rglob("*.py") if re.search(pattern, file.read_text()))
    return {file.relative_to(SOURCE).as_posix() for file in files}


def test_only_the_engine_signs_or_appends_events():
    writers = files_matching(
        r"ledger\.(act|begin|merge|close_abandoned)\(|chain\.sign\(|Event\.create\(|\bopen_log\("
    )
    assert {file.partition("/")[0] for file in writers} == {"engine", "ledger"}


def test_readers_name_the_writable_store_only_where_a_public_function_fetches():
    readers = ("engine/read/", "engine/verify/", "report/", "query/")
    found = {file for file in files_matching(r"\bStore\b") if file.startswith(readers)}
    assert found == {
        "engine/read/latest.py",  # It fetches for the commands that decide.
        "engine/read/promoted.py",
        "engine/read/view.py",
        "engine/verify/store.py",  # It signs checkpoints.
        "report/case/book.py",
        "report/render.py",
        "report/site/files.py",
        # The server's store is a view that fetches into a temporary folder. tests/site holds that it writes nothing.
        "report/site/mirror.py",
        "report/site/progress.py",
        "report/site/shown.py",
    }


def test_the_read_only_faces_have_no_way_to_write():
    names = {*dir(StoreReader), *dir(CasReader), *dir(LedgerReader)}
    assert not [
        name for name in names if re.fullmatch("fetch.*|batch|lease|act|begin|merge|key|checkpoint", name)
    ]


def test_what_makes_a_run_fetches_the_objects_that_it_reads():
    """A plain read works in every store but one that left the object at its remote, so it is easily missed."""
    plain = files_matching(r"store\.(read|load|gate_input|require)\(|Workflow\.load\(")
    assert {file for file in plain if file.startswith(("engine/pin/", "engine/execute/"))} == {
        "engine/pin/diff.py"
    }
