"""The encoding that every digest rests on."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from evalpin.encoding import canonical
from evalpin.errors import StoreError, UnsupportedError
from evalpin.records.scores import GateHeader, GateInput, ScoreRow
from evalpin.records.workflow import EnvironmentVersion, FrameworkDefinition, Limits, SubjectVersion, Tree
from support import corpus

SOME_DIGEST = "blake3:" + "ab" * 32


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_the_rfc_8785_vectors(name):
    folder = corpus("rfc8785")
    value = json.loads((folder / "input" / f"{name}.json").read_bytes())
    assert canonical(value) == (folder / "output" / f"{name}.json").read_bytes()


@given(st.dictionaries(st.text(st.characters(max_codepoint=127)) | st.text(), st.just(SOME_DIGEST)))
@example(dict.fromkeys([*map(chr, range(128))], SOME_DIGEST))
@example(dict.fromkeys(["\U0001f600", "\ufb33"], SOME_DIGEST))
def test_a_trees_quick_encoding_is_the_canonical_one(files):
    tree = Tree.model_construct(files=files, executables=tuple(files))
    assert tree.encode() == canonical(tree.to_json())


def test_a_record_holds_its_kind_and_version_and_no_defaults():
    assert EnvironmentVersion().encode() == b'{"$kind":"EnvironmentVersion","$version":1}'
    spelt_out = EnvironmentVersion(network="off", limits=Limits(timeout_s=3600.0, max_result_mb=2))
    assert spelt_out.encode() == b'{"$kind":"EnvironmentVersion","$version":1,"limits":{"max_result_mb":2}}'


def test_two_kinds_with_equal_fields_have_two_digests_and_do_not_load_as_each_other():
    definition, subject = FrameworkDefinition(tree=SOME_DIGEST), SubjectVersion(tree=SOME_DIGEST)
    assert definition.digest() != subject.digest()
    with pytest.raises(StoreError, match="expected a SubjectVersion record, found FrameworkDefinition"):
        SubjectVersion.decode(definition.encode())


@pytest.mark.parametrize(
    "stored", [b'{"$kind":"Tree","$version":2}', b'{"$kind":"Tree","$version":1,"new":1}']
)
def test_a_record_of_a_later_release_is_not_guessed_at(stored):
    with pytest.raises(UnsupportedError, match="upgrade Evalpin"):
        Tree.decode(stored)


@pytest.mark.parametrize(
    "fields",
    [
        {"files": {"../up": SOME_DIGEST}},
        {"files": {"/etc/x": SOME_DIGEST}},
        {"files": {"a//b": SOME_DIGEST}},
        {"links": {"a": "../up"}},
        {"links": {"a": "b"}, "files": {"a/through": SOME_DIGEST}},
    ],
)
def test_a_stored_tree_cannot_reach_outside_its_folder(fields):
    with pytest.raises(StoreError, match=r"inside the tree|below a link"):
        Tree.decode(canonical({"$kind": "Tree", "$version": 1, **fields}))


def test_a_gate_input_is_sorted_lines_without_defaults():
    rows = [
        ScoreRow("b", "passed", passed=False),
        ScoreRow("a", "f1", replicate=1, score=0.0, score_min=0, score_max=1),
    ]
    assert GateInput(GateHeader(), rows).encode().decode().splitlines() == [
        '{"$kind":"GateHeader","$version":1}',
        '{"case_id":"a","criterion":"f1","replicate":1,"score":0.0,"score_max":1,"score_min":0}',
        '{"case_id":"b","criterion":"passed","passed":false}',
    ]


def test_what_json_readers_disagree_on_is_kept_as_text():
    row = ScoreRow("lone \ud800", "passed", passed=True, metadata={"big": 2**60, "nan": float("nan")})
    [stored] = GateInput.decode(GateInput(GateHeader(), [row]).encode()).rows
    assert stored.case_id == "lone \\ud800"
    assert stored.metadata == {"big": "1152921504606846976", "nan": "nan"}


@given(st.lists(st.text(), unique=True), st.randoms())
def test_a_gate_input_survives_storage_in_any_order(ids, random):
    rows = [ScoreRow(case_id, "passed", passed=True, error=case_id[::-1]) for case_id in ids]
    stored = GateInput(GateHeader(), random.sample(rows, len(rows))).encode()
    assert GateInput.decode(stored).rows == sorted(rows)
