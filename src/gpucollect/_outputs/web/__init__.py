"""The exporter's HTTP server, and who may use it."""
