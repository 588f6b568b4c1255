"""Turns files into text, with the places in it that people can name."""
