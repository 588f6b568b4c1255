"""Messages in, text out: templates, stop strings, thinking, and the models on offer."""
