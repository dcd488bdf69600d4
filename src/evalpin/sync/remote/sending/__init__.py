"""Pushing: what a store sends to a remote, and in which order."""
