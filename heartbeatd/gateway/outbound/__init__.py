"""From an agent's outbox to a chat or a webhook."""
