"""The sandbox: all that an agent runs is confined to the paths and hosts that it was given."""
