"""`gc` and `purge`: the commands that remove bytes."""

from collections.abc import Iterator

import click

import evalpin
from evalpin.cli.common import CommonOptions, Reply, command, showing_progress
from evalpin.phrases import counted

_CONFIGURED = "the configured remote"
"""What `--remote` stands for when no URL follows it."""


@command("gc", "evalpin gc --keep-days 90 --keep-last 100 --dry-run\nevalpin gc --remote --keep-days 90")
@click.option("--keep-days", type=click.FloatRange(0), metavar="N", help="Expire runs older than N days.")
@click.option("--keep-last", type=click.IntRange(0), metavar="N", help="Expire all but the newest N runs.")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
@click.option(
    "--remote",
    is_flag=False,
    flag_value=_CONFIGURED,
    metavar="[URL]",
    help="Clean a remote, and not the store. Default: $EVALPIN_REMOTE, else the workflow file's.",
)
@click.option(
    "--grace-days",
    type=click.FloatRange(0),
    metavar="N",
    help="With --remote: delete only what was retired N days ago, so that pushes under way can finish. Default: 7.",
)
def gc(
    common: CommonOptions,
    keep_days: float | None,
    keep_last: int | None,
    dry_run: bool,
    remote: str | None,
    grace_days: float | None,
) -> Reply:
    """Remove what nothing refers to, and the raw evidence of old runs.

    With both limits, a run that either one keeps is kept. An expired run loses its files and raw evidence; its
    events, scores and decision stay. Baselines, tags, sources of kept runs and runs in flight always survive.

    At a remote it takes two calls: one retires what is not needed, and one after the grace period deletes it.
    """
    if remote is not None:
        url = None if remote == _CONFIGURED else remote
        with showing_progress("repacking") as progress:
            collected = evalpin.gc_remote(
                common.store(create=url is not None),
                url,
                keep_days=keep_days,
                keep_last=keep_last,
                dry_run=dry_run,
                progress=progress,
                **({} if grace_days is None else {"grace_days": grace_days}),
            )
        return Reply(collected.to_json(), _describe_remote(collected), notices=collected.notices)
    if grace_days is not None:
        raise evalpin.UsageError("--grace-days needs --remote; in a store, gc knows which runs are under way")
    with showing_progress() as progress:
        result = evalpin.gc(
            common.store(), keep_days=keep_days, keep_last=keep_last, dry_run=dry_run, progress=progress
        )
    return Reply(result.to_json(), _describe(result))


@command("purge", 'evalpin purge blake3:5f1c2a --reason "holds a customer\'s address"')
@click.argument("digest")
@click.option(
    "--reason", required=True, metavar="TEXT", help="Recorded for ever, so do not quote the content."
)
def purge(common: CommonOptions, digest: str, reason: str) -> Reply:
    """Remove one object's bytes from packs and caches, and leave a tombstone."""
    tombstone = evalpin.purge(common.store(), digest, reason=reason)
    purged = tombstone.objects[0]
    notice = "other objects may repeat its content, such as the run's `details`, `stdout` or `tape`"
    return Reply({"digest": purged, "reason": tombstone.reason}, [f"Purged {purged}."], notices=[notice])


def _list_objects(result: evalpin.GcResult) -> Iterator[str]:
    for why, objects in result.by_cause.items():
        yield from (f"{digest}  {size:>13,}  {why}" for digest, size in objects.items())


def _count_objects(result: evalpin.GcResult) -> list[str]:
    return [counted(len(objects), f"{why} object") for why, objects in result.by_cause.items()]


def _describe_remote(result: evalpin.RemoteGcResult) -> Iterator[str]:
    if result.dry_run:
        yield from _list_objects(result)
    retired, deleted = ("Would retire", "Would delete") if result.dry_run else ("Retired", "Deleted")
    yield f"{retired} {counted(result.bytes, 'byte')} at {result.remote}: {', '.join(_count_objects(result))}."
    if result.expired_runs:
        yield f"Past the retention: {counted(len(result.expired_runs), 'run')}."
    repacked = f"{'repack' if result.dry_run else 'repacked'} {counted(result.written_bytes, 'byte')}"
    yield f"{deleted} {counted(result.deleted_bytes, 'byte')}, and {repacked}."
    if result.waiting_bytes:
        yield f"Left for a `gc --remote` after the grace period: {counted(result.waiting_bytes, 'byte')}."


def _describe(result: evalpin.GcResult) -> Iterator[str]:
    if result.dry_run:
        yield from _list_objects(result)
    parts = _count_objects(result)
    if result.draft_bytes:
        parts.append(f"{counted(result.draft_bytes, 'byte')} of unfinished writes")
    yield f"{'Would free' if result.dry_run else 'Freed'} {counted(result.bytes, 'byte')}: {', '.join(parts)}."
    if result.cache_bytes:
        verb = "Would remove" if result.dry_run else "Removed"
        yield f"{verb} {counted(result.cache_bytes, 'byte')} of workspaces and images from the cache."
