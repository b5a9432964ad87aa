"""The gateway: one process that joins all agents to chat services and webhooks, through their files."""
