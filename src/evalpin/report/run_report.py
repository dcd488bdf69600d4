"""A run set beside its baseline: all that the HTML, Markdown and JUnit reports are made from."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from evalpin.engine.pin.diff import WorkflowChange, compare, describe
from evalpin.engine.read.content import Content
from evalpin.engine.read.related import matrix_runs
from evalpin.engine.read.view import Run, gravity, views
from evalpin.engine.store import StoreReader
from evalpin.engine.workflow import Workflow
from evalpin.errors import MissingObjectError
from evalpin.policies.changes import changed_cases
from evalpin.policies.direction import Direction, direction_of
from evalpin.policies.explain import explain
from evalpin.policies.gate import measure
from evalpin.records.acts import Promotion
from evalpin.records.decision import Estimate, RuleResult
from evalpin.records.policy import GatePolicy, MetricRule
from evalpin.records.scores import Outline, RankingMetric
from evalpin.report import wording
from evalpin.report.cases import KINDS, ReportCase, cases_of
from evalpin.report.classifier import Classifier, classifier_of
from evalpin.report.evidence import ReportEvidence
from evalpin.report.foremost import Foremost, without_baseline
from evalpin.report.matrix.table import Comparison, of_cells, of_variants
from evalpin.report.priority import Priorities, priorities
from evalpin.report.spending import Rise, rises

_GRAVEST_FIRST = ("FAIL", "MANUAL_REVIEW", "INSUFFICIENT_EVIDENCE", "PASS")


class RunReport:
    """A run with its evidence and its baseline's. Each part is worked out when a report first needs it."""

    def __init__(self, store: StoreReader, run: Run, content: Content = "all") -> None:
        self.store, self.run = store, run
        self.policy = store.load(GatePolicy, run.log.run.parts.gate_policy)
        self.candidate = ReportEvidence(store, run.log, content)
        baseline_id = run.log.run.source("baseline")
        self.baseline = ReportEvidence(store, store.log(baseline_id), content) if baseline_id else None
        self.variants = run.gate.facts.variants if run.gate else {}
        self._sentences: dict[str, str] = {}

    @property
    def quotes_all(self) -> bool:
        """Whether logs and files may be quoted. They can hold raw content of any kind."""
        return all(evidence.egress is None for evidence in (self.candidate, self.baseline) if evidence)

    @property
    def breakage(self) -> str:
        """Why the run did not succeed. The message may quote what the runner printed."""
        if not (completion := self.run.log.completion):
            return "The run has not ended, or it was killed."
        if self.quotes_all or completion.status == "unsupported":
            return completion.message or completion.status
        return f"Its message is withheld here; `evalpin show {self.run.run_id[:12]}` has it."

    @cached_property
    def rules(self) -> list[RuleResult]:
        """The rules' results, blocking ones first. A broken run has none, since they had nothing to judge."""
        rules = self.run.gate.rules if self.run.gate and self.run.log.succeeded else ()
        return sorted(rules, key=lambda rule: (rule.action != "block", _GRAVEST_FIRST.index(rule.state)))

    def sentence(self, rule: RuleResult) -> str:
        if rule.id not in self._sentences:  # Advice on the cases needed can take a second, so it is kept.
            self._sentences[rule.id] = explain(self.policy, rule)
        return self._sentences[rule.id]

    def written(self, rule: RuleResult) -> MetricRule | None:
        """Returns the rule as the policy has it, or None for a field rule or a rule of the default gate."""
        return next((written for written in self.policy.metric_rules if written.id == rule.id), None)

    @cached_property
    def cases(self) -> list[ReportCase]:
        old, new = self.baseline.gate_input if self.baseline else None, self.candidate.gate_input
        changes = changed_cases(old, new, self.variants) if old and new else None
        return cases_of(self.candidate, self.baseline, changes, self.variants, self._priorities)

    @cached_property
    def _priorities(self) -> Priorities:
        scores = self.candidate.gate_input
        return priorities(self.policy, self.rules, scores.header.outline if scores else Outline())

    @cached_property
    def foremost(self) -> Foremost:
        """All that a short list needs. On a large run with no baseline it is far cheaper than `cases`."""
        if self.baseline:
            return Foremost(self._priorities, self.cases)
        return without_baseline(self.candidate, self._priorities)

    @cached_property
    def tally(self) -> dict[str, int]:
        counts = Counter(kind for case in self.cases for kind in case.kinds)
        return {kind: counts[kind] for kind in KINDS if counts[kind]}

    @property
    def tallied(self) -> str:
        """A line that counts the cases, each once, under its most pressing kind."""
        counts = self.foremost.counts
        words = {"failed": "more failed"} if "lost" in counts else {}
        said = (f"{counts[kind]:,} {words.get(kind, kind)}" for kind in KINDS if counts[kind])
        return "Cases: " + ", ".join(said)

    @property
    def outline(self) -> Outline | None:
        return self.candidate.gate_input.header.outline if self.candidate.gate_input else None

    def direction(self, metric: Estimate) -> Direction:
        return direction_of(self.policy, metric.id, metric.kind, self.outline)

    def now(self, like: Estimate) -> Estimate | None:
        return self._estimates["now"].get(_key(like))

    def before(self, like: Estimate) -> Estimate | None:
        variant = self.variants.get(like.variant, like.variant)
        return self._estimates["before"].get((like.id, variant, like.scope))

    def difference(self, like: Estimate) -> Estimate | None:
        return self._estimates["difference"].get(_key(like))

    @cached_property
    def _estimates(self) -> dict[str, dict[tuple[str, str, str], Estimate]]:
        before = self.baseline.run.metrics if self.baseline else ()
        if self.baseline and self.baseline.log.run.parts.gate_policy != self.run.log.run.parts.gate_policy:
            # Measure it again, since the baseline's policy may have had another level or other quantiles.
            before = measure(self.policy, scores) if (scores := self.baseline.gate_input) else ()
        found = {"now": self.run.metrics, "before": before, "difference": self.run.differences}
        return {side: {_key(metric): metric for metric in metrics} for side, metrics in found.items()}

    @cached_property
    def metrics(self) -> list[Estimate]:
        """The run's metrics, and an empty one for each of the baseline's that the run no longer reports."""
        if not self.run.log.succeeded:
            return list(self.run.metrics)
        names = {old: new for new, old in self.variants.items()}
        vanished = [
            Estimate(
                id=old.id, variant=names.get(old.variant, old.variant), kind=old.kind, missing=old.observed
            )
            for old in self._estimates["before"].values()
            if old.scope == "global" and old.observed
        ]
        vanished = [metric for metric in vanished if not self.now(metric) and self.before(metric)]
        if vanished and self.run.gate and self.run.gate.not_run:  # Their cases' turn may not have come.
            owed = {name for case in self.cases for name in case.kinds.get("missing", ())}
            vanished = [metric for metric in vanished if metric.id in owed]
        return [*self.run.metrics, *vanished]

    @cached_property
    def rises(self) -> list[Rise]:
        """The clear rises in cost and latency that no rule weighs, and that no metric's mean shows."""
        if not self.baseline or not self.outline:
            return []
        read = {rule.metric for rule in self.policy.metric_rules}
        read |= {change.id for change in self.run.differences if change.kind == "mean"}
        declared = (*self.outline.metrics, *self.policy.metrics)
        watched = {one.source for one in declared if one.id in read and not isinstance(one, RankingMetric)}
        return list(rises(self.candidate, self.baseline, self.variants, watched))

    @cached_property
    def edits(self) -> list[WorkflowChange]:
        """What changed in the workflow since the baseline."""
        if not self.baseline:
            return []
        old, new = self.baseline.log.run, self.run.log.run
        try:
            workflows = (Workflow.load(self.store, run.workflow) for run in (old, new))
            edits = compare(self.store, *(describe(self.store, workflow) for workflow in workflows))
        except MissingObjectError:  # The events still tell which parts differ.
            parts = ({part: {"digest": digest} for part, digest in run.parts} for run in (old, new))
            return compare(self.store, *parts)
        if self.quotes_all:
            return edits
        return [edit._replace(before="…", after="…") if _is_raw(edit) else edit for edit in edits]

    @cached_property
    def differences(self) -> list[str]:
        """How a replay differs from the original. A message quotes requests or responses."""
        found = [*self.run.replay.differences, *self.run.replay.responses] if self.run.replay else []
        if not self.quotes_all:
            found = [{**one, "message": "withheld"} if "message" in one else one for one in found]
        return [wording.replay_difference(difference) for difference in found]

    @cached_property
    def promotion(self) -> Promotion | None:
        """The latest act that named the baseline, or a cell of its matrix."""
        if not self.baseline:
            return None
        log = self.baseline.log
        runs = {log.run_id, *(log.run.cell.runs if log.run.cell else ())}
        acts = reversed(self.store.acts(Promotion))
        return next((act for act in acts if (act.late or act).run_id in runs), None)

    @cached_property
    def cells(self) -> list[Run]:
        """The runs of its matrix, if it was executed as one of them."""
        return cells_beside(self.store, self.run)

    @cached_property
    def matrix(self) -> Comparison | None:
        return of_cells(self.store, self.cells)

    @cached_property
    def variants_compared(self) -> Comparison | None:
        return of_variants(self.store, self.run)

    @cached_property
    def classifier(self) -> Classifier | None:
        return classifier_of(self.candidate)

    def notices(self) -> Iterator[str]:
        """Yields the report's notes. Call it last: that evidence is absent is known only once it was read."""
        yield from wording.notices(self.run)
        if blocked := sum(not cell.allowed for cell in self.cells if cell.gate):
            yield f"This is one of {len(self.cells):,} matrix cells, and the gate blocks {blocked:,} of them."
        if self.candidate.content == "none":
            yield "Inputs, outputs and messages are withheld from this report."
        elif not self.quotes_all:
            yield "Raw content that the suite's `egress` does not list is withheld from this report."
        for evidence in filter(None, (self.candidate, self.baseline)):
            yield from dict.fromkeys(evidence.gaps)


def cells_beside(store: StoreReader, run: Run) -> list[Run]:
    cell = run.log.run.cell
    if not cell or run.run_id not in cell.runs:
        return []
    return views(store, matrix_runs(store, run.log))


def gravest_first(cells: Sequence[Run]) -> list[Run]:
    return sorted(cells, key=gravity)


def _key(metric: Estimate) -> tuple[str, str, str]:
    return metric.id, metric.variant, metric.scope


def _is_raw(edit: WorkflowChange) -> bool:
    return not edit.is_file and edit.part != "gate_policy"
