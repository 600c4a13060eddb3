"""Asks the prefetch's process. If there is none, or it has died, a prefetcher in this process does the same work."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, cast

from ..errors import Unreachable, WarmstartError, log_note
from ..plans import Origin
from .channel import Channel, connect

if TYPE_CHECKING:
    from .prefetcher import Prefetcher
    from .spool import Want

# By process id, since a forked child has none of the threads of its parent's.
_prefetchers: dict[int, Prefetcher] = {}
_making = threading.Lock()


def own_prefetcher() -> Prefetcher:
    from .prefetcher import Prefetcher

    with _making:
        if os.getpid() not in _prefetchers:
            _prefetchers[os.getpid()] = Prefetcher(log_note)
        return _prefetchers[os.getpid()]


def _exchange(channel: Channel, *request: object) -> object:
    channel.send(request)
    value, error, notes = cast(tuple[object, list[str] | None, list[str]], channel.receive())
    for note in notes:
        log_note(note)
    if error:
        is_outage, *arguments = error
        raise (Unreachable if is_outage else WarmstartError)(*arguments)
    return value


def ask_prefetch(name: str, *arguments: object) -> object:
    """Calls a method of the `Prefetcher` in the prefetch's process. Raises `OSError` if there is none."""
    with closing(connect()) as channel:
        return _exchange(channel, name, *arguments)


def ask(name: str, *arguments: object) -> object:
    with suppress(OSError):
        return ask_prefetch(name, *arguments)
    return getattr(own_prefetcher(), name)(*arguments)


class RemotePrefetcher:
    """The two methods of `Prefetcher` that hold something while the caller reads. Threads may share it."""

    def __init__(self) -> None:
        self._idle: deque[Channel] = deque()

    @contextmanager
    def claiming(self, origin: Origin, wants: Sequence[Want], window: int, readers: int) -> Iterator[int]:
        try:
            with closing(connect()) as channel:
                yield cast(int, _exchange(channel, "claiming", origin, wants, window, readers))
        finally:
            idle, self._idle = self._idle, deque()
            for each in list(idle):
                each.close()

    @contextmanager
    def reading(self, claim: int, digest: str, start: int, end: int) -> Iterator[tuple[int, int]]:
        try:
            channel = self._idle.pop()
        except IndexError:
            channel = connect()
        try:
            offset = cast(int, _exchange(channel, "reading", claim, digest, start, end))
            if not channel.descriptors:
                raise OSError("This process has too many open files.")
            yield channel.descriptors[0], offset
            # Even if the prefetch has died meanwhile, what was read is whole.
            with suppress(OSError):
                channel.send("done")
        except BaseException:
            channel.close()
            raise
        finally:
            while channel.descriptors:
                os.close(channel.descriptors.pop())
        self._idle.append(channel)
