"""Persona files, memory, daily logs, context health and the advisor."""
