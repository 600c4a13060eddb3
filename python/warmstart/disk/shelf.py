import json
import os
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple, TypedDict, cast

from .exit import at_exit
from .files import free_bytes, names_in, new_token, read_json, remove, stats_at, write_whole
from .lock import FolderLock, Locks, heartbeat, holding
from .sharing import make_folder, shared_mode

# Each lock is touched twice a second.
LOCKS_AT_ONCE = 256
_LEASE_BEAT_S, _LEASE_DEAD_S = 5.0, 60.0
# With no cap given, the rest of the disk is left to the workers.
_DEFAULT_SHARE = 0.8
_KEY = re.compile("[0-9a-f]{64}")


class _RecordBase(TypedDict):
    size: int
    path: str


class Record(_RecordBase, total=False):
    chunks: str


class Entry(NamedTuple):
    used_at: float
    key: str
    size: int


class Shelf:
    """The records, locks and leases of files that processes share under a cap. A file's key is 64 hex digits.

    A user writes its lease and then takes the lock. An evictor takes the lock and then reads the leases. So either
    the evictor sees the lease, or the user finds the file gone and fetches it.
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

    def record(self, key: str) -> Record | None:
        found = read_json(f"{self.root}/records/{key}")
        is_sound = isinstance(found, dict) and isinstance(found.get("size"), int) and isinstance(found.get("path"), str)
        return cast(Record, found) if is_sound else None

    def write(self, name: str, value: object) -> None:
        self.write_text(name, json.dumps(value, separators=(",", ":")))

    def write_text(self, name: str, text: str) -> None:
        write_whole(f"{self.root}/{name}", text, self.root, is_shared=self.mode is not None)

    def touch(self, key: str) -> bool:
        """Notes a use. False if there is no record of this user's to note it on."""
        try:
            os.utime(f"{self.root}/records/{key}")
        except (FileNotFoundError, PermissionError):
            return False
        return True

    def locked(self, keys: Sequence[str], on_wait: Callable[[], None] = lambda: None) -> AbstractContextManager[Locks]:
        return holding([f"{self.root}/locks/{key}" for key in keys], on_wait, self.mode)

    def is_locked(self, key: str) -> bool:
        return os.path.exists(f"{self.root}/locks/{key}")

    @contextmanager
    def leased(self, keys: Collection[str]) -> Iterator[Callable[[Collection[str]], None]]:
        """Gives a function that changes the lease's keys."""
        name, listed, guard = f"leases/{new_token()}", list(keys), threading.Lock()

        def relist(keys: Collection[str]) -> None:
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
            relist(keys)
            # A network filesystem may record another owner than the process's user.
            self._owner = os.stat(f"{self.root}/{name}").st_uid
            with heartbeat(_LEASE_BEAT_S, renew):
                yield relist

    def evict(self, incoming: int = 0, disk: str = "", is_on_disk: Callable[[str], bool] = lambda _: True) -> bool:
        """Removes the least recently used until `incoming` more bytes fit under the cap. Says whether they do.

        With no cap given, each disk has its own: that of the folder `disk` counts, for the keys that are on it.
        """
        leased = self.leased_keys()
        entries = sorted(entry for entry in self._entries(leased) if self._cap or is_on_disk(entry.key))
        total = sum(entry.size for entry in entries)
        excess = total + incoming - (self._cap or _DEFAULT_SHARE * (free_bytes(disk or self.root) + total))
        for _, key, size in entries:
            if excess > 0 and size > 0 and key not in leased and self.try_to_evict(key):
                excess -= size
        return excess <= 0

    def _entries(self, leased: set[str]) -> Iterator[Entry]:
        for key in self.listed():
            record, stats = self.record(key), stats_at(f"{self.root}/records/{key}")
            if record and stats:
                yield Entry(stats.st_mtime, key, record["size"])
        # A download that nobody came back to would otherwise hold its room for ever.
        for key in self.listed("partial"):
            if key not in leased and (stats := stats_at(self.partial(key))):
                yield Entry(stats.st_mtime, key, min(stats.st_size, stats.st_blocks * 512))

    def try_to_evict(self, key: str) -> bool:
        lock = FolderLock(f"{self.root}/locks/{key}", self.mode)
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
