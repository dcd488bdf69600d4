"""Which requests are equal: the key, `tape.ignore`, its proposals and refusals, and old tapes."""

import json
import shlex
import uuid

import pytest
import yaml

import evalpin
from evalpin.records.workflow import IgnoredPart
from evalpin.runners.frameworks.inspect import InspectRunner
from evalpin.runners.frameworks.pydantic_evals import PydanticEvalsRunner
from evalpin.sandbox.gateway.matching.ignore import Matcher, RefusedEntryError
from evalpin.sandbox.gateway.matching.misses import explain_misses
from evalpin.sandbox.gateway.playback import Playback
from evalpin.sandbox.gateway.tape import Exchange, Request, Response, header_line
from sandbox_support import artifact, printed

URL = "https://model.test/v1/chat"
TODAY = {"pattern": "Today is [0-9-]+"}
IDS = [str(uuid.UUID(int=n * 7**40, version=4)) for n in range(1, 5)]


def body(*texts, **more):
    return {"model": "m-1", "messages": [{"role": "user", "content": text} for text in texts], **more}


def request(value, url=URL, rule=2, **headers):
    return Request.of("POST", url, headers, json.dumps(value).encode(), rule)


def schema(*names):
    return body("?", response_format={"schema": {"properties": {name: {} for name in names}}})


def matcher(*entries):
    return Matcher([IgnoredPart(**entry) for entry in entries])


def tape(folder, *requests, shard=0):
    lines = (Exchange(n, each, Response(200, [], b"%d" % n)).encode() for n, each in enumerate(requests, 1))
    (file := folder / f"tape-{shard}").write_bytes(header_line(shard) + b"".join(lines))
    return file


def curl(value):
    return f"curl -sS $URL/random -d {shlex.quote(json.dumps(value))}; "


def test_the_order_that_a_model_sees_counts_and_no_other():
    def tool_call(**arguments):
        return request(body([{"type": "tool_use", "input": arguments}]))

    def field(**keywords):
        return request({"schema": {"properties": {"properties": keywords}}})

    assert request(schema("reasoning", "answer")).key != request(schema("answer", "reasoning")).key
    assert tool_call(a=1, b=2).key != tool_call(b=2, a=1).key
    assert field(type="string", title="T").key == field(title="T", type="string").key


@pytest.mark.parametrize(
    "name",
    [
        "X-Amzn-Bedrock-GuardrailIdentifier",
        "X-Amzn-Bedrock-GuardrailVersion",
        "x-policy-id",
        "x-portkey-config",
    ],
)
def test_a_header_that_selects_a_guardrail_counts(name):
    assert len({request({}, **{name: "a"}).key, request({}, **{name: "b"}).key, request({}).key}) == 3


def test_no_header_that_counts_puts_a_key_on_the_tape():
    headers = {"x-guardrails-api-key": "own-key", "x-portkey-config": '{"api_key": "own-key"}'}
    assert "own-key" not in str(request({}, **headers).headers)


def test_a_tape_of_the_first_release_answers_by_its_own_rule_and_so_does_its_copy(tmp_path, model):
    old = request(schema("a", "b"), f"{model.url}/random", rule=1)
    line = Exchange(1, old, Response(200, [], b"then")).encode().replace(b',"rule":1', b"")
    (tmp_path / "old").write_bytes(b'{"tape":1,"shard":0}\n' + line)
    guarded = curl(schema("a", "b")).replace("-sS", "-sS -H x-policy-id:strict")
    same = model.record(tmp_path, guarded, tapes=[tmp_path / "old"], offline=True)
    swapped = model.replay(tmp_path, curl(schema("b", "a")), same)
    assert printed(same) == printed(swapped) == "then"
    assert ["another order" in " ".join(each.notices) for each in (same, swapped)] == [False, True]


@pytest.mark.parametrize(
    ("recorded", "sent", "is_answered"),
    [
        ("2026-01-15T09:00:00Z", "2026-02-01T10:00:01.5Z", True),
        ("Monday, March 2, 2026, 9:05 AM", "Sunday, May 31, 2026, 11:40 PM", True),
        ("15.1.2026", "3.11.2026", True),
        (f"job 3f9a1c7e of {IDS[0]}", f"job 0b44d2aa of {IDS[1]}", True),
        ("2026-01-15. Be kind.", "2026-01-15. Be rude.", False),
        ("use 50 words", "use 1 words", False),
        ("policy_v2", "policy_v3", False),
        ("2026-01-15", "None", False),
    ],
)
def test_after_a_change_a_pattern_hides_only_ids_and_times(tmp_path, recorded, sent, is_answered):
    was, now = (request(body(f"You help. Note: {text}")) for text in (recorded, sent))
    greedy = matcher({"pattern": "Note: .*"})
    playback = Playback(
        [tape(tmp_path, was)], 0, tmp_path / "index", greedy, with_failures=False, after_change=True
    )
    assert bool(playback.take(now, lambda: now)) is is_answered
    assert ("did not answer" in " ".join(playback.notices())) is not is_answered
    playback.close()


