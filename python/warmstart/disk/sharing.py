"""A cache is shared by whoever may write to its top folder.

They can add and remove each other's files, and cannot write to them. So a file's owner says who chose its bytes.
"""

import os
import stat
import time
from contextlib import suppress

# Another user may have made a folder this moment, and be about to open it up.
_TRIES, _PAUSE_S = 20, 0.025


def shared_mode(top: os.stat_result) -> int | None:
    """The mode of the folders in a cache whose top folder has this one. Nothing if it is private."""
    if top.st_mode & 0o002:
        return 0o777
    return stat.S_ISGID | 0o770 if top.st_mode & 0o020 else None


def make_folder(folder: str, top: os.stat_result) -> None:
    """Makes a folder that all the cache's users can change, whatever the umask, or opens up an earlier one."""
    os.makedirs(folder, exist_ok=True)
    if not (mode := shared_mode(top)):
        return
    for _ in range(_TRIES):
        stats = os.lstat(folder)
        if not stat.S_ISDIR(stats.st_mode) or stats.st_mode & (mode | stat.S_ISVTX) == mode:
            return
        if mode & stat.S_ISGID:
            with suppress(PermissionError):
                os.chown(folder, -1, top.st_gid)
        with suppress(PermissionError):
            # Never sticky, or one user could not evict another's blob or take over a dead one's lock.
            return os.chmod(folder, stats.st_mode & 0o2777 | mode)
        if time.time() - stats.st_ctime > 1:
            return
        time.sleep(_PAUSE_S)
