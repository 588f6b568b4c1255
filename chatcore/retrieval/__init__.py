"""Cuts text into passages and sections, and finds those that bear on a question."""
