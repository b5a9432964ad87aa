"""Keeps what a confined agent writes from being run or trusted outside, by git or Claude Code."""

# In a worktree's git folder. It says what stays out of commits, so a confined agent may only read it.
FURNISHINGS = "heartbeat-furnishings.json"
