"""Opens a data folder and wires the parts together, once, for every front end."""
