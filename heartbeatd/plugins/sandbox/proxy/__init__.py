"""The process outside a sandbox through which all its traffic goes. Nothing that comes from inside is trusted."""
