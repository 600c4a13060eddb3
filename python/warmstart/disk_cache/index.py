"""The bookkeeping that a cache and a library have in common.

Whoever may write to the top folder shares it. Users can add and remove each other's files, and cannot write to them.
So a file's owner says who chose its bytes.
"""

import os
import re
import stat
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import TypedDict, cast

from ..local.files import compact_json, free_bytes, names_in, new_token, read_json, remove, stats_at, write_whole
from ..local.lock import FolderLock, Locks, heartbeat, holding, with_locks
from ..local.process import at_exit
from ..quantities import T, in_pages

# Each lock is touched twice a second.
_LOCKS_AT_ONCE = 256
_LEASE_BEAT_S, _LEASE_DEAD_S = 5.0, 60.0
# With no cap given, the rest of the disk is left to the workers.
_DEFAULT_SHARE = 0.8
# Another user may have made a folder this moment, and be about to open it up.
_OPEN_UP_TRIES, _OPEN_UP_PAUSE_S = 20, 0.025
_KEY = re.compile("[0-9a-f]{64}")


class CacheEntry(TypedDict):
    """A file in `records/`. Its modification time is the last use."""

    size: int
    path: str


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
    for _ in range(_OPEN_UP_TRIES):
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
        time.sleep(_OPEN_UP_PAUSE_S)


class CacheIndex:
    """The entries, locks and leases of files that processes share under a cap. A file's key is 64 hex digits.

    A reader writes its lease and then takes the lock. An evictor takes the lock and then reads the leases. So either
    the evictor sees the lease, or the reader finds the file gone and fetches it.
    """

    def __init__(self, root: str, cap: int | None, discard: Callable[[str], None]) -> None:
        self.root = root
        self._cap = cap
        self._discard = discard
        os.makedirs(root, exist_ok=True)
        top = os.stat(root)
        self.mode = shared_mode(top)
        for name in ("records", "partial", "locks", "leases", "releases"):
            make_folder(f"{root}/{name}", top)
        self._owner = os.geteuid()

    def is_own(self, stats: os.stat_result) -> bool:
        return stats.st_uid == self._owner

    def partial(self, key: str) -> str:
        return f"{self.root}/partial/{key}"

    def listed(self, folder: str = "records") -> list[str]:
        return [name for name in names_in(f"{self.root}/{folder}") if _KEY.fullmatch(name)]

    def entry(self, key: str) -> CacheEntry | None:
        found = read_json(f"{self.root}/records/{key}")
        is_sound = isinstance(found, dict) and isinstance(found.get("size"), int) and isinstance(found.get("path"), str)
        return cast(CacheEntry, found) if is_sound else None

    def write(self, name: str, value: object) -> None:
        """Text is written as it is, and anything else as JSON."""
        text = value if isinstance(value, str) else compact_json(value)
        write_whole(f"{self.root}/{name}", text, self.root, is_shared=self.mode is not None)

    def touch(self, key: str) -> bool:
        """Notes a use. False if there is no entry of this user's to note it on."""
        with suppress(FileNotFoundError, PermissionError):
            os.utime(f"{self.root}/records/{key}")
            return True
        return False

    def lock_of(self, key: str) -> str:
        return f"{self.root}/locks/{key}"

    def locked(self, key: str) -> AbstractContextManager[Locks]:
        return holding([self.lock_of(key)], mode=self.mode)

    def wait_out_lock(self, key: str) -> None:
        if os.path.exists(self.lock_of(key)):
            with self.locked(key):
                pass

    def in_locked_pages(
        self,
        items: Sequence[T],
        key_of: Callable[[T], str],
        work: Callable[[list[T], Locks], None],
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        """Does `work` for a page of items at a time, while it holds their locks."""
        for page in in_pages(items, _LOCKS_AT_ONCE):
            with_locks([self.lock_of(key_of(item)) for item in page], partial(work, page), on_wait, self.mode)

    @contextmanager
    def leased(self, keys: Collection[str]) -> Iterator[Callable[[Collection[str]], None]]:
        """Gives a function that changes the lease's keys."""
        name, listed, guard = f"leases/{new_token()}", list(keys), threading.Lock()

        def set_keys(keys: Collection[str]) -> None:
            with guard:
                listed[:] = keys
                self.write(name, listed)

        def renew() -> None:
            with guard:
                try:
                    os.utime(f"{self.root}/{name}")
                except FileNotFoundError:
                    self.write(name, listed)

        with at_exit(lambda: remove(f"{self.root}/{name}")):
            set_keys(keys)
            # A network filesystem may record another owner than the process's user.
            self._owner = os.stat(f"{self.root}/{name}").st_uid
            with heartbeat(_LEASE_BEAT_S, renew):
                yield set_keys

    def trim(self, incoming: int = 0, disk: str = "", is_on_disk: Callable[[str], bool] = lambda _: True) -> bool:
        """Removes the least recently used until `incoming` more bytes fit under the cap. Says whether they do.

        With no cap given, each disk has its own: that of the folder `disk` counts, for the keys that are on it.
        """
        leased = self.leased_keys()
        usage = sorted((at, key, size) for at, key, size in self._usage(leased) if self._cap or is_on_disk(key))
        total = sum(size for _, _, size in usage)
        excess = total + incoming - (self._cap or _DEFAULT_SHARE * (free_bytes(disk or self.root) + total))
        for _, key, size in usage:
            if excess > 0 and size > 0 and key not in leased and self.try_to_evict(key):
                excess -= size
        return excess <= 0

    def _usage(self, leased: set[str]) -> Iterator[tuple[float, str, int]]:
        """The last use, the key and the size of all that takes room."""
        for key in self.listed():
            if (entry := self.entry(key)) and (stats := stats_at(f"{self.root}/records/{key}")):
                yield stats.st_mtime, key, entry["size"]
        # A download that nobody came back to would otherwise hold its room for ever.
        for key in self.listed("partial"):
            if key not in leased and (stats := stats_at(self.partial(key))):
                yield stats.st_mtime, key, min(stats.st_size, stats.st_blocks * 512)

    def try_to_evict(self, key: str) -> bool:
        lock = FolderLock(self.lock_of(key), self.mode)
        with at_exit(lock.release):
            if not lock.try_acquire() and not lock.take_if_silent_since(time.time() - _LEASE_DEAD_S):
                return False
            if key in self.leased_keys():
                return False
            self._discard(key)
            remove(self.partial(key))
            remove(f"{self.root}/records/{key}")
            return True

    def leased_keys(self) -> set[str]:
        keys: set[str] = set()
        for name in names_in(f"{self.root}/leases"):
            location = f"{self.root}/leases/{name}"
            with suppress(FileNotFoundError):
                if time.time() - os.stat(location).st_mtime > _LEASE_DEAD_S:
                    os.unlink(location)
                elif isinstance(listed := read_json(location), list):
                    keys.update(map(str, listed))
        return keys
