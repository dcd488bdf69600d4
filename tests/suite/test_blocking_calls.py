"""A blocking call in an async system holds up the loop that all cases share, and still costs only its own case."""

import asyncio
import json
import threading

import pytest

from evalpin.suite import system
from suite_support import results

APP = """
import asyncio, time
loops, calls = set(), []

async def block():
    time.sleep(3000)

async def answer(n):
    calls.append(n)
    loops.add(asyncio.get_running_loop())
    await asyncio.sleep(0.01)
    if n == 2:
        await asyncio.gather(block())
    await asyncio.sleep(0.01)
    return [calls.count(n), len(loops)]
"""


@pytest.mark.slow
def test_the_blocking_call_is_interrupted_and_no_other_is_made_twice(tmp_path, monkeypatch):
    import evalpin

    (tmp_path / "app.py").write_text(APP)
    rows = [{"id": f"c{n}", "input": n, "expected": [1, 1]} for n in range(12)]
    (tmp_path / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "oloproof.yaml").write_text(
        "{project: p, dataset: cases.jsonl, system: {name: s, callable: 'app:answer', timeout_s: 1},"
        " evaluators: [{type: exact_match, criterion: right}]}"
    )
    monkeypatch.chdir(tmp_path)
    store = evalpin.open_store()
    [found] = evalpin.run(store).metrics
    assert (found.observed, found.failures, found.missing) == (11, 0, 1)


@pytest.mark.slow
def test_where_no_signal_reaches_the_loop_the_others_move_to_a_new_one():
    release = threading.Event()

    @system(timeout_s=0.5)
    async def answer(n):
        await asyncio.sleep(0.01)
        if n == 2:
            release.wait()
        return n

    made = results(
        [{"type": "regex", "criterion": "c", "pattern": "^"}], [{"input": n} for n in range(12)], answer
    )
    release.set()
    assert [row.error for row in made.rows] == [None, None, "timeout", *[None] * 9]
