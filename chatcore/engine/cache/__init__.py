"""The KV cache: one prefix tree over the block pool, host memory and disk."""
