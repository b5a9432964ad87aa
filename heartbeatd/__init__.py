"""Runs Claude Code agents unattended."""

__version__ = "0.1.0"
