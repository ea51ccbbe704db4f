"""From a process ID to its tenant."""
