"""Lets the next try go on where an attempt stood when its worker was lost."""

from evalpin.engine import plugins
from evalpin.engine.execute.attempts.attempt import AttemptResult
from evalpin.engine.execute.resume.adoption import salvage
from evalpin.engine.execute.resume.orders import EarlierAttempt, Resumption, is_of_use
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow


def with_kept_work(store: Store, workflow: Workflow, lost: AttemptResult) -> AttemptResult:
    """Adds what the attempt kept in this store as its evidence, and to its task for the next try."""
    task = lost.task
    attempt, artifacts = salvage(store, task.run_id, workflow.parts, lost.attempt)
    if artifacts and not task.replay:
        cases_file = plugins.runner_for(workflow.runner).finished_cases_file(workflow.runner)
        useful = tuple(artifact for artifact in artifacts if is_of_use(artifact, cases_file))
        before = task.resumption or Resumption()
        attempts = (*before.attempts, EarlierAttempt(attempt, task.shards, useful))
        task = task._replace(resumption=before._replace(attempts=attempts))
    return lost._replace(task=task, attempt=attempt, artifacts=artifacts)
