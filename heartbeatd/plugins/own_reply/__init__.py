"""`reply = "agent"`: the agent appends its reply to the outbox itself."""
