"""Plumbing that knows nothing of accelerators: files, limits, HTTP, TLS and threads."""
