"""Writes local files to volumes."""
