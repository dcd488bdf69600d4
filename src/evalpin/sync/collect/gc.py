"""Expires runs at a remote and frees their space, in rounds that may be cut at any request.

A round retires the keys that hold what is not needed, after copying what is. It deletes only keys that an earlier
round retired a grace period ago, and only after it has looked at all runs again.
"""

import secrets
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import IO

from evalpin.engine.exchange import sign_expired
from evalpin.engine.retention.choice import Retention
from evalpin.engine.store import Store
from evalpin.errors import NotFoundError, RemoteError, StoreError, UsageError
from evalpin.findings import Progress, no_progress
from evalpin.phrases import counted
from evalpin.sync.collect.holdings import Holdings, Overtaken, RemoteRecords, list_keys, list_retired
from evalpin.sync.collect.plan import Plan
from evalpin.sync.collect.result import RemoteGcResult
from evalpin.sync.collect.signposts import Signposts
from evalpin.sync.collect.survey import Roots, Survey
from evalpin.sync.remote.bucket import in_parallel
from evalpin.sync.remote.expiries import Expiries, reason_for
from evalpin.sync.remote.layout import Remote
from evalpin.sync.remote.objects import RemoteObjects
from evalpin.sync.remote.on_demand import remote_url
from evalpin.sync.remote.packs import RETIRED, pack_key, retired_key
from evalpin.sync.remote.sending.objects import erase_purged

_TRIES = 8
"""How often a round begins anew because another collection got in its way."""
_CLOCK_FOLDER = f"{RETIRED}/clock"
"""It holds one key, which is written only to see which time the server gives it."""


