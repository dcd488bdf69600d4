"""Gives any case of a run whole. `case` is the public function; a server keeps a `CaseBook` for each run."""

from collections import defaultdict
from typing import Any

from evalpin.engine.read.content import Content
from evalpin.engine.read.view import Run, show
from evalpin.engine.store import Store, StoreReader
from evalpin.errors import NotFoundError
from evalpin.phrases import some
from evalpin.report.case.steps.pairing import paired
from evalpin.report.case.steps.run_steps import FoundSteps, RunSteps
from evalpin.report.case.whole import CaseInRun, CaseVerdict, WholeCase, same
from evalpin.report.cases import ReportCase, Side
from evalpin.report.evidence import ReportEvidence
from evalpin.report.run_report import RunReport, cells_beside, gravest_first
from evalpin.report.text import line

_AMOUNTS = ("input_tokens", "output_tokens", "cost_usd", "latency_ms")
_HOW_TO_RECORD = {
    "scores": "Add `input`, `expected` and `output` to the rows of its scores file.",
    "junit": "A test can record the properties `input`, `expected` and `output`: in pytest, with `record_property`.",
    None: "Its result files hold only verdicts. To keep more, write the rows in the `scores` format, "
    "with `input`, `expected` and `output`, or use the built-in suite.",
}


def case(
    store: Store,
    run: Run | str,
    case_id: str,
    *,
    variant: str | None = None,
    replicate: int | None = None,
    content: Content = "all",
) -> WholeCase:
    """Returns one case of a run whole, beside the baseline's.

    `case_id` may also be the start of one id, or the question by which a report shows the case. By default the
    variant and the replicate are those that went wrong first. `content`, and the cell that `latest` means
    in a matrix, are as for `render`.
    """
    found = show(store, run)

    def read(reader: StoreReader) -> WholeCase:
        cells = cells_beside(reader, found) if run == "latest" else []
        book = CaseBook(RunReport(reader, gravest_first(cells or [found])[0], content))
        return book.case(book.find(case_id), variant, replicate)

    return store.fetch_for(read)


