"""A branch for each task, in a git worktree of its own."""
