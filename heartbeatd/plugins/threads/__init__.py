"""Conversations: what a message in a thread knows of those before it."""
