"""The two runs of a check, each reduced to its cases."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evalpin.engine import plugins
from evalpin.engine.check.checkout_facts import CheckoutFacts
from evalpin.engine.execute.attempts.attempt import Task
from evalpin.engine.execute.scratch import attempt_folder
from evalpin.engine.pin import secrets, snapshot
from evalpin.engine.read.view import Run, scores
from evalpin.engine.store import Store, StoreReader
from evalpin.engine.workflow import Workflow
from evalpin.records.scores import CaseDetail, ScoreRow, decode_details
from evalpin.runners.attempt import AttemptOptions, AttemptOutput, carry_out
from evalpin.runners.bare import BareAttempt
from evalpin.runners.protocol import Job
from evalpin.sandbox.toolchain.host import find_toolchain

_LOG_END = 2**16
_LONG_SECRET = 16
_WORKSPACE = r"/evalpin/workspace|/[^\s\[\]:=]*/evalpin-attempt-\w+/workspace"
_GRAVEST_FIRST = ("failed", "missing", "passed", "scored", "excluded")
_WORDS = {"missing": "error", "excluded": "skipped"}


class CaseName(NamedTuple):
    case_id: str
    variant: str


@dataclass
class CaseResult:
    rows: list[ScoreRow] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)

    @property
    def outcome(self) -> str:
        """One word for all rows."""
        gravest = min((row.outcome for row in self.rows), key=_GRAVEST_FIRST.index)
        return _WORDS.get(gravest, gravest)

    @property
    def said(self) -> str:
        """All that the framework said about the case."""
        return "\n".join([*(row.excluded or row.error or "" for row in self.rows), *self.messages])

    def criteria_unlike(self, other: "CaseResult") -> list[str]:
        """The criteria that were decided otherwise. A score counts only where there is no verdict."""
        mine, theirs = ({(row.criterion, row.replicate): row for row in case.rows} for case in (self, other))
        return sorted({key[0] for key in mine | theirs if not _agree(mine.get(key), theirs.get(key))})


def _agree(one: ScoreRow | None, other: ScoreRow | None) -> bool:
    if one is None or other is None or one.outcome != other.outcome:
        return False
    return one.outcome != "scored" or math.isclose(one.score or 0, other.score or 0, abs_tol=1e-12)


class Side(NamedTuple):
    status: str
    message: str | None
    cases: Mapping[CaseName, CaseResult]
    log: str = ""
    """The end of what the pinned run printed."""


def run_bare(
    store: Store,
    workflow: Workflow,
    task: Task,
    facts: CheckoutFacts,
    variables: Mapping[str, str],
    on_line: Callable[[Task, str], None],
) -> Side:
    """Runs the suite in the checkout. Nothing of it is stored."""
    trees = store.fetch_for(workflow.trees)
    # A short value may be a common word, as a local database's password is. Redacting that from the
    # result would rename cases, so it is taken only from what is shown.
    hidden = {name: value for name, value in facts.credentials.items() if len(value.strip()) >= _LONG_SECRET}
    options = AttemptOptions(
        "best-effort",
        hidden | secrets.at_hand(workflow.environment),
        on_line=lambda line: on_line(task, facts.redact(line)),
    )
    # The user runs a suite in one piece, which also shows cases that the shards lose. But where an
    # exit code is the result, each shard is a case of its own.
    shards = task.shards if workflow.runner.name == "command" and not workflow.runner.result else 1
    outputs = []
    for shard in range(shards):
        with attempt_folder() as folder:
            copy = folder / "workspace"
            snapshot.check_out(store, snapshot.overlay(trees["framework_definition"], trees["subject"]), copy)
            _link_unpinned(facts, copy)
            job = Job(
                runner=workflow.runner.replace(version=None, lockfile=None, container=None),
                environment=workflow.environment.replace(network="on"),
                subject=workflow.subject,
                definition_tree=trees["framework_definition"],
                subject_tree=trees["subject"],
                workspace=copy,
                toolchain=find_toolchain(
                    task.python, facts.project, store.cache / "interpreters", facts.workdir
                ),
                project=facts.project,
                shard=shard,
                shards=shards,
            )
            (folder / "attempt").mkdir()
            runner = plugins.runner_for(workflow.runner)
            attempt = BareAttempt(runner, job, options, folder / "attempt", variables)
            outputs.append(output := carry_out(attempt, plugins.reader))
        if output.status == "cancelled":
            raise KeyboardInterrupt
    return _bare_side(outputs, facts)


def _link_unpinned(facts: CheckoutFacts, copy: Path) -> None:
    """Completes the copy, so that an adapter that looks for its tests finds all that the user has."""
    for path in facts.unpinned:
        if not os.path.lexists(copy / path):
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            (copy / path).symlink_to(facts.project / path)


def _bare_side(outputs: list[AttemptOutput], facts: CheckoutFacts) -> Side:
    results = [output.results for output in outputs if output.results]
    if broken := next((output for output in outputs if not output.results), None):
        return Side(broken.status, facts.redact(broken.message or ""), {})
    rows = (row for result in results for row in result.rows)
    cases = _cases(rows, (detail for result in results for detail in result.details), facts.project)
    return Side("succeeded", None, cases)


def pinned_side(store: Store, run: Run, project: Path) -> Side:
    def content(names: tuple[str, ...]) -> list[bytes]:
        return [
            store.fetch_for(StoreReader.read, one.object) for one in run.log.artifacts if one.name in names
        ]

    details = [detail for data in content(("details",)) for detail in decode_details(data)]
    log = b"\n".join(data[-_LOG_END:] for data in content(("stdout", "stderr"))).decode(errors="replace")
    message = run.log.completion.message if run.log.completion else None
    return Side(run.status, message, _cases(scores(store, run), details, project), log)


def _cases(
    rows: Iterable[ScoreRow], details: Iterable[CaseDetail], project: Path
) -> dict[CaseName, CaseResult]:
    """Groups rows by case. A name may hold the path of the workspace, which is another on each side."""
    workspace = re.compile(f"{re.escape(str(project))}|{_WORKSPACE}")

    def name(of: ScoreRow | CaseDetail) -> CaseName:
        return CaseName(workspace.sub(".", of.case_id), workspace.sub(".", of.variant))

    cases: defaultdict[CaseName, CaseResult] = defaultdict(CaseResult)
    for row in rows:
        cases[name(row)].rows.append(row)
    for detail in details:
        if detail.message and name(detail) in cases:
            cases[name(detail)].messages.append(detail.message)
    return dict(cases)
