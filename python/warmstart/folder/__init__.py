"""Brings a folder to a release."""
