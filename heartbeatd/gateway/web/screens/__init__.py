"""One module for each screen. Every module here that has `routes` is served."""
