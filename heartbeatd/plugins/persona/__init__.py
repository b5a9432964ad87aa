"""The persona in a brief, the advisor, and when the daemon tidies the memory."""
