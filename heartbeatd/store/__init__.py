"""Durable writes, locks, and reading files that grow."""
