"""Metric tables: pure functions from a snapshot to samples."""
