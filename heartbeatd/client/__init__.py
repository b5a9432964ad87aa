"""An agent as another process sees it, through its files: for the CLI, the gateway and the Python API."""
