"""One reader for each kind of file. They run in the worker process alone."""
