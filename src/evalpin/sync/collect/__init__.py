"""`gc --remote`: expiring runs at a remote, beside running jobs and with no lock. `docs/retention.md` has the rules."""
