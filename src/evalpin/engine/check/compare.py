"""Runs a suite bare and pinned, and lists the cases that differ."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from evalpin.engine.check.causes import NOT_STARTED, Cause, CauseFinder
from evalpin.engine.check.checkout_facts import CheckoutFacts
from evalpin.engine.check.paid_calls import PaidCallsError, why_paid
from evalpin.engine.check.sides import Side, pinned_side, run_bare
from evalpin.engine.execute.attempts.attempt import Isolation
from evalpin.engine.execute.run import RunOptions, execute, prepare
from evalpin.engine.execute.schedule import Observer
from evalpin.engine.pin import snapshot
from evalpin.engine.pin.resolution import Resolution
from evalpin.engine.pin.resolve import Target, resolve
from evalpin.engine.store import Store
from evalpin.engine.workflow import Workflow
from evalpin.errors import UsageError
from evalpin.files.document import Document
from evalpin.phrases import some


@dataclass(frozen=True)
class CaseDifference:
    """A case that the pinned run does not have as the bare run has it."""

    case_id: str
    variant: str
    cell: Mapping[str, Any] | None
    kind: Literal["absent", "skipped", "decided"]
    bare: str
    """`passed`, `failed`, `error`, `scored`, `skipped` or `absent`."""
    pinned: str
    criteria: Sequence[str]
    """The criteria that differ, where both sides have the case."""
    causes: Sequence[Cause]

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "causes": [cause._asdict() for cause in self.causes]}


@dataclass(frozen=True)
class CheckResult:
    """How the pinned run compares with the user's own. `to_json` gives what `check --json` prints."""

    differences: Sequence[CaseDifference]
    cells: Sequence[Mapping[str, Any]]
    """For each cell its `cell` values, the pinned `run_id`, and the status and count of `bare` and `pinned`."""
    notices: Sequence[str]

    @property
    def agrees(self) -> bool:
        """Whether both sides ran to their end, and decided each case alike."""
        whole = all(cell[side]["status"] == "succeeded" for cell in self.cells for side in ("bare", "pinned"))
        return whole and not self.differences

    def to_json(self) -> dict[str, Any]:
        differences = [difference.to_json() for difference in self.differences]
        return {
            "agrees": self.agrees,
            "differences": differences,
            "cells": self.cells,
            "notices": self.notices,
        }


def check(
    store: Store,
    target: Target = None,
    *,
    yes: bool = False,
    isolation: Isolation | None = None,
    python: str | None = None,
    observer: Observer | None = None,
) -> CheckResult:
    """Runs a workflow's suite in the checkout with no sandbox, and then pinned, and compares each case.

    Where that may make paid calls twice, it raises `UsageError` unless `yes` is set.
    Only the pinned run is kept, without a gate.
    """
    observer = observer or Observer()
    options = RunOptions(gate=False, isolation=isolation, python=python, observer=observer)
    with store.cas.lease():
        resolution = resolve(store, target)
        if not resolution.file:
            raise UsageError("check needs a workflow file, since a stored workflow has no checkout to run in")
        prepared_runs = prepare(store, resolution, options)
        facts = _facts(store, resolution)
        reasons = (why_paid(workflow, facts) for _, workflow in resolution.cells)
        if not yes and (reason := next(filter(None, reasons), None)):
            raise PaidCallsError(reason)
        bare_sides = [
            run_bare(store, workflow, prepared.tasks[0], facts, _variables(workflow, values), observer.output)
            for (values, workflow), prepared in zip(resolution.cells, prepared_runs, strict=True)
        ]
        runs = execute(store, prepared_runs, options)
    lists_subject = "subject" in Document.read(resolution.file).data
    differences: list[CaseDifference] = []
    cells, notices = [], [*resolution.notices, *_borrowed(resolution)]
    if resolution.cells[0][1].runner.container:
        notices.append(
            "the bare run used this host's programs and packages, and the pinned run its container's"
        )
    for (values, workflow), bare, run in zip(resolution.cells, bare_sides, runs, strict=True):
        if run.status == "cancelled":
            raise KeyboardInterrupt
        pinned, cell = pinned_side(store, run, facts.project), dict(values) or None
        cells.append({"cell": cell, "run_id": run.run_id, "bare": _summary(bare), "pinned": _summary(pinned)})
        if bare.status == "succeeded":
            differences += _differences(
                bare, pinned, cell, CauseFinder(workflow, facts, lists_subject), facts
            )
        notices += _not_in_bare_run(workflow)
        notices += run.log.completion.notices if run.log.completion else ()
    return CheckResult(differences, cells, list(dict.fromkeys(notices)))


def _not_in_bare_run(workflow: Workflow) -> Iterator[str]:
    if names := ", ".join(service.name for service in workflow.environment.services):
        yield (
            f"the bare run starts no services ({names}), and uses what listens on this machine; "
            "start them as you do for your own run, or the cases that need them differ"
        )
    if clock := workflow.environment.clock:
        yield f"the bare run has the real time, not {clock}, so cases that read the date may differ"


def _facts(store: Store, resolution: Resolution) -> CheckoutFacts:
    assert resolution.file
    workflow, project = resolution.cells[0][1], resolution.project.resolve()
    trees = store.fetch_for(workflow.trees)
    pinned = snapshot.overlay(trees["framework_definition"], trees["subject"])
    left_out = {store.root.resolve(), resolution.file.resolve()}
    left_out |= {project / mount for mount in workflow.environment.mounts}
    return CheckoutFacts(project, workflow.runner.workdir, pinned, left_out)


def _variables(workflow: Workflow, values: Mapping[str, Any]) -> dict[str, str]:
    """The user's own variables. The workflow's fill the gaps, and a matrix's prevail, since they make the cell."""
    declared = workflow.environment.env
    return {
        **declared,
        **os.environ,
        **{name: declared[name] for name in declared if f"env.{name}" in values},
    }


def _borrowed(resolution: Resolution) -> list[str]:
    values, workflow = resolution.cells[0]
    names = [
        name for name in workflow.environment.env if name not in os.environ and f"env.{name}" not in values
    ]
    return [f"not set here, so the bare run took the workflow's value: {some(names)}"] if names else []


def _summary(side: Side) -> dict[str, Any]:
    return {"status": side.status, "message": side.message, "cases": len(side.cases)}


def _differences(
    bare: Side, pinned: Side, cell: Mapping[str, Any] | None, finder: CauseFinder, facts: CheckoutFacts
) -> Iterator[CaseDifference]:
    for name in sorted({*bare.cases, *pinned.cases}):
        own, other = bare.cases.get(name), pinned.cases.get(name)
        criteria = own.criteria_unlike(other) if own and other else []
        if own and other and not criteria:
            continue
        outcomes = [case.outcome if case else "absent" for case in (own, other)]
        kind: Any = next((word for word in ("absent", "skipped") if outcomes.count(word) == 1), "decided")
        said = other.said if other else pinned.message or ""
        # The bare run's words are searched only where the pinned run had nothing to complain of.
        said = said.strip() or (own.said if own and other else "")
        if pinned.status == "unsupported":
            causes = [NOT_STARTED]
        else:
            causes = finder.causes(name.case_id, other is None, said, pinned.log)
        case_id, variant = map(facts.redact, name)
        yield CaseDifference(case_id, variant, cell, kind, outcomes[0], outcomes[1], criteria, causes)
