"""The documents that users own and share, with every permission check on them."""
