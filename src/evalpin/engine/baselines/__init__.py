"""Moving a baseline: by a person, by a CI job, and when two promotions race."""
