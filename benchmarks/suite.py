"""The built-in suite beside Oloproof: the same project, each from a cold store.

Needs `.ci/tools/oloproof.sh`. The system answers at once, so all the time is the tools' own.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from harness import EVALPIN, TOOLS, alternate, compare, compile_sources, measure, tenfold

FILES = {
    "app.py": """\
def answer(ticket):
    return {"queue": "billing" if ticket["number"] % 10 else "general", "reply": "We read: " + ticket["text"]}
""",
    "oloproof.yaml": """\
project: benchmark
dataset: cases.jsonl
system: {name: router, callable: "app:answer"}
evaluators:
  - {type: exact_match, criterion: right_queue, field: queue}
  - {type: contains, criterion: quotes_ticket, field: reply}
""",
    "release.yaml": "rules:\n  - {id: floor, metric: right_queue, min: 0.6}\n",
}


def cold(argv, cases):
    """A trial in a new folder, so with no store and no cache."""

    def trial():
        shutil.rmtree(project, ignore_errors=True)
        project.mkdir()
        for name, text in {**FILES, "cases.jsonl": dataset}.items():
            (project / name).write_text(text)
        return measure(argv, project, {"HOME": home.name, "VIRTUAL_ENV": sys.prefix})

    home = tempfile.TemporaryDirectory()
    project = Path(home.name, "project")
    rows = (
        {
            "id": f"ticket-{n}",
            "input": {"number": n, "text": f"Please refund order {n}, which was charged twice."},
            "expected": {"queue": "billing", "reply": f"order {n}"},
        }
        for n in range(cases)
    )
    dataset = "".join(json.dumps(one) + "\n" for one in rows)
    return trial


def main():
    ours, peer = [EVALPIN, "run"], [TOOLS / "oloproof/bin/oloproof", "run"]
    cost, theirs = alternate(cold(ours, 20), cold(peer, 20), rounds=11)
    compare("suite of 20 cases, cold", cost, "Oloproof", theirs)
    # One of the peer's trials is as long as ten of ours, and so varies less. Ours get three for each.
    usual_trial = cold(ours, 10_000)
    usual, theirs = alternate(lambda: alternate(usual_trial, rounds=3)[0], cold(peer, 10_000), rounds=3)
    compare("suite of 10,000 cases, cold", usual, "Oloproof", theirs)
    [large] = alternate(cold(ours, 100_000), rounds=3)
    tenfold("suite of 100,000 cases, cold", large, "10,000 cases", usual)


if __name__ == "__main__":
    compile_sources()
    main()
