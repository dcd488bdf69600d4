"""The page at each address of the server."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from evalpin.engine.execute.preview import preview_comparison
from evalpin.engine.read.view import Run, view
from evalpin.engine.run_log import RunLog
from evalpin.engine.store import StoreReader
from evalpin.errors import MissingObjectError, NotFoundError, UsageError
from evalpin.report import html
from evalpin.report.case.book import CaseBook
from evalpin.report.history import EVERY_BRANCH
from evalpin.report.html.case import case_html
from evalpin.report.html.case.body import TONES
from evalpin.report.run_report import RunReport
from evalpin.report.site import addresses
from evalpin.report.site.addresses import key_of, with_query
from evalpin.report.site.case_list import CASES_PER_PAGE, CaseFilter, CaseList
from evalpin.report.site.pages import Pages
from evalpin.report.site.paging import Query, paged, whole_number
from evalpin.report.site.progress import progress_of
from evalpin.report.site.run_list import RUNS_PER_PAGE, RunFilter


class Redirect(NamedTuple):
    address: str


class _Opened:
    """A run's report, with what its pages share."""

    def __init__(self, report: RunReport) -> None:
        self.report, self.cases, self.book = report, CaseList(report), CaseBook(report)

    @cached_property
    def values(self) -> dict[str, Any]:
        return html.run_values(self.report)


class ServedPages(Pages):
    def at(self, name: str, query: Query) -> str | Redirect:
        """Raises NotFoundError for an address that has no page, and UsageError for one that is malformed."""
        self.store.refresh()
        self.kept.drop_outdated()
        if name in ("", addresses.RUNS):
            return self._list(query)
        if name == addresses.COMPARE:
            return self._comparison(query)
        if name == addresses.CASE:
            return self._case(query)
        if match := addresses.HISTORY.fullmatch(name):
            return self._history(*match.groups())
        if match := addresses.RUN.fullmatch(name):
            log = self._find(match[1])
            if log.run_id != match[1]:
                return Redirect(with_query(f"run-{log.run_id}.html", **query))
            return self._run(log, None, query) if log.completion else self._progress(log)
        raise NotFoundError("there is no page at this address")

    def _find(self, reference: str) -> RunLog:
        return self.store.fetch_run(reference.strip())

    def _list(self, query: Query) -> str:
        runs, wanted, mirror = self.runs, RunFilter.of(query), self.store.mirror
        page = paged(runs.matching(wanted), query, RUNS_PER_PAGE)
        return self.list_of(runs, page, wanted, mirror.pending if mirror else 0)

    def _history(self, workflow_key: str, branch_key: str | None) -> str:
        for workflow in self.runs.with_history:
            if key_of(workflow) == workflow_key:
                track = self.track(workflow)
                if not branch_key:
                    return self.history_of(track)
                for branch in (EVERY_BRANCH, *track.branches):
                    if key_of(branch) == branch_key:
                        return self.history_of(self.track(workflow, branch))
        raise NotFoundError("no run in the store belongs to this history")

    def _progress(self, log: RunLog) -> str:
        trail = self.trail(self.store.catalog.entries[log.run_id])
        return self.fill("site/progress.html", trail=trail, progress=progress_of(self.store, log))

    def _comparison(self, query: Query) -> str | Redirect:
        given = {side: query.get(side, "") for side in ("baseline", "candidate")}
        problem = None
        if all(given.values()):
            try:
                baseline, candidate = map(self._find, given.values())
                ids = {"baseline": baseline.run_id, "candidate": candidate.run_id}
                if ids != given:  # A name moves on, so the address holds the ids.
                    return Redirect(with_query(addresses.COMPARE, **{**query, **ids}))
                return self._run(candidate, baseline, query)
            except (UsageError, MissingObjectError) as error:
                problem = str(error)
        runs = self.runs
        ended = [entry for entry in runs.entries if entry.status == "succeeded"][: html.MAX_ROWS]
        return self.fill("site/choose.html", given=given, problem=problem, rows=list(map(runs.row, ended)))

    def _run(self, log: RunLog, baseline: RunLog | None, query: Query) -> str:
        wanted, place = CaseFilter.of(query), _Place(log, baseline)

        def write(opened: _Opened) -> str:
            page = paged(opened.cases.matching(wanted), query, CASES_PER_PAGE)
            # They come first, since what cannot be read for them is among the report's notices.
            rows = [(case, case.name, case.gist or case.question or "") for case in page.items]
            listed = {"listing": opened.cases, "page": page, "rows": rows, "wanted": wanted}
            return self.fill("site/run.html", **self._around(place), **listed, **opened.values)

        return self._use(place, write)

    def _case(self, query: Query) -> str:
        if "run" not in query or "id" not in query:
            raise UsageError("the address of a case needs `run` and `id`")
        baseline = self._find(query["baseline"]) if query.get("baseline") else None
        wanted, place = CaseFilter.of(query), _Place(self._find(query["run"]), baseline)

        def write(opened: _Opened) -> str:
            whole = opened.book.case(query["id"], query.get("variant"), whole_number(query, "replicate"))
            body = case_html(whole, lambda variant, n: place.case(whole.case_id, variant, wanted, n))
            found = opened.cases.matching(wanted)
            key = whole.case_id, whole.variant
            at = next((at for at, case in enumerate(found) if (case.id, case.variant) == key), None)
            values = {"whole": whole, "body": body, "found": found, "at": at, "wanted": wanted}
            values |= {"run": opened.report.run, "CASES_PER_PAGE": CASES_PER_PAGE}
            return self.fill("site/case.html", **self._around(place), **values)

        return self._use(place, write)

    def _around(self, place: "_Place") -> dict[str, Any]:
        trail = self.trail(self.store.catalog.entries[place.log.run_id])
        return {"place": place, "trail": trail, "TONES": TONES}

    def _use(self, place: "_Place", write: Callable[[_Opened], str]) -> str:
        log, baseline = place
        entries = self.store.catalog.entries
        cells = log.run.cell.runs if log.run.cell else ()
        ended_cells = sum(bool((entry := entries.get(cell)) and entry.status) for cell in cells)

        def make(reader: StoreReader) -> _Opened:
            run: Run = preview_comparison(self.store, baseline, log) if baseline else view(reader, log)
            return _Opened(RunReport(reader, run, self.content))

        # A run's baseline is taken to be as large as itself.
        size = 2 * sum(one.size for one in log.artifacts if one.name in ("gate_input", "details"))
        return self.kept.use((log.run_id, baseline and baseline.run_id, ended_cells), size, make, write)


class _Place(NamedTuple):
    """A run, or its comparison with another baseline than its own. It gives the addresses of its pages."""

    log: RunLog
    baseline: RunLog | None

    @property
    def page(self) -> str:
        return addresses.COMPARE if self.baseline else f"run-{self.log.run_id}.html"

    @property
    def fields(self) -> dict[str, str]:
        return {"baseline": self.baseline.run_id, "candidate": self.log.run_id} if self.baseline else {}

    def cases(self, wanted: CaseFilter, page: int = 1) -> str:
        return (
            with_query(self.page, **self.fields, **wanted.given, page=page if page > 1 else None) + "#cases"
        )

    def case(self, case_id: str, variant: str, wanted: CaseFilter, replicate: int | None = None) -> str:
        """The filter goes along, so that the page can lead to the next case that it finds."""
        run = {"run": self.log.run_id, "baseline": self.baseline and self.baseline.run_id}
        which = {"id": case_id, "variant": variant, "replicate": replicate}
        return with_query(addresses.CASE, **run, **which, **wanted.given)
