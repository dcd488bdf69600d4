"""Where a page's links lead. A report that is one file has none; the linked pages have their own `Links`."""

from markupsafe import Markup

from evalpin.records.run import RunId


class Links:
    """The links of a report that stands alone."""

    linked = False
    """Whether the page is one of several that lead to each other."""

    def run(self, run_id: RunId) -> str | None:
        """The address of a run's page, if it has one."""
        return None

    def case(self, run_id: RunId, case_id: str, variant: str) -> str | None:
        """The address of one case of a run, if it has one."""
        return None

    def to_run(self, run_id: RunId, whole: bool = False) -> Markup:
        """A run's id, short unless `whole`, which leads to its page if it has one."""
        name = Markup("<code>{}</code>").format(run_id if whole else run_id[:12])
        address = self.run(run_id)
        return Markup('<a href="{}">{}</a>').format(address, name) if address else name
