"""One attempt, from digests to stored evidence, and where it runs."""
