"""What an agent does unasked: the heartbeat cycle, with its checklist and tasks, and jobs."""
