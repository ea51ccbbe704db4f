"""The arithmetic of the schedulers, with no I/O: what nodes offer, and what pods hold."""
