"""`init`, `resolve` and `lock`: the commands that pin a project to a digest without executing it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import click

import evalpin
from evalpin.cli.common import CommonOptions, Reply, command
from evalpin.engine.pin.resolution import Resolution
from evalpin.errors import UsageError
from evalpin.report.text import cell_name, line

_secret_option = click.option(
    "--secret", "secrets", metavar="NAME", multiple=True, help="Declare one more secret."
)


@command("init", "evalpin init && evalpin run")
@click.argument("folder", metavar="[DIR]", default=".")
@click.option("--suite", is_flag=True, help="Write a small project for the built-in suite.")
def init(common: CommonOptions, folder: str, suite: bool) -> Reply:
    """Write a workflow file for this project's framework, or an example in an empty folder."""
    from evalpin.engine.setup.scaffold import scaffold

    made = scaffold(Path(folder), suite=suite)
    files = list(map(str, made.files))
    lines = [f"wrote {line(file)}" for file in files]
    if made.unfinished:
        lines.append(
            "No known framework was found. The workflow does not run until you fill in its `command`."
        )
    if made.runners:
        taken, *others = made.runners
        lines.append(f"Runner: {taken}." + (f" Others that fit: {', '.join(others)}." if others else ""))
    if made.unchosen:
        lines.append(
            f"First, replace {' and '.join(made.unchosen)} in {line(files[0])} with your choice. "
            "The workflow does not run until you do."
        )
    lines.append(
        "Next, `evalpin check` compares the pinned run with your own. "
        "Then `evalpin run` records it, and `evalpin lock --except subject` approves it."
    )
    return Reply({"files": files, "runners": made.runners}, lines)


@command("resolve", "evalpin resolve --json")
@click.argument("target", metavar="[FILE]", default=".")
@_secret_option
def resolve(common: CommonOptions, target: str, secrets: tuple[str, ...]) -> Reply:
    """Validate and store a workflow, and print its digests."""
    resolution = evalpin.resolve(common.store(target, create=True), target, secrets=secrets)
    return Reply(resolution.to_json(), _digests(resolution), notices=resolution.notices)


@command("lock", "evalpin lock --except subject")
@click.argument("target", metavar="[FILE]", default=".")
@click.option("--except", "free", type=click.Choice(["subject"]), multiple=True, help="Leave this part free.")
@click.option("--check", is_flag=True, help="Write nothing, and exit 2 unless the lock is up to date.")
@click.option(
    "--drop-cases", is_flag=True, help="Give up the approved cases that the newest run lacks or skips."
)
@_secret_option
def lock(
    common: CommonOptions,
    target: str,
    free: tuple[Literal["subject"], ...],
    check: bool,
    drop_cases: bool,
    secrets: tuple[str, ...],
) -> Reply:
    """Approve a workflow, and the cases of its newest run, by writing evalpin.lock."""
    if check and free:
        raise UsageError("--check takes no --except: the lock file says which parts are free")
    if check and drop_cases:
        raise UsageError("--check writes nothing, so it takes no --drop-cases")
    store = common.store(target, create=True)
    if check:
        from evalpin.engine.pin.lock.approve import outdated_cases
        from evalpin.engine.pin.lock.check import check_lock

        resolution = evalpin.resolve(store, target, secrets=secrets)
        notices = list(outdated_cases(store, resolution, check_lock(store, resolution)))
        return Reply(resolution.to_json(), ["evalpin.lock is up to date."], notices=notices)
    locked = evalpin.lock(store, target, free=free, secrets=secrets, drop_cases=drop_cases)
    scope = "all but the subject" if locked.free else "this workflow"
    advice = f"\nWrote evalpin.lock. Commit it, and `evalpin run --locked` holds CI to {scope}."
    return Reply(locked.to_json(), [*_digests(locked), *_approved(locked), advice], notices=locked.notices)


def _approved(locked: "evalpin.Lock") -> Iterator[str]:
    for approval in locked.approvals:
        if approval.run_id:
            counts = approval.to_json()
            cell = f" ({cell_name(approval.cell)})" if approval.cell else ""
            yield line(
                f"Approved the cases of run {approval.run_id[:12]}{cell}: "
                f"{counts['ran']:,} ran, {counts['skipped']:,} skipped."
            )
            yield from (f"  gave up {line(name)}" for name in approval.dropped)


def _digests(resolution: Resolution) -> Iterator[str]:
    if resolution.matrix:
        yield f"matrix  {click.style(resolution.digest, bold=True)}"
        yield from (
            f"  cell  {workflow.digest}  {cell_name(values)}" for values, workflow in resolution.cells
        )
        return
    parts = resolution.cells[0][1].parts
    yield f"{'workflow':22}{click.style(resolution.digest, bold=True)}"
    yield from (f"{name:22}{digest}" for name, digest in [("execution", parts.execution.digest()), *parts])
