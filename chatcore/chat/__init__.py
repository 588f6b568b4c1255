"""A user's conversations: their turns, branches, options and saving."""
