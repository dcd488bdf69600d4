"""In a workflow of version 2, a run's shards and tries share its limits, under every executor."""

import json
from contextlib import nullcontext

import distributed
import pytest

import evalpin
from evalpin.cluster.budget import ClusterBudget
from evalpin.engine.execute.attempts.attempt import Task
from suite_servers import Server

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]

ASK = """
    for n in 1 2; do curl -sS -d '{"model": "m"}' $URL >/dev/null; done
    echo '{"case_id": "'$EVALPIN_SHARD'", "criterion": "passed", "passed": true}' >$EVALPIN_OUT/s.jsonl
"""


@pytest.fixture(params=["local", "dask"])
def run(request, project):
    """Runs shards that make two calls of a dollar each. Gives the status, and the calls that were paid."""

    def run(limits, command=ASK, **keys):
        with Server(lambda _: {"usage": {"prompt_tokens": 1}}) as server:
            network = {"allow": [server.url.removeprefix("http://")]}
            result = {"path": "s.jsonl", "format": "scores"}
            workflow = {
                "version": 2,
                "runner": {"name": "command", "command": ["sh", "ask.sh"], "result": result},
                "framework_definition": ["ask.sh"],
                "environment": {"network": network, "env": {"URL": server.url}, "limits": limits},
                "pricing": [{"model": "m", "input_per_mtok": 1e6, "output_per_mtok": 0}],
            }
            project.write({"ask.sh": command, "evalpin.yaml": json.dumps(workflow | keys)})
            store = evalpin.open_store()
            address = request.param == "dask" and request.getfixturevalue("cluster").address
            with evalpin.DaskExecutor(store, address) if address else nullcontext() as executor:
                made = evalpin.run(store, executor=executor, jobs=3)
            return made.log.completion.status, len(server.requests)

    return run


def test_shards_share_the_limits(run):
    limits = {"max_requests": 6, "max_cost_usd": 6, "requests_per_minute": 6000}
    assert run(limits, shards=3) == ("succeeded", 6)
    status, paid = run({"max_requests": 5}, shards=3)
    assert status == "resource_exhausted" and paid <= 5
    assert run({"max_cost_usd": 5}, shards=3)[0] == "resource_exhausted"
    assert run({"max_requests": 2, "max_cost_usd": 2}, shards=3, version=1) == ("succeeded", 6)


def test_tries_share_the_limits(run):
    assert run({"max_cost_usd": 2.5}, f"{ASK}\nexit 9", retries=5) == ("resource_exhausted", 3)


def test_the_shards_on_a_cluster_divide_the_pace(project, cluster):
    task = Task("0" * 32, "", "best-effort", project.path)
    with distributed.Client(cluster.address, set_as_default=False) as client:
        first, second = (ClusterBudget(client, "pace", task._replace(attempt=n, shard=n)) for n in (1, 2))
        second.take_turn(3600)
        hours = [round(first.take_turn(3600) / 3600) for _ in range(2)]
        second.close()
        hours += [round(first.take_turn(3600) / 3600) for _ in range(2)]
    assert hours == [0, 2, 4, 5]
