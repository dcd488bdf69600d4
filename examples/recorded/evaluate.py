"""Asks a model to route each ticket, and writes one score for each. It knows nothing of the tape."""

import json
import os
import urllib.request
from pathlib import Path


def ask(question):
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": "stand-in", "messages": [{"role": "user", "content": question}]}).encode(),
        {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


with Path(os.environ["EVALPIN_OUT"], "scores.jsonl").open("w") as scores:
    for case in map(json.loads, Path("cases.jsonl").read_text().splitlines()):
        answer = ask(case["ticket"])
        print(f"{case['id']}: {answer}")
        row = {"case_id": case["id"], "criterion": "routed", "passed": case["team"] in answer}
        content = {"input": case["ticket"], "expected": case["team"], "output": answer}
        print(json.dumps({**row, **content}), file=scores)
