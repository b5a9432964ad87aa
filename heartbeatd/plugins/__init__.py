"""The features of an agent, one folder each. `built_in.py` lists them."""
