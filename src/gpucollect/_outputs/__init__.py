"""Where snapshots go: metric text, a prometheus-client registry, and the web server."""
