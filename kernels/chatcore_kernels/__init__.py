"""Chatcore's kernels: one contract and its back ends. Private to Chatcore."""
