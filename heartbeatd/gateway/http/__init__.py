"""The HTTP server: messages, hooks, health and metrics."""
