"""An agent's memory files: reading, searching and tidying them. The persona and the CLI build on it."""
