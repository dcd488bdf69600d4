"""`ci`: one whole CI job."""

import os
import tempfile
from pathlib import Path
from typing import Any, cast

import click

import evalpin
from evalpin.ci.branch import commit_and_parents
from evalpin.ci.comment import keep_comment
from evalpin.ci.job import DEFAULT_BASELINE, GatedJob, JobSettings, run_job
from evalpin.ci.publish import publish, write_reports
from evalpin.ci.trigger import Trigger, read_trigger
from evalpin.cli.commands.run import executing, run
from evalpin.cli.commands.share import has_forked_a_name, transfer_notices
from evalpin.cli.common import CommonOptions, ExitCode, Reply, command
from evalpin.cli.outcome import reply_for
from evalpin.engine.execute.run import RunOptions
from evalpin.engine.git import repository_of
from evalpin.engine.pin.resolve import find_file
from evalpin.engine.store import Store
from evalpin.errors import ConfigError, DriftError, EvalpinError, RemoteError, UsageError
from evalpin.report.render import render_cells
from evalpin.sync.remote.on_demand import NO_REMOTE, VARIABLE, configured_url


@command("ci", "evalpin ci --remote s3://evals/support-router --reports evalpin-report")
@click.argument("target", metavar="[FILE]", default=".")
@click.option("--remote", metavar="URL", help=f"The shared store. Default: ${VARIABLE}, else none.")
@click.option(
    "--branch", metavar="NAME", help="The protected branch. Default: the repository's default branch."
)
@click.option("--origin", metavar="GIT_REMOTE", help="Where that branch is. Default: origin.")
@click.option(
    "--role",
    type=click.Choice(["merged", "proposal", "guest"]),
    help="Whether the commit is merged, proposed, or proposed without secrets. Default: found out.",
)
@click.option("--approved", is_flag=True, help="Accept this commit's own lock, not the protected branch's.")
@click.option(
    "--baseline",
    metavar="NAME",
    help=f"The baseline to compare with and to move. Default: the policy's, else {DEFAULT_BASELINE}.",
)
@click.option("--promote-as", metavar="NAME", help="Move this baseline instead.")
@click.option("--no-baseline", is_flag=True, help="Measure no baseline, and promote nothing.")
@click.option(
    "--installed-dependencies",
    is_flag=True,
    help="Measure a baseline with the installed packages, even if its commit declares others.",
)
@click.option(
    "--reports",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write report.html, report.md and junit.xml here.",
)
@click.option("--comment", is_flag=True, help="Keep one comment on the GitHub pull request up to date.")
def ci(
    common: CommonOptions,
    target: str,
    remote: str | None,
    no_baseline: bool,
    reports: Path | None,
    comment: bool,
    **options: Any,
) -> Reply:
    """Do a whole CI job: gate this commit, report, promote it if it is merged, and push.

    It takes the options of `run` too, but for --no-gate, and exits as the gate does, unless the push fails.
    """
    if not (file := find_file(target)):
        raise UsageError(f"{target} is no workflow file")
    named = {
        name: options.pop(name)
        for name in ("role", "branch", "origin", "approved", "promote_as", "installed_dependencies")
    }
    settings = JobSettings(file, keeps_baseline=not no_baseline, **named)
    trigger = read_trigger()
    # Several jobs may comment on one pull request. These facts tell them apart, and stay from commit to commit.
    key = f"{os.environ.get('GITHUB_JOB')} {options['baseline']} {os.path.relpath(file, repository_of(file.resolve()))}"
    commenter = _Commenter(common, trigger, file.parent, key, wanted=comment)
    try:
        store = _open_store(common, settings, trigger, remote)
        with executing(common, store, **options) as ready:
            job = run_job(store, settings, trigger, cast(RunOptions, ready))
    except EvalpinError as error:
        commenter.write(_not_run(error))  # An earlier commit's verdict must not stay.
        raise
    runs, reply = _finish(store, job, reports)
    if commenter.wanted:
        commenter.write(render_cells(store, runs, format="markdown", content="egress"))
    return reply


_not_from_run = {"no_gate", *(parameter.name for parameter in ci.params)}
ci.params += [parameter for parameter in run.params if parameter.name not in _not_from_run]


def _open_store(common: CommonOptions, settings: JobSettings, trigger: Trigger, remote: str | None) -> Store:
    """Ignores `remote:` and a committed store. No lock covers them, so a change could bring its own baseline."""
    path = common.store_path or os.environ.get("EVALPIN_STORE") or tempfile.mkdtemp(prefix="evalpin-")
    store = evalpin.open_store(path, remote=remote or os.environ.get(VARIABLE) or NO_REMOTE)
    if (settings.role or trigger.role) == "guest":
        try:
            store.remote.fetch_promotions(DEFAULT_BASELINE)
        except (RemoteError, ConfigError) as error:  # Its variables are empty too, such as the region.
            common.notify(f"this job cannot read the remote, and goes on without it ({error})")
            store = evalpin.open_store(path, remote=NO_REMOTE)
    store.notify = common.notify
    return store


def _finish(store: Store, job: GatedJob, reports: Path | None) -> tuple[list[evalpin.Run], Reply]:
    """Writes the reports and publishes. Returns the runs that count, and the command's answer."""
    runs, lines, notices = job.runs, list[str](), list[str]()
    facts: dict[str, Any] = {"role": job.role, "store": str(store.root), "promotion": None, "push": None}
    code: ExitCode | None = None
    if reports:
        write_reports(store, runs, reports)
    if configured_url(store) and job.role != "guest":
        try:
            published = publish(store, job)
        except EvalpinError as error:  # The decision is still worth showing.
            notices.append(f"the run was not published: {error}")
            code = ExitCode.BROKEN
        else:
            runs, facts["push"] = published.runs, published.transfer.to_json()
            notices += transfer_notices(published.transfer)
            code = ExitCode.REVIEW if has_forked_a_name(published.transfer) else None
            if promotion := published.promotion:
                facts["promotion"] = promotion.outcome
                lines.append(f"{promotion.message[0].upper()}{promotion.message[1:]}.")
    if reports and runs is not job.runs:
        write_reports(store, runs, reports)
    reply = reply_for(store, runs, matrix=runs[0].log.run.cell is not None)
    return runs, Reply(
        data=reply.data | {"job": facts},
        lines=[*reply.lines, *lines],
        exit=reply.exit if code is None else code,
        notices=[*reply.notices, *notices],
    )


def _not_run(error: EvalpinError) -> str:
    """The comment of a job that was refused. It does not quote the error, since CI masks secrets only in logs."""
    why = "The job's log says why."
    if isinstance(error, DriftError):
        why = "This commit changes the gate, so its lock needs approval. The job's log says what changed."
    return f"### ❌ NOT RUN\n\n{why}"


class _Commenter:
    """Writes the job's comment, if one is wanted. The decision stands whether or not that works."""

    def __init__(
        self, common: CommonOptions, trigger: Trigger, folder: Path, key: str, *, wanted: bool
    ) -> None:
        self._notify, self._pull_request, self._key = common.notify, trigger.pull_request, key
        self._folder = folder
        self.wanted = wanted and trigger.pull_request is not None

    def write(self, text: str) -> None:
        if self.wanted and self._pull_request:
            # A trial merge has the proposed commit as its second parent.
            commit, *parents = commit_and_parents(self._folder)
            try:
                keep_comment(self._pull_request, [commit, *parents[1:]], self._key, text)
            except RemoteError as error:
                self._notify(f"the comment was not written: {error}")
