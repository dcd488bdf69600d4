"""A store as linked pages: served on loopback, or written as files."""
