"""Keeps what a confined agent writes from being run or trusted outside, by git or Claude Code."""
