"""Single rules, on a metric or on a field, and whether they fit what they name."""
