"""Locks that the TypeScript client takes in the same way. docs/reference/formats.md describes them."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from ..errors import WarmstartError
from ..quantities import T
from .files import names_in, new_token, opened, remove, remove_if_empty, try_rename
from .process import at_exit, cleaning_up_on_signals, join_thread, start_thread

_HEARTBEAT_S = 0.5
# A holder whose heartbeat stands still for this long, by the waiter's own clock, is taken to be dead.
_STALE_S = 4.0
_FIRST_POLL_S, _LONGEST_POLL_S = 0.002, 0.05


class LockLost(WarmstartError):
    """This process was paused for so long that another took its lock over. `with_locks` then starts again."""


class FolderLock:
    """Works across containers and on network filesystems, where process ids and `flock` do not.

    It is a folder with one entry, named by its holder's token:

        take       rename  lock.TOKEN/ (holding TOKEN)  ->  lock/     fails while lock/ has an entry
        heartbeat  touch   lock/TOKEN                                 fails once it has been taken over
        take over  rename  lock/OLD  ->  lock/TOKEN                   succeeds for one waiter only
    """

    def __init__(self, path: str, mode: int | None = None) -> None:
        """With a `mode` that lets them write to its folders, other users can take it over."""
        self._path = path
        self._mode = mode
        self._token = new_token()
        # For the holder's work in progress. A takeover moves it to the new holder, out of the old one's reach.
        self.folder = f"{path}/{self._token}"

    def try_acquire(self) -> bool:
        draft = f"{self._path}.{self._token}"
        os.makedirs(f"{draft}/{self._token}")
        if self._mode:
            for folder in (f"{draft}/{self._token}", draft):
                os.chmod(folder, self._mode)
        if try_rename(draft, self._path):
            return True
        remove(draft)
        return False

    def acquire(self, on_wait: Callable[[], None]) -> None:
        seen, seen_at, pause = None, 0.0, _FIRST_POLL_S
        while not self.try_acquire():
            if seen is None:
                on_wait()
            holder, beat = self._holder()
            if (holder, beat) != seen:
                seen, seen_at = (holder, beat), time.monotonic()
            if holder and time.monotonic() - seen_at > _STALE_S and try_rename(holder, self.folder):
                return
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL_S)

    def take_if_silent_since(self, moment: float) -> bool:
        """Takes the lock over by the wall clock, for a caller that cannot wait to see whether the heartbeat moves."""
        holder, beat = self._holder()
        return bool(holder) and beat < moment and try_rename(holder, self.folder)

    def confirm(self) -> None:
        """Raises unless the lock is still held."""
        try:
            os.utime(self.folder)
        except FileNotFoundError:
            raise LockLost("conflict", f"Another process took over {self._path} while this one stood still.") from None

    def release(self) -> None:
        """It does no harm if the lock was never taken."""
        remove(f"{self._path}.{self._token}")
        remove(self.folder)
        remove_if_empty(self._path)

    def _holder(self) -> tuple[str, float]:
        for name in names_in(self._path):
            # Opened, since NFS would answer a plain stat from its cache.
            with suppress(FileNotFoundError), opened(f"{self._path}/{name}") as descriptor:
                return f"{self._path}/{name}", os.fstat(descriptor).st_mtime
        return "", 0.0


@contextmanager
def heartbeat(seconds: float, beat: Callable[[], None]) -> Iterator[None]:
    stopped = threading.Event()

    def run() -> None:
        while not stopped.wait(seconds):
            with suppress(OSError):
                beat()

    thread = start_thread("heartbeat", run)
    try:
        yield
    finally:
        stopped.set()
        join_thread(thread)


class Locks:
    """Locks that are held together."""

    def __init__(self) -> None:
        # By their paths.
        self.held: dict[str, FolderLock] = {}
        self.lost: LockLost | None = None

    def beat(self) -> None:
        for lock in tuple(self.held.values()):
            try:
                lock.confirm()
            except LockLost as lost:
                self.lost = lost

    def check(self) -> None:
        """Raises if the last heartbeat found one of them taken over. It costs nothing."""
        if self.lost:
            raise self.lost

    def confirm(self) -> None:
        self.beat()
        self.check()


@contextmanager
def holding(
    paths: Sequence[str], on_wait: Callable[[], None] = lambda: None, mode: int | None = None
) -> Iterator[Locks]:
    """Everyone takes locks in sorted order, so no two can wait for each other."""
    locks = Locks()
    with cleaning_up_on_signals(), ExitStack() as releases, heartbeat(_HEARTBEAT_S, locks.beat):
        for path in sorted(paths):
            lock = FolderLock(path, mode)
            releases.enter_context(at_exit(lock.release))
            lock.acquire(on_wait)
            locks.held[path] = lock
        try:
            yield locks
        except (OSError, WarmstartError):
            # Whatever went wrong may have come of losing a lock.
            locks.confirm()
            raise


def with_locks(
    paths: Sequence[str], work: Callable[[Locks], T], on_wait: Callable[[], None], mode: int | None = None
) -> T:
    """Does `work` under these locks, and again from the start if one of them is taken over."""
    while True:
        try:
            with holding(paths, on_wait, mode) as locks:
                return work(locks)
        except LockLost:
            # It may be a lock that the caller holds, and that is for the caller to deal with.
            if not locks.lost:
                raise
