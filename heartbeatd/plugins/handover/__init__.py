"""Context health: checkpoints as a session fills, and the handover to a fresh one."""
