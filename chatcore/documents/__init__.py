"""Turns users' files into text, and finds passages in it."""
