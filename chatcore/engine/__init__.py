"""Token ids in, events out: the KV cache, the scheduler and the thread that runs them."""
