"""From accepted examples to counts: updates, replay, reverting, eviction, and the transaction that commits them."""
