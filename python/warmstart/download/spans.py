from collections import deque
from collections.abc import Sequence
from typing import Protocol

from ..checksums import block_sums
from ..wire import PlanFile


class Sink(Protocol):
    """Where a file's blocks go. They come in any order and on any thread, but each has one reader at a time."""

    def places(self, block: int, scratch: memoryview) -> Sequence[memoryview]:
        """Where the block's bytes are to be read to, in order. `scratch` is as long as the block."""

    def keep(self, block: int, scratch: memoryview) -> None:
        """The block is in its places, and has passed its check."""

    def close(self) -> None:
        """No more will come, whether or not the file is whole."""


class Item:
    """A file to download: the runs of blocks that are lacking, and where to put them."""

    def __init__(self, file: PlanFile, runs: Sequence[range], sink: Sink) -> None:
        self.file = file
        self.runs = runs
        self.sink = sink
        self.sums = block_sums(file["crc32"])
        self.blocks_left = sum(map(len, runs))
        # The sources that have given this file's bytes wrongly, or not had it.
        self.distrusted: set[str] = set()


class Span:
    """A run that waits for a connection, or is on one. What it has been through counts until it gets further."""

    def __init__(self, item: Item, blocks: range) -> None:
        self.item = item
        self.blocks = blocks
        # By source, weighted by how serious they were.
        self.failures: dict[str, int] = {}
        self.takeovers = 0
        self.not_before = 0.0


class SpanQueue:
    """The blocks that nobody is reading yet. It takes turns among the first `spread` runs."""

    def __init__(self, spread: int) -> None:
        self._fresh: deque[Span] = deque()
        self._returned: deque[Span] = deque()
        self._spread = spread
        self._turn = 0
        self.blocks = 0

    def add(self, item: Item, blocks: range) -> None:
        last = self._fresh[-1] if self._fresh else None
        if last and last.item is item and last.blocks.stop == blocks.start:
            last.blocks = range(last.blocks.start, blocks.stop)
        else:
            self._fresh.append(Span(item, blocks))
        self.blocks += len(blocks)

    def put_back(self, span: Span) -> None:
        self._returned.append(span)
        self.blocks += len(span.blocks)

    def take(self, most: int, now: float) -> Span | None:
        """Up to `most` adjoining blocks, from what was put back before what is fresh."""
        for index, span in enumerate(self._returned):
            if span.not_before <= now:
                return self._cut(self._returned, index, most)
        if not self._fresh:
            return None
        self._turn += 1
        return self._cut(self._fresh, self._turn % min(len(self._fresh), self._spread), most)

    def waiting(self, now: float) -> int:
        """Spans that wait out a backoff. Each keeps a connection's place, so a failing store is not asked faster."""
        return sum(span.not_before > now for span in self._returned)

    def _cut(self, spans: deque[Span], index: int, most: int) -> Span:
        span = spans[index]
        taken = Span(span.item, span.blocks[:most])
        taken.failures, taken.takeovers = dict(span.failures), span.takeovers
        span.blocks = span.blocks[most:]
        if not span.blocks:
            del spans[index]
        self.blocks -= len(taken.blocks)
        return taken
