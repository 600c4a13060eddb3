"""Reads checked blocks from stores, over many connections."""
