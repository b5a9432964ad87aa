"""Only for a daemon of 0.1.0 that is still running after an upgrade: it starts Python hooks by this name."""
