"""Computes on tables. A model only picks among choices, and our own code does the arithmetic."""
