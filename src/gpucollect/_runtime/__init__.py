"""Run the sources: one deadline, one collection at a time, and failures kept as data."""
