"""Streams tensors from stores into memory."""
