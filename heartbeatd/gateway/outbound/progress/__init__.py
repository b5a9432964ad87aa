"""Live progress in a chat: one message for a run, edited in place, and deleted once the answer is there."""