class CaseBook:
    """The cases of one run. Its evidence is indexed once, when a case first needs it."""

    def __init__(self, report: RunReport) -> None:
        self._open(report)

    def _open(self, report: RunReport) -> None:
        self.report = report
        self._sides = [evidence for evidence in (report.candidate, report.baseline) if evidence]
        self._steps = {evidence: RunSteps(evidence) for evidence in self._sides}
        self._by_id: dict[str, list[ReportCase]] = defaultdict(list)

    def find(self, reference: str) -> str:
        """The id of the case that has this id, or this start of an id, or this question."""
        ids = self._index()
        if reference in ids:
            return reference
        matches = [
            name
            for name, (first, *_) in ids.items()
            if name.startswith(reference) or reference == first.question
        ]
        if len(matches) > 1:
            raise NotFoundError(f"several cases match {reference!r}: {some([line(m, 80) for m in matches])}")
        return matches[0] if matches else reference

    def case(self, case_id: str, variant: str | None = None, replicate: int | None = None) -> WholeCase:
        if not all(evidence.is_current for evidence in self._sides):
            self._open(RunReport(self.report.store, self.report.run, self.report.candidate.content))
        if not (variants := self._index().get(case_id)):
            raise NotFoundError(self._why_absent(case_id))
        chosen = next((one for one in variants if variant in (None, one.variant)), None)
        if not chosen:
            names = some([repr(one.variant) for one in variants])
            raise NotFoundError(f"the case {case_id!r} has no variant {variant!r}; it has {names}")
        replicates = chosen.shown_side.replicates
        if replicate is not None and replicate not in replicates:
            numbers = some(list(map(str, replicates)))
            raise NotFoundError(f"the case {case_id!r} has no replicate {replicate}; it has {numbers}")
        return self.whole(chosen, replicate)

    def whole(
        self, listed: ReportCase, replicate: int | None = None, *, with_steps: bool = True
    ) -> WholeCase:
        """One of `report.cases`."""
        replicate = listed.shown_side.replicate if replicate is None else replicate
        old_replicate = replicate if replicate in listed.before.replicates else listed.before.replicate
        now, new_steps = self._in_run(listed, listed.now, replicate, with_steps)
        baseline, old_steps = self._in_run(listed, listed.before, old_replicate, with_steps)
        is_comparable = bool(now and baseline and new_steps.is_known and old_steps.is_known)
        pairs = paired(old_steps.steps, new_steps.steps, mark=is_comparable)
        notes = [*self._content_notes(listed, now or baseline), *new_steps.notes]
        if baseline and now:
            notes += [f"In the baseline: {note}" for note in old_steps.notes if note not in notes]
        else:
            notes += old_steps.notes
        return WholeCase(
            case_id=listed.id,
            variant=listed.variant,
            replicate=replicate,
            name=listed.name,
            question=listed.question,
            kinds=tuple(listed.kinds),
            labels=tuple(listed.labels),
            cell=self.report.run.log.run.cell_values,
            variants=tuple(sorted(one.variant for one in self._index()[listed.id])),
            replicates=listed.shown_side.replicates,
            now=now,
            baseline=baseline,
            changed=_changed(baseline, now) if baseline and now else (),
            step_pairs=pairs,
            steps_compared=is_comparable,
            first_difference=next((at for at, pair in enumerate(pairs) if pair.differences), None),
            notes=tuple(dict.fromkeys(notes)),
        )

    def _index(self) -> dict[str, list[ReportCase]]:
        """The variants of each case, the most pressing first."""
        if not self._by_id:
            for listed in self.report.cases:
                self._by_id[listed.id].append(listed)
        return self._by_id

    def _why_absent(self, case_id: str) -> str:
        run = self.report.run
        if ids := self._index():
            return f"run {run.run_id[:12]} has no case {case_id!r}; it has {some([line(n, 80) for n in ids])}"
        return next(
            iter(self.report.candidate.gaps), f"run {run.run_id[:12]} is {run.status}, so it has no cases"
        )

    def _in_run(
        self, listed: ReportCase, side: Side, replicate: int, with_steps: bool
    ) -> tuple[CaseInRun | None, FoundSteps]:
        if not (evidence := side.evidence):
            return None, FoundSteps()
        rows = [row for rows in side.criteria.values() for row in rows if row.replicate == replicate]
        messages = {
            one.criterion: one.message for one in side.details if one.message and one.replicate == replicate
        }
        verdicts = tuple(
            CaseVerdict(
                row.criterion,
                row.outcome,
                row.score,
                messages.get(row.criterion) or row.error or row.excluded,
                row.judge,
                side.result(row.criterion),
            )
            for row in rows
        )
        amounts: dict[str, Any] = dict.fromkeys(_AMOUNTS)
        for row in reversed(rows):  # A reader gives them on one row, or the same on all.
            amounts |= {name: amount for name in _AMOUNTS if (amount := getattr(row, name)) is not None}
        found = (
            self._steps[evidence].of(side, replicate, verdicts, amounts)
            if with_steps
            else FoundSteps(is_known=False)
        )
        given, expected, output = (side.shown(name, replicate) for name in ("input", "expected", "output"))
        output = found.output if found.output is not None else output
        return CaseInRun(
            run_id=evidence.log.run_id,
            variant=side.key[1],
            replicate=replicate,
            input=given,
            expected=found.expected if expected is None else expected,
            output=output,
            has_output=output is not None or self._shows_null(listed, evidence),
            message=messages.get(None),
            verdicts=verdicts,
            steps=tuple(found.steps),
            **amounts,
        ), found

    def _shows_null(self, listed: ReportCase, evidence: ReportEvidence) -> bool:
        """Whether an absent output is a fact about the case, and not about what was recorded or may be shown."""
        may_show = evidence.egress is None or "raw_outputs" in evidence.egress
        if not (may_show and evidence.has_content and any(side.has_outputs for side in self._sides)):
            return False
        # Of a case that records nothing in either run, the outputs of other cases say nothing.
        details = (*listed.now.details, *listed.before.details)
        return any(value is not None for one in details for value in (one.input, one.expected, one.output))

    def _content_notes(self, listed: ReportCase, shown: CaseInRun | None) -> list[str]:
        notes = [gap for evidence in self._sides for gap in evidence.gaps]
        evidence = listed.shown_side.evidence
        if not evidence or not shown:
            return notes
        if evidence.content == "none":
            return [*notes, "Inputs, outputs, messages and steps are withheld."]
        if evidence.egress is not None:
            return [*notes, "What the suite's `egress` does not list is withheld."]
        if evidence.gaps or shown.has_output:
            return notes
        if shown.input is not None or shown.expected is not None:
            return [*notes, "No output was recorded."]
        if evidence.has_content:
            return [*notes, "No input or output was recorded for this case."]
        return [*notes, no_content(evidence)]


def no_content(evidence: ReportEvidence) -> str:
    """Says that a run has no inputs or outputs at all, and how to record them."""
    formats = {artifact.format for artifact in evidence.producer.native_results}
    known = next((name for name in _HOW_TO_RECORD if name in formats), None)
    return "This run recorded no inputs or outputs. " + _HOW_TO_RECORD[known]


def _changed(baseline: CaseInRun, now: CaseInRun) -> tuple[str, ...]:
    recorded = {
        "input": baseline.input is not None and now.input is not None,
        "expected": baseline.expected is not None and now.expected is not None,
        "output": baseline.has_output and now.has_output,
    }
    return tuple(
        name for name in recorded if recorded[name] and not same(getattr(baseline, name), getattr(now, name))
    )
