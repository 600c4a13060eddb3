"""Reads ranges of a release's files through a prefetcher."""

import os
import threading
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from ..plans import Origin, PlanFile
from .client import RemotePrefetcher, own_prefetcher
from .spool import ClaimLost, Want

if TYPE_CHECKING:
    from .prefetcher import Prefetcher

READ_AHEAD_BYTES = 2**31
# A range leaves the spool piece by piece, so only this much of a large tensor is ever in memory twice.
PIECE_BYTES = 16 * 2**20


def read_at(descriptor: int, offset: int, view: memoryview) -> None:
    while view:
        if not (length := os.preadv(descriptor, [view], offset)):
            raise OSError("A file in the cache has been cut short.")
        view, offset = view[length:], offset + length


class Reader:
    """If the prefetch dies, it downloads the rest in this process. Threads may share it."""

    def __init__(self, origin: Origin, wants: Sequence[Want], window: int = READ_AHEAD_BYTES, readers: int = 1) -> None:
        self._origin = origin
        self._wants = wants
        self._window = window
        self._read: dict[str, list[tuple[int, int]]] = {}
        self._claims = ExitStack()
        self._is_closed = False
        self._changing = threading.Lock()
        self._source: tuple[Prefetcher | RemotePrefetcher, int]
        try:
            self._claim(RemotePrefetcher(), wants, readers)
        except OSError:
            self._claim(own_prefetcher(), wants, 1)

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        with self._changing:
            self._is_closed = True
            self._claims.close()

    def read_into(self, file: PlanFile, start: int, view: memoryview) -> None:
        for at in range(0, len(view), PIECE_BYTES):
            self._read_piece(file["digest"], start + at, view[at : at + PIECE_BYTES])

    def read(self, file: PlanFile, start: int, length: int) -> bytearray:
        self.read_into(file, start, memoryview(content := bytearray(length)))
        return content

    def _claim(self, prefetcher: "Prefetcher | RemotePrefetcher", wants: Sequence[Want], readers: int) -> None:
        claim = self._claims.enter_context(prefetcher.claiming(self._origin, wants, self._window, readers))
        self._source = (prefetcher, claim)

    def _read_piece(self, digest: str, start: int, view: memoryview) -> None:
        while True:
            source = prefetcher, claim = self._source
            # In this process, any other error is the download's own.
            with suppress(OSError if isinstance(prefetcher, RemotePrefetcher) else ClaimLost):
                with prefetcher.reading(claim, digest, start, start + len(view)) as (descriptor, offset):
                    read_at(descriptor, offset, view)
                return self._read.setdefault(digest, []).append((start, start + len(view)))
            with self._changing:
                if self._is_closed:
                    raise ClaimLost
                if self._source is source:
                    self._claims.close()
                    rest = [
                        (file, _without(ranges, self._read.get(file["digest"], []))) for file, ranges in self._wants
                    ]
                    self._claim(own_prefetcher(), rest, 1)


def _without(ranges: Sequence[tuple[int, int]], read: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    read, rest = sorted(read), []
    for start, end in ranges:
        for first, last in [*read[bisect_left(read, (start,)) : bisect_left(read, (end,))], (end, end)]:
            rest += [(start, first)] if start < first else []
            start = max(start, last)
    return rest
