"""`write_site`: the pages as files to publish."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from evalpin.engine.read.catalog import Entry
from evalpin.engine.read.content import Content
from evalpin.engine.read.view import view
from evalpin.engine.store import Store, StoreReader
from evalpin.errors import MissingObjectError, NotFoundError, UsageError, writing
from evalpin.files import disk
from evalpin.records.run import RunId
from evalpin.report import html
from evalpin.report.history import EVERY_BRANCH, branch_of, in_history
from evalpin.report.html import cases
from evalpin.report.run_report import RunReport
from evalpin.report.site import addresses, side_by_side
from evalpin.report.site.addresses import SiteLinks
from evalpin.report.site.pages import Pages
from evalpin.report.site.paging import paged
from evalpin.report.site.run_list import RunFilter, RunList
from evalpin.report.site.shown import ShownStore, shown
from evalpin.sync.remote.on_demand import configured_url

_OUR_NAMES = re.compile(rf"(index|compare|run-[0-9a-f]{{32}})\.html|{addresses.HISTORY.pattern}")
_OUR_START = b'<!doctype html>\n<html lang="en" data-evalpin="linked">'
"""How each linked page begins. A file is only replaced or removed if it has this start and one of our names."""


def write_site(
    store: Store,
    folder: str | os.PathLike[str],
    *,
    content: Content = "all",
    branch: str | None = None,
    limit: int = 100,
) -> list[Path]:
    """Writes the newest `limit` runs of a store and its remote as linked pages, and returns the files.

    The histories on the protected `branch` come too, and each run's baseline and matrix. `content` is as for
    `render`. The pages of an earlier call are removed; other files stay.
    """
    if limit < 1:
        raise UsageError("the limit must be at least 1")
    # Without the remote's purges, the pages could publish what must be gone.
    with shown(store.root, configured_url(store), strict=True) as whole:
        if whole.mirror:
            whole.mirror.catch_up()
        whole.refresh()
        site = _WrittenPages(whole, content, branch, limit)
        files = _replace_pages(Path(folder), dict(site.writers()))
        for notice in whole.mirror.notices() if whole.mirror else ():
            store.notify(notice)
    return files


def _replace_pages(folder: Path, writers: Mapping[str, Callable[[], str]]) -> list[Path]:
    """All old pages go first, so that not even a write that is cut short leaves one with purged content."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        found = [name for name in disk.names_in(folder) if _OUR_NAMES.fullmatch(name)]
        ours = {name for name in found if _is_ours(folder / name)}
    for name in found:
        if name in writers and name not in ours:
            raise UsageError(f"{folder / name} is not a page of Evalpin's; move it, or choose another folder")
    with writing(folder):
        for name in ours:
            (folder / name).unlink()
    for name, write in writers.items():
        page = write()
        with writing(folder):
            (folder / name).write_text(page, "utf-8")
    return [folder / name for name in writers]


def _is_ours(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(len(_OUR_START)) == _OUR_START


class _WrittenPages(Pages):
    def __init__(self, store: ShownStore, content: Content, branch: str | None, limit: int) -> None:
        super().__init__(store, content, branch, limit)
        self._written = self._choose()
        self._runs = RunList(
            store.catalog, [e for e in store.catalog.newest_first if e.run_id in self._written]
        )
        self.links = SiteLinks(store.catalog, self._written)

    @property
    def runs(self) -> RunList:
        return self._runs

    def writers(self) -> Iterator[tuple[str, Callable[[], str]]]:
        """Yields each file's name, with the function that makes its text."""
        entries = self.runs.entries
        yield (
            addresses.RUNS,
            partial(self.list_of, self.runs, paged(entries, {}, len(entries) or 1), RunFilter()),
        )
        yield addresses.COMPARE, partial(self.store.fetch_for, self._chooser)
        for workflow in sorted(self.runs.with_history):
            branches = {branch_of(e) for e in entries if e.workflow == workflow and in_history(e)}
            for branch in {None, EVERY_BRANCH, *branches}:
                yield self.links.history(workflow, branch), partial(self._history, workflow, branch, branches)
        for entry in entries:
            yield f"run-{entry.run_id}.html", partial(self._run, entry)

    def _choose(self) -> set[RunId]:
        catalog = self.store.catalog
        newest = [entry for entry in catalog.newest_first if entry.status][: self.limit]
        chosen = {entry.run_id for entry in newest}
        for workflow in {entry.workflow for entry in newest if in_history(entry)}:
            chosen.update(self.track(workflow).run_ids)
        for run in [catalog.entries[run_id].run for run_id in chosen]:
            chosen.update(source.run_id for source in run.sources if source.role == "baseline")
            chosen.update(run.cell.runs if run.cell else ())
        return {run_id for run_id in chosen if (entry := catalog.entries.get(run_id)) and entry.status}

    def _history(self, workflow: str, branch: str | None, branches: set[str | None]) -> str:
        track = self.track(workflow, branch)
        written = tuple(run_id for run_id in track.run_ids if run_id in self._written)
        offered = tuple(name for name in track.branches if name in branches)
        try:
            return self.history_of(track._replace(run_ids=written or track.run_ids, branches=offered))
        except NotFoundError as error:
            return self.problem("The evidence is not here", error)

    def _run(self, entry: Entry) -> str:
        def write(reader: StoreReader) -> str:
            report = RunReport(reader, view(reader, reader.log(entry.run_id)), self.content)
            listing = cases.listing(report)
            return self.fill("run.html", trail=self.trail(entry), listing=listing, **html.run_values(report))

        try:
            return self.store.fetch_for(write)
        except MissingObjectError as error:
            return self.problem("The evidence is not here", error)

    def _chooser(self, reader: StoreReader) -> str:
        rows = [self.runs.row(entry) for entry in self.runs.entries if entry.status == "succeeded"]
        data = side_by_side.data(reader, [row.entry.run_id for row in rows], self.content)
        return self.fill(
            "site/choose.html", given={"baseline": "", "candidate": ""}, problem=None, rows=rows, data=data
        )
