"""Scores the parser on 400 made-up dates, and writes them in the `scores` format."""

import json
import os
import random
from datetime import date, timedelta

from dates import parse

SHARES = {"%Y-%m-%d": 45, "%d %B %Y": 20, "%B %d, %Y": 12, "%d/%m/%Y": 15, "%m/%d/%Y": 8}

draw = random.Random(1)
with open(os.path.join(os.environ["EVALPIN_OUT"], "scores.jsonl"), "w") as scores:
    for offset in draw.sample(range(4000), 400):
        day = date(2020, 1, 1) + timedelta(offset)
        [form] = draw.choices(list(SHARES), list(SHARES.values()))
        text = day.strftime(form)
        parsed = parse(text)
        row = {"case_id": f"{day} as {text}", "criterion": "passed", "passed": parsed == day}
        content = {"input": text, "expected": day, "output": parsed}
        print(json.dumps({**row, **content, "metadata": {"form": form}}, default=str), file=scores)
