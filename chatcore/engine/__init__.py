"""Token ids in, events out. A running engine is reached only through client.py."""
