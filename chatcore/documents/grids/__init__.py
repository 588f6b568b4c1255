"""Reads rows of cells and finds their header, for documents and batch jobs alike."""
