"""Messages on disk: the inbox, the queue, the outbox and history."""
