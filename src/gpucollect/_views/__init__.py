"""Snapshots as text for people."""
