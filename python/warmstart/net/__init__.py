"""HTTP connections: proxies, addresses, TLS and the pool."""
