"""What an agent does unasked: the beat, with its checklist and tasks, and jobs."""
