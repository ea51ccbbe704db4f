"""The records that all other parts exchange, with their groupings and sums."""
