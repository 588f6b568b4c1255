"""Turns users' files into text."""
