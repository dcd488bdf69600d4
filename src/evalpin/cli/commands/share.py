"""`push`, `pull`, `export` and `attest`: the commands that hand evidence to others, or take theirs."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

import evalpin
from evalpin.cli.common import CommonOptions, ExitCode, Reply, command, showing_progress
from evalpin.errors import UsageError
from evalpin.phrases import counted
from evalpin.report.text import line

_SHOWN_FINDINGS = 20
_withhold_option = click.option(
    "--withhold",
    is_flag=True,
    help="Leave out input files and raw evidence. The decision can still be checked.",
)


@command("push", "evalpin push s3://evals/support-router")
@click.argument("url", required=False)
@_withhold_option
def push(common: CommonOptions, url: str | None, withhold: bool) -> Reply:
    """Send a remote the runs, names and purges that it lacks.

    URL is s3://BUCKET/PREFIX or file:///PATH. Default: $EVALPIN_REMOTE, else `remote` in the workflow file.
    Exit 4 means that all was sent, and that a name which this push moved is now forked.
    """
    with showing_progress("sending") as progress:
        transfer = evalpin.push(common.store(), url, withhold=withhold, progress=progress)
    return _reply(transfer, "Sent", "to", ExitCode.REVIEW if has_forked_a_name(transfer) else ExitCode.OK)


def has_forked_a_name(pushed: evalpin.Transfer) -> bool:
    return bool(pushed.forks and pushed.acts)


@command("pull", "evalpin pull s3://evals/support-router\nevalpin pull release.bundle")
@click.argument("source", metavar="[URL|FILE]", required=False)
@click.option(
    "--events-only", is_flag=True, help="Take the history, and leave objects until they are needed."
)
@click.option("--trust", metavar="KEYS_FILE", help="Take only what the listed keys signed.")
def pull(common: CommonOptions, source: str | None, events_only: bool, trust: str | None) -> Reply:
    """Check and take what a remote or a bundle has, and the store lacks.

    The default is $EVALPIN_REMOTE, else `remote` in the workflow file.
    """
    with showing_progress("fetching") as progress:
        if source is None or "://" in source:
            store = common.store(create=source is not None)
            transfer = evalpin.pull(store, source, events_only=events_only, trust=trust, progress=progress)
        elif Path(source).is_dir():
            raise UsageError(f"{source} is a folder; as a remote, it is {Path(source).resolve().as_uri()}")
        elif events_only:
            raise UsageError("--events-only is for a remote; a bundle is taken whole")
        else:
            transfer = evalpin.pull_bundle(common.store(create=True), source, trust=trust, progress=progress)
    return _reply(transfer, "Took", "from", ExitCode.BROKEN if transfer.findings else ExitCode.OK)


@command("export", "evalpin export latest -o release.bundle")
@click.argument("reference", metavar="RUN")
@click.option("--output", "-o", required=True, metavar="FILE", help="The bundle to write.")
@_withhold_option
def export(common: CommonOptions, reference: str, output: str, withhold: bool) -> Reply:
    """Write a run, with its sources, objects and proofs, into one file."""
    with showing_progress("writing") as progress:
        transfer = evalpin.export(common.store(), reference, output, withhold=withhold, progress=progress)
    return _reply(transfer, "Wrote", "to")


@command("attest", "evalpin attest latest -o release.intoto.json")
@click.argument("reference", metavar="RUN")
@click.option("--output", "-o", metavar="FILE", help="Default: standard output.")
def attest(common: CommonOptions, reference: str, output: str | None) -> Reply:
    """Sign a run's subject, workflow and decision as an in-toto statement."""
    from evalpin.sync.bundle.export import replacing

    envelope = evalpin.attest(common.store(), reference)
    if output is None:
        return Reply(envelope, [json.dumps(envelope)])
    with replacing(Path(output)) as file:
        file.write(json.dumps(envelope).encode() + b"\n")
    return Reply(envelope, [f"Wrote {line(output)}."])


def _reply(transfer: evalpin.Transfer, verb: str, preposition: str, code: ExitCode = ExitCode.OK) -> Reply:
    counts = {"run": transfer.runs, "act": transfer.acts, "object": transfer.objects, "byte": transfer.bytes}
    moved = ", ".join(counted(count, name) for name, count in counts.items() if count) or "nothing"
    summary = f"{verb} {moved} {preposition} {line(transfer.place, 400)}."
    return Reply(transfer.to_json(), [summary], code, transfer_notices(transfer))


def transfer_notices(transfer: evalpin.Transfer) -> Iterator[str]:
    yield from transfer.notices
    for reason, count in Counter(transfer.withheld.values()).items():
        yield f"{counted(count, 'object')} stayed behind: {reason}"
    for fork in transfer.forks:
        rivals = "; ".join(
            f"{rival['target']} by {rival['actor']} at {rival['at']}" for rival in fork["rivals"]
        )
        yield f"the name {fork['name']!r} is forked ({rivals}); assign it again and push, to settle it"
    for finding in transfer.findings[:_SHOWN_FINDINGS]:
        yield f"refused as damaged: {finding.place}: {finding.message}"
    if more := len(transfer.findings[_SHOWN_FINDINGS:]):
        yield f"and {more:,} more; --json lists them all"
