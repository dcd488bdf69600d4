"""The target for `evalpin.lock`, which people edit and git merges."""

import json
from unittest import mock

from steps import already_taken, put

from evalpin.engine.pin.lock.cases import Approval, _earlier_lists, as_listed
from evalpin.engine.pin.lock.check import _drift
from evalpin.engine.pin.lock.file import LOCK_FILE, LockedPart, read_lock, write_lock
from evalpin.engine.store import Store
from evalpin.policies.cases import lists
from evalpin.policies.cases.accounts import account_for_cases, approve
from evalpin.records.approved import ApprovedCases
from evalpin.records.digest import digest_of
from evalpin.records.scores import GateHeader, GateInput, ScoreRow
from evalpin.records.workflow import Parts

OTHER = digest_of(b"other")
ONE_CASE = GateInput(GateHeader(), [ScoreRow("c1", "passed", passed=True)])
CASES = [
    {
        "cells": [{"model": "a"}, {"model": "b"}],
        "ran": [
            {"criteria": ["passed", "exact"], "ids": ["c{1..3}", "q{008..012}x", "{{odd", "m::t"]},
            {"criteria": ["passed"], "variants": ["v", "w"], "repeats": 2, "ids": ["twice"]},
        ],
        "skipped": [{"criteria": ["passed"], "ids": ["windows", "m"]}],
        "dropped": [{"criteria": ["passed"], "ids": ["old{1..3}"]}],
        "not_applicable": {"exact": ["no reference"]},
    },
    {"ran": [{"criteria": ["passed"], "ids": ["c1"]}]},
]


# With the real limit, one more digit in a range would take seconds and reach no further.
@mock.patch.object(lists, "MAX_LISTED_RESULTS", 2000)
def lock(data, folder):
    """A lock that was read is written back alike, and owes each case that it lists."""
    read = read_lock(put(folder / LOCK_FILE, data).parent)
    with already_taken("a lock"):
        write_lock(folder, read)
        assert read_lock(folder) == read
        for name, listed in read.cases.items():
            read.cases_of(name, {"model": "b"})
            _earlier_lists([{"model": "new"}], listed)
            for cases in listed:
                _check_cases(cases.approved)
    for entry in read.workflows.values():
        list(_drift(Store(folder / "store"), entry, _changed(entry)))


def _changed(entry):
    """The entry of a workflow with the same cells and files, in which every part and file has changed."""
    files = [path for cell in entry.cells for part in cell.parts.values() for path in part.files]
    part = LockedPart(digest=OTHER, settings={"timeout": 1}, files=dict.fromkeys(files, OTHER))
    parts = dict.fromkeys(Parts.model_fields.keys() - entry.free, part)
    return entry.replace(cells=tuple(cell.replace(parts=parts) for cell in entry.cells))


def _check_cases(approved):
    assert ApprovedCases.decode(approved.encode()) == approved
    owed = lists.from_groups(approved.ran)
    assert lists.from_groups(lists.to_groups(owed)) == owed
    shortfall = account_for_cases(ONE_CASE, ONE_CASE, approved).shortfall
    assert owed.keys() - {("c1", "passed", "")} <= shortfall.keys()
    as_listed([Approval({}, None, approve(ONE_CASE, approved)[0])])


def lock_seeds(release):
    old = [json.loads(data) for data in release.files("projects/*/evalpin.lock")]
    new = [one | {"version": 2, "cases": {"evalpin.yaml": CASES}} for one in old]
    only_cases = {"version": 2, "workflows": {}, "cases": {"evalpin.yaml": CASES}}
    return [json.dumps(one, separators=(",", ":")).encode() for one in (*new, *old, only_cases)]
