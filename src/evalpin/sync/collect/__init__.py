"""`gc --remote`: expiring runs at a remote, beside running jobs and with no lock. `docs/remote-format.md` has the rules."""
