"""Run a source in a process of its own, so that a hang or a crash costs only its series."""
