"""The steps of a case, read from a run's stored evidence: its tapes, its native result and its spans."""
