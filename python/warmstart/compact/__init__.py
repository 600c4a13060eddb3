"""Reads the compact form of a blob. docs/reference/formats.md has the layout."""
