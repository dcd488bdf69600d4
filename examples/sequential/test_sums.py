"""A thousand questions. Each test records its question, its answer and what that cost."""

import pytest
from assistant import COST_USD, answer


@pytest.mark.parametrize("total", range(1000))
def test_sum(total, record_property):
    question = f"{total // 3}+{total - total // 3}"
    given = answer(question)
    for name, value in {"input": question, "expected": total, "output": given, "cost_usd": COST_USD}.items():
        record_property(name, value)
    assert given == total
