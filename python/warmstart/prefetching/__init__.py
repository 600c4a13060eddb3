"""Downloads ahead of the calls that need the bytes, in a process that this one and its children share.

start.py -> server.py -> prefetcher.py -> a spool, in memory or in the disk cache
               ^               ^
               `-- client.py --'   asks that process, or else a prefetcher in the caller's own
"""
