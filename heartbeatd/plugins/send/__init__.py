"""The tool `send`: a word or a file for whoever asked, before the run has ended."""
