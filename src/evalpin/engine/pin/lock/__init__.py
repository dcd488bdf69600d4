"""`evalpin.lock`: its format, what it approves, and how a workflow is checked against it."""
