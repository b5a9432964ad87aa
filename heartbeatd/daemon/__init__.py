"""The process that serves one agent."""
