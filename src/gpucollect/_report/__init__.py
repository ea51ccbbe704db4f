"""From the counters to a bill, and to what could be given back."""
