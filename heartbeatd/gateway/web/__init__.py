"""The web page, under `/ui/`. `screen.py` says how to write a screen."""