def gc_remote(
    store: Store,
    url: str | None = None,
    *,
    keep_days: float | None = None,
    keep_last: int | None = None,
    grace_days: float = 7,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> RemoteGcResult:
    """As `gc`, at `url`, by default the store's remote. The store only lends its signing key.

    What is not needed is retired, and a call `grace_days` later deletes it. With 0, this call does both.
    """
    limits = Retention(keep_days, keep_last)
    if not grace_days >= 0:
        raise UsageError("--grace-days takes a number that is 0 or more")
    remote = Remote(remote_url(store, url))
    if not remote.exists():
        raise NotFoundError(f"nothing was ever pushed to {remote.url}")
    was_collected = bool(remote.generation)
    with tempfile.TemporaryFile() as spool:
        collector = _Collector(store, remote, spool, limits, grace_days, dry_run, progress)
        result = collector.collect()
        if grace_days == 0 and result.waiting_bytes:
            result = _joined(result, collector.collect()) if not dry_run else _all_deleted(result)
    if not was_collected and (remote.generation or (dry_run and result.waiting_bytes + result.deleted_bytes)):
        verb = "would give" if dry_run else "gave"
        notice = f"this {verb} {remote.url} format 2, which Evalpin 0.1.0 refuses; all who use it need this release"
        result = replace(result, notices=[*result.notices, notice])
    return result


class _Collector:
    def __init__(
        self,
        store: Store,
        remote: Remote,
        spool: IO[bytes],
        limits: Retention,
        grace_days: float,
        dry_run: bool,
        progress: Progress,
    ) -> None:
        self._store, self._remote, self._bucket = store, remote, remote.bucket
        self._limits, self._grace_days, self._dry_run, self._progress = limits, grace_days, dry_run, progress
        self._roots, self._holdings = Roots(remote), Holdings(remote.bucket)
        self._records = RemoteRecords(self._holdings, spool)

    def collect(self) -> RemoteGcResult:
        """One round. What looks like damage may be another machine's work, so only a fault that repeats counts."""
        last_fault = None
        for _ in range(_TRIES):
            try:
                return self._round()
            except Overtaken:
                last_fault = None
            except StoreError as error:
                if str(error) == last_fault:
                    raise StoreError(
                        f"gc removes nothing from {self._remote.url} while it cannot tell what is needed ({error}); "
                        "`evalpin pull` into a new store names the damage"
                    ) from None
                last_fault = str(error)
        raise RemoteError(
            f"another `gc --remote` keeps changing {self._remote.url}; try again when it is done"
        )

    def _round(self) -> RemoteGcResult:
        now = self._server_time()
        retired, settled = list_retired(self._bucket), set(list_keys(self._bucket))
        if retired and not self._dry_run:
            self._remote.begin_generation()  # a push that this survey misses will notice, and look for itself
        self._roots.refresh()
        self._holdings.refresh()
        if any(key.startswith("packs/") for key in settled - self._holdings.keys.keys()):
            raise Overtaken  # the listing may have missed both a deleted pack and its successor
        survey = Survey(self._roots, self._holdings, self._records, retired, self._limits, now)
        plan = Plan(
            self._holdings,
            survey,
            retired=retired,
            settled=settled,
            now=now,
            grace_days=self._grace_days,
            mark=secrets.token_hex(32),
        )
        if not self._dry_run and (retired or plan.retire or plan.losses):
            if not retired:
                self._remote.begin_generation()
            self._carry_out(survey, plan, retired, now)
        return self._result(survey, plan, retired)

    def _carry_out(self, survey: Survey, plan: Plan, retired: Mapping[str, datetime], now: datetime) -> None:
        """Each step leaves a remote that is whole without the next."""
        self._write_packs(plan)
        self._write_tombstones(plan, now)
        Signposts(self._remote, self._holdings, survey, plan, retired.keys() | plan.retire).renew()
        for folder in (
            "packs/",
            "large/",
        ):  # a large object is retired and deleted after the packs that list it
            keys = sorted(key for key in plan.retire if key.startswith(folder))
            in_parallel(lambda key: self._bucket.create(retired_key(key), b""), keys)
        for folder in ("packs/", "large/"):
            self._bucket.delete(sorted(key for key in plan.delete if key.startswith(folder)))
        self._bucket.delete(sorted(map(retired_key, plan.delete)))

    def _server_time(self) -> datetime:
        """Ages are measured by the clock that dates the keys. A dry run writes nothing, so it has only its own."""
        if self._dry_run:
            return datetime.now(UTC)
        self._bucket.write(f"{_CLOCK_FOLDER}/now", [b""], 0)
        for entry in self._bucket.entries(_CLOCK_FOLDER):
            return entry.modified
        raise RemoteError(
            f"{self._remote.url} does not list a key that was just written, so gc is not safe there"
        )

    def _write_packs(self, plan: Plan) -> None:
        holdings, done, total = self._holdings, 0, plan.written_bytes
        for digest, place in plan.copied_large():
            self._bucket.write(place.key(digest), holdings.stream(digest, plan.sources[digest]), place.size)
            self._progress("objects", done := done + place.size, total)
        for new in plan.new_packs:
            small = {digest: plan.sources[digest] for digest, place in new.places.items() if place.packed}
            contents = dict(holdings.read_packed(small))
            self._bucket.create(pack_key(new.name), b"".join([new.index, *map(contents.__getitem__, small)]))
            self._progress("objects", done := done + new.size, total)
        if not plan.new_packs:
            return
        # Whoever purged meanwhile may have searched the packs before these were there.
        if late := self._remote.purges().objects & plan.sources.keys():
            written = RemoteObjects(self._bucket)
            written.learn(new.name for new in plan.new_packs)
            erase_purged(self._remote, written, late)
        # Another collection that has retired one of these large objects may not have seen the pack that now lists it.
        large = {plan.homes[d].key(d) for d, source in plan.sources.items() if not source.packed}
        if large and (large & list_retired(self._bucket).keys() or large - set(self._bucket.keys("large"))):
            raise Overtaken

    def _write_tombstones(self, plan: Plan, now: datetime) -> None:
        command, stones = " ".join(["gc --remote", *self._limits.options]), []
        for run_id, lost in plan.losses.items():
            # `verify` accepts an expiry only if it is later than the run, whose clock may have been ahead.
            time = max(now, self._roots.runs[run_id].past.began + timedelta(microseconds=1))
            stones += [
                (run_id, stone)
                for stone in sign_expired(self._store, lost, reason_for(run_id, command), time)
            ]
        expiries = Expiries(self._bucket)
        in_parallel(lambda item: expiries.write(*item), stones)

    def _result(self, survey: Survey, plan: Plan, retired: Mapping[str, datetime]) -> RemoteGcResult:
        keys, given_up = self._holdings.keys, plan.given_up()
        waiting = (retired.keys() | plan.retire) - plan.delete
        notices = []
        if survey.lost:
            lost = counted(len(survey.lost), "record")
            notices.append(f"expired runs had lost {lost} before; see that no lifecycle rule covers `packs/`")
        return RemoteGcResult(
            notices=notices,
            unreferenced={d: size for d, size in given_up.items() if d not in survey.referenced},
            expired={d: size for d, size in given_up.items() if d in survey.referenced},
            expired_runs=sorted(survey.expired | survey.lacking()),
            draft_bytes=0,
            dry_run=self._dry_run,
            remote=self._remote.url,
            deleted_bytes=sum(keys[key].size for key in plan.delete if key in keys),
            written_bytes=plan.written_bytes,
            waiting_bytes=sum(keys[key].size for key in waiting if key in keys),
        )


def _joined(first: RemoteGcResult, second: RemoteGcResult) -> RemoteGcResult:
    return replace(
        second,
        unreferenced={**first.unreferenced, **second.unreferenced},
        expired={**first.expired, **second.expired},
        deleted_bytes=first.deleted_bytes + second.deleted_bytes,
        written_bytes=first.written_bytes + second.written_bytes,
    )


def _all_deleted(result: RemoteGcResult) -> RemoteGcResult:
    """What a second round would make of a dry run's result."""
    return replace(result, deleted_bytes=result.deleted_bytes + result.waiting_bytes, waiting_bytes=0)
