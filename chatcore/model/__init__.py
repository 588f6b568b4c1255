"""Loading a model, its decoder, and the conversion between text and tokens."""
