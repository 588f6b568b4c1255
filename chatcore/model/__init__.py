"""Weight sources, and one file for each family."""
