"""Writes local files to volumes, and publishes versions."""
