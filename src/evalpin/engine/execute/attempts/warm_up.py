"""Uses the moments in which a sandbox starts to build the models that the end of a run needs.

Pydantic builds each model on first use, and these would take a twentieth of a trivial run. The floor for
that run in docs/performance.md needs the time.
"""

from evalpin.records.decision import Estimate, Finding, GateDecision, GateFacts, RuleResult
from evalpin.records.run import (
    Acceptance,
    Completion,
    EvidenceArtifact,
    FrameworkAttempt,
    Provenance,
    Verdict,
)
from evalpin.records.scores import GateHeader

_ATTEMPT = (Provenance, FrameworkAttempt, EvidenceArtifact, GateHeader, Acceptance)
_DECISION = (Estimate, Finding, RuleResult, GateFacts, GateDecision, Verdict, Completion)


def build_closing_models() -> None:
    """Builds those that are not built yet. A model comes after its parts, so that it can reuse them."""
    for model in (*_ATTEMPT, *_DECISION):
        model.model_rebuild()
