"""The account of a period, from the counters that a Prometheus has scraped."""
