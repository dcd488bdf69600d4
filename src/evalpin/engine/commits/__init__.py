"""Measuring another commit: its subject, under the suite of the present checkout."""

from evalpin.engine.commits.measure import measure_commit
from evalpin.engine.commits.suite_change import suite_differs
from evalpin.errors import UnrestorableError

__all__ = ["UnrestorableError", "measure_commit", "suite_differs"]
