"""Cuts the missing blocks of files into spans, each of which is one request."""

from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Iterable
from itertools import count

from ..checksums import block_sums, bytes_in
from ..plans import PlanFile, Source
from .deltas import Delta
from .sinks import Sink


class Item:
    """A file to download: the runs of blocks that are lacking, and where to put them."""

    def __init__(self, file: PlanFile, runs: list[range], sink: Sink, delta: Delta | None = None) -> None:
        self.file = file
        self.runs = runs
        self.sink = sink
        # Set if this can bring all the runs, and has bytes for each of their blocks.
        self.delta = delta
        self.block_sums = block_sums(file["crc32"])
        # Counted down by the download that has it.
        self.blocks_left = 0
        # Sources, by `identity_of`, that gave a wrong block or lacked the file. They are tried last, and a compact
        # one not at all.
        self.distrusted: set[str] = set()
        # Those whose bytes passed the CRC32s and failed the digest. They are never tried again.
        self.forged: set[str] = set()
        # By form, and under "piece" for those, the source of the last block.
        self.last_sources: dict[str, str] = {}

    @property
    def bytes_lacking(self) -> int:
        return sum(bytes_in(self.file["size"], run) for run in self.runs)

    @property
    def is_filling(self) -> bool:
        """Whether a replica is on its way to the region, as far as the latest plan knows."""
        return "fill" in self.file or self.file.get("filling", False)


class KnownPiece:
    """Some of a file's blocks, as an object of their own in the region's store."""

    def __init__(self, blocks: range, source: Source) -> None:
        self.blocks = blocks
        self.source = source
        # Its blocks are read from the file's own sources.
        self.has_failed = False


class Span:
    """A run that waits for a connection, or is on one. Its failures are forgotten once a block of it arrives."""

    def __init__(self, item: Item, blocks: range, piece: KnownPiece | None = None) -> None:
        self.item = item
        self.blocks = blocks
        # Set if it is to be read from this piece, which holds all of it.
        self.piece = piece
        # By source, weighted by how serious they were.
        self.failures: dict[str, int] = {}
        self.takeovers = 0
        self.not_before = 0.0

    @property
    def delta(self) -> Delta | None:
        """What it is to be read by, unless that has failed it."""
        delta = self.item.delta
        return delta if delta and self.blocks.start not in delta.unmatched else None

    def part(self, blocks: range) -> "Span":
        part = Span(self.item, blocks, self.piece)
        part.failures, part.takeovers, part.not_before = dict(self.failures), self.takeovers, self.not_before
        return part


class SpanQueue:
    """The blocks that nobody is reading yet. It takes turns among the first `spread` runs."""

    def __init__(self, spread: int) -> None:
        self._fresh: deque[Span] = deque()
        self._returned: deque[Span] = deque()
        self._spread = spread
        self._turns = count()
        self.blocks = 0

    def add(self, item: Item, blocks: range, piece: KnownPiece | None = None) -> None:
        last = self._fresh[-1] if self._fresh else None
        if last and last.item is item and last.piece is piece and last.blocks.stop == blocks.start:
            last.blocks = range(last.blocks.start, blocks.stop)
        else:
            self._fresh.append(Span(item, blocks, piece))
        self.blocks += len(blocks)

    def remove(self, items: Collection[Item]) -> list[Span]:
        """Takes out the spans of these files, in the order in which they would have been read."""
        removed = [span for span in (*self._returned, *self._fresh) if span.item in items]
        self._fresh = deque(span for span in self._fresh if span.item not in items)
        self._returned = deque(span for span in self._returned if span.item not in items)
        self.blocks -= sum(len(span.blocks) for span in removed)
        return removed

    def put_back(self, span: Span) -> None:
        self._returned.append(span)
        self.blocks += len(span.blocks)

    def take(self, most: int, now: float) -> Span | None:
        """Up to `most` adjoining blocks, or as many bytes of a delta, from what was put back before what is fresh."""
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
        most = span.delta.blocks_in_request(span.blocks, most) if span.delta else most
        taken = span.part(span.blocks[:most])
        taken.not_before = 0.0
        span.blocks = span.blocks[most:]
        if not span.blocks:
            del spans[index]
        self.blocks -= len(taken.blocks)
        return taken


class HeldSpans:
    """The blocks that wait for a fill, in the order of their files, and of their places in those."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._by_item: dict[Item, list[Span]] = {item: [] for item in items}
        self.blocks = 0

    def add(self, span: Span) -> None:
        spans = self._by_item[span.item]
        at = bisect_left(spans, span.blocks.start, key=lambda each: each.blocks.start)
        before = spans[at - 1] if at else None
        if before and before.blocks.stop == span.blocks.start and not (before.failures or span.failures):
            before.blocks = range(before.blocks.start, span.blocks.stop)
        else:
            spans.insert(at, span)
        self.blocks += len(span.blocks)

    def remove(self, items: Collection[Item]) -> list[Span]:
        removed = [span for item in items for span in self._by_item[item]]
        self._by_item.update((item, []) for item in items)
        self.blocks -= sum(len(span.blocks) for span in removed)
        return removed
