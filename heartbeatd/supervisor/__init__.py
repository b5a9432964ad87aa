"""What runs next, and what becomes of it: retries, blocked states, budgets and approvals."""
