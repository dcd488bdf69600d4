"""The commands that decide on evidence which exists already, and those that act on a decision."""

import gc
from collections.abc import Sequence
from typing import Any

import click

import evalpin
from evalpin.cli.common import CommonOptions, Reply, command
from evalpin.cli.outcome import reply_for
from evalpin.engine.execute.derive import decide_again
from evalpin.engine.read.view import Run, gravity
from evalpin.engine.store import Store
from evalpin.report.text import line

_policy_option = click.option(
    "--policy", metavar="FILE", help="A policy file, or a stored policy's digest or tag."
)
_baseline_option = click.option(
    "--baseline", metavar="RUN", help="The run that comparison rules compare with."
)


@command("import", "evalpin import build/junit.xml --format junit --policy release.yaml")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--format",
    required=True,
    help="scores, junit, promptfoo, inspect, deepeval, pydantic-evals, lm-eval, or a plugin's.",
)
@_policy_option
@_baseline_option
@click.option("--name", help="A label for the run.")
def import_(common: CommonOptions, files: tuple[str, ...], **options: Any) -> Reply:
    """Make a run from existing result files, and gate it."""
    gc.disable()  # A parsed result is millions of objects without cycles, and the process ends soon.
    store = common.store(create=True)
    return reply_for(store, [evalpin.import_results(store, files, **options)])


@command("gate", "evalpin gate latest --policy stricter.yaml")
@click.argument("run")
@_policy_option
@_baseline_option
def gate(common: CommonOptions, run: str, policy: str | None, baseline: str | None) -> Reply:
    """Decide a run's stored evidence again; nothing is executed."""
    store = common.store()
    return _reply_for_cells(store, decide_again(store, "regate", run, policy, baseline, None))


@command("compare", "evalpin compare --baseline main --candidate latest")
@click.option("--baseline", metavar="RUN", required=True)
@click.option("--candidate", metavar="RUN", required=True)
@_policy_option
@click.option(
    "--variant",
    "variants",
    nargs=2,
    multiple=True,
    metavar="CANDIDATE BASELINE",
    help="Compare a variant of the candidate with another one of the baseline.",
)
def compare(
    common: CommonOptions,
    baseline: str,
    candidate: str,
    policy: str | None,
    variants: tuple[tuple[str, str], ...],
) -> Reply:
    """Pair two runs case by case, and gate the differences."""
    store = common.store()
    return _reply_for_cells(
        store, decide_again(store, "compare", candidate, policy, baseline, dict(variants))
    )


def _reply_for_cells(store: Store, runs: Sequence[Run]) -> Reply:
    """Builds the reply. For a matrix the JSON is that of its worst cell, with all cells under `cells`."""
    if len(runs) == 1:
        return reply_for(store, runs)
    reply = reply_for(store, runs, matrix=True)
    documents = reply.data["cells"]
    return reply._replace(data=documents[runs.index(min(runs, key=gravity))] | {"cells": documents})


@command("promote", "evalpin promote latest --as main")
@click.argument("run")
@click.option("--as", "name", metavar="NAME", required=True, help="The baseline's name.")
@click.option("--reason", metavar="TEXT", help="Required for a blocked run, or one of an older commit.")
def promote(common: CommonOptions, run: str, name: str, reason: str | None) -> Reply:
    """Name a run as a baseline."""
    promotion = evalpin.promote(common.store(), run, name, reason=reason)
    return Reply(promotion.model_dump(), [f"The baseline {name} is now run {promotion.run_id[:12]}."])


@command("signoff", 'evalpin signoff latest --reason "read all 12 answers"')
@click.argument("run")
@click.option("--reason", metavar="TEXT", required=True, help="Why the result is acceptable.")
def signoff(common: CommonOptions, run: str, reason: str) -> Reply:
    """Accept a decision that needs review or stayed undecided."""
    signed = evalpin.signoff(common.store(), run, reason=reason)
    short_id = signed.run_id[:12]
    return Reply(
        signed.to_json(),
        [f"Signed off run {short_id}: {line(reason)}", f"`evalpin gate {short_id}` now exits 0."],
    )
