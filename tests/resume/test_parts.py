"""Partial tapes, what counts as an outage, and which earlier rows stand."""

import urllib.error
from dataclasses import replace

import pytest

from evalpin.engine.execute.resume.holding import Observed, hold
from evalpin.records.scores import CaseDetail, ScoreRow
from evalpin.runners.protocol import Results
from evalpin.sandbox.gateway.outages import failed_in_transit
from evalpin.sandbox.gateway.salvage import Outage, join, mend, outage_on, unused
from evalpin.sandbox.gateway.tape import Exchange, Request, Response, exchanges, header_line
from evalpin.suite.application.retries import TransientError
from evalpin.suite.application.transit import is_in_transit


def call(prompt, status=200, body=b"ok", **fields):
    return Exchange(
        1, Request.of("POST", "http://model.test/", {}, prompt.encode()), Response(status, [], body), **fields
    )


def tape(file, *calls):
    file.write_bytes(header_line(0) + b"".join(one.encode() for one in calls))
    return file


def prompts(*tapes):
    return [exchange.request.body.decode() for exchange in exchanges(tapes)]


def test_a_tape_that_is_cut_anywhere_keeps_its_whole_lines(tmp_path):
    whole = tape(file := tmp_path / "tape", call("a"), call("b")).read_bytes()
    for size in range(len(whole) + 1):
        file.write_bytes(whole[:size])
        lines = whole[:size].count(b"\n")
        assert mend(file) == (lines > 0)
        assert not lines or prompts(file) == ["a", "b"][: lines - 1]


def test_a_hole_from_a_loss_of_power_ends_a_tape(tmp_path):
    file = tape(tmp_path / "tape", call("a"))
    file.write_bytes(file.read_bytes() + bytes(50) + call("b").encode()[50:] + call("c").encode())
    assert mend(file) and prompts(file) == ["a"]


def test_joined_tapes_offer_each_answer_once_and_no_stream_that_the_stop_cut(tmp_path):
    left_early = call("b", body=b"data: {}", abandoned=True)
    whole, cut = call("c", body=b"data: [DONE]", abandoned=True), call("d", body=b"data: {}", abandoned=True)
    first = tape(tmp_path / "1", call("a"), left_early, whole, cut)
    second = tape(tmp_path / "2", call("a", replayed=True), call("a"))
    assert prompts(*join([(first, True), (second, True)], tmp_path)) == ["a", "b", "c", "a"]


def test_a_failure_is_carried_over_only_while_a_replay_needs_it(tmp_path):
    earlier = tape(tmp_path / "1", call("a", 429), call("a"), call("b", 429), call("c", 429), call("d"))
    new = tape(tmp_path / "2", call("b"), call("d", replayed=True))
    assert [(one.request.body, one.response.status) for one in unused([earlier], new)] == [
        (b"a", 200),
        (b"c", 429),
    ]


@pytest.mark.parametrize(
    ("exchange", "expected"),
    [
        *((call("a", status), True) for status in (401, 403, 408, 429, 500, 529)),
        *((call("a", status), False) for status in (200, 400, 404, 422)),
        (call("a", 400, b'{"reason": "API_KEY_INVALID"}'), True),
        (
            call("a", body=b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n'),
            True,
        ),
        (call("a", body=b'{"text": "a rate_limit error"}'), False),
        (call("a", failure="reset"), True),
        (replace(call("a", failure="silent", abandoned=True), response=None), False),
    ],
)
def test_which_calls_failed_in_transit(exchange, expected):
    assert failed_in_transit(exchange) is expected


def test_which_errors_of_a_system_are_in_transit():
    wrapped = RuntimeError("no answer")
    wrapped.__cause__ = urllib.error.HTTPError("http://model.test/", 429, "Too Many Requests", {}, None)
    assert all(map(is_in_transit, [wrapped, ConnectionResetError(), TransientError("busy", status=503)]))
    own = [
        KeyError(500),
        SystemExit(500),
        TimeoutError(),
        TransientError("no field"),
        TransientError("", status=404),
    ]
    assert not any(map(is_in_transit, own))


def results(**cases):
    """Each case passed (True), failed (False), or failed with a message."""
    rows = [ScoreRow(name, "passed", passed=seen is True) for name, seen in cases.items()]
    return Results(
        rows, [CaseDetail(name, message=seen) for name, seen in cases.items() if isinstance(seen, str)]
    )


ONE_429 = Outage(frozenset([429]), 1)


@pytest.mark.parametrize(
    ("before", "outage", "still_failed"),
    [
        ({"a": False}, Outage(), "a"),
        ({"a": "Error code: 429", "b": False}, ONE_429, "b"),
        ({"a": "Error code: 429", "b": "HTTP Error 429"}, ONE_429, ""),
        ({"a": "Error code: 500"}, Outage(), "a"),
        ({"a": False}, ONE_429, ""),
        ({"a": False, "b": False}, ONE_429, "ab"),
        ({"a": "HTTP Error 503", "b": "assert status 500 == 200"}, None, "b"),
        ({"gone": False}, Outage(), "gone"),
        ({"gone": False}, ONE_429, "gone"),
    ],
)
def test_a_failure_stands_unless_an_outage_explains_it(before, outage, still_failed):
    held = hold(
        results(a=True, b=True), [Observed(results(**before), outage)], retry_errors=True, is_whole=True
    )
    assert "".join(row.case_id for row in held.results.rows if not row.passed) == still_failed


def test_a_pass_does_not_hide_a_new_failure_and_a_held_row_outlasts_a_later_outage():
    earlier = Observed(results(a=True, b=True), ONE_429, held=results(b=False).rows)
    held = hold(results(a=False, b=True), [earlier], retry_errors=False, is_whole=True)
    assert [row.passed for row in held.results.rows] == [False, False]


@pytest.mark.parametrize(
    ("before", "calls", "still_failed", "in_doubt"),
    [
        ({"a": False}, [call("q", 429, case="a")], "", ""),
        ({"a": False}, [call("q", 401, case="b")], "a", ""),
        ({"a": False, "b": False}, [call("q", 429, case="b"), call("r", 429, case="b")], "a", ""),
        ({"a": "status 500"}, [call("q", 500, case="b"), call("q", case="b")], "a", ""),
        ({"a": False}, [call("q", 429, case="a"), call("q", case="a")], "a", ""),
        ({"a": False}, [call("q", 429, case="a"), call("q", case="b")], "", ""),
        ({"a": False, "b": False}, [call("q", 429), call("r", 429, case="b")], "", "a"),
        ({"a": False}, [call("q", 429, case="no case of these results")], "", "a"),
    ],
)
def test_an_outage_explains_only_the_cases_that_may_have_met_it(
    tmp_path, before, calls, still_failed, in_doubt
):
    earlier = Observed(results(**before), outage_on(tape(tmp_path / "tape", *calls)))
    held = hold(results(a=True, b=True), [earlier], retry_errors=False, is_whole=True)
    assert "".join(row.case_id for row in held.results.rows if row.passed is False) == still_failed
    assert "".join(row.case_id for row in held.results.rows if row.outcome == "missing") == in_doubt
    assert (f"counts as missing: {in_doubt}." in " ".join(held.notices())) is bool(in_doubt)
