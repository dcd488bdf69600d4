"""The address of each page. All lie in one folder and name each other relatively, so they work under any prefix."""

import re
from collections.abc import Container
from urllib.parse import urlencode

from evalpin.engine.read.catalog import Catalog
from evalpin.records.digest import PREFIX, digest_of
from evalpin.records.run import RunId
from evalpin.report.html.links import Links

RUNS, COMPARE, CASE = "index.html", "compare.html", "case.html"
RUN = re.compile(r"run-(.+)\.html")
HISTORY = re.compile(r"history-([0-9a-f]{12})(?:-([0-9a-f]{12}))?\.html")


class SiteLinks(Links):
    """The links between the pages of a store. With `written`, they are files, and only these runs have one."""

    linked = True

    def __init__(self, catalog: Catalog, written: Container[RunId] | None = None) -> None:
        self._catalog, self._written = catalog, written
        self.served = written is None

    def run(self, run_id: RunId) -> str | None:
        known = self._catalog.entries if self._written is None else self._written
        return f"run-{run_id}.html" if run_id in known else None

    def case(self, run_id: RunId, case_id: str, variant: str) -> str | None:
        if self.served:
            return with_query(CASE, run=run_id, id=case_id, variant=variant)
        page = self.run(run_id)
        return page and f"{page}#{urlencode({'case': case_id, 'variant': variant}, errors='replace')}"

    def runs(self, **filters: object) -> str:
        return with_query(RUNS, **filters)

    def compare(self, **runs: object) -> str:
        return with_query(COMPARE, **runs)

    def history(self, workflow: str, branch: str | None = None) -> str:
        return f"history-{key_of(workflow)}{f'-{key_of(branch)}' if branch else ''}.html"


def key_of(name: str) -> str:
    """Stands for a workflow or a branch in a file's name, whatever characters it holds."""
    return digest_of(name.encode(errors="replace")).removeprefix(PREFIX)[:12]


def with_query(path: str, /, **values: object) -> str:
    """Adds the values that are not None to an address."""
    query = urlencode({name: value for name, value in values.items() if value is not None}, errors="replace")
    return f"{path}?{query}" if query else path
