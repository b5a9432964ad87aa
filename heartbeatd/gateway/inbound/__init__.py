"""From a chat to an agent's inbox."""
