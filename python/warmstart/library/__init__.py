"""`fetch`: a few files at a time of a library that is too large for the disk."""