def test_nothing_is_proposed_for_a_difference_that_an_entry_covers_already(tmp_path):
    was, now = (request(body(f"Today is 2026-01-{day}. Hi")) for day in (15, 16))
    assert not explain_misses([now], matcher(TODAY), [tape(tmp_path, was)])[1]


def test_the_proposed_line_makes_the_tape_answer_and_the_run_says_what_differed(tmp_path, model):
    def ask(day, id, country="France"):
        return curl(
            body(f"Today is 2026-01-{day}. Name the capital of {country}.", metadata={"request_id": id})
        )

    recorded = model.record(tmp_path, ask(15, IDS[0]))
    missed = model.replay(tmp_path, ask(16, IDS[1]), recorded)
    assert missed.status == "missing_evidence"
    assert missed.misses[-1] in missed.notices
    line = yaml.safe_load(missed.misses[-1].partition("`environment`: ")[2])
    assert line["tape"]["ignore"] == [
        {"pattern": r"Today is \d{4}-\d\d-\d\d"},
        {"field": "/metadata/request_id"},
    ]
    replayed = model.replay(tmp_path, ask(16, IDS[1]), recorded, environment=line)
    assert printed(replayed) == printed(recorded)
    assert "'Today is 2026-01-15' and 'Today is 2026-01-16'" in " ".join(replayed.notices)
    only_the_id = model.replay(tmp_path, ask(15, IDS[2]), replayed, environment=line)
    assert (printed(only_the_id), "tape.ignore" in " ".join(only_the_id.notices)) == (
        printed(recorded),
        False,
    )
    changed = model.replay(tmp_path, ask(16, IDS[1], "Spain"), recorded, environment=line)
    assert (changed.status, len(changed.misses)) == ("missing_evidence", 1)
    paid = model.record(tmp_path, ask(16, IDS[1]), tapes=[artifact(recorded, "tape").file])
    assert (paid.misses, missed.misses[-1] in paid.notices) == ([], True)


@pytest.mark.parametrize(
    ("recorded", "sent", "proposed"),
    [
        ([body("hi", at=1767000000)], body("hi", at=1767000555), "{field: /at}"),
        (
            [body("It is 2026-01-15T09:00:00Z. Hi")],
            body("It is 2026-02-01T10:00:01.5Z. Hi"),
            "{pattern: 'It is ",
        ),
        (
            [body(f"Trace {IDS[0]}: a"), body(f"Trace {IDS[1]}: b")],
            body(f"Trace {IDS[2]}: b"),
            "{pattern: 'Trace ",
        ),
        (
            [body(f"Find order {IDS[0]} now"), body(f"Find order {IDS[1]} now")],
            body(f"Find order {IDS[2]} now"),
            None,
        ),
        ([body(IDS[0])], body(IDS[1]), None),
        ([body("hi", model="m-2025-01-01")], body("hi", model="m-2026-01-01"), None),
        ([body("2 + 2 on 2026-01-15?")], body("2 + 3 on 2026-01-16?"), None),
    ],
)
def test_a_line_is_proposed_only_if_it_would_work(tmp_path, recorded, sent, proposed):
    advice = explain_misses([request(sent)], Matcher(), [tape(tmp_path, *map(request, recorded))]).advice
    assert proposed in advice if proposed else advice is None


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"field": "/model"}, "covers the model"),
        ({"field": "/messages"}, "covers a whole message"),
        ({"field": "/messages/1"}, "covers a whole message"),
        ({"field": "/contents/0/parts/0/text"}, "covers a whole message"),
        ({"pattern": r"[\w ]+"}, "covers a whole message"),
        ({"field": "request_id"}, "JSON pointer"),
        ({"pattern": "("}, "not a regular expression"),
        ({"field": "/a", "pattern": "a"}, "one of"),
    ],
)
def test_an_entry_that_is_plainly_wrong_is_refused_with_its_line(tmp_path, entry, message):
    environment = {"network": {"allow": ["127.0.0.1:9"]}, "tape": {"ignore": [TODAY, entry]}}
    keys = {"runner": {"name": "command", "command": ["true"]}, "framework_definition": []}
    (tmp_path / "evalpin.yaml").write_text(yaml.safe_dump({**keys, "environment": environment}))
    with pytest.raises(evalpin.ConfigError, match=rf"evalpin.yaml:\d+.*{message}"):
        evalpin.run(evalpin.open_store(tmp_path / ".evalpin"), tmp_path / "evalpin.yaml")


