"""Making an agent, adopting one, and checking that one would work."""
