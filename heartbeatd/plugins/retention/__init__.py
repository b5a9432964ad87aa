"""Rotating and pruning an agent's files."""
