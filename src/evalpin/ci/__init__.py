"""One CI job: which lock and baseline hold for its commit, its reports, and its promotion."""
