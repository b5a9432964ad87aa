"""The user's handlers for a daemon's events. Each call is a process of its own."""
