"""Fits a model to this machine: which one, on what back end, and with how much memory."""
