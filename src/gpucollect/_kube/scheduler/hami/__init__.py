"""HAMi's annotations: cards on the node, allocations on its pods."""
