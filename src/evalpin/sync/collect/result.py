"""What a collection at a remote did."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evalpin.engine.retention.gc import GcResult


@dataclass(frozen=True, kw_only=True)
class RemoteGcResult(GcResult):
    """What `gc_remote` did, or in a dry run would do. Its objects are those that this call retired."""

    remote: str
    deleted_bytes: int
    """The size of the keys that were deleted, whichever call retired them."""
    written_bytes: int
    """The size of the new keys, which hold what is still needed of retired ones."""
    waiting_bytes: int
    """The size of the keys that are retired, and wait for a call after their grace period."""
    notices: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            **super().to_json(),
            "remote": self.remote,
            "deleted_bytes": self.deleted_bytes,
            "written_bytes": self.written_bytes,
            "waiting_bytes": self.waiting_bytes,
        }
