"""Workers that follow their endpoint from release to release."""
