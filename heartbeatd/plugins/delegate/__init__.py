"""The tool `delegate`: handing work to another agent, and getting its answer back as a message."""
