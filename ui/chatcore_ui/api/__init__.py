"""The OpenAI-compatible routes and the health check."""
