"""A secret is in no evidence, in any spelling or container."""

import base64
import bz2
import gzip
import html
import io
import json
import lzma
import tarfile
import tracemalloc
import zipfile
from urllib.parse import quote, quote_plus
from xml.sax.saxutils import escape

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from evalpin.errors import ConfigError
from evalpin.records.workflow import EnvironmentVersion
from evalpin.runners.readers.inspect import reader as inspect
from evalpin.sandbox.redact import files as redact_files
from evalpin.sandbox.redact.files import UnscannableError, redact_file
from evalpin.sandbox.redact.secrets import secret_values
from evalpin.sandbox.redact.stream import Redactor, Spellings, find_secret
from sandbox_support import KEY, SCORES, artifact, attempt, printed, python, text
from support import SAMPLES

ODD = 'p/ss "wö\'rd"<&>+\\=12345'
SPELLINGS = Spellings({"K": KEY})
DECLARED = {"environment": {"secrets": [{"name": "K"}]}, "secrets": {"K": KEY}}
CONTENT = f"before {KEY} after\n".encode() * 20
CLEAN = CONTENT.replace(KEY.encode(), b"[REDACTED:K]")


def zipped(data, name="a", method=zipfile.ZIP_DEFLATED, comment=b""):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        archive.writestr(name, data)
        archive.comment = comment
    return buffer.getvalue()


def unzipped(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    return archive.read(archive.namelist()[0])


def tarred(data):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("a")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def untarred(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return archive.extractfile("a").read()


def redacted(tmp_path, data, spellings=SPELLINGS):
    (file := tmp_path / "file").write_bytes(data)
    return redact_file(file, spellings, tmp_path), file.read_bytes()


@pytest.mark.parametrize(
    "spell",
    [
        *(str, repr, json.dumps, html.escape, escape, quote, quote_plus),
        lambda value: json.dumps(value, ensure_ascii=False),
        lambda value: json.dumps(json.dumps(value)),
        lambda value: json.dumps(value).replace("/", "\\/"),
        lambda value: escape(repr(value), {'"': "&quot;"}),
        lambda value: quote(value, safe=""),
        lambda value: repr(value.encode()),
    ],
)
def test_escaped_spellings_are_replaced(spell):
    clean = Spellings({"K": ODD}).redact(spell(ODD))
    assert "[REDACTED:K]" in clean
    assert "12345" not in clean


@given(
    st.binary(max_size=9),
    st.binary(max_size=9),
    st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]),
)
def test_base64_is_found_at_any_offset(before, after, encode):
    assert find_secret([encode(before + ODD.encode() + after)], {"K": ODD}) == "K"


def test_base64_is_found_in_wrapped_lines():
    assert find_secret([base64.encodebytes(KEY.encode() * 7)], {"K": KEY * 7}) == "K"


@given(st.lists(st.sampled_from(["abababab", "ababababcd", "ab", "c", "d", " "])), st.integers(1, 12))
def test_the_result_does_not_depend_on_how_a_stream_is_cut(pieces, size):
    secrets = {"SHORT": "abababab", "LONG": "ababababcd"}
    data, redactor = "".join(pieces).encode(), Redactor(Spellings(secrets))
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    streamed = b"".join(map(redactor.feed, chunks)) + redactor.finish()
    assert streamed == Redactor(Spellings(secrets)).finish(data)
    assert b"abababab" not in streamed
    assert bool(find_secret(chunks, secrets)) == (b"abababab" in data)


def test_only_a_possible_beginning_is_held_back():
    redactor = Redactor(SPELLINGS)
    assert redactor.feed(b"data: 1\n\n") == b"data: 1\n\n"
    assert redactor.feed(b"a sk-te") == b"a "
    assert redactor.feed(b"a\n") == b"sk-tea\n"


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (gzip.compress, gzip.decompress),
        (bz2.compress, bz2.decompress),
        (lzma.compress, lzma.decompress),
        (zipped, unzipped),
        (lambda data: zipped(data, method=zipfile.ZIP_STORED), unzipped),
        (lambda data: gzip.compress(data[:20]) + gzip.compress(data[20:]), gzip.decompress),
        (
            lambda data: zstandard.compress(data[:20]) + zstandard.compress(data[20:]),
            lambda data: zstandard.open(io.BytesIO(data)).read(),
        ),
        (lambda data: gzip.compress(tarred(zipped(data))), lambda data: unzipped(untarred(data))),
    ],
)
def test_containers_are_redacted_and_stay_readable(tmp_path, pack, unpack):
    count, data = redacted(tmp_path, pack(CONTENT))
    assert (count, unpack(data)) == (20, CLEAN)
    innocent = pack(CLEAN)
    assert redacted(tmp_path, innocent) == (0, innocent)


