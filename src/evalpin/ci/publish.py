"""What a job leaves behind: its reports, and its runs and its promotion at the remote."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from evalpin.ci.job import GatedJob
from evalpin.engine.baselines.promote import JobPromotion, promote_from_job
from evalpin.engine.read import related
from evalpin.engine.read.view import Run, fetch_view
from evalpin.engine.store import Store
from evalpin.errors import writing
from evalpin.records.acts import Promotion
from evalpin.report.render import render_cells
from evalpin.sync.remote.sending.push import push
from evalpin.sync.transfer import Transfer

_REPORTS: dict[str, Literal["html", "markdown", "junit"]] = {
    "report.html": "html",
    "report.md": "markdown",
    "junit.xml": "junit",
}


@dataclass(frozen=True)
class Published:
    runs: list[Run]
    """The runs that give the job's result. If the baseline moved meanwhile, they are the new decision."""
    promotion: JobPromotion | None
    transfer: Transfer


def write_reports(store: Store, runs: list[Run], folder: Path) -> None:
    """CI publishes these files, so they quote only what the suite's `egress` allows."""
    for name, format in _REPORTS.items():
        text = render_cells(store, runs, format=format, content="egress")
        with writing(folder / name):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")


def publish(store: Store, job: GatedJob) -> Published:
    """Promotes the job's run where it may be, and pushes."""
    promotion = _promote(store, job, job.promote_as) if job.promote_as else None
    transfer = push(store)
    in_race = _decided_in_race(store, job)
    if in_race and not in_race.allowed:
        message = f"another job's run keeps {job.promote_as!r}, since this one does not pass against it"
        promotion = JobPromotion("blocked", message, in_race)
    decided_again = in_race or (promotion.decided_again if promotion else None)
    if not decided_again:
        return Published(job.runs, promotion, transfer)
    cells = store.fetch_for(related.matrix_runs, decided_again.log)
    return Published([fetch_view(store, cell) for cell in cells], promotion, transfer)


def _promote(store: Store, job: GatedJob, name: str) -> JobPromotion | None:
    if job.measured_first and not all(run.allowed for run in job.runs):
        # Otherwise the next job would measure this commit as its baseline, and so accept what it has lost.
        before = promote_from_job(store, job.measured_first, name, job.project, first=True)
        return JobPromotion("blocked", f"this run is not allowed; of the commit before it, {before.message}")
    if all(run.log.succeeded for run in job.runs):
        return promote_from_job(store, job.runs[0], name, job.project, first=job.is_first)
    return None


def _decided_in_race(store: Store, job: GatedJob) -> Run | None:
    """The new decision on the job's run, if the push had to hold it against another job's."""
    own = {related.producer_of(store, run.log).run_id for run in job.runs}
    for head in store.ledger.heads(Promotion, job.promote_as) if job.promote_as else ():
        if run_id := head.record.decided_again:
            events = store.ledger.events(run_id)
            if events and related.producer_of(store, log := store.log(run_id)).run_id in own:
                return fetch_view(store, log)
    return None
