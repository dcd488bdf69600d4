"""A run's budget on a cluster, kept in the scheduler's metadata."""

from typing import Any

from evalpin.engine.execute.attempts.attempt import Task
from evalpin.sandbox.gateway.billing.budget import LocalBudget, Spent


class ClusterBudget:
    """Each attempt writes only its own entry, and then reads them all.

    So no lock is needed, a limit that the attempts reach together is seen by the last of them, and what a lost
    worker spent stays counted. A run without limits never calls it.
    """

    def __init__(self, client: Any, session: str, task: Task) -> None:
        self._client, self._task = client, task
        self._run = [session, task.run_id]
        self._own = LocalBudget()
        self._is_used = False

    def add(self, requests: int = 0, cost_usd: float = 0.0) -> Spent:
        entries = self._share(self._own.add(requests, cost_usd))
        return Spent(sum(entry["requests"] for entry in entries), sum(entry["cost_usd"] for entry in entries))

    def take_turn(self, interval_s: float) -> float:
        """The workers' clocks may differ, so each shard that is calling keeps to an even share of the pace."""
        entries = sorted(self._share(self._own.add()), key=lambda entry: entry["attempt"])
        latest = {entry["shard"]: entry for entry in entries}
        calling = sum(not entry["has_ended"] for entry in latest.values())
        return self._own.take_turn(interval_s * max(1, calling))

    def close(self) -> None:
        if self._is_used:
            self._share(self._own.add(), has_ended=True)

    def _share(self, own: Spent, has_ended: bool = False) -> list[dict[str, Any]]:
        self._is_used = True
        task = self._task
        entry = {**own._asdict(), "attempt": task.attempt, "shard": task.shard, "has_ended": has_ended}
        self._client.set_metadata([*self._run, str(task.attempt)], entry)
        return list(self._client.get_metadata(self._run).values())
