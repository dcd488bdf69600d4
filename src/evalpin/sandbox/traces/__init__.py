"""Collects the OpenTelemetry spans that a runner exports over OTLP."""
