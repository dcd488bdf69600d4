"""The records of acts outside a run. Each is the payload of an event with no `workflow_run_id`."""

from typing import Literal

from evalpin.records.base import Model, Record
from evalpin.records.digest import Digest
from evalpin.records.run import RunId

FIRST_BASELINE = "the first baseline"
"""The reason with which a CI job promotes a run that had nothing to be compared with."""


class Tag(Record):
    """The payload of `name.assigned`."""

    name: str
    target: Digest
    actor: str


class LateRun(Model):
    """The run of a commit that a name had passed already."""

    run_id: RunId
    commit: str


class Promotion(Record):
    """The payload of `baseline.promoted`."""

    name: str
    run_id: RunId
    actor: str
    reason: str | None = None
    commit: str | None = None
    """The run's commit. With `ancestors` it repeats the run's context, so that promotions alone can be ordered."""
    ancestors: tuple[str, ...] = ()
    automatic: bool = False
    """Whether a CI job made it, or a race was settled. Its `reason` is then no person's."""
    decided_again: RunId | None = None
    """The new decision that it rests on, if a run had to be held against another baseline than its own."""
    late: LateRun | None = None
    """A run that counts as the promoted run of its commit. The name then stays where it was."""


class SignOff(Record):
    """The payload of `gate.overridden`. It holds for this one decision, whichever run reaches it."""

    gate_decision: Digest
    run_id: RunId
    actor: str
    reason: str


class Tombstone(Record):
    """The payload of `artifact.removed`: why some objects are absent."""

    how: Literal["purged", "expired", "withheld"]
    """How they were removed. Only a purge removes the bytes on other machines too."""
    objects: tuple[Digest, ...]
    actor: str
    reason: str
