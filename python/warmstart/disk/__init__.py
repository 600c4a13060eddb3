"""What processes share on one disk: locks, leases, the cache and the library."""
