"""Shows what a run does: live in `progress.jsonl`, and afterwards in its record."""
