"""Where snapshots go: a prometheus-client registry, HTTP, a file."""
