"""`heartbeatctl eval`: a blind test of whether a source of context earns its tokens."""
