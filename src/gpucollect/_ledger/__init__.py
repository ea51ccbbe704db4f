"""From readings to a snapshot, with no I/O: validate, join, then attribute."""
