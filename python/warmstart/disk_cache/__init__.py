"""The cache of blobs that all the workers on a host share."""
