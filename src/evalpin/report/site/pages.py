"""The pages that are the same whether they are served or written: the list of runs, and the histories."""

from contextlib import suppress
from typing import Any

from evalpin.engine.read.catalog import Entry
from evalpin.engine.read.content import Content
from evalpin.errors import NotFoundError
from evalpin.report import html
from evalpin.report.history import Track, follow, track_of
from evalpin.report.site.addresses import SiteLinks
from evalpin.report.site.kept import Kept
from evalpin.report.site.paging import Paged
from evalpin.report.site.run_list import DECISIONS, RunFilter, RunList, RunRow
from evalpin.report.site.shown import ShownStore


class Pages:
    """`branch` is the protected branch, if the user names it, and `limit` the length of a history."""

    def __init__(self, store: ShownStore, content: Content, branch: str | None, limit: int) -> None:
        self.store, self.content, self.branch, self.limit = store, content, branch, limit
        self.links = SiteLinks(store.catalog)
        self.kept = Kept(store)

    def fill(self, template: str, **values: Any) -> str:
        warnings = list(self.store.mirror.notices()) if self.store.mirror else []
        return html.page(template, self.links, warnings=warnings, **values)

    def problem(self, title: str, message: object) -> str:
        return self.fill("site/problem.html", title=title, message=str(message))

    def list_of(self, runs: RunList, page: Paged[Entry], wanted: RunFilter, pending: int | None = 0) -> str:
        rows = list(map(runs.row, page.items))
        values = {"runs": runs, "rows": rows, "page": page, "wanted": wanted, "pending": pending}
        return self.fill("site/runs.html", DECISIONS=DECISIONS, **values)

    def track(self, workflow: str, branch: str | None = None) -> Track:
        """A workflow that never ran on the branch that the user named follows the one that it would without."""
        catalog, project = self.store.catalog, self.store.root.parent
        if branch is None and self.branch:
            with suppress(NotFoundError):
                return track_of(catalog, workflow, self.limit, self.branch, project)
        return track_of(catalog, workflow, self.limit, branch, project)

    def history_of(self, track: Track) -> str:
        entry = self.store.catalog.entries[track.run_ids[-1]]
        return self.kept.use(
            track,
            0,
            lambda reader: follow(reader, track, self.content),
            lambda found: self.fill("history.html", history=found, trail=self.trail(entry)),
        )

    def trail(self, entry: Entry) -> RunRow:
        """What the links at the top of a page say of its run."""
        return self.runs.row(entry)

    @property
    def runs(self) -> RunList:
        return RunList(self.store.catalog, self.store.catalog.newest_first)
