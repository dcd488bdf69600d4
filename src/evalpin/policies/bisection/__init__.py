"""The search for the commit that lowered a score. It knows nothing of git or of runs, so it can be simulated."""
