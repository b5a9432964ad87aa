"""Extraction: when a conversation is compacted or ends, a background run notes what lasts in the memory."""