@pytest.mark.parametrize(
    "data", [zipped(b"x", name=KEY), zipped(b"x", comment=KEY.encode())], ids=["name", "comment"]
)
def test_a_secret_beside_the_members_of_a_zip_goes_too(tmp_path, data):
    count, clean = redacted(tmp_path, data)
    assert (count, KEY.encode() in clean, unzipped(clean)) == (1, False, b"x")


def test_an_inspect_log_stays_readable(tmp_path):
    log = SAMPLES / "inspect" / "log.eval"
    count, clean = redacted(tmp_path, log.read_bytes(), Spellings({"K": "mockllm/model"}))
    archive = zipfile.ZipFile(io.BytesIO(clean))
    assert count > 0
    assert not any(b"mockllm/model" in archive.read(name) for name in archive.namelist())
    before, after = (
        inspect.read([file]).rows for file in (log, (tmp_path / "file").rename(tmp_path / "a.eval"))
    )
    assert [(row.case_id, row.outcome) for row in after] == [(row.case_id, row.outcome) for row in before]


def test_a_binary_file_keeps_its_offsets(tmp_path):
    assert redacted(tmp_path, b"\0" + KEY.encode() + b"\1") == (1, b"\0" + b"*" * len(KEY) + b"\1")


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(CONTENT)[:-9],
        zipped(CONTENT)[:-30],
        zipped(zipped(zipped(zipped(zipped(CONTENT))))),
        gzip.compress(bytes(20_000)),
        b"7z\xbc\xaf\x27\x1c",
    ],
    ids=["cut gzip", "cut zip", "nested", "bomb", "7z"],
)
def test_what_cannot_be_scanned_is_refused(tmp_path, monkeypatch, data):
    monkeypatch.setattr(redact_files, "MAX_UNPACKED_BYTES", 10_000)
    with pytest.raises(UnscannableError):
        redacted(tmp_path, data)


@pytest.mark.slow
def test_a_large_file_needs_little_memory(tmp_path):
    (file := tmp_path / "large").write_bytes(b"x" * (32 * 2**20 - 5) + KEY.encode())
    tracemalloc.start()
    count, peak = redact_file(file, SPELLINGS, tmp_path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 8 * 2**20) == (1, True)


def test_a_secret_is_in_no_evidence_and_each_redaction_is_recorded(tmp_path, isolation):
    command = python("""
        import json, os, time, zipfile
        key = os.environ["K"]
        os.write(1, key[:9].encode()); time.sleep(0.05); os.write(1, key[9:].encode())
        os.chdir(os.environ["EVALPIN_OUT"])
        json.dump({"case_id": key, "criterion": "passed", "passed": True}, open("scores.jsonl", "w"))
        zipfile.ZipFile("log.zip", "w", zipfile.ZIP_DEFLATED).writestr("log", key * 9)
        os.mkdir(key); open(key + "/a", "w"); open("cut.gz", "wb").write(b"\\x1f\\x8b\\x08")
    """)
    command.insert(1, "-S")  # since Python 3.15, `site` complains of folders that the sandbox hides
    shown = []
    outcome = attempt(
        tmp_path, command, runner={"result": SCORES}, on_line=shown.append, isolation=isolation, **DECLARED
    )
    assert shown == [printed(outcome)] == [outcome.results.rows[0].case_id] == ["[REDACTED:K]"]
    counts = {file.name: file.redactions for file in outcome.files if file.redactions}
    assert counts == {"native_result": 1, "stdout": 1, "out/log.zip": 9, "out/[REDACTED:K]/a": 1}
    assert unzipped(artifact(outcome, "out/log.zip").file.read_bytes()) == b"[REDACTED:K]" * 9
    assert "cut.gz (it may hold a secret" in outcome.notices[-1]
    assert KEY not in repr(outcome)


def test_a_run_without_the_key_leaves_the_same_evidence(tmp_path):
    with_key = attempt(tmp_path, "echo $K", **DECLARED)
    assert text(attempt(tmp_path, "echo $K", environment=DECLARED["environment"])) == text(with_key)


def test_values_come_from_the_name_or_its_reference():
    environment = EnvironmentVersion(secrets=[{"name": "K_REF"}])
    assert (
        secret_values(environment, {"K": KEY}) == secret_values(environment, {"K_REF": KEY}) == {"K_REF": KEY}
    )
    assert secret_values(environment, {}, required=False) == {}
    with pytest.raises(ConfigError, match="export K "):
        secret_values(environment, {"K": ""})
    with pytest.raises(ConfigError, match="shorter than 8"):
        secret_values(environment, {"K": "1234567\n"})
