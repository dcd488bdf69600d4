"""`gc --remote`: expiring runs beside running jobs, with no lock. `docs/remote-format.md` has the rules."""
