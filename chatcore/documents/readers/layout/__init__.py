"""Finds tables, headings and running lines from where words stand, on PDF pages and scans alike."""
