"""All knowledge of Claude Code. The contract tests pin each fact that is relied on here."""
