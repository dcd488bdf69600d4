"""`run` and `replay`: the commands that execute a framework."""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

import evalpin
from evalpin.cli.common import CommonOptions, Reply, command, print_notice
from evalpin.cli.outcome import reply_for
from evalpin.cli.progress import watching
from evalpin.engine.store import Store, locate
from evalpin.errors import UsageError


def host_options(function: Callable[..., Reply]) -> Callable[..., Reply]:
    options = [
        click.option(
            "--isolation",
            type=click.Choice(["required", "best-effort"]),
            help="What to do where the sandbox cannot run. Default: required if $CI is set.",
        ),
        click.option(
            "--python", metavar="PATH", help="The interpreter. Default: the active or the project's."
        ),
        click.option(
            "--jobs", type=click.IntRange(min=1), default=1, help="Cells and shards to run side by side."
        ),
        click.option(
            "--executor", type=click.Choice(["local", "dask"]), default="local", help="Where attempts run."
        ),
        click.option(
            "--scheduler", metavar="ADDRESS", help="The Dask scheduler, such as tcp://10.0.0.5:8786."
        ),
    ]
    for option in reversed(options):
        function = option(function)
    return function


@contextmanager
def executing(
    common: CommonOptions, store: Store, executor: str, scheduler: str | None, **options: Any
) -> Iterator[dict[str, Any]]:
    """Connects to the cluster, if any, starts the progress display, and yields the options for the engine."""
    if (executor == "dask") != bool(scheduler):
        raise UsageError("--executor dask and --scheduler ADDRESS need each other")
    with ExitStack() as stack:
        if scheduler:
            import logging

            # Dask logs a traceback for a lost scheduler, which our own error explains.
            logging.getLogger("distributed.client").disabled = not common.verbose
            options["executor"] = cluster = stack.enter_context(evalpin.DaskExecutor(store, scheduler))
            if not cluster.threads:
                print_notice("the cluster has no workers yet; waiting for one")
        yield options | {"observer": stack.enter_context(watching(common))}


@command("run", "evalpin run --lock-from origin/main --baseline main")
@click.argument("target", metavar="[FILE|DIGEST]", default=".")
@click.option("--locked", is_flag=True, help="Refuse a workflow that is not the one in evalpin.lock.")
@click.option("--lock-from", metavar="GIT_REF", help="The same, with the lock file of a protected branch.")
@click.option("--expect", metavar="DIGEST", help="Refuse a workflow with any other digest.")
@click.option("--baseline", metavar="RUN", help="The run that comparison rules compare with.")
@click.option(
    "--merges-into",
    metavar="COMMIT",
    help="Compare with the promoted runs of this commit, else of its newest promoted ancestor.",
)
@click.option("--reuse", is_flag=True, help="Take earlier evidence of the same inputs instead of executing.")
@click.option(
    "--resume",
    metavar="[RUN]",
    is_flag=False,
    flag_value="latest",
    help="Finish an interrupted or incomplete run. Default: the newest of this workflow.",
)
@click.option(
    "--retry-errors", is_flag=True, help="With --resume: also retry the subject's own errors and timeouts."
)
@click.option("--full", is_flag=True, help="Run every case and repeat, even if the policy would stop early.")
@click.option("--no-gate", is_flag=True, help="Keep the evidence and decide nothing.")
@click.option("--secret", "secrets", metavar="NAME", multiple=True, help="Declare one more secret.")
@click.option(
    "--tape", metavar="RUN", help="Answer requests from this run's tape, and call out for the rest."
)
@click.option("--offline", is_flag=True, help="With --tape: never call out.")
@host_options
def run(common: CommonOptions, target: str, no_gate: bool, **options: Any) -> Reply:
    """Run a workflow in the sandbox, keep its evidence, and gate it."""
    store = common.store(target, create=True)
    with executing(common, store, **options) as ready:
        runs = evalpin.run_matrix(store, target, gate=not no_gate, **ready)
    reply = reply_for(store, runs, matrix=runs[0].log.run.cell is not None)
    if store.root.resolve() == locate(common.store_path).resolve():
        return reply
    option = f"--store {shlex.quote(os.path.relpath(store.root))}"
    notice = f"from this folder, other commands find the run with {option}"
    return reply._replace(notices=[*reply.notices, notice])


@command("replay", "evalpin replay latest")
@click.argument("reference", metavar="RUN")
@click.option("--live", is_flag=True, help="Call out again, not to the tape, and report what changed.")
@click.option("--build-toolchain", is_flag=True, help="Install the package versions that the run recorded.")
@host_options
def replay(common: CommonOptions, reference: str, **options: Any) -> Reply:
    """Execute a past run again from the store alone, and compare."""
    store = common.store()
    with executing(common, store, **options) as ready:
        replayed = evalpin.replay(store, reference, **ready)
    return reply_for(store, [replayed])
