"""Cuts the missing blocks of files into spans, each of which is one request."""

from collections import deque
from itertools import count

from ..checksums import block_sums
from ..plans import PlanFile
from ..settings import Form
from .sinks import Sink


class Item:
    """A file to download: the runs of blocks that are lacking, and where to put them."""

    def __init__(self, file: PlanFile, runs: list[range], sink: Sink) -> None:
        self.file = file
        self.runs = runs
        self.sink = sink
        self.block_sums = block_sums(file["crc32"])
        # Counted down by the download that has it.
        self.blocks_left = 0
        # Sources, by `identity_of`, that gave a wrong block or lacked the file. They are tried last, and a compact
        # one not at all.
        self.distrusted: set[str] = set()
        # Those whose bytes passed the CRC32s and failed the digest. They are never tried again.
        self.forged: set[str] = set()
        # By form, the source of the last block.
        self.last_sources: dict[Form, str] = {}


class Span:
    """A run that waits for a connection, or is on one. Its failures are forgotten once a block of it arrives."""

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
        self._turns = count()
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
        return self._cut(self._fresh, next(self._turns) % min(len(self._fresh), self._spread), most)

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