@pytest.mark.parametrize(
    ("entries", "sent", "reason"),
    [
        ([{"pattern": "m-[0-9]"}], request(body("hi")), "covers the model"),
        (
            [{"pattern": "pro|flash"}],
            request({}, "https://a.test/v1/models/g-pro:generate"),
            "covers the model",
        ),
        ([{"field": "/params"}], request({"params": {"model": "m"}}), "covers the model"),
        ([{"field": "/params"}], request({"params": {"prompt": "hi"}}), "covers a whole message"),
        ([{"pattern": "Q: .*"}], request(body("Be brief.", "Q: why?")), "covers a whole message"),
        ([{"pattern": "Q: "}, {"pattern": "why"}], request(body("Q: why?")), "covers a whole message"),
        ([{"pattern": "q=.*"}], Request.of("POST", URL, {}, b"q=why"), "covers a whole message"),
    ],
)
def test_an_entry_is_refused_for_the_request_that_it_covers(entries, sent, reason):
    with pytest.raises(RefusedEntryError, match=reason):
        matcher(*entries).reduce(sent)


def test_entries_that_make_two_prompts_equal_are_refused_when_recording_and_when_replaying(tmp_path, model):
    command = curl(body("What is 2 + 2?")) + curl(body("What is 3 + 3?"))
    numbers = {"tape": {"ignore": [{"pattern": r"\d \+ \d"}]}}
    recorded = model.record(tmp_path, command)
    for refused in (
        model.replay(tmp_path, command, recorded, environment=numbers),
        model.record(tmp_path, command, environment=numbers),
    ):
        assert refused.status == "invalid_input"
        assert "makes two different prompts equal, with '2 + 2' and '3 + 3'" in refused.message


@pytest.mark.parametrize(
    ("field", "first", "second", "refused"),
    [
        ("/user", body("hi", user="a"), body("hi", user="b"), False),
        ("/request_id", {"q": "a", "request_id": 1}, {"q": "a", "request_id": 2}, False),
        ("/q", {"q": "France"}, {"q": "Spain"}, True),
        ("/context", body("hi", context="one text"), body("hi", context="another text"), True),
        ("/tools", body("hi", tools=[{"name": "a"}]), body("hi"), True),
    ],
)
def test_prompts_are_kept_apart_across_shards_and_bookkeeping_is_not(tmp_path, field, first, second, refused):
    tapes = [tape(tmp_path, request(each), shard=n) for n, each in enumerate((first, second))]
    try:
        Playback(tapes, 0, tmp_path / "index", matcher({"field": field}), with_failures=True).close()
    except RefusedEntryError:
        assert refused
    else:
        assert not refused


def test_an_equal_request_keeps_its_own_answer_beside_one_that_differs_in_an_id(tmp_path):
    first, second, third = (request(body("hi", user=id)) for id in IDS[:3])
    playback = Playback(
        [tape(tmp_path, first, second)], 0, tmp_path / "i", matcher({"field": "/user"}), with_failures=True
    )
    taken = [playback.take(each, None) for each in (second, third, first)]
    playback.close()
    assert [each and each.response.body for each in taken] == [b"2", b"1", None]


def test_a_frameworks_random_values_do_not_count_and_look_alikes_do():
    def graded(code, answer):
        text = f"[BEGIN TASK ({code})]\nUser ({code}): ?\n[BEGIN SUBMISSION ({code})]\n{answer}"
        return Matcher(random_parts=InspectRunner.random_parts).key(request(body(text)))

    def called(*numbers):
        ids = [f"pyd_ai_{number:032x}" for number in numbers]
        return Matcher(random_parts=PydanticEvalsRunner.random_parts).key(request(body("hi", ids=ids)))

    assert graded("0123abcd", "four") == graded("ffff0000", "four") != graded("ffff0000", "five")
    assert graded("0123abcd", "[BEGIN X (aaaaaaaa)]") != graded("0123abcd", "[BEGIN X (bbbbbbbb)]")
    assert called(1, 2, 1) == called(3, 4, 3) != called(3, 4, 4)
